// One answer: why it was given, and correcting or forgetting it.

import { isCorrected, sourceBadge, verdictBadge } from "./answers.js";
import { createAudienceFor, formatSharing, formatStoredSharing } from "./audience.js";
import { answerLine, answerView, promptView, prose, taskLine, taskParts, valueView } from "./content.js";
import { correction, withCorrection } from "./correction.js";
import { ask } from "./dialogs.js";
import { el, fill } from "./dom.js";
import { forget } from "./forgetting.js";
import { count, percent, time } from "./format.js";
import { showNotice } from "./notices.js";
import { address, go } from "./router.js";
import { badge, button, facts, folded, pageHead, part } from "./widgets.js";

const ORIGINS = {
  given: "A correction or a label",
  feedback: "Feedback",
  model: "An earlier answer of the model",
  choice: "The name of a choice",
};

export async function explanationPage({ agent, api }) {
  const path = `answers/${location.pathname.split("/")[2]}`;
  const body = el("div.columns.uneven", { tabindex: -1 });

  /** `receiptSharing` says whom the correction that was just sent reaches. */
  async function show(receiptSharing) {
    const given = await api.get(path);
    const sharing = receiptSharing ?? formatStoredSharing(given);
    const outcome = sharing && el("p.hint.sharing", { role: "status" }, sharing);
    const card = answerCard(given, [outcome, controls(given)]);
    fill(body, el("div.stack", card, feedbackCard(given, takeBack)), whyCard(given));
  }

  async function changed(words, sharing) {
    await show(sharing);
    showNotice(words);
    body.focus({ preventScroll: true });
  }

  async function correct(given, expected, share) {
    const [lowest, highest] = agent.score_range;
    const wasRight = !isCorrected({ expected, answer: given.answer });
    const receipt = await api.post(`${path}/feedback`, { expected, score: wasRight ? highest : lowest, share });
    const words = wasRight ? "The answer is marked as right." : "The correction is stored.";
    await changed(words, formatSharing(receipt, share));
  }

  async function takeBack() {
    const wasTakenBack = await ask({
      title: "Take back this answer's feedback?",
      verb: "Take back",
      isDestructive: true,
      content: el("p", "All of it stops counting, whoever gave it, and memory unlearns what it taught."),
      async submit() {
        const withdrawn = await api.delete(`${path}/feedback`);
        if (withdrawn.count === 0) throw new Error("Its run scored this answer itself, which cannot be taken back.");
      },
    });
    if (wasTakenBack) await changed("The feedback was taken back.");
  }

  function controls(given) {
    const save = (expected, share) => correct(given, expected, share);
    const editor = correction(agent, agent.choices, given.expected ?? given.answer, save, createAudienceFor(given));
    const erase = () =>
      forget(api, { id: given.id }, "this answer, its user's repeats of the task", () => go(address("/answers")));
    const forgetting = button("Forget it", erase, { keys: "f", look: "no" });
    return withCorrection("Correct it", editor, (correcting) => el("div.actions", correcting, forgetting));
  }

  await show();
  return el(
    "div.stack",
    pageHead("Why this answer", el("a.button", { href: address("/answers") }, "All answers")),
    body,
  );
}

function answerCard(given, controls) {
  return el(
    "section.card.stack",
    { "aria-label": "The answer" },
    el("div.meta", time(given.at), sourceBadge(given.source), verdictBadge(given)),
    taskParts("Task", given.task, given.context),
    given.user && part("User", el("bdi", given.user)),
    Object.keys(given.metadata).length > 0 && folded("Metadata", valueView(given.metadata)),
    part("The agent answered", el("div.answer", answerView(given.answer))),
    isCorrected(given) && part("Corrected to", el("div.answer.right", answerView(given.expected))),
    given.watched && watchedPart(given.watched),
    controls,
  );
}

function watchedPart({ would_answer: wouldAnswer, answer }) {
  if (wouldAnswer) {
    const saving = el("p.hint", "That would have saved this call.");
    return part("Memory would have answered", el("div.answer", answerView(answer)), saving);
  }
  const guess = answer === null ? "It had no answer." : `Its best guess was “${answerLine(answer)}”.`;
  return part("Memory would have asked the model", el("p.hint", guess));
}

function whyCard(given) {
  const { cases, lessons, prompt } = given;
  const inexact = "That very prompt cannot be rebuilt, so this only comes near it.";
  return el(
    "section.card.stack",
    { "aria-label": "What it rested on" },
    el("h2", "What it rested on"),
    prose(given.reason),
    facts([
      ["Policy", `Version ${given.version}`],
      given.confidence !== null && ["Confidence", percent(given.confidence)],
      given.strategy && ["Strategy", given.strategy],
    ]),
    given.rationale && part("Its reasoning", prose(given.rationale)),
    lessons.length > 0 && part("Lessons in the prompt", el("ul.rows.flush", lessons.map(lessonRow))),
    cases.length > 0 && part(count(cases.length, "similar case"), el("ul.rows.flush", cases.map(caseRow))),
    prompt && folded("The prompt", !given.prompt_is_exact && el("p.hint", inexact), promptView(prompt)),
  );
}

function lessonRow({ id, text }) {
  return el("li", prose([el("span.id", id), text]));
}

function caseRow({ task, answer, wrong, origin }) {
  const verdict = answer === null ? `Not ${wrong.map(answerLine).join(", ")}` : answerLine(answer);
  return el("li", prose(taskLine(task)), el("div.meta", el("strong", verdict), el("span", ORIGINS[origin])));
}

function feedbackCard({ feedback }, takeBack) {
  const row = ({ at, held, score, expected, note, signal, implicit }) => {
    const said = { Score: score, "Right answer": expected, Note: note, Signal: signal, "What they did": implicit };
    const given = Object.entries(said).filter(([, value]) => value !== null);
    return el(
      "li",
      el("div.meta", time(at), held && badge("Waits in Review", "warn")),
      valueView(Object.fromEntries(given)),
    );
  };
  return el(
    "section.card.stack.tight",
    { "aria-label": "Feedback" },
    el("div.section-head", el("h2", "Feedback"), feedback.length > 0 && button("Take it back", takeBack)),
    feedback.length
      ? el("ul.rows.flush", feedback.map(row))
      : el("p.hint", "None yet. If the answer is wrong, correct it."),
  );
}
