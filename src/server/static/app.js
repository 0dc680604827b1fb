// Shows the page that the address names, inside the frame that all pages share.

import { answersPage } from "./answers.js";
import { apiFor, request } from "./api.js";
import { changesPage } from "./changes.js";
import { el, fill } from "./dom.js";
import { explanationPage } from "./explanation.js";
import { showFrame } from "./frame.js";
import { listenForKeys } from "./keys.js";
import { clearProblem, showProblem } from "./notices.js";
import { overviewPage } from "./overview.js";
import { reviewPage } from "./review.js";
import { address, inQuery, startRouter } from "./router.js";
import { button, emptyState } from "./widgets.js";

const PAGES = { "/": reviewPage, "/overview": overviewPage, "/changes": changesPage, "/answers": answersPage };

const main = document.getElementById("main");
let visit = new AbortController();

async function show() {
  visit.abort();
  visit = new AbortController();
  const { signal } = visit;
  main.ariaBusy = "true";
  clearProblem();
  const content = await build(signal).catch(failure);
  if (signal.aborted) return;
  fill(main, content);
  main.ariaBusy = "false";
  document.title = `${main.querySelector("h1").textContent} · SAFLA`;
  scrollTo(0, 0);
  (main.querySelector("[data-first-focus]") ?? main).focus({ preventScroll: true });
}

/** A page is a function from the agent, its routes and a signal, which fires when the page is left, to an element. */
async function build(signal) {
  const server = await request("GET", "/v1/agents");
  signal.throwIfAborted();
  const name = inQuery("agent") ?? server.data[0].name;
  const agent = server.data.find((one) => one.name === name);
  const scope = inQuery("scope") ?? agent?.scope;
  showFrame(server, agent, scope);
  if (!agent) return notServed(name);
  const page = PAGES[location.pathname] ?? explanationPage;
  return page({ agent, scope, api: apiFor(name, inQuery("scope")), watchOnly: server.watch_only, signal });
}

function notServed(name) {
  const back = el("a.button", { href: location.pathname }, "Open the first agent");
  return [el("h1", "No such agent"), emptyState(`This server has no agent called “${name}”`, null, back)];
}

function failure(error) {
  if (error.code === "not_found") {
    const back = el("a.button", { href: address("/answers") }, "Search the answers");
    return [el("h1", "Not found"), emptyState("There is no such answer", "Check the address and the tenant.", back)];
  }
  return [
    el("h1", "This page cannot be shown"),
    emptyState("Something went wrong", error.message, button("Try again", show)),
  ];
}

// Whatever a control set going, its failure is shown in one place.
addEventListener("unhandledrejection", (event) => {
  event.preventDefault();
  showProblem(event.reason.message);
});
listenForKeys();
startRouter(show);
