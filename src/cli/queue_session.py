"""Working through the queue at a terminal, with one key for each item."""

import json
import secrets
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from safla.cli import output
from safla.errors import InputError

if TYPE_CHECKING:
    from safla.service.agents import OpenAgent
    from safla.service.queue_items import QueueItem, Resolved, Ruling

DIGITS = 10
APPROVAL_KEYS = "[y] approve, [n] reject"
KEYS = {
    "action": APPROVAL_KEYS,
    "duel": "[0] or [1] is better, [t]ie, [e]nter the right answer",
    "feedback": f"{APPROVAL_KEYS}, [e]nter the right answer",
    "lesson": APPROVAL_KEYS,
    "label": "[y] right, [n] wrong, [e]nter the right answer, [u]nsure",
}


def work_through(
    agent: OpenAgent,
    limit: int | None,
    *,
    kind: str | None,
    scope: str | None,
    reviewer: str | None,
    wait: bool,
    share: bool | None = None,
) -> None:
    """Each decision is stored at once. Reflection waits for the end, so that no key waits for a model.

    Unless `share` is None, it applies to every correction, and the reviewer is not asked.
    """
    from safla.service import queue

    take = partial(queue.items, agent, kind=kind, scope=scope, reviewer=reviewer or secrets.token_hex(8))
    seen: set[str] = set()
    recorded: list[Resolved] = []
    try:
        while len(seen) != limit and (items := take(1, without=frozenset(seen))):
            seen.add(items[0].id)
            if resolved := _settle(agent, items[0], scope, share):
                recorded.append(resolved)
    except click.Abort, KeyboardInterrupt, EOFError:
        output.say()
    # Taking nothing gives back the item that was kept.
    take(0)
    output.say(f"Items resolved: {len(recorded)}." if seen else "Nothing is waiting.")
    if wait:
        queue.reflect(agent, recorded)


def described(item: QueueItem) -> str:
    """Whole, since a person approves what they see. As JSON, no text can pass for a line of ours."""
    from safla.records import pictures

    parts: list[tuple[str, Any]] = [("lesson" if item.kind == "lesson" else "task", pictures.abridged(item.task))]
    if item.user is not None:
        parts.append(("user", item.user))
    if item.context is not None:
        parts.append(("context", item.context))
    if item.kind == "duel":
        parts += [(f"option {number}", option) for number, option in enumerate(item.options)]
    elif item.kind != "lesson":
        parts.append(("calls" if item.kind == "action" else "answered", item.answer))
    parts += item.feedback.items()
    if item.reason:
        parts.append(("reason", item.reason))
    return "\n".join([item.id, *(f"  {name}: {_quoted(value)}" for name, value in parts)])


def confirmation(item_id: str, resolved: Resolved | None) -> str:
    from safla.service.action_items import run_of

    if resolved is None:
        return f"{item_id} had already left the queue."
    if run_id := run_of(item_id):
        return f"Resolved {item_id}. Go on with: safla resume {run_id}"
    sharing = "It applies to every user." if resolved.shared else resolved.notice
    return f"Resolved {item_id}. {sharing}" if sharing else f"Resolved {item_id}."


def _settle(agent: OpenAgent, item: QueueItem, scope: str | None, share: bool | None) -> Resolved | None:
    """None if the person skips it, or another was quicker."""
    from safla.service import queue

    output.say(f"\n{described(item)}")
    if "expected" in queue.KINDS[item.kind].TAKES and not item.needs_share and share is not False:
        output.say("A right answer that you give applies to every user.")
    while True:
        try:
            ruling = _ask(agent, item)
            if ruling is None:
                return None
            ruling = replace(ruling, share=_choose_share(item, ruling, share))
            resolved = queue.record(agent, item.id, ruling, scope=scope)
        except InputError as error:
            output.say(error)
        else:
            output.say(confirmation(item.id, resolved))
            return resolved


