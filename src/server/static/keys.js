// Single-key shortcuts. A key presses the visible control that names it in `aria-keyshortcuts`.

const FIELDS = "input:not([type=radio]), textarea, select";
const TAKE_ENTER = "a, button, summary";

export function listenForKeys() {
  document.addEventListener("keydown", (event) => {
    if (event.repeat && event.key === "Enter" && !event.target.matches("textarea")) {
      // Held down, it would press one button and then whichever gets the focus next.
      event.preventDefault();
    }
    const control = isShortcut(event) && controlFor(event.key);
    if (!control) return;
    event.preventDefault();
    if (control.matches(FIELDS)) control.focus();
    else control.click();
  });
}

function isShortcut(event) {
  if (event.repeat || event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return false;
  // Some keyboards need Shift for a digit or a slash.
  if (event.shiftKey && !/^[\d/]$/.test(event.key)) return false;
  if (event.defaultPrevented || document.querySelector("dialog[open]")) return false;
  if (event.target.matches(FIELDS)) return event.key === "Escape";
  return !(event.key === "Enter" && event.target.matches(TAKE_ENTER));
}

function controlFor(key) {
  return [...document.querySelectorAll("[aria-keyshortcuts]")].find(
    (control) => keysOf(control).includes(key.toLowerCase()) && control.getClientRects().length > 0,
  );
}

function keysOf(control) {
  return control.getAttribute("aria-keyshortcuts").toLowerCase().split(" ");
}
