"use strict";
const rows = JSON.parse(document.getElementById("rows").textContent);
const [search, wrong, body, count, more] = ["search", "wrong", "trace", "count", "more"].map((id) =>
  document.getElementById(id),
);
const PAGE = 50;
let haystacks = null;
let found = rows;
let shown = 0;

function add(parent, tag, text, className) {
  const element = parent.appendChild(document.createElement(tag));
  element.textContent = text;
  element.className = className || "";
  return element;
}

function showMore() {
  for (const [iteration, id, reward, low, source, lessons, task, action, result, why] of found.slice(shown, shown + PAGE)) {
    const row = body.insertRow();
    add(row, "td", iteration, "num").title = id;
    add(add(row, "td", ""), "div", task, "text");
    const did = add(row, "td", "");
    add(did, "div", action, "text");
    if (source !== "memory") add(did, "div", why, "text muted");
    add(add(row, "td", ""), "div", result, "text");
    add(add(row, "td", source), "div", lessons, "muted");
    add(row, "td", reward, low ? "num bad" : "num");
  }
  shown = Math.min(shown + PAGE, found.length);
  count.textContent = `${shown.toLocaleString("en")} of ${found.length.toLocaleString("en")}`;
  more.hidden = shown === found.length;
}

function filter() {
  const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
  if (words.length) haystacks ??= rows.map((row) => [row[0], row[1], ...row.slice(4)].join("\n").toLowerCase());
  found = rows.filter((row, at) => (!wrong.checked || row[3]) && words.every((word) => haystacks[at].includes(word)));
  shown = 0;
  body.replaceChildren();
  showMore();
}

if (search) {
  search.addEventListener("input", filter);
  wrong.addEventListener("change", filter);
  more.addEventListener("click", showMore);
  filter();
}
