"""`answers`, and what `show` prints for one of them."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

from safla.cli import options, output
from safla.cli.moments import show_prompt
from safla.cli.output import one_line
from safla.report.figures import number

if TYPE_CHECKING:
    from safla.service.agents import OpenAgent
    from safla.service.explaining import Explanation, GivenFeedback
    from safla.service.past_answers import GivenAnswer

LONGEST_VALUE = 2000
LONGEST_CELL = 60


@click.command()
@click.option("--containing", metavar="TEXT", help="Only those with this in the task, answer, feedback or metadata.")
@click.option("--user", metavar="ID", help="Only the answers to this end user.")
@click.option("--metadata", metavar="JSON", help="Only those whose metadata has these keys and values.")
@click.option("--since", metavar="WHEN", help="Only answers from then on: a date, a time, or how long ago, such as 7d.")
@click.option("--until", metavar="WHEN", help="Only answers before then.")
@click.option("--limit", type=click.IntRange(0), default=100, show_default=True, help="How many; 0 is all.")
@options.agent
def answers(
    agent: OpenAgent,
    scope: str | None,
    as_json: bool,
    containing: str | None,
    user: str | None,
    metadata: str | None,
    since: str | None,
    until: str | None,
    limit: int,
) -> None:
    """Find answers by text, user, metadata or date, the latest first. `safla show ID` explains one."""
    from safla.service import past_answers
    from safla.service.answer_filter import AnswerFilter
    from safla.service.periods import period_between

    answer_filter = AnswerFilter.from_arguments(containing, options.parsed_json("--metadata", metadata), user)
    listed = past_answers.find(agent, answer_filter, period_between(since, until), scope=scope, limit=limit or None)
    if as_json:
        output.dump([asdict(answer) for answer in listed])
    elif listed:
        _show_table(listed)
    else:
        output.say("No answer was found. A tenant's are listed with --scope.")
    if listed and len(listed) == limit and not as_json:
        output.note(f"These are the latest {limit}. --limit 0 lists all.")


def show_explanation(explanation: Explanation) -> None:
    output.say(f"Answer {explanation.id}, asked {explanation.at[:19]} UTC, with policy version {explanation.version}")
    _show_facts(explanation)
    lessons = [(lesson.id, lesson.status, lesson.text) for lesson in explanation.lessons]
    _show_section(["Lesson", "Status", "Text"], lessons)
    cases = [
        (case.id, one_line(case.task, LONGEST_CELL), _cell(case.answer), case.origin, _cell(case.wrong or None))
        for case in explanation.cases
    ]
    _show_section(["Case", "Task", "Answer", "From", "Known to be wrong"], cases)
    _show_section(["Feedback (UTC)", "Score", "Expected", "Note", ""], list(map(_feedback_row, explanation.feedback)))
    if explanation.prompt:
        show_prompt(explanation.prompt, is_exact=explanation.prompt_is_exact)


def _show_table(answers: list[GivenAnswer]) -> None:
    headings = ["Id", "Asked (UTC)", "Task", "Answer", "By", "Score", "Corrected to"]
    if any(answer.user for answer in answers):
        output.table([*headings, "User"], ([*_row(answer), _cell(answer.user)] for answer in answers))
    else:
        output.table(headings, map(_row, answers))


def _row(given: GivenAnswer) -> list[str]:
    from safla.records.task_display import in_words, latest_turn

    return [
        given.id,
        given.at[:16].replace("T", " "),
        one_line(latest_turn(given.task) or in_words(given.task), LONGEST_CELL),
        _cell(given.answer),
        given.source,
        number(given.score),
        _cell(given.expected),
    ]


def _show_facts(explanation: Explanation) -> None:
    from safla.records.task_display import in_words

    facts = {
        "Scope": explanation.scope or None,
        "User": explanation.user,
        "Task": in_words(explanation.task),
        "Context": explanation.context,
        "Metadata": explanation.metadata or None,
        "Answer": explanation.answer,
        "Source": explanation.source,
        "Why": explanation.reason,
        "Rationale": explanation.rationale or None,
        "Confidence": explanation.confidence,
        "Strategy": explanation.strategy,
    }
    output.table(["", ""], [(name, one_line(fact, LONGEST_VALUE)) for name, fact in facts.items() if fact is not None])


def _show_section(headings: list[str], rows: list[Any]) -> None:
    if rows:
        output.say()
        output.table(headings, rows)


def _feedback_row(feedback: GivenFeedback) -> list[str | None]:
    status = "held for a person" if feedback.held else ""
    return [feedback.at[:19], number(feedback.score), _cell(feedback.expected), feedback.note, status]


def _cell(value: Any) -> str:
    return "" if value is None else one_line(value)
