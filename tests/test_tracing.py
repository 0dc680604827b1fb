"""What LangChain's callbacks see of model calls."""

import json
from typing import TypedDict

import pytest
from langchain_core.callbacks import get_usage_metadata_callback
from langchain_core.language_models import FakeListChatModel
from langchain_core.runnables import RunnableLambda
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph

from safla import Dataset, ModelError
from safla.graph import build_graph
from safla.models.protocol import Refused, Reply
from safla.testing import ScriptedModel

ROWS = [{"text": f"My card {number} is lost", "label": "cards"} for number in range(4)]


class Tracer(RunCollectorCallbackHandler):
    def __init__(self):
        super().__init__(_schema_format="original+chat")

    def during(self, work):
        return RunnableLambda(lambda _: work()).invoke(None, {"callbacks": [self]})

    def model_runs(self):
        """Each with the name of its parent."""
        runs = list(self.traced_runs)
        for run in runs:
            runs.extend(run.child_runs)
        return [(run.name, child) for run in runs for child in run.child_runs if child.run_type == "chat_model"]


class OnLangChain:
    name = "wrapper"

    def complete(self, request):
        return Reply(FakeListChatModel(responses=["cards"]).invoke(request.messages).text, 7, 3)


@pytest.fixture
def tracer():
    return Tracer()


def by_role(request):
    replies = {"policy": "billing", "judge": {"score": 0}, "reflector": {"critique": "None.", "lesson": None}}
    return replies[request.role]


def test_each_call_of_a_run_shows_once_under_its_node(make, tracer):
    model = ScriptedModel(by_role)
    agent = make(model=model)
    tracer.during(lambda: agent.run(Dataset(ROWS, scorer="judge"), concurrency=2))
    seen = [(node, run.metadata["safla_role"]) for node, run in tracer.model_runs()]
    assert len(seen) == model.calls
    assert set(seen) == {("select_action", "policy"), ("execute", "judge"), ("reflect", "reflector")}


@pytest.mark.parametrize("way", ["ask", "stream"])
def test_a_model_that_is_built_on_langchain_shows_once_with_its_prompt_and_tokens(make, tracer, way):
    agent = make(model=OnLangChain())
    with get_usage_metadata_callback() as counter:
        tracer.during(lambda: agent.ask("My card") if way == "ask" else list(agent.stream("My card")))
    [(node, run)] = tracer.model_runs()
    assert (node, run.name, run.child_runs) == ("select_action", "wrapper", [])
    assert "My card" in str(run.inputs)
    assert counter.usage_metadata == {"wrapper": {"input_tokens": 7, "output_tokens": 3, "total_tokens": 10}}


def test_a_failed_call_shows_with_its_error(make, tracer):
    agent = make(model=ScriptedModel([Refused("no key")]))
    with pytest.raises(ModelError):
        tracer.during(lambda: agent.ask("My card"))
    [(_, run)] = tracer.model_runs()
    assert "no key" in run.error


@pytest.mark.parametrize(("redact", "messages"), [(None, 3), (lambda text: text, 1)])
def test_the_graphs_own_message_stream_has_the_tokens_unless_they_need_redacting(make, redact, messages):
    model = ScriptedModel('{"answer": "100"}')
    agent = make(model=model, redact=redact, environment={"kind": "counter"}, budget={"max_iterations": 1})
    events = list(build_graph().stream({}, context=agent, stream_mode="messages"))
    assert len(events) == messages
    assert "".join(message.text for message, _ in events) == '{"answer": "100"}'
    assert {metadata["langgraph_node"] for _, metadata in events} == {"select_action"}
    assert events[-1][0].usage_metadata["input_tokens"] > 0


def test_a_host_graph_traces_our_calls_but_neither_streams_nor_stores_them(make, tracer):
    agent = make(model=ScriptedModel("cards"))

    class Ticket(TypedDict):
        team: str

    def route(state):
        agent.run(ROWS[:1])
        return {"team": agent.ask("Where?").text + "".join(agent.stream("When?"))}

    saver = InMemorySaver()
    host = StateGraph(Ticket).add_node(route).add_edge(START, "route").compile(saver)
    config = {"callbacks": [tracer], "configurable": {"thread_id": "host"}}
    events = list(host.stream({}, config, stream_mode=["messages", "updates"], subgraphs=True))
    assert events == [((), "updates", {"route": {"team": "cardscards"}})]
    assert {thread: list(spaces) for thread, spaces in saver.storage.items()} == {"host": [""]}
    assert [node for node, _ in tracer.model_runs()] == ["select_action"] * 3


def test_tracers_get_only_redacted_text(make, tracer):
    model = ScriptedModel(json.dumps({"answer": "Hello José Ruiz"}))
    agent = make(model=model, redact=lambda text: text.replace("José Ruiz", "NAME"))
    assert tracer.during(lambda: list(agent.stream("I am José Ruiz"))) == ["Hello", " José", " Ruiz"]
    [(_, run)] = tracer.model_runs()
    assert "I am NAME" in str(run.inputs)
    assert "Hello NAME" in str(run.outputs)
    assert "Ruiz" not in str([run.inputs, run.outputs, run.events])
