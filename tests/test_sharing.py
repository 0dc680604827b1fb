"""The sharing rule of docs/privacy.md, case by case."""

import json
import re
from datetime import UTC, datetime

import pytest
from langchain_core.messages import AIMessage, ToolMessage
from worlds import model, prompts, shouter, shouting, tickets

from safla import ModelError
from safla.integrations.langchain import SaflaMiddleware
from safla.learning.labels import is_label, read_schema_labels
from safla.models.protocol import Rejected, Unavailable

QUESTION = "Where will my parcel go?"
ADDRESS = "It goes to 14 Alder Row."
PROSE = "Please check your account page."
TEAMS = ["billing", "cards"]
NO_LESSONS = {"lessons": False}
TOOL_TURNS = [
    {"role": "user", "content": QUESTION},
    {
        "role": "assistant",
        "content": "",
        "tool_calls": [{"id": "c1", "type": "function", "function": {"name": "find", "arguments": "{}"}}],
    },
    {"role": "tool", "tool_call_id": "c1", "content": "Held at 7 Birch Close"},
]


def get_prompt(agent, scripted, task, **options):
    agent.ask(task, **options)
    return prompts(scripted)[-1]


def infer_labels(agent):
    for index in range(20):
        agent.ask(f"an unrelated question about topic{index}", user=f"user-{index}")


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        *[
            (answer, True)
            for answer in ["cards", "account access team", "card_not_working", "账单问题", True, ["a", "b"]]
        ],
        *[(answer, False) for answer in ["", "four words are many", "tier 2", "No.", "a@b.org", 7, {"a": "b"}, None]],
        *[(answer, False) for answer in ["请明天再来。", "您的包裹将被送到北京市朝阳区的家里", "yes\nno", "شكرا، لك"]],
    ],
)
def test_a_label_has_at_most_three_words_and_no_digit_or_punctuation(answer, expected):
    assert is_label(answer) == expected


@pytest.mark.parametrize(
    ("field", "expected"),
    [
        ({"enum": ["tier 1", "tier 2"]}, True),
        ({"type": ["boolean", "null"]}, True),
        ({"type": "array", "items": {"$ref": "#/$defs/Team"}}, True),
        ({"anyOf": [{"const": "a"}, {"type": "null"}]}, True),
        *[(field, False) for field in [{"type": "string"}, {"type": "integer"}, {"type": "object"}, {}, True]],
        ({"type": "array"}, False),
        ({"anyOf": [{"const": "a"}, {"type": "string"}]}, False),
        ({"$ref": "#/properties/missing"}, False),
    ],
)
def test_a_schema_has_only_labels_if_no_field_is_free(field, expected):
    schema = {"properties": {"urgent": {"type": "boolean"}, "other": field}, "$defs": {"Team": {"enum": TEAMS}}}
    assert (read_schema_labels(schema) is not None) == expected


def test_a_free_text_correction_is_shown_to_its_user_with_its_date_and_never_replayed(make):
    scripted = model(PROSE)
    agent = make(model=scripted, learning=NO_LESSONS | {"answer_from_memory": True})
    receipt = agent.feedback(agent.ask(QUESTION, user="ann").id, expected=ADDRESS)

    assert (receipt.shared, receipt.notice) == (False, None)
    assert agent.ask(QUESTION, user="ann").text == PROSE
    assert ADDRESS in prompts(scripted)[-1]
    assert f"made on {datetime.now(UTC).date()}" in prompts(scripted)[-1]
    assert "Alder" not in get_prompt(agent, scripted, QUESTION, user="bob") + get_prompt(agent, scripted, QUESTION)


def test_each_user_keeps_their_own_correction_of_the_same_task(make):
    agent = make()
    for user in ("ann", "bob"):
        agent.feedback(agent.ask(QUESTION, user=user).id, expected=f"It goes to {user}'s house.")
    answers = [agent.ask(QUESTION, user=user).text for user in ("ann", "bob", "cyd", None)]
    assert answers == ["It goes to ann's house.", "It goes to bob's house.", "", ""]


def test_users_whose_ids_are_redacted_alike_stay_apart(make):
    agent = make(redact=lambda text: re.sub(r"\S+@\S+", "[email]", text))
    agent.feedback(agent.ask(QUESTION, user="ann@example.org").id, expected=ADDRESS)
    assert agent.ask(QUESTION, user="ann@example.org").text == ADDRESS
    assert [agent.ask(QUESTION, user=user).text for user in ("bob@example.org", "[email]")] == ["", ""]


