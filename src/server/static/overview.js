// Overview: the accuracy, what was saved, and the alerts, over time.

import { barChart, figuresTable, intervalChart } from "./charts.js";
import { el } from "./dom.js";
import { capitalised, count, day, dollars, number, percent, percentRange, time } from "./format.js";
import { address, inQuery } from "./router.js";
import { badge, emptyState, howToConnect, pageHead, tabs } from "./widgets.js";

const PERIODS = [7, 14, 30, 90];
const USUAL_PERIOD = 14;
const CENTS = 100;
const WHEN_MEMORY_ANSWERS =
  "Memory gives labels and short answers that repeat, once it has agreed with the model on over 50. " +
  "Free text goes to the model, unless that very task was corrected.";

export async function overviewPage({ agent, api }) {
  const days = Number(inQuery("days") ?? USUAL_PERIOD);
  const overview = await api.get("overview", { days });
  const period = (length) => ({
    label: `${length} days`,
    href: address("/overview", { days: length }),
    isCurrent: length === days,
  });
  return el(
    "div.stack",
    pageHead("Overview", tabs("Period", PERIODS.map(period))),
    overview.answers === 0 ? noAnswers(agent, days) : figures(overview),
    (overview.answers > 0 || overview.alerts.length > 0) && alerts(overview.alerts),
  );
}

function noAnswers(agent, days) {
  return emptyState(`No answers in the last ${count(days, "day")}`, [
    howToConnect(agent),
    " Its accuracy, and the calls that it saves, will show here.",
  ]);
}

function figures(overview) {
  const { watched, saved } = overview;
  const wasAllWatched = watched && watched.answers >= overview.answers;
  return [
    el(
      "div.tiles",
      accuracyTile(overview),
      wasAllWatched ? watchedTiles(watched, saved) : [callsTile(saved, overview.answers), moneyTile(overview)],
    ),
    watched && !wasAllWatched && el("div.tiles", watchedTiles(watched, saved)),
    !watched && saved.with_memory && el("div.tiles", buildShadowTiles(saved.with_memory, overview.answers)),
    overview.learning_budget.is_waiting && buildLearningBudgetPanel(overview.learning_budget),
    el("div.columns", accuracyChart(overview.accuracy_over_time), answersChart(overview.days, Boolean(watched))),
    moneyChart(overview.days, Boolean(watched)),
  ];
}

function tile(title, figure, ...notes) {
  const shown = figure === null ? el("p.figure.unknown", "Not known") : el("p.figure", figure);
  return el("section.card.tile", { "aria-label": title }, el("h2", title), shown, notes);
}

function note(...content) {
  return el("p.hint", content);
}

function accuracyTile({ accuracy, answers, scored }) {
  if (accuracy.accuracy === null) {
    const why = scored
      ? `${number(scored)} of ${count(answers, "answer")} had feedback, but people choose what they report. `
      : "No answer has been checked yet. ";
    const link = el("a", { href: address("/", { kind: "label" }) }, "Label some answers");
    return tile("Accuracy", null, note(why, link, " to measure it."));
  }
  const interval = el("p", `95% interval: ${percentRange(accuracy.accuracy_interval)}`);
  return tile("Accuracy", percent(accuracy.accuracy), interval, note(`It rests on ${basisOf(accuracy)}.`));
}

function basisOf(accuracy) {
  if (accuracy.rests_on === "all_answers") return "feedback on nearly every answer";
  const skipped = accuracy.random_skipped ? `, with ${number(accuracy.random_skipped)} more skipped` : "";
  const labels = count(accuracy.random_labels, "random label");
  return `${labels} drawn from ${count(accuracy.drawn_from, "answer")}${skipped}`;
}

function callsTile(saved, answers) {
  const cheaper = saved.by_cheaper_models ? ` Cheaper models gave ${number(saved.by_cheaper_models)}.` : "";
  const checks = saved.checks ? ` Comparing models took ${count(saved.checks, "call")}.` : "";
  const detail =
    saved.by_memory || cheaper || checks
      ? `Memory gave ${count(saved.by_memory, "answer")}.${cheaper}${checks}`
      : WHEN_MEMORY_ANSWERS;
  const learning = saved.learning_calls ? `, after ${count(saved.learning_calls, "call")} for learning` : "";
  const title = saved.calls < 0 ? "Extra calls" : "Calls saved";
  return tile(title, number(Math.abs(saved.calls)), el("p", `in ${count(answers, "answer")}${learning}`), note(detail));
}

function moneyTile({ saved, spent_usd: spent }) {
  if (saved.cost_usd === null) return tile("Money saved", null, noPrice());
  const spending = spent !== null && el("p", `${dollars(spent)} spent, with learning`);
  const basis = `An estimate, from what the other calls cost, after ${dollars(saved.learning_cost_usd)} for learning.`;
  return tile(saved.cost_usd < 0 ? "Net cost" : "Money saved", dollars(Math.abs(saved.cost_usd)), spending, note(basis));
}

