"""Seeded runs send the prompts and store the entries that were recorded.

After a change that is meant, record them again: `cd tests && uv run python -m recording seeded`.
"""

import pytest
from recording import scenarios
from recording.reading import STORED, assert_same, load, transcript


@pytest.mark.parametrize("name", scenarios.ALL)
@pytest.mark.slow
def test_a_seeded_run_sends_stores_and_returns_what_was_recorded(name):
    assert_same(load(STORED / "seeded" / f"{name}.json.gz"), transcript(scenarios.ALL[name]))
