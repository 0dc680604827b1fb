"""The methods of `Agent` for looking at what it answered, and at how well it does."""

import logging
from collections.abc import Mapping
from typing import Any

from safla.service import evaluation, explaining, past_answers, performance, queue
from safla.service.agents import AgentHolder, PathLike
from safla.service.answer_filter import AnswerFilter
from safla.service.driving import ProgressListener
from safla.service.evaluation import EvaluationOptions
from safla.service.evaluation_figures import Evaluation
from safla.service.evaluation_subjects import OtherVersion
from safla.service.explaining import Explanation
from safla.service.past_answers import GivenAnswer
from safla.service.periods import PointInTime, period_between
from safla.service.queue_items import NotGiven, QueueItem, Ruling
from safla.signatures import JsonValue, Text


class ReviewMethods(AgentHolder):
    def answers(
        self,
        containing: Text | None = None,
        metadata: Mapping[str, Any] | None = None,
        since: PointInTime | None = None,
        *,
        until: PointInTime | None = None,
        user: str | int | None = None,
        scope: str | None = None,
        limit: int | None = 100,
    ) -> list[GivenAnswer]:
        """Find answers that were given, the latest first.

        Args:
            containing: Only those with this text in the task, its context, the answer, its feedback or the metadata.
            metadata: Only those whose metadata has these keys and values.
            since: Only answers from then on: a date or a time, or how long ago, such as "7d" or a `timedelta`.
            until: Only answers before then.
            user: Only the answers to this end user.
            scope: The tenant.
            limit: At most this many. None gives all.

        Example:
            >>> answer = agent.ask("I was charged twice", metadata={"ticket": 7})
            >>> [(given.task, given.answer) for given in agent.answers(metadata={"ticket": 7})]
            [('I was charged twice', 'billing')]
        """
        answer_filter = AnswerFilter.from_arguments(containing, metadata, user)
        return past_answers.find(self._open, answer_filter, period_between(since, until), scope=scope, limit=limit)

    def explain(self, id: str, *, scope: str | None = None) -> Explanation:
        """Say why an answer was given: its `source` and `reason`, its `cases`, `lessons`, `prompt` and `feedback`.

        Args:
            id: That of the answer.
            scope: Refuse unless the answer is this tenant's.

        Example:
            >>> lesson = agent.teach("Refunds go to billing.")
            >>> explanation = agent.explain(agent.ask("I want a refund").id)
            >>> [shown.text for shown in explanation.lessons]
            ['Refunds go to billing.']
        """
        return explaining.explain(self._open, id, scope)

    def queue(
        self, limit: int = 20, *, kind: str | None = None, reviewer: str | None = None, scope: str | None = None
    ) -> list[QueueItem]:
        """List what a person should look at next: actions, duels, held feedback, lessons, and answers to label.

        Args:
            limit: At most this many items.
            kind: Only the items of this kind.
            reviewer: A person's name. The items are kept for them for ten minutes, and other reviewers get others.
            scope: The tenant.

        Example:
            >>> answer = agent.ask("My card has not arrived")
            >>> [(item.kind, item.task, item.answer) for item in agent.queue()]
            [('label', 'My card has not arrived', 'billing')]
        """
        return queue.items(self._open, limit, kind=kind, reviewer=reviewer, scope=scope)

    def resolve(
        self,
        id: str,
        *,
        approve: bool | None = None,
        expected: JsonValue = None,
        best: int | NotGiven | None = NotGiven.NOT_GIVEN,
        unsure: bool = False,
        share: bool | None = None,
        scope: str | None = None,
        wait: bool = True,
    ) -> bool:
        """Decide on an item of the queue. Returns False, and changes nothing, if it has already left the queue.

        Args:
            id: That of the item.
            approve: Let the action, feedback or lesson through, or not. For a label: whether the answer was right.
            expected: Your own right answer. The rest of held feedback counts with it only if you also approve.
            best: For a duel: 0 or 1 for the better of its `options`, or None for a tie.
            unsure: For a label: you cannot tell whether the answer was right.
            share: As for `feedback`. It overrides the `share` that held feedback came with.
            scope: Refuse unless the item is this tenant's.
            wait: As for `feedback`.

        Example:
            >>> answer = agent.ask("My card has not arrived")
            >>> agent.resolve(agent.queue()[0].id, expected="cards")
            True
        """
        ruling = Ruling.from_arguments(approve, expected, best, unsure, share)
        resolved = queue.resolve(self._open, id, ruling, scope=scope, wait=wait)
        if resolved and resolved.notice and expected is not None and share is None:
            logging.getLogger("safla").warning(resolved.notice)
        return resolved is not None

    def performance(
        self, *, scope: str | None = None, since: PointInTime | None = None, until: PointInTime | None = None
    ) -> dict[str, Any]:
        """Sum up the reported scores on a scale of 0 to 1, and the calls and money that standing in has saved.

        `accuracy` is None unless it can rest on labels from the `queue`, or on feedback for 95% of the answers.

        Args:
            scope: The tenant.
            since: Only answers from then on: a date or a time, or how long ago, such as "7d" or a `timedelta`.
            until: Only answers before then.

        Example:
            >>> receipt = agent.feedback(agent.ask("I was charged twice").id, 1)
            >>> agent.performance()["mean_reward"]
            1.0
        """
        return performance.summary(self._open, scope=scope, since=since, until=until)

    def evaluate(
        self,
        data: PathLike | Any,
        against: OtherVersion | None = None,
        *,
        scope: str | None = None,
        concurrency: int = 1,
        on_progress: ProgressListener | None = None,
        **settings: Any,
    ) -> Evaluation:
        """Score the agent on labelled rows, as it serves and with no stand-in. It learns nothing from them.

        Args:
            data: A data file, rows, a data frame or a `Dataset`.
            against: A policy version, a candidate's id, a loop file or another `Agent`, to compare with row by row.
            scope: The tenant.
            concurrency: How many rows are asked at once.
            on_progress: As for `run`.
            **settings: Changes for this evaluation alone, such as a `budget`.

        Example:
            >>> result = agent.evaluate([{"text": "I was charged twice", "label": "billing"}], against=0)
            >>> result.mean_reward, result.difference.mean
            (1.0, 0.0)
        """
        return evaluation.evaluate(
            self._open, data, against, EvaluationOptions(scope, concurrency, on_progress, settings)
        )
