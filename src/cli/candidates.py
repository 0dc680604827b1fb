"""The commands that put a change on trial, show its evidence, and promote it."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

import click

from safla.cli import options, output

if TYPE_CHECKING:
    from safla.service.agents import OpenAgent
    from safla.service.candidate_views import Candidate, ChangedAnswer, TaskCost

candidate_id = click.argument("candidate_id", metavar="ID")


@click.command()
@click.option("--instructions", metavar="TEXT", help="New instructions, in place of the whole of the present ones.")
@click.option("--instructions-file", type=click.Path(path_type=Path), help="The same, from a file.")
@click.option("--lesson", metavar="TEXT", help="A lesson.")
@click.option("--model", "new_model", metavar="NAME", help="Another model: any LiteLLM name.")
@click.option("--margin", type=float, default=0, help="Pass it if it is no worse than this, such as 0.02.")
@options.agent_with_its_model
def propose(
    agent: OpenAgent,
    scope: str | None,
    as_json: bool,
    instructions: str | None,
    instructions_file: Path | None,
    lesson: str | None,
    new_model: str | None,
    margin: float,
) -> None:
    """Put new instructions, a lesson or another model on trial."""
    from safla.files.text import read_text
    from safla.service.candidates import propose as propose_change

    if instructions_file and instructions is not None:
        raise click.UsageError("Give --instructions or --instructions-file, not both.")
    if instructions and os.path.isfile(instructions):  # noqa: PTH113 (Path refuses a text that is too long for a name)
        raise click.UsageError(f"{instructions} is a file. To propose its text, use --instructions-file.")
    text = read_text(instructions_file) if instructions_file else instructions
    candidate = propose_change(agent, instructions=text, lesson=lesson, model=new_model, margin=margin, scope=scope)
    _show_status(candidate, as_json)


@click.command()
@click.argument("candidate_id", metavar="[ID]", required=False)
@options.agent
def candidates(agent: OpenAgent, scope: str | None, as_json: bool, candidate_id: str | None) -> None:
    """List the candidates with their evidence, or show one with the tasks that it mended and spoiled."""
    from safla.service import candidates as service

    listed = [service.find(agent, candidate_id, scope)] if candidate_id else service.candidates(agent, scope)
    if as_json:
        output.dump(listed[0].to_dict() if candidate_id else [candidate.to_dict() for candidate in listed])
    elif not listed:
        output.say("There are no candidates. `safla propose` puts a change on trial.")
    elif candidate_id:
        show_whole(listed[0])
    else:
        output.table(["Id", "Kind", "Status", "Effect", "Duels", "Labels", "Change", "Why"], map(_row, listed))


@click.command()
@candidate_id
@options.agent
def promote(agent: OpenAgent, scope: str | None, as_json: bool, candidate_id: str) -> None:
    """Put a candidate that has passed into the policy. `safla lessons rollback` undoes that."""
    from safla.service.candidates import promote as promote_candidate
    from safla.service.lessons import curator

    candidate = promote_candidate(agent, candidate_id, scope)
    text = f"{candidate.id} is active. The policy is at version {curator(agent, scope).version}."
    if candidate.kind != "lesson":
        text += (
            f"\nYour settings still have the earlier {candidate.kind}, and an edit there would undo this. "
            f"Before you edit them, copy in what `safla candidates {candidate.id}` shows."
        )
    output.result(candidate.to_dict(), text, as_json=as_json)


@click.command()
@candidate_id
@options.agent
def discard(agent: OpenAgent, scope: str | None, as_json: bool, candidate_id: str) -> None:
    """End a candidate's trial, so that it costs no more calls or labels."""
    from safla.service.candidates import discard as discard_candidate

    _show_status(discard_candidate(agent, candidate_id, scope), as_json)


def note_trials(listed: list[Candidate]) -> None:
    """What is left for a person to do."""
    for candidate in listed:
        if candidate.status in ("trial", "passed"):
            output.note(f"{candidate.id} ({candidate.status}): {candidate.reason}.")


def show_whole(candidate: Candidate) -> None:
    rows = [
        ("Status", f"{candidate.status}: {candidate.reason}"),
        ("Effect", _effect(candidate) or "not measured yet"),
        ("Evidence", f"{candidate.evidence:.3g} of the 25 that pass"),
        ("Duels", f"{candidate.duels:,}, with {candidate.labels:,} labels"),
    ]
    if candidate.cost.tokens is not None:
        rows.append(("Cost a task", f"{_cost(candidate.cost)}, against {_cost(candidate.present_cost)}"))
    if candidate.judge_agreement is not None:
        rows.append(("Judge", f"agreed with people on {candidate.judge_agreement:.0%} of {candidate.judge_checks}"))
    output.say(f"{candidate.id} ({candidate.kind}): {candidate.text}\n")
    output.table(["", ""], rows)
    _show_changed("Mended", candidate.mended)
    _show_changed("Spoiled", candidate.spoiled)


def _show_status(candidate: Candidate, as_json: bool) -> None:
    output.result(candidate.to_dict(), f"{candidate.id} ({candidate.status}): {candidate.reason}.", as_json=as_json)


def _row(candidate: Candidate) -> list[object]:
    change = output.one_line(candidate.text)
    figures = [_effect(candidate), candidate.duels, candidate.labels]
    return [candidate.id, candidate.kind, candidate.status, *figures, change, candidate.reason]


def _effect(candidate: Candidate) -> str:
    if candidate.effect is None or candidate.interval is None:
        return ""
    low, high = candidate.interval
    return f"{candidate.effect:+.3f} ({low:+.3f} to {high:+.3f})"


def _cost(cost: TaskCost) -> str:
    tokens = f"{cost.tokens:,.0f} tokens"
    return f"{tokens} (${cost.usd:.3g})" if cost.usd else tokens


def _show_changed(heading: str, changed: list[ChangedAnswer]) -> None:
    if not changed:
        return
    output.say()
    rows = [[output.one_line(text, 60) for text in (answer.task, answer.before, answer.after)] for answer in changed]
    output.table([f"{heading}: {len(changed)}", "Without it", "With it"], rows)