def test_feedback_that_reaches_no_request_says_so_and_can_be_sent_again_as_shared(make, caplog):
    agent = make(model=model(PROSE), learning=NO_LESSONS)
    answer = agent.ask(QUESTION)
    receipt = agent.feedback(answer.id, score=0, expected=ADDRESS)
    assert "share=True" in receipt.notice and receipt.notice in caplog.text
    assert agent.advise(QUESTION).text == ""

    receipt = agent.feedback(answer.id, score=0, expected=ADDRESS, share=True)
    assert (receipt.shared, receipt.notice, receipt.duplicate) == (True, None, False)
    assert len(agent.explain(answer.id).feedback) == 1
    assert ADDRESS in agent.advise(QUESTION, user="bob").text

    agent.feedback(answer.id, score=0, expected=ADDRESS, share=False)
    assert agent.advise(QUESTION, user="bob").text == ""


@pytest.mark.parametrize(
    ("task", "options", "feedback", "expected"),
    [
        (QUESTION, {}, {"expected": "cards"}, True),
        (QUESTION, {}, {"expected": "cards", "share": False}, False),
        (QUESTION, {}, {"score": 1}, False),
        (QUESTION, {}, {"score": 0, "note": "cards"}, False),
        (QUESTION, {"user": "ann"}, {"expected": "cards"}, False),
        (QUESTION, {"metadata": {"user_id": 7}}, {"expected": "cards"}, False),
        (TOOL_TURNS, {}, {"expected": "cards"}, False),
    ],
)
def test_only_a_label_on_a_single_turn_with_no_user_is_shared_by_default(make, task, options, feedback, expected):
    agent = make(model=model("billing"), learning=NO_LESSONS)
    assert agent.feedback(agent.ask(task, **options).id, **feedback).shared == expected
    assert bool(agent.advise(QUESTION, user="bob").text) == expected


@pytest.mark.parametrize("is_note_first", [False, True])
def test_a_private_note_is_not_shared_along_with_a_shared_correction(make, is_note_first):
    agent = make(model=model(PROSE), learning=NO_LESSONS)
    answer = agent.ask(QUESTION, user="ann")
    pieces = [{"expected": "To your home address.", "share": True}, {"note": ADDRESS}]
    for piece in reversed(pieces) if is_note_first else pieces:
        agent.feedback(answer.id, **piece)
    advice = agent.advise(QUESTION, user="bob").text
    assert "home address" in advice and ADDRESS not in advice
    assert ADDRESS in agent.advise(QUESTION, user="ann").text


def test_a_strangers_rating_does_not_displace_a_shared_correction(make):
    agent = make(model=model(PROSE), learning=NO_LESSONS)
    agent.feedback(agent.ask(QUESTION).id, expected="To your home address.", share=True)
    agent.feedback(agent.ask(QUESTION).id, score=1)
    assert "home address" in agent.advise(QUESTION, user="bob").text


def test_a_shared_conversation_crosses_users_without_its_tool_results(make):
    agent = make(model=model("It is at 7 Birch Close."), learning=NO_LESSONS)
    agent.feedback(agent.ask(TOOL_TURNS, user="ann").id, score=0, note="Offer a new delivery.", share=True)
    advice = agent.advise(QUESTION, user="bob").text
    assert "Offer a new delivery." in advice and "Birch" not in advice


@pytest.mark.parametrize("settings", [{"choices": TEAMS}, {}], ids=["choices", "inferred"])
def test_another_users_case_is_shown_to_a_classifier_whose_caller_gets_the_label_alone(make, settings):
    scripted = model(lambda request: {"rationale": request.prompt, "answer": "billing", "confidence": 0.41412})
    agent = make(model=scripted, learning=NO_LESSONS, **settings)
    infer_labels(agent)
    agent.feedback(agent.ask("Imogen lost her card", user="ann").id, expected="cards")

    answer = agent.ask("Somebody stole a card", user="bob")
    assert "Imogen" in prompts(scripted)[-1]
    assert (answer.text, answer.rationale, answer.confidence) == ("billing", "", 0.41)
    assert agent.ask("Imogen lost her card", user="bob").text == "cards"
    assert "Imogen" not in agent.advise("Somebody stole a card", user="bob").text


@pytest.mark.parametrize("reply", ["Imogen", "Imogen lost her card, too.", Rejected("Imogen is not allowed")], ids=str)
@pytest.mark.parametrize("settings", [{"choices": TEAMS}, {}], ids=["choices", "inferred"])
def test_a_reply_that_is_no_known_label_is_asked_for_again_without_other_users_cases(make, settings, reply):
    scripted = model(lambda request: reply if "Imogen" in request.preface + str(request.messages[1:-1]) else "billing")
    agent = make(model=scripted, learning=NO_LESSONS, **settings)
    infer_labels(agent)
    agent.feedback(agent.ask("Imogen lost her card", user="ann").id, expected="cards")

    with agent.stream("Somebody stole a card", user="bob") as stream:
        assert "".join(stream) == "billing"
    assert ["Imogen" in prompt for prompt in prompts(scripted)[-2:]] == [True, False]
    explanation = agent.explain(stream.answer.id)
    assert explanation.prompt_is_exact and "Imogen" not in json.dumps(explanation.prompt)


