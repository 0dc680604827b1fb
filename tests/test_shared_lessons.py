"""A lesson that a person teaches with no scope serves every tenant. Nothing else leaves its scope."""

import json

import pytest
from recording import cast, ledgers
from worlds import write_csv

from safla import InputError
from safla.graph import build_graph
from safla.testing import ScriptedModel

RULE = "Refunds go to billing."
LEARNED = "Keep to the lower case."
ROWS = [{"text": "I want a refund", "label": "billing"}]


def obeying(request):
    if request.role == "reflector":
        return {"critique": "It shouted.", "lesson": LEARNED}
    return "billing" if RULE in request.prompt else "cards"


def reaches(agent, scope, text=RULE):
    return text in agent.advise("I want a refund", scope=scope).text


def learn_one(agent, scope=None):
    agent.feedback(agent.ask("Where is my parcel?", scope=scope).id, score=0, note="Too loud.")
    return agent.lessons(scope=scope)[-1]


def test_a_lesson_with_no_scope_reaches_every_way_of_answering(make):
    agent = make(model=ScriptedModel(obeying), scope="acme")
    own = agent.teach("Be brief.")
    shared = agent.teach(RULE, scope="")
    answer = agent.ask("I want a refund")
    assert (answer.text, answer.lessons) == ("billing", [own.id, shared.id])
    assert [(lesson.id, lesson.scope) for lesson in agent.lessons()] == [("L1", "acme"), ("L2", "")]
    assert RULE in agent.export_prompt()
    assert agent.run(ROWS).mean_reward == 1
    assert agent.advise("I want a refund", scope="globex").lessons == [shared.id]
    assert not reaches(agent, "acme/loops")


def test_an_evaluation_has_the_shared_lessons_of_each_version(make):
    agent = make(model=ScriptedModel(obeying))
    agent.teach(RULE)
    evaluation = agent.evaluate(ROWS, against=0, scope="acme")
    assert (evaluation.mean_reward, evaluation.against.mean_reward) == (1, 0)
    assert reaches(agent, "acme")


def test_both_sides_of_a_duel_have_it(make):
    model = ScriptedModel(obeying)
    agent = make(model=model)
    agent.ask("I want a refund", scope="acme")
    agent.teach(RULE)
    agent.propose(instructions="Route it well.", scope="acme")
    agent.learn(scope="acme")
    assert [RULE in request.prompt for request in model.requests] == [False, True, True]


def test_what_was_learned_stays_in_its_scope_until_a_person_teaches_it(make):
    agent = make(model=ScriptedModel(obeying))
    learned = agent.policy().pin(learn_one(agent).id)
    agent.remember([{"text": "I want a refund today", "label": "secret"}])
    assert agent.advise("I want a refund", scope="acme").text == ""
    agent.teach(LEARNED)
    assert reaches(agent, "acme", LEARNED)
    origin = agent.policy("acme").origin(learned.id)
    assert (origin["sources"], origin["critique"]) == ([], None)


def test_what_a_replaced_node_teaches_is_not_shared(make):
    agent = make(model=ScriptedModel(obeying), environment={"path": write_csv("rows.csv", ROWS)})
    build_graph(nodes={"reflect": lambda state, stage: stage.teach(RULE)}).invoke({}, context=agent)
    agent.policy().pin(agent.lessons()[0].id)
    assert not reaches(agent, "acme")


@pytest.mark.parametrize(("scopes", "warning"), [(["acme", ""], "in the scope 'acme'"), (["", "acme"], "Pinned")])
def test_teaching_warns_when_shared_lessons_crowd_out_a_tenants_own(make, caplog, scopes, warning):
    agent = make(learning={"lesson_tokens": 12})
    agent.teach(RULE, scope=scopes[0])
    assert not caplog.text
    agent.teach(LEARNED, scope=scopes[1])
    assert warning in caplog.text


def test_a_tenant_does_not_learn_a_shared_lesson_again_or_say_it_twice(make):
    agent = make(model=ScriptedModel(obeying))
    shared = agent.teach(LEARNED)
    assert learn_one(agent, "acme") == shared
    agent.teach(LEARNED, scope="acme")
    assert agent.advise("Hello", scope="acme").text.count(LEARNED) == 1


def test_a_lesson_on_trial_is_shared_only_once_it_is_accepted(make):
    agent = make()
    lesson = agent.teach(RULE, trial=True)
    assert agent.lessons(scope="acme") == []
    agent.policy().pin(lesson.id)
    assert reaches(agent, "acme")


def test_only_a_change_with_no_scope_reaches_it(make):
    agent = make()
    lesson = agent.teach(RULE)
    with pytest.raises(InputError, match="shared by every tenant"):
        agent.policy("acme").retire(lesson.id)
    agent.policy("acme").rollback(0)
    assert reaches(agent, "acme")
    agent.policy().retire(lesson.id)
    assert not reaches(agent, "acme")
    agent.policy().rollback(1)
    assert reaches(make(), "acme")


def test_a_change_gives_each_tenant_a_new_basis_and_past_prompts_stay(make, sql, safla):
    agent = make(model=ScriptedModel(obeying))
    lesson = agent.teach(RULE)
    agent.ask("I want a refund", scope="acme")
    agent.policy().retire(lesson.id)
    agent.ask("I want a refund", scope="acme")
    observed = sql("SELECT data FROM safla_entries WHERE kind = 'observation'")
    assert len({json.loads(data)["basis"] for (data,) in observed}) == 2
    moment = safla("show", "--at", 1, "--json").json
    assert moment["prompt"]["exact"]
    assert RULE in moment["prompt"]["messages"][0]["content"]
    assert moment["policy"]["lessons"] == [{"id": "L1", "text": RULE, "status": "pinned", "shown": True}]


@pytest.mark.parametrize("whole_policy", [False, True])
def test_an_import_shares_only_what_was_taught(make, whole_policy):
    staging = make(model=ScriptedModel(obeying))
    staging.policy().pin(learn_one(staging).id)
    staging.teach(RULE)
    production = make(name="production")
    if whole_policy:
        staging.export_policy("moved.json")
        production.import_policy("moved.json")
    else:
        staging.policy().export("moved.json")
        production.policy().load("moved.json")
    assert len(production.lessons()) == 2
    assert [lesson.text for lesson in production.lessons(scope="acme")] == [RULE]


def test_a_new_agent_shares_from_the_command_line_too_unless_it_is_told_not_to(make, safla):
    make().teach(RULE)
    assert "Shared by every tenant" in safla("lessons", "--scope", "acme").stdout
    assert not reaches(make(learning={"share_lessons": False}), "acme")


def test_an_agent_of_the_first_release_shares_only_when_it_is_told_to(safla):
    ledgers.restore("trial")
    name = json.loads(safla("runs", "--json").stdout)[0]["agent"]
    with cast.agent(name) as agent:
        agent.teach(RULE)
        assert not reaches(agent, "acme")
        agent.reembed()
    with cast.agent(name) as reopened, cast.agent("newcomer") as newcomer:
        assert reopened.lessons(scope="acme") == []
        newcomer.teach(RULE)
        assert reaches(newcomer, "acme")
    listing = ("lessons", "--agent", name, "--scope", "acme", "--json")
    assert safla(*listing).json == []
    opted_in = safla(*listing, "--set", "learning.share_lessons=true").json
    assert [lesson["text"] for lesson in opted_in] == [RULE]
