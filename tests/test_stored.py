"""What each released format stored still opens. The dumps in stored/ are never regenerated."""

import gzip
import re
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from recording import cast, ledgers, pauses
from recording.reading import assert_same, load, normalised
from worlds import ROOT

KINDS = """settings lease goal case claim observation decision denial request approval answer shown clearance intent
    abort consent override result audit feedback inquiry reflection lesson verdict replay alert stop call usage tool
    write undo delegation dispatch withdrawal erasure export reply row rows loop suggestion response loop_end"""
# In the release, memory answered some of these runs' remaining rows, or replays did the work of duels.
# The recorded transcript holds today's figures.
ROUTED_AFTER_RESUMING = ("spent", "spent_fork", "spent_on_workers", "failed", "killed_in_replay")
BY_WHO_ANSWERS = {
    "mean_reward",
    "last_reward",
    "rolling_reward",
    "success_rate",
    "from_memory",
    "model_calls",
    "reflections",
}


@pytest.mark.parametrize("dump", sorted((ROOT / "tests" / "stored").glob("*.sql")), ids=lambda path: path.stem)
@pytest.mark.both
def test_lessons_cases_and_a_run_that_waits_for_approval_survive(safla, sql, db, dump):
    Path(".safla").mkdir()
    with closing(sqlite3.connect(".safla/safla.db")) as connection:
        connection.executescript("PRAGMA journal_mode = WAL;" + dump.read_text())
        names = connection.execute("SELECT name FROM safla_agents ORDER BY used_at").fetchall()
    for (name,) in names if isinstance(db, str) else ():
        safla("copy", db, "--db", ".safla/safla.db", "--agent", name)
    assert [(one["text"], one["status"]) for one in safla("lessons", "--json").json] == [("Mind the limit.", "pinned")]
    assert "Good answer: cards" in safla("advise", "lost card").stdout
    result = safla("resume", "--edit", 30, "--json").json
    assert result["stop_reason"] == "goal_met"
    assert sql("SELECT reward FROM events WHERE run_id = ? ORDER BY iteration", result["run_id"]) == [(70,), (100,)]


def recorded_prompts(name):
    return load(ledgers.FORMAT_1 / f"{name}.prompts.json.gz")


def test_the_ledgers_of_format_1_hold_every_kind_of_entry():
    dumps = "".join(gzip.decompress(path.read_bytes()).decode() for path in ledgers.FORMAT_1.glob("*.sql.gz"))
    kinds = re.findall(r"""INSERT INTO "safla_entries" VALUES\(\d+,'[^']*','[^']*','(\w+)'""", dumps)
    assert set(kinds) == set(KINDS.split())


@pytest.mark.parametrize("name", ledgers.names())
@pytest.mark.slow
def test_a_ledger_shows_what_its_release_showed(name):
    recording = ledgers.restore(name)
    shown, prompts = ledgers.show(recording["commands"])
    assert_same(recording["shown"], shown, additions=True)
    assert_same(recorded_prompts(name)["shown"], normalised(prompts))


@pytest.mark.parametrize("name", pauses.ALL)
@pytest.mark.slow
def test_a_paused_run_comes_to_what_it_came_to_in_its_release(name):
    recording = ledgers.restore(name)
    outcome, transcript = ledgers.resume(name)
    released = recording["resumed"]
    if name in ROUTED_AFTER_RESUMING:
        released["results"] = [
            {key: result[key] for key in result.keys() - BY_WHO_ANSWERS} for result in released["results"]
        ]
    assert_same(released, outcome, additions=True)
    assert_same(recorded_prompts(name)["resumed"], transcript)


@pytest.mark.slow
def test_improvement_loops_keep_their_history():
    assert_same(ledgers.restore("loops")["loops"], ledgers.show_loops(), additions=True)


def test_stored_writes_can_still_be_undone():
    ledgers.restore("repair")
    with cast.agent("repair") as agent:
        assert [Path(path).name for path in agent.undo()] == ["calc.py", "note.txt"]
    assert "a - b" in Path("project/calc.py").read_text()
    assert not Path("project/note.txt").exists()


def test_exported_lessons_load():
    with cast.agent("heir") as agent:
        loaded = agent.policy().load(ledgers.FORMAT_1 / "trial.lessons.json")
    assert [(lesson.text, lesson.status) for lesson in loaded] == [
        ("Shout the word.", "active"),
        ("Be polite.", "pinned"),
        ("Be brief.", "trial"),
    ]


def test_an_exported_lesson_keeps_to_its_kind_of_task():
    with cast.agent("heir") as agent:
        agent.policy().load(ledgers.FORMAT_1 / "narrow_lesson.lessons.json")
        assert "lending desk" in agent.advise(cast.TOPICS["loans"]).text
        assert "lending desk" not in agent.advise(cast.TOPICS["login"]).text
