// The lessons: the short rules in the agent's prompt.

import { prose } from "./content.js";
import { ask } from "./dialogs.js";
import { el } from "./dom.js";
import { count, points, sentence } from "./format.js";
import { badge, button, field, folded } from "./widgets.js";

const STATUSES = {
  trial: ["On trial, in half of the prompts", "info"],
  provisional: ["Provisional, in most prompts", "info"],
  review: ["Waits for approval", "warn"],
  active: ["In use", "good"],
  pinned: ["Pinned", "good"],
  retired: ["Retired", "plain"],
};

const PRIVATE_WARNING =
  "A model wrote it from end users' requests, so it may carry their data. Check it before it reaches other users.";

/** What must be read before `lesson` is approved, pinned or promoted, or null if it holds no end user's data. */
export function createPrivacyWarning(lesson) {
  return lesson?.private ? [el("div.quote", prose(lesson.text)), el("p", PRIVATE_WARNING)] : null;
}

export function lessonList(desk) {
  const list = (lessons) =>
    el(
      "ul.rows.card",
      lessons.map((lesson) => lessonRow(lesson, desk)),
    );
  const live = desk.lessons.filter(({ status }) => status !== "retired");
  const retired = desk.lessons.filter(({ status }) => status === "retired");
  const none = "There are no lessons. The agent writes them from its failures, or you can teach one.";
  return [
    live.length ? list(live) : el("p.card.hint", none),
    retired.length > 0 && folded(count(retired.length, "retired lesson"), list(retired)),
  ];
}

export async function teach({ api, changed }) {
  const text = el("textarea", { rows: 4, required: true, "data-first-focus": true });
  const content = field(
    "The lesson",
    text,
    "It is pinned, and used at once. To test it first, propose it as a change.",
  );
  const submit = () => api.post("lessons", { text: text.value.trim(), trial: false });
  if (await ask({ title: "Teach a lesson", content, verb: "Teach it", submit })) await changed("The lesson is in use.");
}

function createStatusBadge({ status, reach }) {
  if (reach === "all" || ["review", "retired"].includes(status)) return badge(...STATUSES[status]);
  if (reach === "labels") return badge("Not approved: used only where the reply is a label", "warn");
  return badge("On trial, not approved: in no end user's prompt", "warn");
}

function lessonRow(lesson, { api, changed }) {
  const { id, status, effect, interval } = lesson;
  async function change(verb, done) {
    const submit = () => api.post(`lessons/${id}/${verb.toLowerCase()}`);
    const content = verb !== "Retire" && createPrivacyWarning(lesson);
    if (!content) await submit();
    else if (!(await ask({ title: `${verb} ${id}?`, content, verb, submit, isDestructive: true }))) return;
    await changed(`${id} was ${done}.`);
  }
  const canApprove = status === "review" || (!lesson.approved && status !== "retired");
  const measured = effect !== null && `Effect: ${points(effect)} points (${interval.map(points).join(" to ")}).`;
  const flagged = lesson.flagged && badge("Read it again: what it came from has changed", "warn");
  return el(
    "li.with-actions",
    { "aria-label": `Lesson ${id}` },
    el(
      "div.stack.tight",
      prose(lesson.text),
      el(
        "div.meta",
        el("span.id", id),
        createStatusBadge(lesson),
        flagged,
        el("span", sentence(lesson.reason)),
        measured,
      ),
    ),
    el(
      "div.actions",
      canApprove && button("Approve", () => change("Approve", "approved")),
      status !== "pinned" && button("Pin", () => change("Pin", "pinned")),
      status !== "retired" && button("Retire", () => change("Retire", "retired")),
    ),
  );
}
