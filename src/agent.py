"""The Python API. Each method hands its arguments to an operation in `service/`.

This file makes an agent, asks it and gives it feedback. Its other methods are in `api/`.
The examples use an `agent` that was made as in the example of `Agent`.
"""

import logging
from collections.abc import Mapping
from functools import partial
from typing import Annotated, Any, Self

from safla.api.changes import ChangeMethods
from safla.api.learned import LearnedMethods
from safla.api.reviewing import ReviewMethods
from safla.api.runs import RunMethods
from safla.awaiting import in_own_thread, wait_for_cancelled_calls
from safla.records.tasks import GivenTask, Task
from safla.service import agents, answering, feedback, feedback_files, withdrawal
from safla.service.agents import PathLike
from safla.service.answering import Answer
from safla.service.feedback import Feedback
from safla.service.remarks import Remark
from safla.service.streaming import GRACE_SECONDS, AnswerStream, AsyncAnswerStream, drop_streams
from safla.service.withdrawal import Withdrawn
from safla.signatures import JsonValue, Reading, Text, checked_methods

AnyTask = Annotated[GivenTask, Reading.AS_IT_IS]
"""`Task.of` checks it."""


@checked_methods
class Agent(ReviewMethods, ChangeMethods, LearnedMethods, RunMethods):
    """An agent with all that it has learned. It is safe to share between threads, and processes can share its database.

    Args:
        instructions: What the agent is to do.
        db: A SQLite file or a PostgreSQL URL. By default SAFLA_DB, or else .safla/safla.db.
        seed: One seed gives one sequence of draws.
        **settings: Any key of the loop file, such as `learning={"review": True}`. `model`, `reflector`, `tiers`,
            `api_base`, `embeddings` and `scorer` are short for their keys.

    Example:
        >>> from safla import Agent
        >>> from safla.testing import ScriptedModel, word_embeddings
        >>> agent = Agent("Route each ticket to a team.", model=ScriptedModel("billing"), embeddings=word_embeddings)
        >>> agent.ask("I was charged twice").text
        'billing'
    """

    def __init__(self, instructions: Text = "", *, db: PathLike | None = None, seed: int = 0, **settings: Any) -> None:
        self._open = agents.from_arguments({"instructions": instructions or None, **settings}, db, seed)

    @classmethod
    def from_file(cls, path: PathLike, *, db: PathLike | None = None, seed: int = 0, **settings: Any) -> Self:
        """Make an agent from a loop file, or from a data file whose columns are evident.

        Args:
            path: The file.
            db: As for `Agent`.
            seed: As for `Agent`.
            **settings: These override the file.

        Example:
            >>> from pathlib import Path
            >>> size = Path("count.toml").write_text('environment.kind = "counter"')
            >>> Agent.from_file("count.toml", embeddings=word_embeddings).run().status
            'finished'
        """
        agent = cls.__new__(cls)
        agent._open = agents.from_file(path, settings, db, seed)
        return agent

    def close(self) -> None:
        """Close the database. Leaving a `with` block does this too.

        Example:
            >>> agent.close()
        """
        drop_streams(self._open)
        wait_for_cancelled_calls(GRACE_SECONDS)
        self._open.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    # Answers and feedback

    def ask(
        self,
        task: AnyTask,
        *,
        context: Any = None,
        metadata: Mapping[str, Any] | None = None,
        user: str | int | None = None,
        scope: str | None = None,
        strategy: str | None = None,
    ) -> Answer:
        """Answer one task, with a model or from memory.

        Args:
            task: What is asked: text, a dict of fields, or a list of chat messages in OpenAI's or LangChain's form.
            context: What the model should know for this task, such as retrieved passages. Nothing is learned from it.
            metadata: Your own facts about the task, such as a ticket's number. No model sees them.
            user: The id of the end user who asks. Feedback on the answer applies to that user's later requests.
            scope: The tenant whose cases and lessons are used.
            strategy: Use this one, and not the one that the agent would choose.

        Example:
            >>> agent.ask("I was charged twice").text
            'billing'
        """
        return answering.ask(self._open, Task.of(task, context, metadata, user), scope=scope, strategy=strategy)

    def stream(
        self,
        task: AnyTask,
        *,
        context: Any = None,
        metadata: Mapping[str, Any] | None = None,
        user: str | int | None = None,
        scope: str | None = None,
        strategy: str | None = None,
    ) -> AnswerStream:
        """`ask`, with the answer's text in pieces as it is written. After the last, the stream has the `answer`.

        Args:
            task: As for `ask`.
            context: As for `ask`.
            metadata: As for `ask`.
            user: As for `ask`.
            scope: As for `ask`.
            strategy: As for `ask`.

        Example:
            >>> with agent.stream("I was charged twice") as stream:
            ...     list(stream), stream.answer.source
            (['billing'], 'scripted')
        """
        ask = partial(answering.ask, self._open, Task.of(task, context, metadata, user), scope=scope, strategy=strategy)
        return AnswerStream(self._open, ask)

    def advise(
        self,
        task: AnyTask,
        *,
        context: Any = None,
        metadata: Mapping[str, Any] | None = None,
        user: str | int | None = None,
        scope: str | None = None,
        strategy: str | None = None,
    ) -> Answer:
        """Give the lessons and cases for a task as text, for your own agent's prompt. It calls no chat model.

        Args:
            task: What your agent was asked.
            context: As for `ask`. It is not repeated in the advice.
            metadata: As for `ask`.
            user: As for `ask`.
            scope: As for `ask`.
            strategy: As for `ask`.

        Example:
            >>> lesson = agent.teach("Refunds go to billing.")
            >>> print(agent.advise("I want a refund").text)
            Follow these rules:
            - Refunds go to billing.
        """
        return answering.advise(self._open, Task.of(task, context, metadata, user), scope=scope, strategy=strategy)

    def answered(self, id: str, answer: JsonValue, *, from_tools: bool = False) -> None:
        """After `advise`: record what your own agent said, so that feedback need not repeat it.

        Args:
            id: That of the advice.
            answer: Text, or any JSON value.
            from_tools: It may repeat tool results, so it is shown to no other user, even with shared feedback.

        Example:
            >>> agent.answered(agent.advise("I want a refund").id, "billing")
        """
        answering.record_reply(self._open, id, answer, from_tools=from_tools)

    def feedback(
        self,
        id: str,
        score: float | None = None,
        *,
        expected: JsonValue = None,
        note: Text | None = None,
        signal: str | None = None,
        implicit: str | None = None,
        better_than: str | None = None,
        answer: JsonValue = None,
        type: str | None = None,
        metadata: dict[str, Any] | None = None,
        key: JsonValue = None,
        scope: str | None = None,
        wait: bool = True,
        trusted: bool = True,
        share: bool | None = None,
    ) -> Feedback:
        """Say how an answer went, now or days later. The same feedback sent twice counts once.

        Args:
            id: That of the answer.
            score: Within the agent's `score_range`, which is 0 to 1 by default.
            expected: The right answer. Of a structured answer, it may give only the fields that were wrong.
            note: What was wrong, in words. It is the reflector's best input.
            signal: Where there is no score: "positive", "neutral", "mixed" or "negative".
            implicit: In place of a score, what the user did: "edited", "retried" or "abandoned".
            better_than: The id of a worse answer. This one scores 1, and that one 0.
            answer: After `advise`: what your own agent said.
            type: "immediate", "delayed", "explicit", "implicit" or "comparative". It is worked out if not given.
            metadata: Anything to keep with it.
            key: It replaces any earlier feedback on this answer with the same key. Give each person their own.
            scope: Refuse the feedback unless the answer is this tenant's.
            wait: With False, it is only recorded, and reflection is left for `learn`.
            trusted: Give False for an end user's words. They wait in the `queue`, and count only once approved.
            share: True lets every user's requests use the task and this feedback, and False forbids that.
                By default, only a correction that is a label is shared, on a single-turn request that named no user.

        Example:
            >>> answer = agent.ask("My card has not arrived")
            >>> agent.feedback(answer.id, score=0, expected="cards").signal
            'negative'
        """
        remark = Remark(
            id=id,
            score=score,
            expected=expected,
            note=note,
            signal=signal,
            implicit=implicit,
            better_than=better_than,
            answer=answer,
            type=type,
            metadata=metadata,
            key=key,
            trusted=trusted,
            share=share,
        )
        receipt = feedback.give(self._open, remark, scope=scope, wait=wait)
        if receipt.notice and expected is not None and share is None:
            logging.getLogger("safla").warning(receipt.notice)
        return receipt

    def import_feedback(
        self,
        source: PathLike | Any,
        *,
        wait: bool = True,
        trusted: bool = True,
        scope: str | None = None,
        share: bool | None = None,
    ) -> list[Feedback]:
        """Record feedback in bulk. If one row is bad, none is recorded.

        Args:
            source: A file, rows or a data frame, whose columns are the arguments of `feedback`.
            wait: As for `feedback`.
            trusted: With False, every row is held for the `queue`.
            scope: Refuse unless every answer is this tenant's.
            share: As for `feedback`, for the rows whose `share` cell is blank.

        Example:
            >>> rows = [{"id": agent.ask("I was charged twice").id, "score": 1}]
            >>> [receipt.score for receipt in agent.import_feedback(rows)]
            [1.0]
        """
        return feedback_files.import_feedback(self._open, source, scope=scope, trusted=trusted, wait=wait, share=share)

    def withdraw(self, id: str, key: JsonValue = None, *, scope: str | None = None) -> Withdrawn:
        """Take feedback back, with all that it taught. Returns its `count`, and the `flagged_lessons` drawn from it.

        Args:
            id: That of the answer.
            key: Only the feedback that was given under this key. By default, all of the answer's.
            scope: Refuse unless the answer is this tenant's.

        Example:
            >>> answer = agent.ask("My card has not arrived")
            >>> receipt = agent.feedback(answer.id, expected="loans", key="ann")
            >>> agent.withdraw(answer.id, key="ann").count
            1
        """
        return withdrawal.withdraw(self._open, id, key, scope=scope)

    async def aask(self, task: AnyTask, **options: Any) -> Answer:
        """`ask`, for async code. If it is cancelled before the model replies, no answer is recorded.

        Args:
            task: What is asked.
            **options: Those of `ask`.

        Example:
            >>> import asyncio
            >>> asyncio.run(agent.aask("I was charged twice")).text
            'billing'
        """
        return await in_own_thread(self.ask, task, **options)

    def astream(
        self,
        task: AnyTask,
        *,
        context: Any = None,
        metadata: Mapping[str, Any] | None = None,
        user: str | int | None = None,
        scope: str | None = None,
        strategy: str | None = None,
    ) -> AsyncAnswerStream:
        """`stream`, for `async for` and `async with`.

        Args:
            task: As for `ask`.
            context: As for `ask`.
            metadata: As for `ask`.
            user: As for `ask`.
            scope: As for `ask`.
            strategy: As for `ask`.

        Example:
            >>> import asyncio
            >>> async def read():
            ...     return [piece async for piece in agent.astream("I was charged twice")]
            >>> asyncio.run(read())
            ['billing']
        """
        ask = partial(answering.ask, self._open, Task.of(task, context, metadata, user), scope=scope, strategy=strategy)
        return AsyncAnswerStream(self._open, ask)

    async def aadvise(self, task: AnyTask, **options: Any) -> Answer:
        """`advise`, for async code.

        Args:
            task: What your agent was asked.
            **options: Those of `advise`.

        Example:
            >>> import asyncio
            >>> asyncio.run(agent.aadvise("I was charged twice")).source
            'advice'
        """
        return await in_own_thread(self.advise, task, **options)

    async def afeedback(self, id: str, score: float | None = None, **options: Any) -> Feedback:
        """`feedback`, for async code.

        Args:
            id: That of the answer.
            score: As for `feedback`.
            **options: The other arguments of `feedback`.

        Example:
            >>> import asyncio
            >>> asyncio.run(agent.afeedback(agent.ask("I was charged twice").id, 1)).score
            1.0
        """
        return await in_own_thread(self.feedback, id, score, **options)
