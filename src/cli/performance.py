"""The command that sums up an agent's answers."""

from typing import TYPE_CHECKING, Any

import click

from safla.cli import options, output
from safla.projections.coverage import rests_on
from safla.report.figures import cost, number, share_within, what_sample_rests_on, what_scores_rest_on

if TYPE_CHECKING:
    from safla.service.agents import OpenAgent


@click.command()
@click.option("--since", metavar="WHEN", help="Only answers from then on: a date, a time, or how long ago, such as 7d.")
@click.option("--until", metavar="WHEN", help="Only answers before then.")
@options.agent
def performance(agent: OpenAgent, scope: str | None, as_json: bool, since: str | None, until: str | None) -> None:
    """Summarise the scores, on a scale of 0 to 1, and what standing in has saved."""
    from safla.service.performance import summary

    figures = summary(agent, scope=scope, since=since, until=until)
    if as_json:
        output.dump(figures)
    else:
        _show_scores(figures)
        _show_savings(figures["saved"])
        _show_learning_budget(figures["learning_budget"])


def _show_scores(figures: dict[str, Any]) -> None:
    rows = [_scores_row("all", figures)]
    rows += [_scores_row(f"strategy {name}", scores) for name, scores in figures["by_strategy"].items()]
    rows += [_scores_row(f"source {name}", scores) for name, scores in figures["by_source"].items()]
    output.table(["", "Answers", "Scored", "Mean reported", "Positive", "Negative", "Accuracy (95% interval)"], rows)
    is_measured = rests_on(figures["scored"], figures["answers"]) == "all_answers"
    output.say(f"\n{_basis(figures, is_measured=is_measured)}")
    improvement = number(figures["improvement_rate"], "+.3f") if is_measured else "unknown"
    output.say(f"Improvement, from the first scores to the latest: {improvement}")


def _basis(figures: dict[str, Any], *, is_measured: bool) -> str:
    if figures["rests_on"] == "random_labels":
        sample = what_sample_rests_on(figures["random_labels"], figures["random_skipped"], figures["drawn_from"])
        return f"{sample} The other figures are of reported scores."
    if figures["rests_on"] == "all_answers" and not is_measured:
        return "Nearly every answer has a score or its right answer, and the accuracy rests on those."
    return what_scores_rest_on(figures["scored"], figures["answers"])


def _scores_row(name: str, scores: dict[str, Any]) -> list[object]:
    return [
        name,
        scores["answers"],
        scores["scored"],
        number(scores["mean_reward"]),
        number(scores["positive_rate"], ".0%"),
        number(scores["negative_rate"], ".0%"),
        _accuracy(scores),
    ]


def _accuracy(scores: dict[str, Any]) -> str:
    if scores["accuracy"] is None:
        return "unknown"
    return share_within(scores["accuracy"], scores["accuracy_interval"])


def _show_savings(saved: dict[str, Any]) -> None:
    output.say(
        f"\nAnswers in the best model's place: {saved['by_memory']:,} by memory, "
        f"{saved['by_cheaper_models']:,} by cheaper models"
    )
    calls_title = "Extra calls" if saved["calls"] < 0 else "Calls saved"
    output.say(
        f"{calls_title}: {abs(saved['calls']):,}, after {saved['checks']:,} spent on checks "
        f"and {saved['learning_calls']:,} on learning"
    )
    if saved["cost_usd"] is None:
        output.say("Money saved: unknown, for want of a price or of a reply from the best model")
    else:
        money_title = "Net cost" if saved["cost_usd"] < 0 else "Money saved"
        output.say(
            f"{money_title}: about {cost(abs(saved['cost_usd']))}, at the mean cost of the best model's replies, "
            f"after {cost(saved['learning_cost_usd'])} spent on learning"
        )
    if with_memory := saved["with_memory"]:
        output.say(
            f"With learning.answer_from_memory = true, memory would have given {with_memory['answers']:,} more "
            f"answers. {_format_net_result(with_memory['calls'], with_memory['cost_usd'])}"
        )


def _format_net_result(call_count: int, cost_usd: float | None) -> str:
    """The calls and the money can differ in sign, since learning may use another model."""
    calls_kind = "cost" if call_count < 0 else "saving"
    sentence = f"The net {calls_kind} would have been {abs(call_count):,} calls"
    if cost_usd is None:
        return f"{sentence}."
    money_kind = "cost" if cost_usd < 0 else "saving"
    conjunction = " and" if money_kind == calls_kind else f", with a net {money_kind} of"
    return f"{sentence}{conjunction} about {cost(abs(cost_usd))}."


def _show_learning_budget(budget: dict[str, Any]) -> None:
    if budget["is_waiting"]:
        output.say(
            f"Background learning waits for more traffic: after its free calls it has spent "
            f"{budget['charged_tokens']:,} tokens, of budget.learning_share = {budget['share']:g} × "
            f"{budget['serving_tokens']:,} serving tokens. `safla learn` does the work now."
        )