function buildShadowTiles({ answers: shadowCount, calls, cost_usd: cost }, answerCount) {
  const setting = el("code", "learning.answer_from_memory = true");
  return [
    tile(
      "With memory on, it would answer",
      number(shadowCount),
      el("p", `more of ${count(answerCount, "answer")}`),
      note("Memory predicted these, and the model answered. To let memory answer, set ", setting, "."),
    ),
    tile(
      (cost ?? calls) < 0 ? "With memory on, the net cost would be" : "With memory on, it would save",
      cost === null ? count(Math.abs(calls), "call") : dollars(Math.abs(cost)),
      cost !== null && el("p", calls < 0 ? count(-calls, "extra call") : `${count(calls, "call")} saved`),
      note("An estimate, net of learning."),
    ),
  ];
}

function buildLearningBudgetPanel({ share, serving_tokens: servingTokens, charged_tokens: chargedTokens }) {
  return panel(
    "Learning waits for its budget",
    note(
      `After its free calls it may spend ${number(100 * share)}% of the ${count(servingTokens, "token")} that serving `,
      `spent, and has spent ${number(chargedTokens)}. Feedback is kept. To learn from it now, run `,
      el("code", "safla learn"),
      ", or raise ",
      el("code", "budget.learning_share"),
      ".",
    ),
  );
}

function noPrice() {
  return note(
    "The model's price is unknown. To see this, start the server with ",
    el("code", "--set models.input_price=…"),
    " and ",
    el("code", "models.output_price"),
    ", in dollars for a million tokens.",
  );
}

function watchedTiles({ answers, would_answer: wouldAnswer, corrected, agreed }, saved) {
  const cost = (saved.with_memory ?? saved).cost_usd;
  const title = cost < 0 ? "The net cost would have been" : "It would have saved";
  const guesses = wouldAnswer - corrected;
  const agreement = [
    corrected > 0 && `${count(corrected, "was a person's correction", "were people's corrections")}. `,
    guesses > 0
      ? `Its own agreed with the model in ${number(agreed)} of ${number(guesses)} (${percent(agreed / guesses)}).`
      : WHEN_MEMORY_ANSWERS,
  ];
  return [
    tile("Memory would have answered", number(wouldAnswer), el("p", `of ${number(answers)} watched`), note(agreement)),
    cost === null
      ? tile(title, null, noPrice())
      : tile(title, dollars(Math.abs(cost)), note("What those calls cost, net of learning.")),
  ];
}

function panel(title, ...content) {
  return el("section.card.stack.tight", { "aria-label": title }, el("h2", title), content);
}

function accuracyChart(stretches) {
  const columns = stretches.map(({ first_day: first, last_day: last, accuracy }) => ({
    label: day(first),
    period: first === last ? day(first) : `${day(first)} to ${day(last)}`,
    share: accuracy.accuracy,
    interval: accuracy.accuracy_interval,
    basis: accuracy.rests_on === "all_answers" ? "All answers" : count(accuracy.random_labels, "label"),
  }));
  const known = columns.filter(({ share }) => share !== null);
  if (known.length === 0) {
    return panel(
      "Accuracy over time",
      el("p.hint.unmeasured", "Nothing is measured yet. A few labels each day draw this chart."),
    );
  }
  const latest = known.at(-1);
  const rows = known.map(({ period, share, interval, basis }) => [
    period,
    percent(share),
    percentRange(interval),
    basis,
  ]);
  return panel(
    "Accuracy over time",
    intervalChart(`Accuracy over time. The latest is ${percent(latest.share)}, for ${latest.period}.`, columns),
    figuresTable(["When", "Right", "Interval", "Rests on"], rows),
  );
}

function answersChart(days, wasWatched) {
  const spared = wasWatched ? "Needed no call, or would not have" : "Needed no call";
  const columns = days.map(({ date, answers, saved, watched }) => {
    const stoodIn = saved.by_memory + saved.by_cheaper_models + (watched?.would_answer ?? 0);
    return { label: day(date), values: [stoodIn, Math.max(0, answers - stoodIn)], answers };
  });
  const rows = columns.map(({ label, answers, values }) => [label, number(answers), number(values[0])]);
  return panel(
    "Calls each day",
    barChart(
      "Answers each day, and how many of them needed no call to the model.",
      [spared, "Needed the model"],
      columns,
    ),
    figuresTable(["Day", "Answers", spared], rows),
  );
}

/** There is none where a price is unknown, or every day's net saving is 0. */
function moneyChart(days, wasWatched) {
  const totals = days.map(({ saved, watched }) => ((watched && saved.with_memory) || saved).cost_usd);
  if (totals.includes(null) || totals.every((total) => total === 0)) return null;
  const columns = days.map(({ date }, at) => ({
    label: day(date),
    values: [Math.max(totals[at], 0) * CENTS, Math.min(totals[at], 0) * CENTS],
  }));
  const rows = columns.map(({ label }, at) => [label, `${dollars(Math.abs(totals[at]))} ${totals[at] < 0 ? "cost" : "saved"}`]);
  const title = wasWatched ? "Money saved each day, or that would have been" : "Money saved each day";
  return panel(
    title,
    barChart(`${title}.`, ["Net saving", "Net cost"], columns, (cents) => dollars(cents / CENTS)),
    figuresTable(["Day", "Net of learning"], rows),
  );
}

function alerts(raised) {
  const row = ({ at, name, message }) =>
    el("li", el("div.meta", badge(capitalised(name.replaceAll("_", " ")), "warn"), time(at)), el("p", message));
  const none = note("None in this period. An alert is raised when tasks or answers drift, or a budget runs low.");
  return panel("Alerts", raised.length ? el("ul.rows.flush", raised.map(row)) : none);
}
