from decimal import Decimal

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from safla.config.checks import Check, MissingFact
from safla.errors import InputError

quick = settings(derandomize=True, database=None, deadline=None, max_examples=100)
FACTS = {"value": 120, "status": "ok", "done": True, "error": None, "runs": [3, 1, 2], "cost": {"usd": 0.5, "a-b": 1}}


@pytest.mark.parametrize(
    "source",
    [
        "value >= 100",
        "  100 <= value < 200  ",
        "value > 1\n    and status == 'ok'",
        "status in ['ok', 'fine'] and status not in ('bad',) and status not in []",
        "'o' in status and 'usd' in cost and 2 in runs and error not in runs",
        "done and done == true and done != False and error == null and value != None",
        "not value % 7 == 0 or false",
        "(value - 20) / 4 * 2 + 1 == 51 and -value < 0",
        "cost.usd < 1 and cost['a-b'] == 1 and runs[0] == 3 and runs[-1] == 2",
        "abs(-3) == len(runs) == max(runs) and min(value, 5) == 5",
    ],
)
def test_a_true_check_holds_and_its_negation_does_not(source):
    assert Check(source).holds(FACTS) is True
    assert Check(f"not ({source})").holds(FACTS) is False


@pytest.mark.parametrize(
    "source",
    [
        "",
        None,
        "value = 100",
        "value >= 1,000",
        "value + 1",
        "value is None",
        "value ** 2 > 1",
        "print(value)",
        "status.upper() == 'OK'",
        "value.__class__ == 1",
        "runs[value] == 1",
        "runs[0:1] == []",
        "[x for x in runs] == []",
        "f'{value}' == '1'",
        "'a' * 9 == status",
        "9 * [0] == runs",
        "len(runs, runs) == 1",
        "max(runs, key=abs) == 1",
        "value == b'1'",
        "value\0 > 1",
        pytest.param("not " * 40 + "done", id="deep"),
        pytest.param("(" * 400 + "done" + ")" * 400, id="brackets"),
        pytest.param(" or ".join(["done"] * 500), id="long"),
    ],
)
def test_anything_outside_the_language_is_refused_when_parsed(source):
    with pytest.raises(InputError) as error:
        Check(source)
    assert "\n" not in str(error.value)


@pytest.mark.parametrize(
    ("source", "message"),
    [("score > 1", "`score`.*value, status"), ("cost.eur > 1", "`cost.eur`.*usd"), ("runs[3] > 1", "3 items")],
)
def test_a_missing_fact_names_what_there_is(source, message):
    with pytest.raises(MissingFact, match=message):
        Check(source).holds(FACTS)


@pytest.mark.parametrize(
    "source",
    [
        "status > 1",
        "value == '120'",
        "done == 1",
        "value not in ['120']",
        "status * value == 'x'",
        "runs * value == []",
        "status % value == 'x'",
        "value",
        "not status",
        "value.real > 1",
        "len(value) > 1",
        "min([]) > 1",
        "value / 0 > 1",
        "value % 0 > 1",
    ],
)
def test_a_type_mismatch_or_division_by_zero_is_an_error_not_false(source):
    check = Check(source)
    with pytest.raises(InputError) as error:
        check.holds(FACTS)
    assert not isinstance(error.value, MissingFact)


def test_nan_cannot_slip_past_a_constraint():
    with pytest.raises(InputError, match="NaN"):
        Check("not cost > 10").holds({"cost": float("nan")})


def test_one_side_guards_the_other():
    assert not Check("n != 0 and 1 / n > 1").holds({"n": 0})
    assert Check("cost == null or cost.usd < 1").holds({"cost": None})


def test_numpy_and_decimal_facts_are_ordinary_values():
    facts = {"a": np.int64(2), "b": np.bool_(True), "c": np.array([1.5]), "d": Decimal("0.5")}
    assert Check("b and a == c[0] + d").holds(facts)


def test_names_are_the_top_level_facts_only():
    assert Check("len(a.b) > c['d'] and e == true").names == {"a", "c", "e"}


def joined(parts, operators):
    return st.tuples(parts, st.sampled_from(operators), parts).map(lambda p: f"({' '.join(p)})")


sums = st.recursive(st.sampled_from(["x", "y", "2", "0.5", "abs(x)"]), lambda s: joined(s, "+-*"), max_leaves=4)
claims = st.recursive(joined(sums, ["<", "<=", "==", "!=", ">"]), lambda c: joined(c, ["and", "or not"]), max_leaves=3)
atoms = st.sampled_from([*FACTS, "cost.usd", "runs[9]", "len(status)", "max(runs)", "0", "1e308", "[]", "'a'"])


@quick
@given(claims, st.integers(-9, 9), st.integers(-9, 9))
def test_a_well_typed_check_means_what_it_means_in_python(source, x, y):
    assert Check(source).holds({"x": x, "y": y}) == eval(source, {"x": x, "y": y})


@quick
@given(st.text(max_size=20) | joined(atoms | joined(atoms, "+-*/%"), ["<", "==", "in", "not in", "and"]))
def test_any_source_gives_a_truth_or_an_input_error(source):
    try:
        assert isinstance(Check(source).holds(FACTS), bool)
    except InputError as error:
        assert "\n" not in str(error)
