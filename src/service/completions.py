"""Answering a conversation for a program that takes us for its model."""

import json
from dataclasses import dataclass, replace
from datetime import datetime

from safla.errors import InputError, ModelError
from safla.records.chat import Message
from safla.records.completions import CompletionEntry
from safla.records.tasks import Task
from safla.records.terms import ANY_OBJECT, Terms
from safla.runtime.reader import Reader
from safla.service import answering
from safla.service.agents import OpenAgent
from safla.service.answering import Answer, Manner
from safla.service.streaming import AsyncAnswerStream


@dataclass(frozen=True)
class Completion:
    answer: Answer
    """Its text is the message's content."""
    message: Message
    finish_reason: str
    output_tokens: int
    created: datetime
    is_repeat: bool


class CompletionStream(AsyncAnswerStream):
    def __init__(self, agent: OpenAgent, task: Task, manner: Manner) -> None:
        finished: list[Completion] = []

        def answer(reader: Reader) -> Answer:
            finished.append(complete(agent, task, manner, reader))
            return finished[0].answer

        # The pass must not hold the stream, or a stream that is dropped would never be collected.
        self._finished = finished
        super().__init__(agent, answer)

    @property
    def completion(self) -> Completion:
        """Once the stream has been read to its end."""
        return self._finished[0]


def complete(agent: OpenAgent, task: Task, manner: Manner, reader: Reader | None = None) -> Completion:
    terms = task.terms or Terms({})
    if not manner.watch_only:
        _check_terms(agent, terms, manner.scope)
    response = answering.respond(agent, task, manner, reader)
    answer = response.answer
    if answer.value is None:
        raise ModelError(f"There is no answer: {answer.rationale}. Start the server with --model.")
    journal = agent.setup.journal()
    stored = journal.episode(answer.id, CompletionEntry)
    entry = journal.original(stored[0].id, CompletionEntry) if stored else CompletionEntry(output_tokens=0)
    content = answer.text if terms.schema is None else json.dumps(answer.value, ensure_ascii=False)
    message = dict(entry.message or {"content": content})
    return Completion(
        answer=replace(answer, text=message["content"] or ""),
        message=message,
        finish_reason=entry.finish_reason,
        output_tokens=entry.output_tokens,
        created=datetime.fromisoformat(response.decision.at),
        is_repeat=response.is_repeat,
    )


def _check_terms(agent: OpenAgent, terms: Terms, scope: str | None) -> None:
    if terms.schema is None or terms.tool_names:
        return
    form = agent.context(scope).form()
    if form.is_constrained and (form.schema is None or terms.schema not in (ANY_OBJECT, form.schema)):
        raise InputError(
            f"Agent {agent.settings.name!r} has choices or an `answer_schema` of its own, which this `response_format` "
            "contradicts. Leave it out, or serve an agent that has neither."
        )
