import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from safla.models import replies
from safla.models.answer_form import Form
from safla.models.protocol import Reply, Unusable

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)
words = st.text(min_size=1).map(str.strip).filter(bool)


def read(text, form=None):
    return replies.proposal(Reply(text, 0, 0), form or Form())


@seeded
@given(words, st.text(), st.sampled_from(["{}", "```json\n{}\n```", "Here you are: {} Done.", "<think>hm</think>\n{}"]))
def test_an_answer_comes_back_whole_however_it_is_wrapped(answer, rationale, wrapping):
    proposal = read(wrapping.replace("{}", json.dumps({"rationale": rationale, "answer": answer, "confidence": 0.5})))
    assert (proposal.action, proposal.rationale, proposal.confidence) == (answer, rationale, 0.5)


@seeded
@given(words, st.data())
def test_no_part_of_a_json_reply_is_taken_for_an_answer(answer, data):
    whole = json.dumps({"rationale": "r", "answer": answer})
    with pytest.raises(Unusable):
        read(whole[: data.draw(st.integers(1, len(whole) - 1))])


@seeded
@given(st.text() | st.recursive(st.text() | st.integers(), st.lists).map(lambda value: json.dumps({"answer": value})))
def test_any_reply_gives_a_choice_or_is_unusable(text):
    try:
        assert read(text, Form(choices=["cards", "top_up"])).action in ("cards", "top_up")
    except Unusable as error:
        assert "\n" not in str(error)


@pytest.mark.parametrize("text", ["Paris", "Use a dict such as {'a': 1} here.", "42"])
def test_plain_text_is_the_answer(text):
    assert read(text).action == text


@pytest.mark.parametrize(("given", "taken"), [(85, 0.85), ("0.3", 0.3), ("high", None), (-1, None), (None, None)])
def test_confidence_is_a_share_or_nothing(given, taken):
    assert read(json.dumps({"answer": "x", "confidence": given})).confidence == taken


@pytest.mark.parametrize(
    "text", ['{"answer": NaN}', '{"answer": 1e999}', '{"answer": ' + "[" * 50_000, "x" * 1_000_001], ids=len
)
def test_what_cannot_be_recorded_is_unusable(text):
    with pytest.raises(Unusable):
        read(text)


@pytest.mark.parametrize(("lesson", "taken"), [(None, None), ("null", None), (" Be\n brief. ", "Be brief.")])
def test_a_lesson_may_be_null(lesson, taken):
    assert replies.reflection(Reply(json.dumps({"critique": "c", "lesson": lesson}), 0, 0)).lesson == taken
