import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from safla.environments.scorers import SCORERS
from safla.errors import InputError
from safla.learning.answers import key as normalise

quick = settings(derandomize=True, database=None, deadline=None, max_examples=60)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=12),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=5,
)


@pytest.mark.parametrize(
    ("answer", "expected", "score"),
    [
        (" Card\u00a0 Lost\n", "card lost", 1),
        ("\uff21tlas", "atlas", 1),
        ("STRASSE", "straße", 1),
        ("007", "7", 0),
        ("7", 7.0, 1),
        ("True", True, 1),
        (1, True, 0),
        ({"b": 1, "a": 2}, {"a": 2, "b": 1}, 1),
        ('{"b": 1, "a": 2}', {"a": 2, "b": 1}, 1),
    ],
)
def test_exact_ignores_only_case_and_spacing(answer, expected, score):
    assert SCORERS["exact"](answer, expected) == score


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("$1,234.50", 1234.5),
        ("1.234,50 €", "1234.50"),
        ("1\u202f234,50", "1'234.50"),
        ("Rs.12,34,567", 1234567),
        ("1,234", 1234),
        ("1.234", "1.2340"),
        ("0,125", 0.125),
        ("−5", -5),
        ("-$5", "(5.00)"),
        ("50%", 50),
        ("50 %", 0.5),
        ("0.5", "50%"),
        ("6 times 7 is 42.", 42),
        ("It covers 12 m².", 12),
        ("答案是42", 42),
        ("3.14159", "3.14"),
        ("15.0", "15"),
        ("1e-3", ".001"),
        ("1/3", "0.33"),
        ("1.5 million", 1500000),
        ("0.3", 0.1 + 0.2),
    ],
)
def test_number_reads_numbers_as_people_write_them(answer, expected):
    assert SCORERS["number"](answer, expected) == 1


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("15.4", "15"),
        ("15.4", 15.0),
        ("3.146", "3.14"),
        ("1.234", 1234),
        ("5", -5),
        ("no idea", 0),
        (None, 0),
        (True, 1),
        ("1/0", 1),
        ("1.2.2024", 2024),
        ("1e999999999", 1),
        ("12345678901234567891", 12345678901234567890),
    ],
)
def test_a_wrong_or_unreadable_number_scores_zero(answer, expected):
    assert SCORERS["number"](answer, expected) == 0


@pytest.mark.parametrize(
    ("scorer", "expected"),
    [("number", "many"), ("number", "3 or 4"), ("number", None), ("number", float("nan")), ("json", "{oops")],
)
def test_an_unreadable_expected_value_is_the_users_error(scorer, expected):
    with pytest.raises(InputError, match="expected value"):
        SCORERS[scorer]("nothing", expected)


@pytest.mark.parametrize(
    ("answer", "expected", "score"),
    [
        ("The Eiffel Tower!", "eiffel tower", 1),
        ("red car", "red bus", 0.5),
        ("the U.S.", "US", 1),
        ("3.5", "5.3", 0),
        ("A.", "a", 1),
        ("a", "the", 0),
        ("", "word", 0),
        ("Москва, Россия", "москва", 2 / 3),
        ("北京市", "北京", 0.8),
        ("किताब", "कातिब", 0),
    ],
)
def test_f1_counts_shared_words_in_any_script(answer, expected, score):
    assert SCORERS["f1"](answer, expected) == pytest.approx(score)


@pytest.mark.parametrize(
    ("answer", "expected", "score"),
    [
        ('{"a": "X", "b": {"c": 2.0}}', {"a": "x", "b": {"c": 2}}, 1),
        ({"a": 1, "extra": 2}, '{"a": 1}', 0.5),
        ({"a": 1, "b": None}, {"a": 1}, 1),
        ({"a": [1, 3]}, {"a": [1, 2]}, 0.5),
        ('Here:\n```json\n{"a": 1}\n```', {"a": 1}, 1),
        ('It is {"a": 1}, I think.', {"a": 1}, 1),
        ("sorry", {"a": None}, 0),
        pytest.param("[" * 100_000, [], 0, id="deep"),
    ],
)
def test_json_is_the_share_of_fields_that_agree(answer, expected, score):
    assert SCORERS["json"](answer, expected) == score


@quick
@given(st.text())
def test_normalising_twice_changes_nothing(text):
    assert normalise(normalise(text)) == normalise(text)


@quick
@given(values, values)
def test_any_answer_gets_a_score_and_the_expected_one_gets_full_marks(answer, value):
    for name, expected in [("exact", value), ("f1", value), ("json", json.dumps(value)), ("number", "12.5")]:
        assert 0 <= SCORERS[name](answer, expected) <= 1
        assert SCORERS[name](expected, expected) == 1


@quick
@given(st.integers(-(10**12), 10**12), st.sampled_from([",.", ".,", " ,", "'."]))
def test_an_amount_is_the_same_in_every_locale(cents, marks):
    written = f"{cents / 100:,.2f}".translate(str.maketrans(",.", marks))
    assert SCORERS["number"](f"It costs {written} EUR.", f"{cents / 100:.2f}") == 1
    assert SCORERS["number"](written, f"{(cents + 1) / 100:.2f}") == 0
