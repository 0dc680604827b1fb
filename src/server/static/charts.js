// Charts over time. Positions are percentages, so a chart fits any width and its text keeps its size.

import { el, svg } from "./dom.js";
import { number, percent } from "./format.js";
import { folded, table } from "./widgets.js";

/**
 * Stacked bars. Each column is `{ label, values }`, with a value for each of the `series`, which are names.
 * `written` turns a value into text. Negative values stack downward from zero.
 */
export function barChart(description, series, columns, written = number) {
  const highest = Math.max(...columns.map(({ values }) => sumPositive(values)));
  const lowest = Math.min(...columns.map(({ values }) => sumNegative(values)));
  // With both signs the axis is symmetric, so that its middle grid line is zero.
  const extent = roundTop(Math.max(highest, -lowest));
  const bottom = lowest < 0 ? -extent : 0;
  const range = lowest < 0 && highest > 0 ? 2 * extent : extent;
  const width = 100 / columns.length;
  const bars = columns.map(({ label, values }, position) =>
    values.map((value, layer) => {
      const upperEdge = value < 0 ? sumNegative(values.slice(0, layer)) : sumPositive(values.slice(0, layer + 1));
      return svg(
        `rect.series-${layer}`,
        {
          x: `${(position + 0.15) * width}%`,
          width: `${0.7 * width}%`,
          y: heightOf((upperEdge - bottom) / range),
          height: `${(100 * Math.abs(value)) / range}%`,
        },
        svg("title", `${label}. ${series[layer]}: ${written(Math.abs(value))}`),
      );
    }),
  );
  const legend =
    series.length > 1 &&
    el(
      "ul.legend",
      series.map((name, layer) => el(`li.series-${layer}`, name)),
    );
  return [legend, plot(description, columns, (share) => written(bottom + share * range), bars)];
}

/** Shares with their intervals. Each column is `{ label, share, interval }`, whose share may be null. */
export function intervalChart(description, columns) {
  const marks = columns.map(({ label, share, interval }, position) => {
    if (share === null) return null;
    const x = middleOf(position, columns);
    return svg(
      "g",
      svg("title", `${label}: ${percent(share)}`),
      svg("line.interval", { x1: x, x2: x, y1: heightOf(interval[0]), y2: heightOf(interval[1]) }),
      svg("circle.estimate", { cx: x, cy: heightOf(share), r: 4.5 }),
    );
  });
  const legend = el("ul.legend", el("li.series-0", "Share right"), el("li.series-1", "95% interval"));
  return [legend, plot(description, columns, percent, marks)];
}

/** The chart's figures for those who cannot see it, or want them exactly. */
export function figuresTable(headings, rows) {
  return folded("Show as a table", table(headings, rows));
}

function plot(description, columns, tickLabel, marks) {
  const grid = [0, 0.5, 1].map((share) => [
    svg("line.grid", { x1: 0, x2: "100%", y1: heightOf(share), y2: heightOf(share) }),
    svg("text", { x: -8, y: heightOf(share), dy: 4, "text-anchor": "end" }, tickLabel(share)),
  ]);
  const labelled = new Set([0, Math.floor((columns.length - 1) / 2), columns.length - 1]);
  const dates = [...labelled].map((position) =>
    svg(
      "text",
      { x: middleOf(position, columns), y: "100%", dy: 20, "text-anchor": "middle" },
      columns[position].label,
    ),
  );
  return el("div.chart", svg("svg", { role: "img", "aria-label": description }, grid, marks, dates));
}

function heightOf(share) {
  return `${100 - 100 * share}%`;
}

function middleOf(position, columns) {
  return `${(100 * (position + 0.5)) / columns.length}%`;
}

/** The top of the axis: a round number whose half is whole. */
function roundTop(highest) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(highest, 1)));
  return [2, 3, 4, 5, 6, 8, 10].map((factor) => factor * unit).find((top) => top >= highest && top % 2 === 0);
}

function sumPositive(values) {
  return values.reduce((total, value) => total + Math.max(value, 0), 0);
}

function sumNegative(values) {
  return values.reduce((total, value) => total + Math.min(value, 0), 0);
}
