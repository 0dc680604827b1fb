"""One answer, as its span and the metrics see it."""

from collections.abc import Iterator
from contextlib import contextmanager

from fastapi import Request

from safla.server.model_spans import end_with_error
from safla.server.served import Served
from safla.service.agents import OpenAgent
from safla.service.answering import Answer


class ObservedAnswer:
    def __init__(self, server: Served, agent: OpenAgent, request: Request) -> None:
        self._server = server
        self._agent = agent
        self._span = server.spans.start_answer(agent.settings.name, request.headers)

    @contextmanager
    def under_way(self) -> Iterator[None]:
        """Round the start of the work. A stream goes on after it."""
        try:
            with self._server.spans.of_models(self._span):
                yield
        except BaseException as error:
            self.failed(error)
            raise

    def given(self, answer: Answer, *, is_repeat: bool) -> None:
        if not is_repeat:
            self._server.metrics.count_answer(self._agent, answer)
        self._span.set_attributes(
            {"gen_ai.response.id": answer.id, "safla.source": answer.source, "safla.repeat": is_repeat}
        )
        self._span.end()

    def failed(self, error: BaseException) -> None:
        if self._span.is_recording():
            end_with_error(self._span, error)
