// Addresses. The agent and the tenant stay in the query from one page to the next.

import { queryString } from "./api.js";

let showPage;

export function startRouter(show) {
  showPage = show;
  addEventListener("popstate", () => show());
  document.addEventListener("click", followLink);
  return show();
}

export function inQuery(name) {
  return new URLSearchParams(location.search).get(name) ?? undefined;
}

export function address(path, values = {}) {
  return path + queryString({ agent: inQuery("agent"), scope: inQuery("scope"), ...values });
}

export function answerAddress(id) {
  return address(`/answers/${encodeURIComponent(id)}`);
}

export function go(to) {
  history.pushState(null, "", to);
  return showPage();
}

function followLink(event) {
  const link = event.target.closest("a[href]");
  const opensElsewhere = event.ctrlKey || event.metaKey || event.shiftKey || event.altKey;
  if (!link || opensElsewhere) return;
  event.preventDefault();
  if (link.hash) document.querySelector(link.hash).focus();
  else go(link.href);
}
