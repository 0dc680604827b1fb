"""Asking the person at the terminal about an action that waits for them."""

import json
from typing import TYPE_CHECKING, Any

import click

from safla.cli import output
from safla.errors import InputError

if TYPE_CHECKING:
    from safla.service.approvals import PersonsAnswer

CHOICES = click.Choice(["approve", "reject", "edit", "later", "a", "r", "e", "l"], case_sensitive=False)


def ask_about(pending: dict[str, Any]) -> PersonsAnswer | None:
    """None if the person leaves it for later."""
    output.note(f"Needs approval: {pending['reason']}")
    for call in pending["calls"] or ():
        output.note(f"  {call['name']} {json.dumps(call['args'], ensure_ascii=False, indent=2)}")
    try:
        return _prompt_for_answer(pending["id"])
    except click.Abort:
        return None


def parse_edit(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"The edit is not valid JSON: {error}.") from None


def _prompt_for_answer(request: int) -> PersonsAnswer | None:
    from safla.service.approvals import PersonsAnswer

    match click.prompt("[a]pprove, [r]eject, [e]dit or [l]ater", "later", type=CHOICES, show_choices=False, err=True):
        case "approve" | "a":
            return PersonsAnswer(approve=True, request=request)
        case "reject" | "r":
            return PersonsAnswer(reject=click.prompt("Why", "", show_default=False, err=True), request=request)
        case "edit" | "e":
            return PersonsAnswer(edit=_prompt_for_edit(), request=request)
    return None


def _prompt_for_edit() -> Any:
    while True:
        try:
            return parse_edit(click.prompt("New arguments, as JSON", err=True))
        except InputError as error:
            output.note(str(error))
