"""Cases and lessons that format 2 stored follow the sharing rule."""

import pytest
from recording.format2 import (
    FALLBACK_REPLY,
    open_router_agent,
    open_shouter_agent,
    open_support_agent,
    restore_database,
)

PRIVATE_TEXTS = ["812", "3 March", "X99812", "Dee", "500 euros", "Quince", "gold plan", "Cyd", "north branch"]
QUESTIONS = ["What is my balance?", "When does my contract end?", "Am I verified?", "Why was I charged?"]
QUESTIONS += ["Where is my parcel?", "Which plan am I on?", "Which branch is mine?", "Can I get a refund?"]


@pytest.mark.parametrize("name", ["gateway", "python"])
@pytest.mark.parametrize("user", ["zoe", None])
def test_a_stored_case_of_an_end_user_reaches_no_other(name, user):
    restore_database(name)
    with open_support_agent() as agent:
        advice = " ".join(agent.advise(question, user=user).text for question in QUESTIONS)
        assert [text for text in PRIVATE_TEXTS if text in advice] == []
        assert {agent.ask(question, user=user).text for question in QUESTIONS} == {FALLBACK_REPLY}


@pytest.mark.parametrize(("name", "text"), [("gateway", "812 euros"), ("python", "gold plan")])
def test_a_stored_case_still_serves_its_own_user(name, text):
    restore_database(name)
    with open_support_agent() as agent:
        assert text in agent.advise("What is my balance, and which plan am I on?", user="ann").text


def test_stored_datasets_and_label_corrections_from_python_are_shared():
    restore_database("python")
    with open_support_agent() as agent:
        advice = agent.advise("Which team handles a lost card?", user="zoe").text
        assert "Good answer: cards" in advice and "We open at nine" in advice
    with open_router_agent() as agent:
        assert agent.ask("I want a mortgage", user="zoe").text == "loans"


def test_a_stored_lesson_from_end_users_waits_for_approval():
    restore_database("served_lessons")
    with open_shouter_agent() as agent:
        assert {tuple(agent.advise(f"word {index}").lessons) for index in range(10)} == {("L3",)}
        assert [item.id for item in agent.queue(kind="lesson")] == ["lesson-L1", "lesson-L2"]
        agent.resolve("lesson-L1", approve=True)
        assert agent.ask("hello").text == "HELLO!"


def test_a_stored_lesson_from_a_dataset_keeps_serving():
    restore_database("dataset")
    with open_shouter_agent() as agent:
        assert agent.ask("hello", user="zoe").text == "HELLO!"
        assert agent.queue(kind="lesson") == []
