// Forgetting answers. It cannot be undone, so a dry run first says how much would go.

import { ask } from "./dialogs.js";
import { el } from "./dom.js";
import { count } from "./format.js";
import { showNotice } from "./notices.js";

/** `which` is `{ id }` or `{ containing, user }`, and `what` describes it. `leave` is called once it is forgotten. */
export async function forget(api, which, what, leave) {
  const preview = await api.post("forget", { ...which, dry_run: true });
  const lessons = preview.flagged_lessons;
  const duplicates = preview.duplicate_cases.length;
  const scopes = preview.other_scopes.map((scope) => (scope ? `“${scope}”` : "the default scope"));
  let forgotten;
  const wasForgotten = await ask({
    title: `Forget ${count(preview.cases.length, "case")}?`,
    verb: "Forget",
    isDestructive: true,
    content: [
      el("p", `This erases ${what}, and the later turns that repeat it.`),
      el("p", "Tasks, answers and feedback are all erased, and memory no longer uses them."),
      duplicates > 0 && el("p", `It keeps ${count(duplicates, "case")} with the same task from other or unnamed users.`),
      scopes.length > 0 && el("p", `Other scopes still have it, and are not changed: ${scopes.join(", ")}.`),
      lessons.length > 0 && el("p", `These lessons were drawn from it, and will be flagged: ${lessons.join(", ")}.`),
      el("p", el("strong", "It cannot be undone.")),
    ],
    async submit() {
      forgotten = await api.post("forget", { ...which, dry_run: false });
    },
  });
  if (!wasForgotten) return;
  await leave();
  showNotice(`${count(forgotten.cases.length, "case was", "cases were")} forgotten.`);
}
