// One candidate: what it would change, the evidence for it, and what can be done with it.

import { answerLine, prose, taskLine } from "./content.js";
import { ask } from "./dialogs.js";
import { markDifferences } from "./differences.js";
import { el } from "./dom.js";
import { count, dollars, number, percent, points, sentence } from "./format.js";
import { createPrivacyWarning } from "./lessons.js";
import { address, answerAddress } from "./router.js";
import { rollBack, versionThatAdded } from "./versions.js";
import { badge, button, facts, folded } from "./widgets.js";

const PASSES_AT = 25;
const LONG_TEXT = 600;
const STATUSES = {
  trial: ["On trial", "info"],
  passed: ["Passed", "good"],
  active: ["In use", "good"],
  failed: ["Failed", "bad"],
  unproven: ["Unproven", "plain"],
};
const TITLES = { instructions: "New instructions", lesson: "A lesson", model: "Another model" };

/** `desk` has the `agent`, its `versions`, the `api`, and `changed`, which shows the policy again. */
export function candidateCard(candidate, desk) {
  const { id, kind, status, mended, spoiled } = candidate;
  return el(
    "article.card.stack",
    { "aria-label": id },
    el("div.card-head", el("h3", el("span.id", id), TITLES[kind]), badge(...STATUSES[status])),
    wording(candidate, desk.agent),
    evidence(candidate),
    mended.length + spoiled.length > 0 && el("div", changedTasks("Mended", mended), changedTasks("Spoiled", spoiled)),
    el("div.card-foot", el("p.hint", standing(candidate, desk.versions)), el("div.actions", actions(candidate, desk))),
  );
}

function wording({ kind, text, status }, agent) {
  if (kind !== "instructions" || !["trial", "passed"].includes(status)) return quoted(text, text);
  const [present, proposed] = markDifferences(agent.instructions, text);
  return el("div", quoted(proposed, text), folded("The present instructions", el("div.quote.removed", prose(present))));
}

function quoted(pieces, text) {
  // A long text scrolls, and the keyboard must be able to reach it.
  return el("div.quote.added", { tabindex: text.length > LONG_TEXT && 0 }, prose(pieces));
}

function evidence(candidate) {
  const { effect, interval, duels, labels, margin, cost, present_cost: present } = candidate;
  const figure = (main, detail) => [el("strong", main), el("span.hint", detail)];
  // The evidence multiplies, so each duel that is won moves this bar by about as much as the last.
  const share = Math.log(Math.max(candidate.evidence, 1)) / Math.log(PASSES_AT);
  const bar = el("progress", { value: Math.min(share, 1), "aria-label": "Evidence toward a pass" });
  const isMeasured = effect !== null && (labels > 0 || candidate.open === 0);
  return facts([
    ["Evidence", [figure(number(candidate.evidence), `It grows with each win, and passes at ${PASSES_AT}`), bar]],
    [
      "Effect on the score",
      isMeasured
        ? figure(`${points(effect)} points`, `95% interval: ${interval.map(points).join(" to ")}`)
        : figure("Not known", "No duel is settled yet"),
    ],
    ["Duels", figure(number(duels), `${number(labels + candidate.open)} gave two different answers`)],
    cost.tokens !== null && ["Cost of a task", figure(costOf(cost), `${costOf(present)} without it`)],
    margin > 0 && ["Margin", figure(`${number(margin * 100)} points`, "It may be this much worse")],
    candidate.judge_checks > 0 && [
      "Agreement with the judge",
      figure(percent(candidate.judge_agreement), `in ${count(candidate.judge_checks, "check")}`),
    ],
  ]);
}

function costOf({ usd, tokens }) {
  return usd ? dollars(usd) : count(Math.round(tokens), "token");
}

function changedTasks(verb, tasks) {
  if (tasks.length === 0) return el("p.hint.none-changed", `${verb} no task`);
  const row = ({ id, task, before, after }) =>
    el(
      "li",
      el("a.changed-task", { href: answerAddress(id) }, taskLine(task)),
      el("p.change", el("del", answerLine(before)), " → ", el("ins", answerLine(after))),
    );
  return folded(`${verb} ${count(tasks.length, "task")}`, el("ul.rows.flush", tasks.map(row)));
}

function standing(candidate, versions) {
  const { status, reason, open } = candidate;
  if (status === "passed" && versionThatAdded(candidate, versions)) return "It was in use, and was rolled back.";
  if (open > 0) return `${count(open, "duel waits", "duels wait")} for a person.`;
  // The server runs `learn` by itself.
  if (status === "trial" && reason.includes("waits for `learn`")) return "Its duels are answered in the background.";
  if (reason !== "it helps") return sentence(reason);
  return status === "active" ? "It passed its trial, and is in the policy." : "It is proven, and waits to be promoted.";
}

function actions(candidate, desk) {
  const { id, status, open } = candidate;
  const added = status === "active" && versionThatAdded(candidate, desk.versions);
  return [
    ["trial", "passed"].includes(status) && button("Discard", () => discard(id, desk)),
    open > 0 && el("a.button.primary", { href: address("/", { kind: "duel" }) }, "Settle its duels"),
    status === "passed" && button("Promote", () => promote(candidate, desk), { look: "primary" }),
    added && button("Roll back", () => rollBack(added.version - 1, desk)),
  ];
}

async function promote({ id, kind }, { api, changed, lessons }) {
  const reach = kind === "lesson" ? "The lesson" : `For every tenant, the new ${kind}`;
  const warning = createPrivacyWarning(lessons.find((lesson) => lesson.id === id));
  const content = [warning, el("p", `${reach} will be used from the next answer on. You can roll it back.`)];
  const submit = () => api.post(`candidates/${id}/promote`);
  if (await ask({ title: `Promote ${id}?`, content, verb: "Promote", submit })) await changed(`${id} is in use.`);
}

async function discard(id, { api, changed }) {
  const content = el("p", "Its trial ends, and costs no more calls or labels. To try it again, propose it again.");
  const submit = () => api.post(`candidates/${id}/discard`);
  const question = { title: `Discard ${id}?`, content, verb: "Discard", submit, isDestructive: true };
  if (await ask(question)) await changed(`${id} was discarded.`);
}