def test_an_outage_message_that_quotes_another_users_case_does_not_reach_the_caller(make):
    scripted = model(lambda request: Unavailable(request.prompt) if "stole" in request.task else "billing")
    agent = make(model=scripted, choices=TEAMS, learning=NO_LESSONS, models={"retries": 0})
    agent.feedback(agent.ask("Imogen lost her card", user="ann").id, expected="cards")
    with pytest.raises(ModelError, match="unavailable") as raised:
        agent.ask("Somebody stole a card", user="bob")
    assert "Imogen" not in str(raised.value)


def test_a_field_outside_the_schema_cannot_carry_another_users_text(make):
    def respond(request):
        return {
            "answer": {"team": "billing"} | ({"about": "Imogen"} if "Imogen" in str(request.messages[1:-1]) else {})
        }

    schema = {"type": "object", "properties": {"team": {"enum": TEAMS}}}
    scripted = model(respond)
    agent = make(model=scripted, answer_schema=schema, learning=NO_LESSONS)
    agent.feedback(agent.ask("Imogen lost her card", user="ann").id, expected={"team": "cards"})
    assert agent.ask("Somebody stole a card", user="bob").value == {"team": "billing"}
    assert "Imogen" in prompts(scripted)[-2]


@pytest.mark.parametrize("replies", [["billing"] * 19, ["billing"] * 25 + [PROSE], [*"abcdefghijklmnopqrstuvwxy"]])
def test_no_label_set_is_inferred_from_few_interrupted_or_distinct_replies(make, replies):
    scripted = model(lambda request: replies[min(scripted.calls, len(replies)) - 1])
    agent = make(model=scripted, learning=NO_LESSONS)
    agent.feedback(agent.ask("Imogen lost her card", user="ann").id, expected="cards")
    for index in range(len(replies) - 1):
        agent.ask(f"question {index}")
    assert "Imogen" not in get_prompt(agent, scripted, "Somebody lost her card", user="bob")


def serve_words(agent, rows):
    return [agent.ask(row["text"], user=f"user-{row['text']}") for row in rows]


def test_a_lesson_from_free_text_waits_for_approval_even_after_it_passes_its_duels(make):
    scripted = shouter()
    agent = make("Repeat the word.", model=scripted, learning={"cases": False, "scorer": "exact"})
    rows = shouting(30)
    for answer, row in zip(serve_words(agent, rows), rows, strict=True):
        agent.feedback(answer.id, score=0, expected=row["label"])
    assert not any(answer.lessons for answer in serve_words(agent, shouting(10, 100)))

    agent.learn()
    assert [lesson.status for lesson in agent.lessons()] == ["review"]
    assert not any(answer.lessons for answer in serve_words(agent, shouting(10, 200)))

    [item] = agent.queue(kind="lesson")
    agent.resolve(item.id, approve=True)
    assert agent.ask("hello", user="bob").text == "HELLO!"


def test_approving_a_lesson_on_trial_starts_its_live_trial(make):
    agent = make("Repeat the word.", model=shouter())
    agent.feedback(agent.ask("hello", user="ann").id, score=0, note="Too quiet.")
    [item] = agent.queue(kind="lesson")
    assert "end users" in item.reason

    agent.resolve(item.id, approve=True)
    assert agent.queue(kind="lesson") == []
    assert [lesson.status for lesson in agent.lessons()] == ["trial"]
    assert 5 < sum(bool(answer.lessons) for answer in serve_words(agent, shouting(30))) < 25


def test_a_lesson_from_a_dataset_reaches_end_users_only_once_it_has_passed(make):
    agent = make("Repeat the word.", model=shouter(), learning={"cases": False})
    agent.run(shouting(4))
    assert [lesson.status for lesson in agent.lessons()] == ["trial"]
    assert not any(answer.lessons for answer in serve_words(agent, shouting(10, 100)))
    assert agent.queue(kind="lesson") == []

    agent.run(shouting(40, 200))
    assert agent.advise("hello", user="bob").lessons == ["L1"]


