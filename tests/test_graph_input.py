"""The graph as Studio uses it: its input, its `view`, edits, and what its checkpoints keep."""

import json
import re
from pathlib import Path

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from worlds import answer, call, model, sent, stored_bytes, worker

from safla import InputError, ModelError
from safla.graph import build_graph
from safla.models.protocol import Refused
from safla.service import hosting
from safla.service.agents import held_by
from safla.service.saved_text import redacting_saver

PICTURE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,UElDVFVSRUJZVEVT"}}
COUNTER = {"environment": {"kind": "counter"}}


class Thread:
    """One thread, with the checkpointer that the server has."""

    def __init__(self, agent, name="1", saver=None):
        self.agent = agent
        self.graph = build_graph(saver or redacting_saver(held_by(agent).ledger.database))
        self.config = {"configurable": {"thread_id": name}}

    def send(self, given, config=None, **options):
        return self.graph.invoke(given, config or self.config, context=self.agent, **options)

    def say(self, content):
        return self.send({"messages": [{"role": "user", "content": content}]})

    def history(self):
        return list(self.graph.get_state_history(self.config))[::-1]

    def after(self, node):
        return next(state for state in self.history() if state.values.get("node") == node)

    def edit(self, state, edited, **options):
        return self.send(None, self.graph.update_state(state.config, {"view": {"answer": edited}}), **options)


def mask(text):
    return re.sub(r"\S+@\S+", "[email]", text)


def texts(state):
    return [message.content for message in state["messages"]]


def test_a_task_is_answered_once_and_the_view_fills_in_node_by_node(make):
    agent = make(model=model(lambda _: {"rationale": "It is a bill.", "answer": "billing"}))
    agent.teach("Bills go to billing.")
    thread = Thread(agent)
    state = thread.send({"task": {"subject": "my bill"}, "context": "It is overdue.", "metadata": {"ticket": 7}})
    assert state["view"] == {
        "id": agent.answers()[0].id,
        "task": {"subject": "my bill"},
        "answer": "billing",
        "rationale": "It is a bill.",
        "source": "scripted",
        "lessons": ["Bills go to billing."],
        "verdict": "allow",
        "reward": None,
        "shared": None,
        "notice": None,
    }
    views = [thread.after(node).values["view"] for node in ("goals", "select_action", "gate")]
    assert [(view["task"], view["answer"], view["verdict"]) for view in views] == [
        ({"subject": "my bill"}, None, None),
        ({"subject": "my bill"}, "billing", None),
        ({"subject": "my bill"}, "billing", "allow"),
    ]


def test_the_graphs_input_leaves_the_prompts_and_the_ledger_that_the_python_api_does(make, sql):
    def by_api(agent):
        agent.feedback(agent.ask("my card", context="Lost.", metadata={"n": 1}).id, 0, expected="cards", note="No.")
        return agent.ask("my card", context="Lost.").text

    def by_graph(agent):
        thread = Thread(agent, saver=InMemorySaver())
        first = thread.send({"task": "my card", "context": "Lost.", "metadata": {"n": 1}})["view"]
        feedback = {"id": first["id"], "score": 0, "expected": "cards", "note": "No."}
        assert thread.send({"feedback": feedback})["view"] == first | {"reward": 0, "shared": True}
        return thread.send({"task": "my card", "context": "Lost."})["view"]["answer"]

    seen = []
    for way in (by_api, by_graph):
        scripted = model("billing", "Mind the topic.")
        last = way(make(model=scripted, name=way.__name__))
        kinds = sql("SELECT kind FROM safla_entries WHERE agent = ? ORDER BY id", way.__name__)
        seen.append((last, kinds, [request.prompt for request in scripted.requests]))
    assert seen[0] == seen[1]


