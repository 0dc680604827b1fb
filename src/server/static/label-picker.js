// Choosing the right label, or the right set of labels. A few labels get a key each, and many get a search.

import { el, fill } from "./dom.js";
import { count } from "./format.js";
import { button, keyCap } from "./widgets.js";

/** None of them is a shortcut for anything else. */
const KEYS = [..."1234567890abdghijklm"];
const SEARCH_FROM = 9;

/** `given` is the answer that is being corrected. `choose` gets a label, or a list where `isMultiple`. */
export function labelPicker({ choices, given, isMultiple, choose }) {
  const chosen = new Set([given ?? []].flat().filter((label) => choices.includes(label)));
  const hasKeys = choices.length <= KEYS.length;
  const buttons = new Map(choices.map((label, position) => [label, choiceButton(label, hasKeys && KEYS[position])]));
  const list = el("div.choices", { role: "group", "aria-label": "Labels", "data-many": !hasKeys }, [
    ...buttons.values(),
  ]);
  const summary = el("p.hint", { "aria-live": "polite" });
  const save = () => choose(choices.filter((label) => chosen.has(label)));

  function choiceButton(label, key) {
    const control = button(label, () => pick(label), { keys: key || undefined });
    if (isMultiple) control.ariaPressed = String(chosen.has(label));
    else control.classList.toggle("given", chosen.has(label));
    return control;
  }

  function pick(label) {
    if (!isMultiple) return choose(label);
    if (!chosen.delete(label)) chosen.add(label);
    buttons.get(label).ariaPressed = String(chosen.has(label));
    showChosen();
  }

  function showChosen() {
    summary.textContent = chosen.size ? `Chosen: ${[...chosen].join(", ")}` : "No label is chosen.";
  }

  if (isMultiple) showChosen();
  return el(
    "div.stack.tight",
    choices.length >= SEARCH_FROM && search(buttons, list, isMultiple ? save : null),
    list,
    isMultiple && el("div.actions", button("Save these labels", save, { keys: "Enter", look: "primary" }), summary),
  );
}

/** A field that narrows the list. Enter presses the highlighted label, or calls `save` if there is none. */
function search(buttons, list, save) {
  const name = `Search ${buttons.size} labels`;
  const input = el("input", {
    type: "search",
    placeholder: name,
    autocomplete: "off",
    "aria-label": name,
    "aria-keyshortcuts": "/ e",
    // Where the labels have keys, the focus must stay out of the field for those to work.
    "data-correction-field": buttons.size > KEYS.length,
    oninput: narrow,
    onkeydown,
  });
  const status = el("p.hint.search-status", { "aria-live": "polite" });
  let found = [...buttons.keys()];
  let position = -1;

  function narrow() {
    found = matches([...buttons.keys()], input.value);
    fill(
      list,
      found.map((label) => buttons.get(label)),
    );
    highlight(input.value.trim() && found.length ? 0 : -1);
  }

  function highlight(next) {
    position = next;
    for (const [label, control] of buttons) control.classList.toggle("highlighted", label === found[position]);
    buttons.get(found[position])?.scrollIntoView({ block: "nearest" });
    if (position >= 0)
      status.textContent = `${count(found.length, "match", "matches")}. Enter picks ${found[position]}.`;
    else status.textContent = found.length ? "" : "No label matches. Try a part of its name.";
  }

  function clear() {
    input.value = "";
    narrow();
  }

  function accept() {
    if (position < 0) return input.value ? null : save?.();
    buttons.get(found[position]).click();
    if (save) clear();
  }

  function leave() {
    clear();
    input.closest("[tabindex]").focus();
  }

  function onkeydown(event) {
    const action = {
      ArrowDown: () => highlight(Math.min(position + 1, found.length - 1)),
      ArrowUp: () => highlight(Math.min(Math.max(position - 1, 0), found.length - 1)),
      Enter: () => event.repeat || accept(),
      Escape: leave,
    }[event.key];
    if (!action || event.isComposing) return;
    event.preventDefault();
    action();
  }

  return el("div.label-search", el("div.with-key", input, keyCap("/")), status);
}

/** The labels that hold every word typed: an exact match first, then those that begin with it. */
function matches(labels, typed) {
  const wanted = plain(typed);
  const rank = (label) => (plain(label) === wanted ? 0 : plain(label).startsWith(wanted) ? 1 : 2);
  const found = labels.filter((label) => wanted.split(" ").every((word) => plain(label).includes(word)));
  return found.sort((one, other) => rank(one) - rank(other));
}

function plain(text) {
  return text
    .normalize("NFD")
    .replace(/\p{M}/gu, "")
    .toLowerCase()
    .replace(/[\s_-]+/g, " ")
    .trim();
}