def _ask(agent: OpenAgent, item: QueueItem) -> Ruling | None:
    from safla.service.queue import KINDS
    from safla.service.queue_items import Ruling

    numbered = _numbered_choices(agent, item)
    rulings = _rulings_by_key(item) | {digit: Ruling(expected=choice) for digit, choice in numbered.items()}
    if numbered:
        output.say("The right answer: " + ", ".join(f"[{key}] {_quoted(choice)}" for key, choice in numbered.items()))
    output.say(f"{KEYS[item.kind]}, [s]kip for now, [q]uit")
    while True:
        key = click.getchar().lower()
        if key in rulings:
            return rulings[key]
        if key == "e" and "expected" in KINDS[item.kind].TAKES:
            return Ruling(expected=_typed(agent, item))
        if key == "s":
            return None
        if key in ("q", ""):
            raise click.Abort


def _choose_share(item: QueueItem, ruling: Ruling, session_share: bool | None) -> bool | None:
    """Return the `share` for `ruling`. The reviewer is asked about free text, and about held feedback's own `share`."""
    approves_feedback = item.kind == "feedback" and ruling.approve
    has_text = ruling.expected is not None or (approves_feedback and item.feedback.keys() & {"expected", "note"})
    is_share_requested = approves_feedback and item.feedback.get("share")
    if not has_text and not is_share_requested:
        return None
    if session_share is not None:
        return session_share
    return _prompt_for_share(item) if item.needs_share or is_share_requested else None


def _prompt_for_share(item: QueueItem) -> bool:
    """Where labels are known, `share=False` withholds a label from other users, so Enter does not choose it."""
    private_keys, key_name = (("\r", "\n"), "Enter") if item.needs_share else (("p",), "p")
    if item.user is None:
        output.say("The request named no user, so this reaches no later request unless it is shared.")
    private_option = "keep it private" if item.user is None else f"only the user {_quoted(item.user)}"
    output.say(
        f"Whom is it for? [{key_name}] {private_option}, [a]ll users, who may then be shown the task too, [q]uit"
    )
    while True:
        key = click.getchar().lower()
        if key in (*private_keys, "a"):
            return key == "a"
        if key in ("q", ""):
            raise click.Abort


def _rulings_by_key(item: QueueItem) -> dict[str, Ruling]:
    from safla.service.queue_items import Ruling

    if item.kind == "duel":
        return {"0": Ruling(best=0), "1": Ruling(best=1), "t": Ruling(best="tie")}
    rulings = {"y": Ruling(approve=True), "n": Ruling(approve=False)}
    if item.kind == "label":
        rulings["u"] = Ruling(unsure=True)
    return rulings


def _numbered_choices(agent: OpenAgent, item: QueueItem) -> dict[str, Any]:
    """One key cannot give a set."""
    if agent.settings.multi_label or item.kind == "duel" or len(item.options) > DIGITS:
        return {}
    return {str(number): choice for number, choice in enumerate(item.options)}


def _typed(agent: OpenAgent, item: QueueItem) -> Any:
    from safla.learning import label_sets
    from safla.learning.answers import keyed

    choices = [] if item.kind == "duel" else item.options
    question = "The right answer"
    if agent.settings.multi_label:
        question = f"The right labels, with commas between them, or {label_sets.NO_LABEL} for none"
        if choices:
            output.say("The labels: " + ", ".join(map(_quoted, choices)))
    text = click.prompt(question, "", show_default=False).strip()
    if not text:
        raise InputError("Nothing was entered.")
    if agent.settings.multi_label:
        return [_meant(agent, label, choices) for label in label_sets.read(text, keyed(tuple(choices)))]
    return _meant(agent, text, choices)


def _meant(agent: OpenAgent, text: str, choices: list[Any]) -> Any:
    """A slip of the finger must not become a label, so text that is no choice is asked about."""
    from safla.learning.answers import key
    from safla.service.queue_files import typed_answer

    matches = [choice for choice in choices if key(choice) == key(text)]
    matches = matches or [choice for choice in choices if key(text) in key(choice)]
    if len(matches) > 1:
        raise InputError(f"That could be {', '.join(map(_quoted, matches))}.")
    if matches and (key(matches[0]) == key(text) or click.confirm(output.plain(f"{_quoted(matches[0])}?"), True)):
        return matches[0]
    if choices and not click.confirm("That is none of the choices. Use it as it is?"):
        raise InputError("Nothing was entered.")
    return typed_answer(agent, text)


def _quoted(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
