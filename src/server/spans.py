"""OpenTelemetry spans by the GenAI conventions: one for each answer, and within it one for each call to a model."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Self

from langchain_core.tracers.context import register_configure_hook
from opentelemetry import propagate, trace
from opentelemetry.trace import Span, SpanKind

from safla.errors import InputError
from safla.server.model_spans import ModelSpans

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import TracerProvider

ENDPOINTS = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
WITH_TEXT = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"

_LISTENER: ContextVar[ModelSpans | None] = ContextVar("safla_model_spans", default=None)
register_configure_hook(_LISTENER, inheritable=True)


class Spans:
    """With no provider it records nothing."""

    def __init__(self, provider: TracerProvider | None = None, *, with_text: bool = False) -> None:
        self._provider = provider
        self._tracer = provider.get_tracer("safla") if provider else trace.NoOpTracer()
        self._listener = ModelSpans(self._tracer, with_text=with_text) if provider else None

    @classmethod
    def from_environment(cls) -> Self:
        """Spans go only where the user sends them."""
        is_off = os.environ.get("OTEL_SDK_DISABLED", "").lower() == "true"
        if is_off or not any(map(os.environ.get, ENDPOINTS)):
            return cls()
        with_text = os.environ.get(WITH_TEXT, "").lower() in ("true", "span_only", "span_and_event")
        return cls(_exporting_provider(), with_text=with_text)

    def start_answer(self, agent: str, headers: Mapping[str, str]) -> Span:
        """It is a part of the caller's trace, if the headers name one."""
        attributes = {
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.provider.name": "safla",
            "gen_ai.agent.name": agent,
        }
        return self._tracer.start_span(f"invoke_agent {agent}", propagate.extract(headers), SpanKind.SERVER, attributes)

    @contextmanager
    def of_models(self, parent: Span = trace.INVALID_SPAN) -> Iterator[None]:
        """For the calls that are made within the block, and by the threads that take its context along."""
        token = _LISTENER.set(self._listener)
        try:
            # An error's message may quote a task.
            with trace.use_span(parent, record_exception=False, set_status_on_exception=False):
                yield
        finally:
            _LISTENER.reset(token)

    def close(self) -> None:
        """Send the spans that still wait."""
        if self._provider:
            self._provider.shutdown()


def _exporting_provider() -> TracerProvider:
    try:
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
    except ImportError:
        raise InputError(
            f"{ENDPOINTS[0]} asks for spans, which need the extra `otel`: pip install 'safla-graph[otel]'. "
            "Or set OTEL_SDK_DISABLED=true."
        ) from None
    provider = TracerProvider(resource=Resource.create({"service.name": os.environ.get("OTEL_SERVICE_NAME", "safla")}))
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    return provider
