"""What an answer says of its cost, and of whether a person should look at it."""

import json

import pytest
from openai_server import OpenAIServer
from worlds import WORDS, model

from safla import SaflaError
from safla.models.protocol import Reply
from safla.testing import ScriptedModel


def reply(text, cost):
    return Reply(json.dumps({"answer": text}), input_tokens=100, output_tokens=20, cost_usd=cost)


def test_each_answer_has_its_own_tokens_and_cost(make):
    agent = make(model=ScriptedModel([reply("cards", 0.002), reply("loans", None), reply("fees", 0.005)]))
    answers = [agent.ask(task) for task in ("lost card", "new loan", "odd fee")]
    assert [(answer.tokens, answer.cost_usd) for answer in answers] == [(120, 0.002), (120, None), (120, 0.005)]


def test_a_reply_that_could_not_be_used_is_paid_for_too(make):
    first = ScriptedModel([reply("no such team", 0.001)], name="first")
    second = ScriptedModel([reply("cards", 0.01)], name="second")
    answer = make(model=[first, second], choices=["cards", "loans"]).ask("lost card")
    assert answer.source == "second"
    assert answer.tokens == 120 * (first.calls + 1)
    assert answer.cost_usd == pytest.approx(0.001 * first.calls + 0.01)


def test_memory_and_advice_cost_nothing(make):
    agent = make()
    agent.remember([{"text": "lost card", "label": "cards"}])
    for answer in (agent.ask("lost card"), agent.advise("lost card")):
        assert (answer.tokens, answer.cost_usd) == (0, 0)


def test_an_answer_needs_a_person_only_below_the_hand_off(make):
    def first_answer(name, hand_off):
        return make(name=name, model=model("cards"), learning={"hand_off": hand_off}).ask("lost card")

    confidence = first_answer("plain", 0).confidence
    assert not first_answer("equal", confidence).needs_person
    assert first_answer("above", confidence + 0.01).needs_person


@pytest.mark.parametrize(("hand_off", "needs_person"), [(0, False), (0.01, True)])
def test_no_confidence_and_no_answer_need_a_person_once_there_is_a_hand_off(make, hand_off, needs_person):
    learning = {"hand_off": hand_off}
    bare = make(model=ScriptedModel("cards"), learning=learning).ask("lost card")
    assert (bare.confidence, bare.needs_person) == (None, needs_person)
    empty = make(name="empty", learning=learning)
    assert empty.ask("lost card").needs_person == needs_person
    assert not empty.advise("lost card").needs_person


def test_a_hand_off_is_a_confidence(make):
    with pytest.raises(SaflaError, match="hand_off"):
        make(learning={"hand_off": 60})


@pytest.mark.slow
def test_the_command_keeps_stdout_for_the_answer(safla):
    with OpenAIServer(lambda _: json.dumps({"answer": "cards"})) as server:
        prices = ["--set=models.input_price=100", "--set=models.output_price=100"]
        options = [WORDS, "--model=openai/up", f"--api-base={server.url}", "--set=learning.hand_off=0.6", *prices]
        shown = safla("ask", "lost card", *options)
        answer = safla("ask", "new loan", *options, "--json").json
    assert shown.stdout == "cards\n"
    assert shown.stderr.splitlines()[:2] == ["Needs a person: its confidence is unknown.", "120 tokens, $0.0120"]
    assert (answer["needs_person"], answer["tokens"], answer["cost_usd"]) == (True, 120, 0.012)
