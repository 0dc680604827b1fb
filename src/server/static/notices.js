// What has just happened, or gone wrong. Screen readers announce both.

import { el, fill } from "./dom.js";
import { button } from "./widgets.js";

const NOTICE_MS = 5000;
let timer;

export function showNotice(text) {
  const region = document.getElementById("notice");
  clearProblem();
  fill(region, el("p.notice", text));
  clearTimeout(timer);
  timer = setTimeout(() => fill(region), NOTICE_MS);
}

/** It stays until it is dismissed, or something succeeds. */
export function showProblem(text) {
  fill(document.getElementById("notice"));
  fill(document.getElementById("problem"), el("div.notice.problem", el("p", text), button("Dismiss", clearProblem)));
}

export function clearProblem() {
  fill(document.getElementById("problem"));
}
