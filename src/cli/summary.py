"""A run's result for a person: what it came to, and what to do next."""

import json
import re
import shlex
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from safla.cli import output
from safla.cli.breakdown import show_breakdown
from safla.cli.output import one_line
from safla.learning.answers import as_text
from safla.report.figures import cost, number, what_scores_rest_on

if TYPE_CHECKING:
    from safla.report.facts import Facts
    from safla.service.results import RunResult

Row = tuple[str, object]

ALERTS_SHOWN = 5
BARS = "▁▂▃▄▅▆▇█"
MOST_BARS = 40
LEAST_STRETCH = 10
"""No mean is shown for a stretch of fewer rewards."""


def show(result: RunResult) -> None:
    reason = f" ({result.stop_reason})" if result.stop_reason not in (None, result.status) else ""
    output.say(f"Run {result.run_id} of agent {result.agent}: {result.status}{reason}")
    output.table(["", ""], [*_reward_rows(result), *_work_rows(result), *_model_rows(result), *_trouble_rows(result)])
    if result.answer is not None and not _has_several_endings(result):
        output.say(f"\nAnswer ({'verified' if result.verified else 'unverified'}): {as_text(result.answer)}")
        if result.sources:
            output.say(f"Sources: {', '.join(result.sources)}")
    if result.pending:
        output.say(f"\nWaiting for a person: {result.pending['reason']}")
        for call in result.pending["calls"] or ():
            output.say(f"  {call['name']} {json.dumps(call['args'], ensure_ascii=False)}")


def show_learning(facts: Facts) -> None:
    """The report's short form."""
    bars = _sparkline([point.value for point in facts.rewards], *facts.bounds)
    if len(bars) > 1 and facts.is_measured:
        trend = facts.trend
        output.say(f"\n{trend.headline}: {bars}\n{trend.grounds}")
    elif facts.sampled and not facts.is_measured:
        output.say(f"\n{facts.trend.headline}\n{facts.trend.grounds}")
    lessons = [lesson for lesson in facts.lessons if lesson.status != "retired"][:5]
    if lessons:
        output.say()
        output.table(
            ["Id", "Status", "Effect", "Lesson"],
            [
                (lesson.id, lesson.status, number(lesson.effect, "+.2f"), one_line(lesson.text, 90))
                for lesson in lessons
            ],
        )
    show_breakdown(facts.fields, facts.labels, facts.breakdown_basis)
    confusions = facts.confusions[:3]
    if confusions:
        output.say()
        output.table(
            ["Right answer", "Given", "Times"],
            [(one_line(confusion.right), one_line(confusion.given), confusion.count) for confusion in confusions],
        )


def note_next_step(result: RunResult, db: str | None, resume_flags: str = "") -> None:
    """Print the command that would take the run further, if one would."""
    from safla.service.results import is_over

    command = _resume_command(result.run_id, db, resume_flags)
    if result.pending:
        output.note(f"Answer with: {command} --request {result.pending['id']} --approve | --reject WHY | --edit JSON")
    elif result.stop_reason in result.budget:
        doubled = 2 * result.budget[result.stop_reason]
        output.note(f"Go on with: {command} --set budget.{result.stop_reason}={doubled:.12g}")
    elif result.status not in ("running", "serving") and not is_over(result):
        output.note(f"Resume with: {command}")


def counted(counts: Mapping[str, int], most: int | None = None) -> str:
    return ", ".join(f"{name} {count:,}" for name, count in Counter(counts).most_common(most))


def _has_several_endings(result: RunResult) -> bool:
    return bool(result.endings) and result.total_episodes != 1


def _reward_rows(result: RunResult) -> Iterator[Row]:
    yield "Iterations", f"{result.iterations:,} in {result.seconds:,.1f} s"
    if result.rests_on == "all_answers":
        yield "Mean reward", _mean_reward(result)
        yield "Rests on", "scores for every answer" if result.scored >= result.episodes else "scores for nearly all"
    elif result.scored:
        yield "Mean reported", number(result.mean_reward)
        yield "Rests on", what_scores_rest_on(result.scored, result.episodes)
    if result.episodes > result.scored and not result.endings:
        yield "Not scored", f"{result.episodes - result.scored:,}"
    if _has_several_endings(result):
        yield "Success", f"{result.success_rate or 0:.0%} ({counted(result.endings)})"


def _mean_reward(result: RunResult) -> str:
    mean = number(result.mean_reward)
    size = min(result.scored // 2, 100)
    if size < LEAST_STRETCH:
        return mean
    first = number(result.first_reward, ".2f")
    last = number(result.last_reward, ".2f")
    return f"{mean}  (first {size}: {first}, last {size}: {last})"


def _work_rows(result: RunResult) -> Iterator[Row]:
    if result.tool_calls:
        yield "Tool calls", f"{result.tool_calls:,} ({counted(result.tools, 5)})"
    if result.children:
        yield "Team", ", ".join(result.children)
    if result.goals_met:
        yield "Goals met", ", ".join(result.goals_met)
    if result.violations:
        yield "Violations", result.violations
    if result.from_memory:
        yield "From memory", f"{result.from_memory / result.iterations:.0%} of answers"


def _model_rows(result: RunResult) -> Iterator[Row]:
    tokens = f"about {result.tokens:,}" if result.tokens_estimated else f"{result.tokens:,}"
    yield "Model calls", f"{result.model_calls:,} ({tokens} tokens, {cost(result.cost_usd)})"
    if result.unusable_replies:
        yield "Unusable replies", result.unusable_replies
    if any(result.lessons.values()):
        yield "Lessons", ", ".join(f"{count} {name}" for name, count in result.lessons.items())


def _trouble_rows(result: RunResult) -> Iterator[Row]:
    if result.reflector_failures:
        yield "Reflector", f"{result.reflector_failures} of {result.reflections} calls FAILED: {result.reflector_error}"
    for alert in result.alerts[-ALERTS_SHOWN:]:
        place = "" if alert["iteration"] is None else f" at iteration {alert['iteration']}"
        yield "Alert", f"{alert['kind']}{place}: {alert['message']}"
    if len(result.alerts) > ALERTS_SHOWN:
        yield "", f"and {len(result.alerts) - ALERTS_SHOWN} earlier alerts; --json lists them"
    if result.message:
        yield "Cause", result.message


def _sparkline(rewards: list[float], low: float, high: float) -> str:
    """A bar for the mean of each stretch of rewards."""
    count = min(len(rewards) // LEAST_STRETCH, MOST_BARS)
    bars = ""
    for index in range(count):
        stretch = rewards[len(rewards) * index // count : len(rewards) * (index + 1) // count]
        height = int(len(BARS) * (sum(stretch) / len(stretch) - low) / (high - low))
        bars += BARS[min(height, len(BARS) - 1)]
    return bars


def _resume_command(run_id: str, db: str | None, flags: str) -> str:
    words = ["safla", "resume", run_id]
    if flags:
        words.append(flags)
    if db:
        may_hold_password = re.search(r"://.*(@|password)", db)
        words += ["--db", "URL" if may_hold_password else shlex.quote(db)]
    return " ".join(words)
