// The dialog in which a change is put on trial.

import { ask } from "./dialogs.js";
import { el, fill } from "./dom.js";
import { field } from "./widgets.js";

export async function propose({ agent, api, changed }) {
  const inputs = {
    instructions: el("textarea", { rows: 8, required: true, "data-first-focus": true }, agent.instructions),
    lesson: el("textarea", { rows: 4, required: true }),
    model: el("input", { required: true, autocapitalize: "off", spellcheck: "false" }),
  };
  const margin = el("input", { type: "number", min: 0, max: 50, step: "any", value: 0, required: true });
  const fields = {
    instructions: field(
      "New instructions",
      inputs.instructions,
      "They take the place of the whole of the present ones.",
    ),
    lesson: field("The lesson", inputs.lesson, "A rule of a sentence or two. It is used once it passes."),
    model: field("The model's name", inputs.model, `Any LiteLLM name. The present one is ${agent.model ?? "not set"}.`),
  };
  let kind = "instructions";
  const slot = el("div", fields[kind]);

  function option(value, label) {
    const onchange = () => fill(slot, fields[(kind = value)]);
    return el("label", el("input", { type: "radio", name: "kind", checked: value === kind, onchange }), label);
  }

  let candidate;
  const wasProposed = await ask({
    title: "Propose a change",
    verb: "Start the trial",
    content: [
      el(
        "div.options",
        { role: "radiogroup", "aria-label": "What to change" },
        option("instructions", "Instructions"),
        option("lesson", "Lesson"),
        option("model", "Model"),
      ),
      slot,
      field("Margin, in points", margin, "With 0 it must be better. With 2, a cheaper model may be two points worse."),
    ],
    async submit() {
      candidate = await api.post("candidates", {
        [kind]: inputs[kind].value.trim(),
        margin: margin.valueAsNumber / 100,
      });
    },
  });
  if (wasProposed) await changed(`${candidate.id} was proposed. Its duels will come to Review.`);
}