def test_a_chat_keeps_each_message_once_whether_it_is_sent_whole_or_in_turns(make):
    scripted = model(lambda ask: f"reply {scripted.calls}")
    thread = Thread(make(model=scripted))
    thread.say("one")
    state = thread.say("two")
    state = thread.send({"messages": [*state["messages"], {"role": "user", "content": "three"}]})
    whole = [{"role": message.type, "content": message.content} for message in state["messages"]]
    state = thread.send({"messages": [*whole, {"role": "user", "content": "four"}]})
    assert texts(state) == ["one", "reply 1", "two", "reply 2", "three", "reply 3", "four", "reply 4"]
    assert [message["role"] for message in scripted.requests[-1].messages][-7:] == ["user", "assistant"] * 3 + ["user"]
    assert texts(thread.send({"feedback": {"id": state["messages"][-1].id, "score": 1}})) == texts(state)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"task": ""}, "task is empty"),
        ({"task": 5}, "must be some text"),
        ({"task": "a", "feedback": {"id": "x"}}, "only one of"),
        ({"task": "a", "messages": ["b"]}, "got task and messages"),
        ({"context": "a passage"}, "go with a `task`"),
        ({"feedback": 3}, "must be a dict"),
        ({"feedback": {"id": "x", "scor": 1}}, "no field 'scor'"),
        ({"feedback": {"id": "x", "score": 1}}, "no answer with the id"),
        ({"messages": [{"role": "system", "content": "Be brief."}]}, "from the user"),
        ({"messages": [{"text": "hello"}]}, "must be a list of messages"),
    ],
)
def test_bad_input_is_named_and_the_thread_goes_on(make, given, message):
    thread = Thread(make(model=model("fine")), saver=InMemorySaver())
    with pytest.raises(InputError, match=message):
        thread.send(given)
    assert thread.say("hello")["view"]["answer"] == "fine"


def test_a_models_failure_is_an_error_and_not_an_empty_reply(make):
    thread = Thread(make(model=model(lambda _: {"answer": ""})), saver=InMemorySaver())
    with pytest.raises(ModelError):
        thread.say("hello")


def test_a_thread_keeps_its_scope_and_feedback_does_not_change_it(make):
    agent = make(model=model("billing"))
    theirs = agent.ask("my card", scope="acme")
    thread = Thread(agent, saver=InMemorySaver())
    thread.send({"feedback": {"id": theirs.id, "expected": "cards"}})
    assert thread.send({"task": "my card"})["view"]["answer"] == "billing"
    assert thread.send({"task": "my card", "scope": "acme"})["view"]["answer"] == "cards"
    with pytest.raises(InputError, match="no answer with the id"):
        thread.send({"feedback": {"id": theirs.id, "score": 1}, "scope": "globex"})


def test_questions_and_runs_take_turns_on_one_thread(make):
    agent = make(**COUNTER, safety={"ask": ["add"]})
    thread = Thread(agent)
    asked = thread.send({"task": "hello"})
    paused = thread.send({})
    assert paused["run_id"] != asked["run_id"]
    [request] = paused["__interrupt__"][0].value["action_requests"]
    assert request["description"] == f"add always needs a person\n\nTask: {paused['view']['task']}"
    assert thread.send({"task": "hello"})["run_id"] == asked["run_id"]
    agent.resume(paused["run_id"])
    assert agent.resume(paused["run_id"], approve=True).iterations == 1
    thread.send({"task": "hello"})
    assert thread.send({"run_id": paused["run_id"]})["view"]["id"] == paused["view"]["id"]


def test_the_view_is_bounded(make):
    agent = make(model=model(lambda _: {"rationale": "because " * 5000, "answer": "word " * 5000}))
    for number in range(30):
        agent.teach(f"Rule {number}: " + "mind the topic, " * 10)
    thread = Thread(agent, saver=InMemorySaver())
    state = thread.send({"task": {"body": "text " * 50_000, "photo": PICTURE}})
    assert len(json.dumps(state)) < 9000
    with pytest.raises(InputError, match="Give all of it"):
        thread.edit(thread.after("gate"), state["view"]["answer"] + "more")


@pytest.mark.parametrize("node", ["perceive", "select_action", "gate", "execute", "audit", "reflect", "monitor"])
def test_an_edit_after_any_node_forks_the_run_with_that_action(make, sql, node):
    thread = Thread(make(**COUNTER), saver=InMemorySaver())
    original = thread.send({})["run_id"]
    actions = "SELECT iteration, action_text FROM events WHERE run_id = ? ORDER BY iteration"
    before = sql(actions, original)
    fork = thread.edit(thread.after(node), 100)
    assert (fork["view"]["answer"], fork["view"]["source"], fork["view"]["reward"]) == (100, "given", 100)
    assert (sql(actions, fork["run_id"]), sql(actions, original)) == ([(1, "100")], before)


