// Giving the right answer: picked where the agent has choices, and otherwise typed.

import { asText, isLabelList } from "./content.js";
import { el } from "./dom.js";
import { labelPicker } from "./label-picker.js";
import { button, field, part } from "./widgets.js";

const FEWEST_ROWS = 4;
const MOST_ROWS = 16;
const AS_TEXT = { hint: "", write: (given) => given ?? "", read: (text) => text.trim() };
const AS_LINES = {
  hint: "Put one label on each line.",
  write: (given) => (isLabelList(given) ? given.join("\n") : ""),
  read: (text) =>
    text
      .split("\n")
      .map((line) => line.trim())
      .filter(Boolean),
};
const AS_JSON = { hint: "Write it as JSON.", write: (given) => asText(given ?? {}), read: readJson };

/**
 * `given` is the answer to start from, and `save` gets the right one and `share`.
 * `audience` is from `createAudienceFor`. An undefined `share` is not sent, so the server's default applies.
 */
export function correction(agent, choices, given, save, audience) {
  const choose = (answer) => save(answer, audience.getShare());
  if (choices.length === 0) return typedCorrection(notationFor(agent, given), given, choose, audience);
  const picker = labelPicker({ choices, given, isMultiple: agent.multi_label, choose });
  return part(agent.multi_label ? "The right labels" : "The right label", audience.element, picker);
}

/** A row of actions, one of which opens a correction in its place. `actionsWith` is given that button. */
export function withCorrection(label, editor, actionsWith) {
  const actions = actionsWith(button(label, () => open(true), { keys: "e" }));
  const back = button("Back", () => open(false), { keys: "Escape", look: "quiet" });
  const editing = el("div.stack.tight", { hidden: true }, editor);
  (editor.querySelector(".actions") ?? editing.appendChild(el("div.actions"))).append(back);
  const whole = el("div", { tabindex: -1 }, actions, editing);

  function open(isOpen) {
    actions.hidden = isOpen;
    editing.hidden = !isOpen;
    (isOpen ? (editing.querySelector("[data-correction-field]") ?? whole) : whole).focus();
  }

  return whole;
}

function notationFor(agent, given) {
  if (agent.multi_label) return AS_LINES;
  return agent.structured || (given != null && typeof given !== "string") ? AS_JSON : AS_TEXT;
}

function typedCorrection(notation, given, save, audience) {
  const input = el("textarea", { dir: "auto", "data-correction-field": true });
  input.value = notation.write(given);
  input.rows = Math.min(Math.max(input.value.split("\n").length, FEWEST_ROWS), MOST_ROWS);
  input.classList.toggle("code", notation === AS_JSON);
  const problem = el("p.form-problem", { role: "alert" });
  const submit = button("Save the right answer", onsave, { look: "primary" });

  function onkeydown(event) {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) submit.click();
  }

  async function onsave() {
    try {
      const answer = notation.read(input.value);
      problem.textContent = answer === "" ? "Write the right answer first." : "";
      if (answer !== "") await save(answer);
    } catch (error) {
      problem.textContent = error.message;
    }
  }

  const hint = `${notation.hint} Ctrl+Enter saves it.`;
  const fields = [field("The right answer", input, hint), audience.element];
  return el("div.stack.tight", { onkeydown }, fields, problem, el("div.actions", submit));
}

function readJson(text) {
  try {
    return JSON.parse(text);
  } catch (error) {
    throw new Error(`That is not valid JSON. ${error.message}`);
  }
}
