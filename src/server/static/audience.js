// Asking whom a correction is for, and reporting what the server did with it.

import { hasSystemPrompt } from "./content.js";
import { el } from "./dom.js";

const NO_USER_HINT = "The request named no user, so this reaches no later request unless it is shared.";
const SHARED_HINT = "Any user may be shown this task and its correction. Check both for personal data.";
const EVERY_USER_HINT = "A correction applies to every user.";
const SYSTEM_PROMPT_HINT = "A correction applies only to requests with exactly this system prompt.";
const EVERY_USER_WITH_PROMPT_HINT =
  "A correction applies to every user, but only to requests with exactly this system prompt.";
// The receipt's `notice` names Python's and the CLI's arguments, which these pages do not have.
const UNREACHABLE =
  "No later request can use this feedback, because its request named no user. To share it, choose “Everyone”.";

let groupCount = 0;

/**
 * Returns the `element` that asks whom a correction is for, and `getShare()`, which is undefined until one is checked.
 * It starts private, except where labels are known: there `share: false` withholds a label from other users.
 * `user` is the end user who asked, or null if the request named none.
 */
export function createAudiencePicker({ needs_share: needsShare, user, task }) {
  const name = `audience-${++groupCount}`;
  const createOption = (input, label, hint) => el("label", input, el("span", el("strong", label), el("small", hint)));
  const privateInput = el("input", { type: "radio", name, checked: needsShare });
  const sharedInput = el("input", { type: "radio", name });
  const privateOption =
    user === null
      ? createOption(privateInput, "Keep it private", NO_USER_HINT)
      : createOption(privateInput, ["Only the user ", el("bdi", user)], "It applies to their later requests.");
  const sharedOption = createOption(sharedInput, "Everyone", SHARED_HINT);
  return {
    element: [
      el("fieldset.audience", el("legend", "Whom is this for?"), privateOption, sharedOption),
      hasSystemPrompt(task) && el("p.hint", SYSTEM_PROMPT_HINT),
    ],
    getShare: () => (privateInput.checked || sharedInput.checked ? sharedInput.checked : undefined),
  };
}

/** A picker for a queue item or an explanation. Where a correction applies to everyone, a hint and no `share`. */
export function createAudienceFor(item) {
  if (item.needs_share) return createAudiencePicker(item);
  const hint = hasSystemPrompt(item.task) ? EVERY_USER_WITH_PROMPT_HINT : EVERY_USER_HINT;
  return { element: el("p.hint", hint), getShare: () => undefined };
}

/** The receipt's `shared` and `notice` in a sentence, or null. `share` is the reviewer's choice, if they had one. */
export function formatSharing({ shared, notice }, share) {
  if (notice) return UNREACHABLE;
  if (shared) return "It is shared with everyone.";
  return share === undefined ? null : "It is not shared.";
}

/** Whom an explanation's latest correction applies to, in a sentence, or null if it has none. */
export function formatStoredSharing({ feedback, needs_share: needsShare }) {
  const latest = feedback.findLast(({ expected, held }) => expected !== null && !held);
  if (!latest) return null;
  if (latest.shared) return "It is shared with everyone.";
  return needsShare || latest.share === false ? "It is not shared." : "It applies to every user.";
}
