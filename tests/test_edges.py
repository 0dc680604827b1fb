"""Patch acceptance: reward improved, or drift above ε."""

import pytest

from safla.graph import edges

ACCEPT = {"lesson": "L1", "revision": 0, "status": "active", "reason": "accepted"}
RETIRE = {"status": "retired", "reason": "turned down"}


@pytest.mark.parametrize(
    ("reward_improved", "drift", "accepted"),
    [(True, 0, True), (False, 0.11, True), (False, 0.1, False), (False, 0, False)],
)
def test_a_lesson_is_accepted_if_reward_improved_or_drift_exceeds_epsilon(reward_improved, drift, accepted):
    change = ACCEPT | {"evidence": {"reward_improved": reward_improved, "drift": drift, "epsilon": 0.1}}
    assert edges.patch_acceptance({"changes": [change]}) == ("update_policy" if accepted else "monitor")
    assert edges.verdict_on(change | {"otherwise": RETIRE})["status"] == ("active" if accepted else "retired")


def test_a_retirement_needs_no_acceptance_and_no_change_needs_no_patch():
    assert edges.patch_acceptance({"changes": [ACCEPT | RETIRE]}) == "update_policy"
    assert edges.patch_acceptance({"changes": []}) == "monitor"
