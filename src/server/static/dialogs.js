// Asking before something is done.

import { el } from "./dom.js";
import { button } from "./widgets.js";

/**
 * A form in a dialog. It closes once `submit`, if there is one, has succeeded, and shows the error if that fails.
 * Resolves to whether it was submitted.
 */
export function ask({ title, content, verb, submit, isDestructive = false }) {
  const problem = el("p.form-problem", { role: "alert" });
  const cancel = button("Cancel", () => dialog.close());
  const confirm = el("button", { class: isDestructive ? "danger" : "primary" }, verb);
  const form = el(
    "form.stack",
    { onsubmit },
    el("h2", title),
    content,
    problem,
    el("div.actions.end", cancel, confirm),
  );
  const dialog = el("dialog", { "aria-label": title }, form);

  async function onsubmit(event) {
    event.preventDefault();
    if (form.ariaBusy === "true") return;
    form.ariaBusy = "true";
    try {
      await submit?.();
      dialog.close("submitted");
    } catch (error) {
      problem.textContent = error.message;
    } finally {
      form.ariaBusy = "false";
    }
  }

  // Inside the page, so that it goes when the page is left.
  document.getElementById("main").append(dialog);
  dialog.showModal();
  (form.querySelector("[data-first-focus]") ?? (isDestructive ? cancel : confirm)).focus();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(dialog.returnValue === "submitted");
    });
  });
}
