"""What a real server tells Prometheus, and the spans that it sends to a real collector's endpoint."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families
from safla_server import serving
from servers import until

from safla.models.protocol import Unavailable
from safla.testing import ScriptedModel

CHAT = {"model": "triage", "messages": [{"role": "user", "content": "Ada Lovelace lost her card"}]}
NO_LESSON = {"critique": "", "lesson": None}
TRACE = "0af7651916cd43dd8448eb211c80319c"


@pytest.fixture
def triage(make):
    def agent(script="Sent to Lovelace.", **settings):
        model = ScriptedModel(script, name="anthropic/big")
        return make(name="triage", model=model, reflector=ScriptedModel(NO_LESSON), **settings)

    return agent


@contextmanager
def collector(monkeypatch):
    """Gives the spans, which have all come once the server has stopped."""
    spans = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["Content-Length"])))
            spans.extend(span for each in request.resource_spans for scope in each.scope_spans for span in scope.spans)
            self.send_response(200)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        yield spans
        server.shutdown()


def attributes(span):
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in span.attributes}


@pytest.mark.parametrize("stream", [False, True])
def test_an_answer_is_a_span_in_the_callers_trace_with_its_call_inside_and_no_text(triage, monkeypatch, stream):
    agent = triage()
    with collector(monkeypatch) as spans, serving(agent) as http:
        parent = {"traceparent": f"00-{TRACE}-b7ad6b7169203331-01"}
        assert http.post("/v1/chat/completions", json=CHAT | {"stream": stream}, headers=parent).status_code == 200
    call, answer = spans
    assert (answer.name, call.name) == ("invoke_agent triage", "chat big")
    assert (answer.trace_id.hex(), call.parent_span_id) == (TRACE, answer.span_id)
    assert attributes(answer)["gen_ai.response.id"] == agent.answers()[0].id
    described = attributes(call)
    assert (described["gen_ai.operation.name"], described["gen_ai.provider.name"]) == ("chat", "anthropic")
    tokens = described["gen_ai.usage.input_tokens"] + described["gen_ai.usage.output_tokens"]
    assert tokens == agent.result(agent.answers()[0].id.partition("-")[0]).tokens
    assert "Lovelace" not in str(spans)


def test_text_is_sent_only_when_asked_for_and_is_then_redacted(triage, monkeypatch):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "true")
    agent = triage(redact=lambda text: text.replace("Lovelace", "[name]"))
    with collector(monkeypatch) as spans, serving(agent) as http:
        http.ok("POST", "/v1/chat/completions", json=CHAT)
    described = attributes(spans[0])
    asked = {"role": "user", "parts": [{"type": "text", "content": "Ada [name] lost her card"}]}
    assert json.loads(described["gen_ai.input.messages"])[-1] == asked
    assert json.loads(described["gen_ai.output.messages"])[0]["parts"][0]["content"] == "Sent to [name]."
    assert "Lovelace" not in str(spans)


def test_a_failure_is_marked_without_its_words(triage, monkeypatch):
    agent = triage(Unavailable("It choked on Lovelace"), models={"retries": 0})
    with collector(monkeypatch) as spans, serving(agent) as http:
        assert http.post("/v1/chat/completions", json=CHAT).status_code == 503
    assert [attributes(span)["error.type"] for span in spans] == ["Unavailable", "Unavailable"]
    assert "Lovelace" not in str(spans)


def test_learning_in_the_background_has_spans_too(triage, monkeypatch):
    agent = triage()
    with collector(monkeypatch) as spans, serving(agent) as http:
        answer = http.ok("POST", "/v1/chat/completions", json=CHAT)
        http.ok("POST", "/v1/feedback", json={"id": answer["id"], "score": 0, "note": "Wrong."})
        until(lambda: agent.result(answer["id"].partition("-")[0]).reflections)
    assert [attributes(span).get("safla.role") for span in spans] == ["policy", None, "reflector"]


def test_the_metrics_count_answers_feedback_and_requests(triage):
    with serving(triage("sent")) as http:
        for _ in range(2):
            answer = http.ok("POST", "/v1/chat/completions", json=CHAT, headers={"Idempotency-Key": "1"})
            http.ok("POST", "/v1/feedback", json={"id": answer["id"], "expected": "posted", "share": True})
        http.ok("POST", "/v1/feedback", json={"id": answer["id"], "note": "Rude!", "trusted": False})
        http.ok("POST", "/v1/chat/completions", json=CHAT)
        http.get("/v1/answers/nothing")
        http.get("/wp-admin")
        text = http.get("/metrics").text
    samples = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
    values = {
        (sample.name, *(sample.labels[name] for name in sorted(sample.labels))): sample.value for sample in samples
    }
    expected = {
        ("safla_answers_total", "triage", "anthropic/big"): 1,
        ("safla_answers_total", "triage", "memory"): 1,
        ("safla_answer_tokens_total", "triage"): answer["usage"]["total_tokens"],
        ("safla_feedback_total", "triage", "counted"): 1,
        ("safla_feedback_total", "triage", "duplicate"): 1,
        ("safla_feedback_total", "triage", "held"): 1,
        ("safla_queue_waiting", "triage", "feedback"): 1,
        ("safla_requests_total", "/v1/chat/completions", "200"): 3,
        ("safla_requests_total", "/v1/answers/{id}", "404"): 1,
        ("safla_requests_total", "other", "404"): 1,
        ("safla_request_seconds_count", "/v1/feedback"): 3,
    }
    assert {name: values.get(name) for name in expected} == expected
