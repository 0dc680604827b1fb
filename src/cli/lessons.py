"""`teach`, and `lessons` with its subcommands."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from safla.cli import options, output
from safla.report.figures import number

if TYPE_CHECKING:
    from safla.service.agents import OpenAgent
    from safla.service.lesson_views import Lesson
    from safla.service.lessons import Curator

PRIVATE_WARNING = "A model wrote it from end users' requests, so it may carry their data."
REACH_NOTES = {"none": "in no end user's prompt", "labels": "used only where the reply is a label"}

lesson_id = click.argument("lesson_id", metavar="ID")


@click.group(invoke_without_command=True)
@options.agent
def lessons(agent: OpenAgent, scope: str | None, as_json: bool) -> None:
    """List the lessons with their evidence, or change them."""
    listed = _curator(agent, scope).lessons()
    _show_lessons(listed, as_json, if_none="There are no lessons yet.")
    shared = [lesson.id for lesson in listed if lesson.scope != agent.context(scope).scope]
    if shared and not as_json:
        output.say(f"\nShared by every tenant, and changed only with no scope: {', '.join(shared)}.")


@click.command()
@click.argument("text")
@click.option("--trial", is_flag=True, help="Test it like any other lesson, and do not pin it.")
@options.agent
def teach(agent: OpenAgent, scope: str | None, as_json: bool, text: str, trial: bool) -> None:
    """Add a lesson of your own."""
    _show_lesson(_curator(agent, scope).teach(text, trial=trial), as_json)


lessons.add_command(teach, "add")


@lessons.command()
@lesson_id
@options.agent
def show(agent: OpenAgent, scope: str | None, as_json: bool, lesson_id: str) -> None:
    """Show where a lesson came from, and its verdicts."""
    curator = _curator(agent, scope)
    origin = curator.origin(lesson_id)
    if as_json:
        output.dump(origin)
        return
    _show_table([lesson for lesson in curator.lessons() if lesson.id == origin["id"]])
    _show_origin(origin)


@lessons.command()
@lesson_id
@options.agent
def pin(agent: OpenAgent, scope: str | None, as_json: bool, lesson_id: str) -> None:
    """Keep a lesson in the policy, whatever the evidence."""
    curator = _curator(agent, scope)
    _warn_if_private(curator, lesson_id)
    _show_lesson(curator.pin(lesson_id), as_json)


@lessons.command()
@lesson_id
@options.agent
def retire(agent: OpenAgent, scope: str | None, as_json: bool, lesson_id: str) -> None:
    """Take a lesson out. It will not be tried again."""
    _show_lesson(_curator(agent, scope).retire(lesson_id), as_json)


@lessons.command()
@lesson_id
@options.agent
def approve(agent: OpenAgent, scope: str | None, as_json: bool, lesson_id: str) -> None:
    """Let a lesson that a model wrote reach end users."""
    curator = _curator(agent, scope)
    _warn_if_private(curator, lesson_id)
    lesson = curator.approve(lesson_id)
    output.result(lesson.to_dict(), f"{lesson.id} was approved ({lesson.status}): {lesson.text}", as_json=as_json)


@lessons.command()
@options.agent
def versions(agent: OpenAgent, scope: str | None, as_json: bool) -> None:
    """List the policy's versions."""
    changes = _curator(agent, scope).versions()
    if as_json:
        output.dump(changes)
        return
    rows = [
        (change["version"], change["at"][:19], change["change"], change["lesson"], change["reason"], change["text"])
        for change in changes
    ]
    output.table(["Version", "At (UTC)", "Change", "Id", "Why", "Lesson"], rows)


@lessons.command()
@click.argument("old", type=int)
@click.argument("new", type=int, required=False)
@options.agent
def diff(agent: OpenAgent, scope: str | None, as_json: bool, old: int, new: int | None) -> None:
    """Compare two policy versions. NEW is by default the current one."""
    curator = _curator(agent, scope)
    changes = curator.diff(old, new)
    low, high = sorted([old, curator.version if new is None else new])
    between = [row for row in curator.versions() if low < row["version"] <= high and row["lesson"] is None]
    _show_changes(changes, as_json, [f"{row['change']} of version {row['version']}: {row['text']}" for row in between])


@lessons.command()
@click.argument("version", type=int)
@options.agent
def rollback(agent: OpenAgent, scope: str | None, as_json: bool, version: int) -> None:
    """Go back to an earlier version's lessons, instructions and model. This can be rolled back too."""
    curator = _curator(agent, scope)
    before = curator.version
    changes = curator.rollback(version)
    restored = [row for row in curator.versions() if row["version"] > before and row["lesson"] is None]
    _show_changes(changes, as_json, [f"{row['change']}: {row['text']}" for row in restored])


