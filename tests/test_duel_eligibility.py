"""Instructions and models are tried only on tasks for which a duel sends what promotion would ship."""

import pytest
from safla_server import serving
from worlds import chat, model, prompts, shouter, shouting

from safla import InputError
from safla.projections.traffic import StoredTask

NO_LEARNING = {"cases": False, "lessons": False}
SYSTEM_PROMPT = "You work for Acme."
NEW_INSTRUCTIONS = "Shout the word."


def make_agent(make, scripted=None):
    return make("Say the word.", model=scripted or shouter(None), learning=NO_LEARNING)


def ask_words(agent, rows, system=None):
    return [agent.ask(chat(row["text"], system=system)) for row in rows]


def test_instructions_are_refused_where_every_task_has_a_system_prompt(make):
    scripted = shouter(None)
    agent = make_agent(make, scripted)
    for answer in ask_words(agent, shouting(4), SYSTEM_PROMPT):
        agent.feedback(answer.id, 0, note="Too quiet.")
    with pytest.raises(InputError, match="their own system prompt"):
        agent.propose(instructions=NEW_INSTRUCTIONS)
    with pytest.raises(InputError, match="their own system prompt"):
        agent.improve()
    assert (agent.candidates(), scripted.calls) == ([], 4)
    assert agent.propose(model=model("x", name="other")).status == "trial"


def test_improve_refuses_rows_that_have_a_system_prompt(make):
    scripted = shouter(None)
    rows = [{"messages": chat(row["text"], system=SYSTEM_PROMPT), "label": row["label"]} for row in shouting(8)]
    with pytest.raises(InputError, match="all the rows have their own system prompt"):
        make_agent(make, scripted).improve(rows)
    assert scripted.calls == 0


def test_the_server_refuses_instructions_for_a_system_prompt_but_not_for_a_response_format(make):
    agent = make_agent(make, model({"word": "x"}))
    with serving(agent) as client:
        request = {"model": "default", "messages": chat("word0", system=SYSTEM_PROMPT)}
        client.ok("POST", "/v1/chat/completions", json=request | {"response_format": {"type": "json_object"}})
        response = client.post("/v1/candidates", json={"instructions": NEW_INSTRUCTIONS})
        assert response.status_code == 400
        assert "their own system prompt" in response.text

        request = {"model": "default", "messages": chat("word1"), "response_format": {"type": "json_object"}}
        client.ok("POST", "/v1/chat/completions", json=request)
        assert client.ok("POST", "/v1/candidates", json={"instructions": NEW_INSTRUCTIONS})["status"] == "trial"


@pytest.mark.parametrize("change", [{"instructions": NEW_INSTRUCTIONS}, {"model": model("x", name="other")}])
def test_only_a_lesson_is_tried_on_advice(make, change):
    agent = make("Say the word.", model=shouter(None))
    for row in shouting(4):
        agent.advise(row["text"])
    with pytest.raises(InputError, match="`advise` or the middleware"):
        agent.propose(**change)
    agent.propose(lesson=NEW_INSTRUCTIONS)
    agent.learn()
    assert agent.candidates()[0].duels == 4


def test_mixed_traffic_gives_duels_only_on_tasks_that_can_test_the_instructions(make):
    scripted = shouter(None)
    agent = make_agent(make, scripted)

    def serve_mixed_traffic(start):
        ask_words(agent, shouting(2, start))
        ask_words(agent, shouting(3, start + 10), SYSTEM_PROMPT)
        agent.advise(f"advice{start}")

    serve_mixed_traffic(0)
    agent.propose(instructions=NEW_INSTRUCTIONS)
    serve_mixed_traffic(100)
    agent.learn()
    duel_requests = [request for request in scripted.requests if NEW_INSTRUCTIONS in request.prompt]
    assert {request.task for request in duel_requests} == {"word0", "word1", "word100", "word101"}
    assert not any(SYSTEM_PROMPT in request.prompt for request in duel_requests)


def test_a_candidate_says_why_later_traffic_gives_it_no_duels(make):
    scripted = shouter(None)
    agent = make_agent(make, scripted)
    agent.propose(instructions=NEW_INSTRUCTIONS)
    ask_words(agent, shouting(3), SYSTEM_PROMPT)
    agent.learn()
    assert len(prompts(scripted)) == 3
    assert "their own system prompt" in agent.candidates()[0].reason


def test_stored_duels_on_tasks_with_a_system_prompt_prove_nothing(make, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(StoredTask, "can_test", lambda *_: True)
        writer = make_agent(make)
        rows = shouting(12)
        for row, answer in zip(rows, ask_words(writer, rows, SYSTEM_PROMPT), strict=True):
            writer.feedback(answer.id, expected=row["label"])
        writer.propose(instructions=NEW_INSTRUCTIONS)
        writer.learn()
        assert writer.candidates()[0].status == "passed"
        writer.close()
    agent = make_agent(make)
    assert [(candidate.status, candidate.duels) for candidate in agent.candidates()] == [("trial", 0)]
    with pytest.raises(InputError, match="their own system prompt"):
        agent.promote("C1")
