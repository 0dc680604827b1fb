"""What Prometheus is told. No label holds a text, an id or a tenant, so their number stays small."""

import os
import time
from collections.abc import Iterator, Sequence

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest, multiprocess
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from safla.errors import StorageError
from safla.runtime import learning_budget
from safla.service import queue
from safla.service.agents import OpenAgent
from safla.service.answering import Answer
from safla.service.feedback import Feedback

SHARED_FOLDER = "PROMETHEUS_MULTIPROC_DIR"
"""Where this variable is set, each process keeps its counts in that folder."""
SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120)


class Metrics:
    def __init__(self, agents: Sequence[OpenAgent]) -> None:
        self._registry = CollectorRegistry()
        own: CollectorRegistry | None = self._registry
        if SHARED_FOLDER in os.environ:
            multiprocess.MultiProcessCollector(self._registry)  # type: ignore[no-untyped-call]
            own = None
        self._registry.register(_Standing(agents))
        self._requests = Counter("safla_requests", "HTTP requests.", ["route", "status"], registry=own)
        self._seconds = Histogram(
            "safla_request_seconds", "Until the end of the reply.", ["route"], registry=own, buckets=SECONDS
        )
        self._answers = Counter("safla_answers", "Answers, by who gave them.", ["agent", "source"], registry=own)
        self._tokens = Counter("safla_answer_tokens", "Tokens that answers took.", ["agent"], registry=own)
        self._cost = Counter("safla_answer_cost_usd", "What they cost, where that is known.", ["agent"], registry=own)
        self._feedback = Counter("safla_feedback", "Feedback from programs.", ["agent", "state"], registry=own)

    def count_request(self, route: str, status: int, seconds: float) -> None:
        self._requests.labels(route, status).inc()
        self._seconds.labels(route).observe(seconds)

    def count_answer(self, agent: OpenAgent, answer: Answer) -> None:
        name = agent.settings.name
        self._answers.labels(name, answer.source).inc()
        self._tokens.labels(name).inc(answer.tokens)
        self._cost.labels(name).inc(answer.cost_usd or 0)

    def count_feedback(self, agent: OpenAgent, receipt: Feedback, *, is_trusted: bool) -> None:
        state = "counted" if is_trusted else "held"
        self._feedback.labels(agent.settings.name, "duplicate" if receipt.duplicate else state).inc()

    def exposition(self) -> bytes:
        return generate_latest(self._registry)


class _Standing(Collector):
    """Read from the ledger at each scrape, so that every process says the same."""

    def __init__(self, agents: Sequence[OpenAgent]) -> None:
        self._agents = agents

    def collect(self) -> Iterator[GaugeMetricFamily]:
        waiting = GaugeMetricFamily(
            "safla_queue_waiting", "What waits for a person, in the agent's own scope.", labels=["agent", "kind"]
        )
        budget_tokens = GaugeMetricFamily(
            "safla_learning_budget_tokens", "The two sides of budget.learning_share.", labels=["agent", "kind"]
        )
        is_deferred = GaugeMetricFamily(
            "safla_learning_waiting", "1 while learning in the agent's own scope waits for budget.", labels=["agent"]
        )
        try:
            for agent in self._agents:
                context = agent.context(None)
                with context.reading() as now:
                    status = learning_budget.get_status(context.opened, now)
                budget_tokens.add_metric([agent.settings.name, "serving"], status.serving_tokens)
                budget_tokens.add_metric([agent.settings.name, "charged"], status.charged_tokens)
                is_deferred.add_metric([agent.settings.name], int(status.is_waiting))
                for kind, count in queue.waiting(agent).items():
                    waiting.add_metric([agent.settings.name, kind], count)
        except StorageError:
            # The other counts matter most just when the database is down.
            return
        yield from (waiting, budget_tokens, is_deferred)


class CountingRequests:
    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app = app
        self._metrics = metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began = time.perf_counter()
        status = 500

        async def send_noted(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._app(scope, receive, send_noted)
        finally:
            if scope["type"] == "http":
                route = getattr(scope.get("route"), "path", "other")
                self._metrics.count_request(route, status, time.perf_counter() - began)
