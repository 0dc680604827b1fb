"""The commands for an agent in production: answers, feedback and memory."""

from collections import Counter
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from safla.cli import data_files, driving, options, output, tasks
from safla.cli.candidates import note_trials
from safla.errors import InputError
from safla.report.figures import cost

if TYPE_CHECKING:
    from safla.records.tasks import Task
    from safla.service.agents import OpenAgent
    from safla.service.answering import Answer

strategy = click.option("--strategy", help="Use this strategy, and not the one that the agent would choose.")


@click.command()
@tasks.task
@strategy
@options.agent
def ask(agent: OpenAgent, scope: str | None, as_json: bool, task: Task, strategy: str | None) -> None:
    """Answer one task (- reads it from stdin). The answer's id, for `feedback`, goes to stderr."""
    from safla.service import answering

    _show_answer(answering.ask(agent, task, scope=scope, strategy=strategy), as_json)


@click.command()
@tasks.task
@strategy
@options.agent
def advise(agent: OpenAgent, scope: str | None, as_json: bool, task: Task, strategy: str | None) -> None:
    """Print the lessons and cases for a task, for another agent's prompt."""
    from safla.service import answering

    _show_answer(answering.advise(agent, task, scope=scope, strategy=strategy), as_json)


@click.command()
@click.argument("answer_id", metavar="[ID]", required=False)
@click.option("--score", type=float, help="From 0 to 1, or within the agent's score_range.")
@click.option("--expected", help="The right answer; JSON where answers are structured.")
@click.option("--note", help="What was wrong, in words. It is the reflector's best input.")
@click.option("--signal", type=click.Choice(["positive", "negative", "neutral", "mixed"]), help="In place of a score.")
@click.option("--implicit", type=click.Choice(["retried", "edited", "abandoned"]), help="What the user did.")
@click.option("--better-than", metavar="ID", help="This answer was better than that one.")
@click.option("--answer", help="What your own agent answered, after `advise`.")
@click.option(
    "--type",
    type=click.Choice(["immediate", "delayed", "explicit", "implicit", "comparative"]),
    help="Worked out if not given.",
)
@click.option("--metadata", metavar="JSON", help="An object to keep with it.")
@click.option("--key", help="It replaces any earlier feedback on the answer with the same key.")
@click.option("--untrusted", is_flag=True, help="An end user's words: hold them for `safla queue`.")
@click.option("--share/--no-share", default=None, help="Let every user's requests use the task and this feedback.")
@click.option("--file", type=click.Path(path_type=Path), help="Import rows whose columns are these options, with `id`.")
@click.option("--wait/--no-wait", default=True, help="Reflect now, or leave that for `safla learn`.")
@options.agent
def feedback(
    agent: OpenAgent,
    scope: str | None,
    as_json: bool,
    answer_id: str | None,
    file: Path | None,
    untrusted: bool,
    wait: bool,
    **given: Any,
) -> None:
    """Say how an answer went, or import feedback from a file."""
    if answer_id is not None and file is None:
        _give_feedback(agent, answer_id, given | {"trusted": not untrusted}, scope=scope, wait=wait, as_json=as_json)
    elif file is not None and answer_id is None:
        _import_feedback(
            agent, file, scope=scope, trusted=not untrusted, share=given["share"], wait=wait, as_json=as_json
        )
    else:
        raise InputError("Give an answer's id, or --file, but not both.")


@click.command()
@options.agent
def learn(agent: OpenAgent, scope: str | None, as_json: bool) -> None:
    """Reflect on feedback that did not wait, and answer the duels of the candidates on trial."""
    from safla.service import candidates, runs

    result = driving.drive(agent, partial(runs.learn, agent, scope), runs.RunOptions(), quiet=as_json)
    if not as_json:
        click.get_current_context().call_on_close(partial(note_trials, candidates.candidates(agent, scope)))
    driving.finish(result, click.get_current_context().params["db"], as_json)


@click.command()
@options.file
@data_files.reading
@options.agent
def remember(agent: OpenAgent, scope: str | None, as_json: bool, file: Path, reading: data_files.Reading) -> None:
    """Seed memory from a file of labelled history, with no model calls."""
    from safla.service import memory

    reading |= data_files.ask_about_columns(file, reading, quiet=as_json)
    count = memory.remember(agent, file, reading, scope=scope)
    output.result({"cases": count}, f"Remembered {count:,} new cases.", as_json=as_json)


