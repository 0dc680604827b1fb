// The versions of the policy, and going back to one.

import { prose } from "./content.js";
import { ask } from "./dialogs.js";
import { el } from "./dom.js";
import { sentence, shortened, time } from "./format.js";
import { badge, button, folded } from "./widgets.js";

const VERSIONS_SHOWN = 5;
const TEXT_SHOWN = 300;

export function versionList(desk) {
  if (desk.versions.length === 0) {
    return el(
      "p.card.hint",
      "The policy is as it began. Each promotion and each lesson makes a version to go back to.",
    );
  }
  const list = (versions) =>
    el(
      "ul.rows.card",
      versions.map((version) => versionRow(version, desk)),
    );
  const latestFirst = desk.versions.toReversed();
  const earlier = latestFirst.slice(VERSIONS_SHOWN);
  return [list(latestFirst.slice(0, VERSIONS_SHOWN)), earlier.length > 0 && folded("Earlier versions", list(earlier))];
}

/** The latest version that put the candidate into the policy. */
export function versionThatAdded({ id }, versions) {
  return versions.findLast(({ lesson, change, reason }) =>
    lesson === id ? change === "added" : reason === `${id} was promoted`,
  );
}

export async function rollBack(version, { api, versions, changed }) {
  const undone = versions.filter((later) => later.version > version).toReversed();
  const content = [
    el("p", "This undoes:"),
    el(
      "ul.values",
      undone.map((later) => el("li", `Version ${later.version}: ${titleOf(later)}`)),
    ),
    el("p", "A rollback makes a new version, so it can be rolled back too."),
  ];
  const submit = () => api.post("rollback", { version });
  const question = { title: `Roll back to version ${version}?`, content, verb: "Roll back", submit };
  if (await ask(question)) await changed(`Rolled back to version ${version}.`);
}

function versionRow(row, desk) {
  const { version, at, text, reason } = row;
  const isPresent = row === desk.versions.at(-1);
  return el(
    "li.with-actions",
    { "aria-label": `Version ${version}` },
    el(
      "div.stack.tight",
      el("div.card-head", el("h3", el("span.id", `v${version}`), titleOf(row)), isPresent && badge("Present", "good")),
      prose(shortened(text, TEXT_SHOWN)),
      el("div.meta", time(at), el("span", sentence(reason))),
    ),
    el(
      "div.actions",
      button(isPresent ? "Undo it" : "Undo from here", () => rollBack(version - 1, desk)),
    ),
  );
}

function titleOf({ change, lesson }) {
  return lesson ? `Lesson ${lesson} ${change}` : `The ${change} changed`;
}
