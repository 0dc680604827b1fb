// What is shown for each kind of item in the queue, and what can be said of it.

import { createAudienceFor, createAudiencePicker } from "./audience.js";
import { answerLine, answerView, asText, callView, isLabelList, prose, taskParts, valueView } from "./content.js";
import { correction, withCorrection } from "./correction.js";
import { ask } from "./dialogs.js";
import { markDifferences } from "./differences.js";
import { el } from "./dom.js";
import { sentence, shortened } from "./format.js";
import { button, part } from "./widgets.js";

/** A duel's answers stay side by side on a phone if neither is longer than this. */
const SHORT_ANSWER = 60;
const FEEDBACK_NAMES = {
  score: "Score",
  signal: "Signal",
  implicit: "What they did",
  expected: "Their answer",
  note: "Note",
  answer: "What they were told",
  better_than: "Better than",
  metadata: "Metadata",
  share: "Asked to share it",
};

/**
 * The most urgent first. `view` gets the item, the agent, and `decide(ruling, words)`, where the words say what was
 * decided.
 */
export const KINDS = {
  action: { name: "Action", tab: "Actions", question: "May this action run?", view: actionView, isFinal: true },
  duel: { name: "Duel", tab: "Duels", question: "Which answer is better?", view: duelView },
  feedback: { name: "Feedback", tab: "Feedback", question: "Should this count?", view: feedbackView },
  lesson: {
    name: "Lesson",
    tab: "Lessons",
    question: "Should the agent follow this?",
    view: lessonView,
    isFinal: true,
  },
  label: { name: "Label", tab: "Labels", question: "Was this answer right?", view: labelView },
};

function labelView(item, agent, decide) {
  const right = button("Right", () => decide({ approve: true }, "Marked as right"), { keys: "y", look: "yes" });
  const wrong = button("Wrong", () => decide({ approve: false }, "Marked as wrong"), { keys: "n", look: "no" });
  const unsure = button("Cannot tell", () => decide({ unsure: true }, "Marked as unsure"), { keys: "u" });
  const editor = correction(agent, item.options, item.answer, correcting(decide), createAudienceFor(item));
  const controls = item.options.length
    ? [el("div.actions", right, wrong, unsure), editor]
    : withCorrection("Correct it", editor, (correct) => el("div.actions", right, wrong, correct, unsure));
  return [taskParts("Task", item.task, item.context), givenAnswer(item), controls];
}

function duelView(item, agent, decide) {
  const texts = item.options.map((answer) =>
    isLabelList(answer) ? answer.join("\n") : asText(answer ?? "(no answer)"),
  );
  const sides = markDifferences(...texts).map((pieces, side) =>
    el("div.side", el("h3", `Answer ${side + 1}`), prose(pieces)),
  );
  const picks = ["1 ArrowLeft", "2 ArrowRight"].map((keys, best) =>
    button(`Answer ${best + 1} is better`, () => decide({ best }, `Answer ${best + 1} was better`), {
      keys,
      look: "pick",
    }),
  );
  const tie = button("It is a tie", () => decide({ best: null }, "A tie"), { keys: "t" });
  const draft = agent.choices.length ? null : item.options[0];
  const editor = correction(agent, agent.choices, draft, correcting(decide), createAudienceFor(item));
  const isShort = texts.every((text) => text.length <= SHORT_ANSWER);
  return [
    taskParts("Task", item.task, item.context),
    el("div.pair", { "data-short": isShort, "data-long": !isShort }, sides),
    withCorrection("Neither is right", editor, (correct) =>
      el("div.stack.tight", el("div.pair", picks), el("div.actions.centred", tie, correct)),
    ),
  ];
}

function feedbackView(item, agent, decide) {
  const named = Object.entries(FEEDBACK_NAMES).filter(([name]) => name in item.feedback);
  const formatValue = (name) => (name === "share" ? (item.feedback.share ? "Yes" : "No") : item.feedback[name]);
  const said = Object.fromEntries(named.map(([name, title]) => [title, formatValue(name)]));
  const hasText = "expected" in item.feedback || "note" in item.feedback;
  const audience = createFeedbackAudience(item, hasText);
  const problem = el("p.form-problem", { role: "alert" });
  function approve() {
    const share = audience?.getShare();
    if (item.feedback.share && share === undefined) problem.textContent = "Choose whom this is for first.";
    else return decide({ approve: true, share }, "Feedback counted");
  }
  const count = button("Count it", approve, { keys: "y", look: "yes" });
  const reject = button("Reject it", () => decide({ approve: false }, "Feedback rejected"), { keys: "n", look: "no" });
  const editor = correction(agent, item.options, item.answer, correcting(decide), createAudienceFor(item));
  return [
    taskParts("Task", item.task, item.context),
    givenAnswer(item),
    part("An end user said", el("div.quote", valueView(said))),
    withCorrection("Give your own answer", editor, (correct) =>
      el("div.stack.tight", audience?.element, problem, el("div.actions", count, reject, correct)),
    ),
  ];
}

function createFeedbackAudience(item, hasText) {
  // One key must not grant an end user's request to share, so the reviewer is asked even where labels are known.
  if (item.feedback.share) return createAudiencePicker(item);
  const isKeptPrivate = item.feedback.share === false && !item.needs_share;
  return hasText && !isKeptPrivate ? createAudienceFor(item) : null;
}

function lessonView(item, _agent, decide) {
  return [
    part("Lesson", el("div.lead", prose(item.task))),
    part("Why it waits", prose(sentence(item.reason))),
    el(
      "div.actions",
      button("Approve", () => decide({ approve: true }, "Lesson approved"), { keys: "y", look: "yes" }),
      button("Retire", () => decide({ approve: false }, "Lesson retired"), { keys: "n", look: "no" }),
    ),
  ];
}

function actionView(item, _agent, decide) {
  const calls = () => el("div.stack.tight", (item.answer ?? []).map(callView));
  async function confirm(verb, approve, words) {
    const content = [calls(), el("p", "This cannot be undone. The run goes on when it is resumed.")];
    const title = `${verb} this action?`;
    if (await ask({ title, content, verb, isDestructive: true })) await decide({ approve }, words);
  }
  return [
    taskParts("Task", item.task, item.context),
    part("The agent wants to", calls()),
    item.reason && part("Why it waits", prose(item.reason)),
    el(
      "div.actions",
      button("Approve", () => confirm("Approve", true, "Action approved"), { keys: "y", look: "yes" }),
      button("Reject", () => confirm("Reject", false, "Action rejected"), { keys: "n", look: "no" }),
    ),
  ];
}

function givenAnswer(item) {
  return part("The agent answered", el("div.answer", answerView(item.answer)));
}

function correcting(decide) {
  return (expected, share) => decide({ expected, share }, `Labelled “${shortened(answerLine(expected), 40)}”`);
}
