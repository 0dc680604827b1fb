// Changes: the candidates with their evidence, the lessons, and the versions of the policy.

import { candidateCard } from "./candidates.js";
import { el, fill } from "./dom.js";
import { count } from "./format.js";
import { lessonList, teach } from "./lessons.js";
import { showNotice } from "./notices.js";
import { poll } from "./polling.js";
import { propose } from "./proposing.js";
import { versionList } from "./versions.js";
import { button, emptyState, folded, pageHead, section } from "./widgets.js";

const ORDER = ["passed", "trial", "active"];

export async function changesPage({ agent, api, signal }) {
  const lists = el("div.stack.loose", { tabindex: -1 });
  let policy;

  async function read() {
    const [agents, candidates, lessons, versions] = await Promise.all(
      ["agents", "candidates", "lessons", "versions"].map(api.all),
    );
    return { agent: agents.find(({ name }) => name === agent.name), candidates, lessons, versions };
  }

  function show(latest) {
    policy = latest;
    const desk = { ...policy, api, changed };
    fill(
      lists,
      section("Candidates", null, candidateList(desk)),
      section(
        "Lessons",
        button("Teach a lesson", () => teach(desk)),
        lessonList(desk),
      ),
      section("Versions", null, versionList(desk)),
    );
  }

  /** Call it after anything that changes the policy. */
  async function changed(words) {
    show(await read());
    showNotice(words);
    lists.focus({ preventScroll: true });
  }

  /** Duels are answered in the background. What the reader has opened or moved to is not taken from under them. */
  async function refresh() {
    const isInUse = () => document.querySelector("dialog[open]") || lists.querySelector("details[open], :focus");
    if (isInUse() || !policy.candidates.some(({ status }) => status === "trial")) return;
    const before = policy;
    const latest = await read();
    if (policy === before && !isInUse() && JSON.stringify(latest) !== JSON.stringify(policy)) show(latest);
  }

  show(await read());
  poll(refresh, signal);
  const proposal = button("Propose a change", () => propose({ ...policy, api, changed }), {
    keys: "n",
    look: "primary",
  });
  return el("div.stack", pageHead("Changes", proposal), lists);
}

function candidateList(desk) {
  if (desk.candidates.length === 0) {
    return emptyState(
      "No change is on trial",
      "Propose new instructions, a lesson or another model. Past tasks are answered with it and without it, and you " +
        "pick the better answer where the two differ.",
    );
  }
  const latestFirst = desk.candidates.toReversed();
  const card = (candidate) => candidateCard(candidate, desk);
  const live = ORDER.flatMap((status) => latestFirst.filter((candidate) => candidate.status === status));
  const ended = latestFirst.filter((candidate) => !ORDER.includes(candidate.status));
  return [
    live.map(card),
    ended.length > 0 && folded(`${count(ended.length, "candidate")} did not pass`, ended.map(card)),
  ];
}