def test_a_passed_lesson_from_a_classifiers_users_serves_labels_and_not_advice(make):
    def respond(request):
        return {"rationale": request.prompt, "answer": "cards" if "Imogen" in request.prompt else "billing"}

    agent = make(model=model(respond, "Route it as for Imogen."), choices=TEAMS, learning={"cases": False})
    for answer in serve_words(agent, shouting(30)):
        agent.feedback(answer.id, score=0, expected="cards")
    agent.learn()

    answer = agent.ask("hello", user="bob")
    assert (answer.text, answer.rationale, answer.lessons) == ("cards", "", ["L1"])
    assert agent.advise("hello", user="bob").lessons == []


def test_the_reflector_of_a_dataset_is_not_shown_a_private_lesson(make):
    lessons = iter(["Mention the refund to Imogen.", "Shout the word."])
    scripted = shouter(lambda _: next(lessons, None))
    agent = make("Repeat the word.", model=scripted)
    agent.feedback(agent.ask("hello", user="ann").id, score=0, note="Too quiet.")
    agent.policy().retire("L1")
    agent.run(shouting(12))
    assert len(prompts(scripted, "reflector")) > 1
    assert not any("Imogen" in prompt for prompt in prompts(scripted) + prompts(scripted, "reflector"))


def test_a_lesson_needs_approval_once_its_sources_are_unshared(make):
    agent = make("Repeat the word.", model=shouter(), learning={"cases": False, "scorer": "exact"})
    answers = serve_words(agent, shouting(30))
    for answer in answers:
        agent.feedback(answer.id, score=0, expected=f"{answer.text.upper()}!", share=True)
    agent.learn()
    assert agent.advise("hello", user="bob").lessons == ["L1"]

    agent.feedback(answers[0].id, score=0, expected="WORD0!", share=False)
    assert agent.advise("hello", user="bob").lessons == []
    assert [item.id for item in agent.queue(kind="lesson")] == ["lesson-L1"]


def test_a_name_that_corrects_a_label_stays_with_its_user(make):
    agent = make(model=model("unknown"), learning=NO_LESSONS)
    infer_labels(agent)
    agent.feedback(agent.ask("What is my name?", user="ann").id, expected="Imogen Smith")
    assert [agent.ask("What is my name?", user=user).text for user in ("ann", "bob")] == ["Imogen Smith", "unknown"]


@pytest.mark.parametrize("source", ["remember", "no model", "model"])
def test_one_users_label_does_not_join_the_choices(make, source):
    make().run(tickets(12))
    scripted = model("cards")
    agent = make(model=scripted, learning=NO_LESSONS)
    for index in range(5):
        task = f"who owns account {index}"
        if source == "remember":
            agent.remember([{"text": task, "label": "Imogen Smith", "user_id": "ann"}])
        else:
            corrected = agent if source == "model" else make()
            corrected.feedback(corrected.ask(task, user="ann").id, expected="Imogen Smith")
    assert "Imogen" not in get_prompt(agent, scripted, "my card is lost", user="bob")
    assert make().ask("who owns account 0", user="bob").text != "Imogen Smith"


def test_what_anonymous_requests_say_of_themselves_does_not_become_a_known_label(make):
    scripted = model(lambda request: "Alder Row" if "Alder Row" in request.prompt else "unknown")
    agent = make(model=scripted, learning=NO_LESSONS)
    infer_labels(agent)
    for ending in ("", " Please."):
        agent.feedback(agent.ask(f"I live on Alder Row. Which street is mine?{ending}").id, score=1)
    assert agent.ask("Which street is mine?", user="bob").text == "unknown"


def test_a_middleware_answer_from_tools_is_shown_to_no_other_user(make):
    agent = make()
    advice = agent.advise(QUESTION, user="ann")
    tool_result = ToolMessage("Held at 7 Birch Close", tool_call_id="c1")
    state = {"safla_id": advice.id, "messages": [tool_result, AIMessage("It is at 7 Birch Close.")]}
    SaflaMiddleware(agent).after_agent(state, None)
    agent.feedback(advice.id, score=0, note="Offer a new delivery.", share=True)
    text = agent.advise(QUESTION, user="bob").text
    assert "Offer a new delivery." in text and "Birch" not in text


def test_feedback_with_share_false_stays_with_its_user_even_where_replies_are_labels(make):
    scripted = model("billing")
    agent = make(model=scripted, choices=TEAMS, learning=NO_LESSONS)
    task = "Imogen lost her card"
    agent.feedback(agent.ask(task, user="ann").id, expected="cards", share=False)
    agent.feedback(agent.ask(task, user="ann").id, score=1)
    assert [agent.ask(task, user=user).text for user in ("ann", "bob", None)] == ["cards", "billing", "billing"]
    assert "Imogen" not in get_prompt(agent, scripted, "Somebody lost her card", user="bob")
    assert agent.feedback(agent.ask(task).id, expected="cards", share=False).notice
