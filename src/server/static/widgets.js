// Small parts that several pages use.

import { el } from "./dom.js";

const KEY_NAMES = { Escape: "Esc", Enter: "↵" };

/** `keys` are its shortcuts, of which the first is shown. It ignores presses until its action has finished. */
export function button(label, action, { keys, look } = {}) {
  let isRunning = false;
  async function press() {
    if (isRunning) return;
    isRunning = true;
    try {
      await action();
    } finally {
      isRunning = false;
    }
  }
  const attributes = { type: "button", class: look, "aria-keyshortcuts": keys, onclick: press };
  return el("button", attributes, keys && keyCap(keys.split(" ")[0]), el("span", label));
}

export function keyCap(key) {
  return el("kbd", { "aria-hidden": "true" }, KEY_NAMES[key] ?? key.toUpperCase());
}

/** `tone` is good, bad, warn, info or plain. */
export function badge(text, tone = "plain") {
  return el(`span.badge.${tone}`, text);
}

export function field(label, control, hint) {
  return el("div.stack.tight", el("label.field", label, control), hint && el("p.hint", hint));
}

export function pageHead(title, ...beside) {
  return el("div.page-head", el("h1", title), beside);
}

export function section(title, beside, ...content) {
  return el("section.stack", { "aria-label": title }, el("div.section-head", el("h2", title), beside), content);
}

/** A small heading, and what it names. */
export function part(title, ...content) {
  return el("div.part", el("h3", title), content);
}

export function emptyState(title, advice, ...actions) {
  return el("div.card.empty", el("h2", title), advice && el("p", advice), el("div.actions", actions));
}

export function howToConnect(agent) {
  const url = el("code", `${location.origin}/v1`);
  return ["Point your OpenAI client at ", url, " and ask the model ", el("code", agent.name), "."];
}

export function folded(summary, ...content) {
  return el("details", el("summary", summary), el("div.stack", content));
}

/** Links of which one is the present view. Each is `{ label, href, isCurrent }`. */
export function tabs(name, links) {
  const link = ({ label, href, isCurrent }) => el("a", { href, "aria-current": isCurrent && "true" }, label);
  return el("nav.tabs", { "aria-label": name }, links.map(link));
}

/** Each fact is a name and a value, or false to leave it out. */
export function facts(pairs) {
  return el(
    "dl.facts",
    pairs.filter(Boolean).map(([name, value]) => el("div", el("dt", name), el("dd", value))),
  );
}

export function table(headings, rows) {
  return el(
    "table",
    el(
      "thead",
      el(
        "tr",
        headings.map((heading) => el("th", { scope: "col" }, heading)),
      ),
    ),
    el(
      "tbody",
      rows.map((cells) =>
        el(
          "tr",
          cells.map((cell) => el("td", cell)),
        ),
      ),
    ),
  );
}