@lessons.command()
@options.file
@options.agent
def export(agent: OpenAgent, scope: str | None, as_json: bool, file: Path) -> None:
    """Write the lessons to a JSON file."""
    count = _curator(agent, scope).export(file)
    output.result({"lessons": count}, f"Lessons written to {file}: {count}.", as_json=as_json)


@lessons.command("import")
@options.file
@click.option("--trial", is_flag=True, help="Make the accepted ones prove themselves again.")
@click.option("--share", is_flag=True, help="Approve those that a model wrote from end users' requests.")
@options.agent
def load(agent: OpenAgent, scope: str | None, as_json: bool, file: Path, trial: bool, share: bool) -> None:
    """Add the lessons of an exported file."""
    added = _curator(agent, scope).load(file, trial=trial, share=share)
    _show_lessons(added, as_json, if_none="The agent has all of them already.")


def _curator(agent: OpenAgent, scope: str | None) -> Curator:
    from safla.service.lessons import curator

    return curator(agent, scope)


def _warn_if_private(curator: Curator, lesson_id: str) -> None:
    """At a terminal it also asks for confirmation."""
    origin = curator.origin(lesson_id)
    if origin["private"]:
        output.note(f"{origin['id']}: {origin['text']}\n{PRIVATE_WARNING}")
        if sys.stdin.isatty():
            click.confirm("Let it reach every user?", abort=True, err=True)


def _show_lesson(lesson: Lesson, as_json: bool) -> None:
    output.result(lesson.to_dict(), f"{lesson.id} ({lesson.status}): {lesson.text}", as_json=as_json)


def _show_lessons(listed: list[Lesson], as_json: bool, *, if_none: str) -> None:
    if as_json:
        output.dump([lesson.to_dict() for lesson in listed])
    elif listed:
        _show_table(listed)
    else:
        output.say(if_none)


def _show_table(listed: list[Lesson]) -> None:
    output.table(["Id", "Status", "Effect", "95% interval", "Samples", "Lesson"], map(_row, listed))
    for reach, note in REACH_NOTES.items():
        if lesson_ids := [lesson.id for lesson in listed if _is_withheld(lesson) and lesson.reach == reach]:
            output.say(f"Not approved, so {note}: {', '.join(lesson_ids)}. Approve with `safla lessons approve ID`.")


def _is_withheld(lesson: Lesson) -> bool:
    return not lesson.approved and lesson.reach != "all" and lesson.status != "retired"


def _row(lesson: Lesson) -> list[str]:
    status = lesson.status
    if lesson.progress is not None:
        status += f" {lesson.progress:.0%}"
    if _is_withheld(lesson):
        status += " unapproved"
    if lesson.flagged:
        status += " flagged"
    interval = "{:+.2f} to {:+.2f}".format(*lesson.interval) if lesson.interval else ""
    samples = f"{lesson.samples} + {lesson.pairs} pairs" if lesson.pairs else f"{lesson.samples}"
    if lesson.measured_elsewhere:
        samples += " elsewhere"
    return [lesson.id, status, number(lesson.effect, "+.2f"), interval, samples, lesson.text]


def _show_origin(origin: dict[str, Any]) -> None:
    place = f" in run {origin['run_id']}, iteration {origin['iteration']}" if origin["iteration"] else ""
    output.say(f"\nWritten {origin['at'][:19]}{place}.")
    if origin["critique"]:
        output.say(f"Critique: {origin['critique']}")
    if origin["sources"]:
        rows = [
            (source["id"], source.get("task", "(forgotten)"), source.get("answer"), source.get("expected"))
            for source in origin["sources"]
        ]
        output.table(["From", "Task", "Answered", "Expected"], rows)
    for verdict in origin["history"]:
        output.say(f"{verdict['at'][:19]}  {verdict['status']}: {verdict['reason']}")


def _show_changes(changes: dict[str, list[Lesson]], as_json: bool, other_changes: list[str]) -> None:
    value = {kind: [lesson.to_dict() for lesson in changed] for kind, changed in changes.items()}
    lines = [f"- {lesson.id}  {lesson.text}" for lesson in changes["removed"]]
    lines += [f"+ {lesson.id}  {lesson.text}" for lesson in changes["added"]]
    output.result(value, "\n".join(lines + other_changes) or "No difference.", as_json=as_json)