def test_an_edit_goes_through_the_gate_and_leaves_a_waiting_run_as_it_was(make):
    tools = {"kind": "tools", "task": "Write to Ann.", "tools": ["worlds:send_mail"]}
    agent = make(model=worker(call("send_mail", to="ann"), answer("Sent.")), environment=tools)
    thread = Thread(agent)
    original = thread.send({})
    fork = thread.edit(thread.history()[-1], {"name": "send_mail", "args": {"to": "bob"}})
    [request] = fork["__interrupt__"][0].value["action_requests"]
    assert (request["args"], fork["view"]["verdict"], sent()) == ({"to": "bob"}, "ask", [])
    assert request["description"].endswith("Task: Write to Ann.")
    agent.resume(original["run_id"])
    agent.resume(original["run_id"], approve=True)
    assert sent() == ["ann"]


def test_an_edit_or_a_replay_of_a_question_is_a_fork_that_teaches_nothing(make, sql):
    agent = make(model=model("billing"), choices=["billing", "cards"])
    thread = Thread(agent)
    first = thread.say("my card")
    with pytest.raises(InputError, match="cannot be used"):
        thread.edit(thread.after("gate"), "loans")
    for node in ("select_action", "monitor"):
        fork = thread.edit(thread.after(node), "cards")
        assert (texts(fork), fork["view"]["source"]) == (["my card", "cards"], "given")
        assert fork["run_id"] != first["run_id"]
    assert thread.send(None, thread.after("perceive").config)["run_id"] != first["run_id"]
    assert sql("SELECT action_text FROM events WHERE run_id = ?", first["run_id"]) == [("billing",)]
    assert make(model=model("billing")).ask("my card").id.startswith(f"{first['run_id']}-2-")


def test_a_question_can_be_stepped_through(make):
    thread = Thread(make(model=model("billing")))
    thread.send({"task": "my bill"}, interrupt_before="*")
    while thread.graph.get_state(thread.config).next:
        state = thread.send(None, interrupt_before="*")
    assert (state["view"]["task"], state["view"]["answer"]) == ("my bill", "billing")


@pytest.mark.both(slow=True)
def test_no_checkpoint_holds_what_the_hook_redacts(make, db):
    scripted = model(lambda _: {"rationale": "For ann@example.org.", "answer": "Mail ann@example.org"})
    thread = Thread(make(model=scripted, redact=mask))
    state = thread.say([{"type": "text", "text": "I am ann@example.org"}, PICTURE])
    assert (state["view"]["answer"], texts(state)[-1]) == ("Mail [email]", "Mail ann@example.org")
    assert "I am ann@example.org" in json.dumps(scripted.requests[-1].messages)
    assert texts(thread.say("And bob@example.org?"))[1] == "Mail [email]"
    with pytest.raises(InputError, match="redaction would change it"):
        thread.edit(thread.after("gate"), "Mail cy@example.org")
    edit = Command(update={"view": {"answer": "Mail cy@example.org"}})
    assert texts(thread.send(edit, thread.after("gate").config))[-1] == "Mail cy@example.org"

    given = {"task": {"to": "di@example.org"}, "context": ["ed@example.org"], "metadata": {"by": "flo@example.org"}}
    asked = thread.send(given)["view"]
    thread.send({"feedback": {"id": asked["id"], "expected": "gil@example.org", "note": "Not hal@example.org."}})
    thread.send(given, interrupt_before=["perceive"])
    with pytest.raises(InputError, match="Send it again"):
        thread.send(None)
    assert not re.search(b"@example.org|UElDVFVSRUJZVEVT", stored_bytes(db))


@pytest.mark.both(slow=True)
@pytest.mark.parametrize("how", ["id", "containing"])
def test_forgetting_reaches_every_checkpoint_and_spares_other_threads(make, db, how):
    scripted = model(lambda ask: {"rationale": "As for Zebulon." if "Zebulon" in ask.prompt else "r", "answer": "x"})
    agent = make(model=scripted, learning={"answer_from_memory": False})
    asking, chatting, other = (Thread(agent, name) for name in "abc")
    task = "Zebulon Quixote lost his card"
    given = {"task": task, "context": "In Tashkent.", "metadata": {"town": "Tashkent"}}
    first = asking.send(given, asking.config | {"metadata": {"title": task}})["view"]
    asking.send({"feedback": {"id": first["id"], "expected": "Call Tashkent", "note": "He is in Tashkent."}})
    asking.edit(asking.after("gate"), "Write to Tashkent")
    asking.graph.update_state(asking.after("gate").config, {"view": {"answer": "Fly to Tashkent"}})
    with pytest.raises(InputError):
        chatting.send({"messages": [{"role": "user", "content": task}], "strategy": "none such"})
    other.say("someone lost his card")

    agent.forget(first["id"]) if how == "id" else agent.forget(containing="zebulon quixote")

    assert not re.search(b"Zebulon|Tashkent", stored_bytes(db))
    assert asking.after("monitor").values["view"]["id"] == first["id"]
    assert texts(other.say("and mine")) == ["someone lost his card", "x", "and mine", "x"]
    for state in asking.history()[:3]:
        with pytest.raises(InputError, match="Send it again"):
            asking.send(None, state.config)
    with pytest.raises(InputError, match="was forgotten"):
        asking.edit(asking.after("gate"), "y")
    assert chatting.send({"messages": ["hello"], "strategy": None})["view"]["task"] == [
        {"role": "user", "content": "hello"}
    ]