@click.command()
@click.argument("case_id", metavar="[ID]", required=False)
@click.option("--containing", metavar="TEXT", help="Forget every case of the scope that contains this text.")
@click.option("--user", metavar="ID", help="Forget every case of this end user in the scope.")
@click.option("--metadata", metavar="JSON", help="Forget every case of the scope whose metadata has these values.")
@click.option("--everything", is_flag=True, help="Forget the whole tenant that --scope names, with its lessons.")
@click.option("--dry-run", is_flag=True, help="Only say what would go.")
@options.agent
def forget(
    agent: OpenAgent,
    scope: str | None,
    as_json: bool,
    case_id: str | None,
    containing: str | None,
    user: str | None,
    metadata: str | None,
    everything: bool,
    dry_run: bool,
) -> None:
    """Erase for good what `safla answers` lists for the same options. This cannot be undone."""
    from safla.service import erasure
    from safla.service.answer_filter import AnswerFilter

    answer_filter = AnswerFilter.from_arguments(containing, options.parsed_json("--metadata", metadata), user)
    forgotten = erasure.forget(agent, case_id, answer_filter, scope=scope, everything=everything, dry_run=dry_run)
    text = f"Cases {'to forget' if dry_run else 'forgotten'}: {len(forgotten.cases)}."
    if forgotten.flagged_lessons and not everything:
        text += f" Check the lessons drawn from them: {', '.join(forgotten.flagged_lessons)}."
    if forgotten.duplicate_cases:
        text += f"\nOther or unnamed users' cases with the same task are retained: {len(forgotten.duplicate_cases)}."
        text += " --json lists their ids."
    if forgotten.other_scopes:
        text += f"\nOther scopes still have it: {', '.join(map(repr, forgotten.other_scopes))}. Repeat with --scope."
    output.result(asdict(forgotten), text, as_json=as_json)
    if not forgotten.cases and scope is None:
        output.note("Nothing was found. A tenant's cases are searched only with --scope.")
    elif not forgotten.cases:
        output.note(f"Nothing was found in the scope {scope!r}. Check its spelling.")


def _show_answer(answer: Answer, as_json: bool) -> None:
    if as_json:
        output.dump(asdict(answer))
        return
    output.say(answer.text)
    if answer.value is None:
        output.note(f"No answer: {answer.rationale}. Add --model NAME, or give feedback with --expected.")
    elif answer.value == [] and not answer.text:
        output.note("No label applies.")
    if answer.needs_person:
        confidence = "unknown" if answer.confidence is None else f"{answer.confidence:.2f}"
        output.note(f"Needs a person: its confidence is {confidence}.")
    if answer.tokens:
        output.note(f"{answer.tokens:,} tokens, {cost(answer.cost_usd)}")
    output.note(f"id: {answer.id}")


def _give_feedback(
    agent: OpenAgent, answer_id: str, given: dict[str, Any], *, scope: str | None, wait: bool, as_json: bool
) -> None:
    """`given` holds the options that are named like the fields of a `Remark`."""
    from safla.service.feedback import give
    from safla.service.queue_items import needs_share
    from safla.service.remarks import Remark

    parsed = {"metadata": options.parsed_json("--metadata", given["metadata"])}
    if agent.settings.answer_schema:
        parsed["expected"] = options.parsed_json("--expected", given["expected"])
    receipt = give(agent, Remark(id=answer_id, **(given | parsed)), scope=scope, wait=wait)
    outcome = "Recorded" if given["trusted"] else "Held in the queue"
    if receipt.duplicate:
        outcome = "Known already"
    score = "It is not scored." if receipt.score is None else f"Its score is {receipt.score:g}."
    has_default_reach = given["trusted"] and given["expected"] is not None and given["share"] is None
    is_known_label = has_default_reach and not receipt.duplicate and not needs_share(agent.context(scope), receipt.id)
    sharing = " It applies to every user." if receipt.shared or is_known_label else ""
    output.result(asdict(receipt), f"{outcome} for {receipt.id}. {score}{sharing}", as_json=as_json)
    if receipt.notice and not as_json:
        output.note(receipt.notice)


def _import_feedback(
    agent: OpenAgent, file: Path, *, scope: str | None, trusted: bool, share: bool | None, wait: bool, as_json: bool
) -> None:
    from safla.service.feedback_files import import_feedback

    receipts = import_feedback(agent, file, scope=scope, trusted=trusted, wait=wait, share=share)
    duplicates = len([receipt for receipt in receipts if receipt.duplicate])
    recorded = len(receipts) - duplicates
    text = f"Recorded {recorded}; {duplicates} were known already."
    output.result({"recorded": recorded, "duplicates": duplicates}, text, as_json=as_json)
    for notice, row_count in Counter(receipt.notice for receipt in receipts if receipt.notice).items():
        output.note(f"For {row_count} of {len(receipts)} rows: {notice}")
