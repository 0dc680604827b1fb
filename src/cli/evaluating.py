"""`eval`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from safla.cli import data_files, options, output
from safla.cli.breakdown import show_breakdown
from safla.report.figures import cost, number

if TYPE_CHECKING:
    from safla.service.agents import OpenAgent
    from safla.service.evaluation_figures import AnsweredRow, Difference, Evaluation, Score

FELL_SHORT = 3
ROWS_SHOWN = 10
LABELS_IN_A_GRID = 10


@click.command("eval")
@options.file
@click.option(
    "--against", metavar="VERSION|CANDIDATE|LOOP_FILE", help="Compare row by row, and fail if shown to be worse."
)
@click.option("--min-score", type=click.FloatRange(0, 1), help="Fail under this mean, with stand-ins or without.")
@click.option("--concurrency", type=click.IntRange(1, 256), default=1, help="Rows at once.")
@data_files.reading
@options.agent
def evaluate(
    agent: OpenAgent,
    scope: str | None,
    as_json: bool,
    file: Path,
    against: str | None,
    min_score: float | None,
    concurrency: int,
    reading: data_files.Reading,
) -> None:
    """Score the agent on a labelled file. It learns nothing, and exits with 3 if it falls short."""
    from safla.cli.progress import Display
    from safla.service import evaluation
    from safla.service.evaluation_rows import agents_reading

    reading |= data_files.ask_about_columns(file, agents_reading(agent.setup) | reading, quiet=as_json)
    other = int(against) if against and against.isdecimal() else against
    with Display(quiet=as_json) as display:
        chosen = evaluation.EvaluationOptions(scope, concurrency, display, reading=reading)
        result = evaluation.evaluate(agent, file, other, chosen)
    _note_unknown_agents(agent, result)
    shortfalls = result.shortfalls(min_score)
    if as_json:
        output.dump(result.to_dict() | {"shortfalls": shortfalls})
    else:
        _show(result, against)
    for shortfall in shortfalls:
        # The gaps have been shown already, as warnings.
        if shortfall not in result.gaps:
            output.note(shortfall)
    if shortfalls:
        output.note("The evaluation failed.")
        click.get_current_context().exit(FELL_SHORT)


def _note_unknown_agents(agent: OpenAgent, result: Evaluation) -> None:
    """A wrong --db, or a copy of a loop file that takes its name from the file, would otherwise pass unnoticed."""
    names = {figures.agent for figures in (result, result.against) if figures}
    for name in sorted(names - agent.ledger.agents().keys()):
        output.note(f"{agent.ledger.database.name} has no agent {name!r}, so that one had no lessons and no memory.")


def _show(result: Evaluation, against: str | None) -> None:
    _show_scores(result, against)
    output.say()
    _show_caveats(result)
    output.say(f"Spent: {result.model_calls:,} calls, {result.tokens:,} tokens, {cost(result.cost_usd)}.")
    show_breakdown(result.by_field, result.by_label)
    if result.worst:
        output.say("\nThe worst rows")
        output.table(["Row", "Task", "Expected", "Answer", "Score", "From"], map(_worst_row, result.worst[:ROWS_SHOWN]))
        _show_confusion(result.confusion)


def _show_scores(result: Evaluation, against: str | None) -> None:
    headings = ["", "Rows", "Score (95% interval)"]
    served = ["As it serves", result.scored, _score(result)]
    alone = ["With no stand-in", _rows_scored(result.without_stand_ins), _score(result.without_stand_ins)]
    if result.against:
        headings += [f"Against {against}", "Difference", "Better", "Worse"]
        served += [_score(result.against), *_difference(result.difference)]
        alone += [_score(result.against.without_stand_ins), *_difference(result.difference_without_stand_ins)]
    rows = [served, alone] if result.without_stand_ins else [served]
    if result.in_memory:
        rows.append(["Not in memory", result.not_in_memory.scored, _score(result.not_in_memory)])
    output.table(headings, rows)


def _show_caveats(result: Evaluation) -> None:
    if result.without_stand_ins:
        output.say(f"Answered by memory or a cheaper model: {result.stood_in:,} of {result.scored:,} rows.")
    else:
        output.say("No model is set, so every answer came from memory.")
    output.say(f"Also in memory: {result.in_memory:,} of {result.rows:,} rows.")
    if result.against and result.against.in_memory != result.in_memory:
        output.say(f"Also in the other's memory: {result.against.in_memory:,}.")
    if result.unanswered:
        output.say(f"Rows with no usable answer, which score 0: {result.unanswered:,}.")
    if result.unlabelled:
        output.say(f"Rows with no right answer, which were not asked: {result.unlabelled:,}.")
    if result.choices_from_data:
        output.say("The agent has no choices yet, so it was offered the file's labels. `choices = false` stops that.")


def _rows_scored(score: Score | None) -> int:
    return score.scored if score else 0


def _score(score: Score | None) -> str:
    if score is None or score.interval is None:
        return number(None)
    low, high = score.interval
    return f"{number(score.mean_reward)} ({low:.3f} to {high:.3f})"


def _difference(difference: Difference | None) -> list[object]:
    if difference is None:
        return [number(None)]
    low, high = difference.interval
    return [f"{difference.mean:+.3f} ({low:+.3f} to {high:+.3f})", len(difference.better), len(difference.worse)]


def _worst_row(answered: AnsweredRow) -> list[object]:
    answer = output.one_line(f"({answered.failure})", 80) if answered.failure else output.one_line(answered.answer)
    task = output.one_line(answered.task, 60)
    return [answered.row, task, output.one_line(answered.expected), answer, f"{answered.score:g}", answered.source]


def _show_confusion(confusion: dict[str, dict[str, int]]) -> None:
    """As a grid where one fits, and otherwise as a list of the commonest mistakes."""
    if not confusion:
        return
    labels = list(dict.fromkeys([*confusion, *(answer for counts in confusion.values() for answer in counts)]))
    if len(labels) <= LABELS_IN_A_GRID:
        output.say("\nThe answers to each label")
        grid = [
            [output.one_line(expected), *(counts.get(label, "·") for label in labels)]
            for expected, counts in confusion.items()
        ]
        output.table(["Expected", *(output.plain(output.one_line(label, 20)) for label in labels)], grid)
        return
    mistakes = [
        (output.one_line(expected), output.one_line(answer), count)
        for expected, counts in confusion.items()
        for answer, count in counts.items()
        if answer != expected
    ]
    mistakes.sort(key=lambda mistake: -mistake[2])
    output.say("\nThe commonest confusions")
    output.table(["Expected", "Answer", "Rows"], mistakes[:ROWS_SHOWN])