def test_a_tools_arguments_and_result_and_a_replys_metadata_are_redacted_in_checkpoints(make, db):
    agent = make(model=model("done"), redact=lambda text: re.sub(r"\d{9,}|José|\S+@\S+", "[private]", text))
    find = {"id": "1", "type": "function", "function": {"name": "find", "arguments": '{"account": 412345678901}'}}
    messages = [
        {"role": "user", "content": "Find me"},
        {"role": "assistant", "content": "", "tool_calls": [find], "response_metadata": {"for": "ann@shop.example"}},
        {"role": "tool", "tool_call_id": "1", "content": json.dumps({"name": "José"})},
    ]
    assert texts(Thread(agent).send({"messages": messages}))[-1] == "done"
    # The first pattern is the number as msgpack writes it.
    assert not re.findall(re.escape((412345678901).to_bytes(8)) + rb"|412345678901|Jos\\|shop", stored_bytes(db))


def test_an_edit_is_redacted_by_the_threads_own_hook_where_the_request_names_no_agent(db, monkeypatch):
    monkeypatch.setenv("SAFLA_DB", str(db))
    Path("desk.toml").write_text(
        'name = "desk"\nredact = "test_graph_input:mask"\nmodels.embeddings = "safla.testing:word_embeddings"'
    )
    graph = build_graph(redacting_saver(hosting.ledger_for(None).database))
    config = {"configurable": {"thread_id": "1"}}
    graph.invoke({"messages": ["Hello"]}, config, context={"loop": "desk.toml"})
    graph.update_state(config, {"view": {"answer": "Write to bob@shop.example"}})
    assert b"bob@shop" not in stored_bytes(db)


def test_forgetting_reaches_a_structured_reply_in_another_chat_and_a_misspelt_key_is_never_saved(make, db):
    agent = make(answer_schema={"type": "object"})
    agent.remember([{"text": "Zebulon lost his card", "label": {"reply": "Dear Quixote,\nyour card is on its way"}}])
    state = Thread(agent).send({"messages": ["somebody lost his card"], "contxt": "Tashkent"})
    assert "Quixote" in texts(state)[-1]
    assert b"Tashkent" not in stored_bytes(db)
    agent.forget(containing="Zebulon")
    assert b"Quixote" not in stored_bytes(db)


def test_a_chat_cannot_go_on_under_another_tenant(make):
    scripted = model("done")
    thread = Thread(make(model=scripted))
    thread.send({"messages": ["Our secret"], "scope": "acme"})
    with pytest.raises(InputError, match="that of the scope 'acme'"):
        thread.send({"messages": ["Hello"], "scope": "globex"})
    assert scripted.calls == 1


def test_a_forms_blank_correction_teaches_nothing(make):
    agent = make(model=model("done"))
    thread = Thread(agent)
    given = thread.send({"task": "Hello"})["view"]["id"]
    thread.send({"feedback": {"id": given, "score": 1, "expected": "", "note": ""}})
    assert agent.ask("Hello").text == "done"


def test_a_first_turn_that_failed_is_not_doubled_when_it_is_sent_again(make):
    replies = iter([Refused("no"), "done"])
    thread = Thread(make(model=model(lambda _: next(replies))))
    opening = {"messages": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hello"}]}
    with pytest.raises(ModelError):
        thread.send(opening)
    assert texts(thread.send(opening)) == ["Be brief.", "Hello", "done"]


def test_an_edit_that_the_hook_leaves_alone_is_saved_and_taken(make):
    thread = Thread(make(model=model("billing"), redact=mask))
    thread.send({"task": "ann@shop.example was charged twice"})
    assert thread.edit(thread.after("gate"), "cards")["view"]["answer"] == "cards"
