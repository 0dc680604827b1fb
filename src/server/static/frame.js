// The bar at the top: the pages, the agent and the tenant, and signing out.

import { request } from "./api.js";
import { el, fill } from "./dom.js";
import { address, go } from "./router.js";
import { button } from "./widgets.js";

export function showFrame(server, agent, scope) {
  const section = `/${location.pathname.split("/")[1]}`;
  for (const link of document.querySelectorAll(".top nav a")) {
    link.href = address(link.pathname);
    link.ariaCurrent = link.pathname === section ? "page" : null;
  }
  const agents = server.data.map((one) => one.name);
  const scopes = agent ? [...new Set([agent.scope, ...agent.scopes, scope])] : [];
  fill(
    document.getElementById("account"),
    agents.length > 1
      ? picker("Agent", agents, agent?.name, (name) => go(address(section, { agent: name, scope: null })))
      : el("span.agent-name", agents[0]),
    scopes.length > 1 && picker("Tenant", scopes, scope, (name) => go(address(section, { scope: name }))),
    server.has_keys && button("Sign out", signOut, { look: "quiet" }),
  );
  document.getElementById("watch-only").hidden = !server.watch_only;
}

function picker(label, names, chosen, choose) {
  const options = names.map((name) => el("option", { value: name, selected: name === chosen }, name || "No tenant"));
  return el("select", { "aria-label": label, title: label, onchange: (event) => choose(event.target.value) }, options);
}

async function signOut() {
  await request("DELETE", "/v1/session");
  location.reload();
}
