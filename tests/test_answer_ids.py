"""An id gives no other away, belongs to one database, and must go with its task in a sheet."""

import json
import re
import shutil
from pathlib import Path

import pytest
from worlds import WORDS, chat, model, picture, tickets, url_of, write_csv

from safla import InputError
from safla.files.tables import Table
from safla.service.agents import held_by
from safla.service.queue_files import import_rulings


def mask(text):
    return re.sub(r"\S+@\S+", "[email]", text)


def rows_of(path):
    return [dict(row.values) for row in Table(Path(path))]


def with_swapped(rows, column):
    return [row | {column: other[column]} for row, other in zip(rows, reversed(rows), strict=True)]


@pytest.mark.slow
def test_a_copy_of_the_file_gives_out_other_ids_and_neither_takes_the_others(make, db):
    original = make(model=model("x"))
    before = original.ask("before the copy")
    paused = original.run(write_csv("t.csv", tickets(4)), budget={"max_iterations": 2})
    original.close()
    shutil.copy(db, "staging.db")
    live, staging = make(model=model("x")), make(model=model("x"), db="staging.db")
    for agent in (live, staging):
        agent.ask("the same task")
        agent.advise("the same task")
        agent.resume(paused.run_id, budget={"max_iterations": 4})
        agent.feedback(before.id, 1)
    live_ids, staging_ids = ({given.id for given in agent.answers()} for agent in (live, staging))
    assert (len(live_ids & staging_ids), len(staging_ids - live_ids)) == (3, 4)
    for answer_id in staging_ids - live_ids:
        with pytest.raises(InputError, match="no answer with the id"):
            live.feedback(answer_id, 0)


def test_one_id_does_not_give_away_the_next(make):
    agent = make()
    first, _ = agent.ask("mine"), agent.ask("theirs")
    run, _, random_part = first.id.split("-")
    for guess in (f"{run}-2", f"{run}-2-{random_part}"):
        for touch in (agent.explain, agent.forget, lambda answer_id: agent.feedback(answer_id, 0)):
            with pytest.raises(InputError, match="with the id"):
                touch(guess)


LONG = "The same long opening. " * 1500


def test_a_task_may_come_back_as_a_spreadsheet_or_a_log_has_it(make):
    agent = make(redact=mask)
    for task, cell in [
        ("line one\r\nline  two ", "Line one\nline two"),
        ("=SUM(A1)", "'=SUM(A1)"),
        ("-help me", "#NAME?"),
        ("007", 7),
        ("12345678901234567890", "1.23457E+19"),
        ("3/4", "04-Mar"),
        ("true", "TRUE"),
        ("café “crème” 卡", "café “crème” ?"),
        ("café", "cafÃ©"),
        ("bell\x07", "bell\ufffd"),
        (LONG, LONG[:32767]),
        ("write to ann@example.org", "write to ann@example.org"),
        ("write to bob@example.org", "write to [email]"),
        ({"b": "é", "a": 1}, json.dumps({"a": 1, "b": "é"})),
        (chat("hello", "hi", "my card"), "my card"),
        (picture(url_of(b"png")), json.dumps(picture(url_of(b"png")))),
        ("not shown", " "),
    ]:
        assert agent.import_feedback([{"id": agent.ask(task).id, "Task": cell, "score": 1}], wait=False), task


def test_a_row_with_another_task_than_its_ids_records_nothing(make):
    agent = make(redact=mask)
    good = {"id": agent.ask("fine").id, "task": "fine", "score": 1}
    for task, cell in [
        ("my card is late", "my card"),
        ("order 1001", "order 1002"),
        ("1001", "1002"),
        ("2+2", "2*2"),
        ("где карта?", "верните деньги"),
        ("refund ann@example.org", "invoice [email]"),
        ({"subject": "card"}, '{"subject": "loan"}'),
        (chat("hello", "hi", "my card"), json.dumps(chat("hello", "hi", "my loan"))),
    ]:
        with pytest.raises(InputError, match=r"row 2: Its task is .* No row was recorded"):
            agent.import_feedback([good, {"id": agent.ask(task).id, "task": cell, "expected": "x"}])
    assert not agent.explain(good["id"]).feedback


def test_the_error_does_not_quote_another_tenants_task(make):
    theirs = make(scope="b").ask("their secret")
    with pytest.raises(InputError, match="no answer with the id"):
        make(scope="a").import_feedback([{"id": theirs.id, "task": "?!", "score": 1}])


@pytest.mark.parametrize("suffix", ["csv", pytest.param("xlsx", marks=pytest.mark.slow), "jsonl"])
def test_our_own_export_of_any_task_comes_back(make, safla, suffix):
    agent = make(model=model("x"))
    for task in ("=1+1", "a\tb\x00", {"z": "y", "a": [1]}, chat("a", "b", "c"), picture(url_of(b"png")), {"a": LONG}):
        answer = agent.ask(task, context="A passage.")
    safla("export", "answers", answer.id.partition("-")[0], "-o", f"a.{suffix}")
    assert len(agent.import_feedback([row | {"score": 1} for row in rows_of(f"a.{suffix}")], wait=False)) == 6


@pytest.mark.parametrize("inputs", [["text"], ["text", "task"]])
def test_an_export_beside_a_runs_data_is_checked_by_the_datas_own_columns(safla, inputs):
    data = write_csv("t.csv", [row | {"task": f"kind {number}"} for number, row in enumerate(tickets(2))])
    safla("run", data, WORDS, *(f"--input={name}" for name in inputs), "--output", "a.csv")
    rows = [row | {"score": 1} for row in rows_of("a.csv")]
    assert "Its task is" in safla("feedback", "--file", write_csv("b.csv", with_swapped(rows, "id")), code=2).stderr
    safla("feedback", "--file", write_csv("c.csv", rows))


def test_the_queues_sheet_is_checked_too(make, safla):
    agent = make(
        model=model("cards", "Be brief."), embeddings="safla.testing:word_embeddings", learning={"review": "first"}
    )
    agent.feedback(agent.ask("my loan").id, 0, note="Too long.")
    agent.feedback(agent.ask("my card").id, expected="loans", trusted=False)
    safla("queue", "-o", "queue.csv")
    rows = [row | {"approve": "no"} for row in rows_of("queue.csv")]
    assert {row["kind"] for row in rows} == {"feedback", "lesson", "label"}
    moved = write_csv("moved.csv", [row | {"task": "another task"} for row in rows])
    assert safla("resolve", "--file", moved, "--no-wait", code=2).output.count("Its task is") == len(rows)
    assert len(agent.queue()) == len(rows)
    imported = import_rulings(held_by(agent), Path(write_csv("right.csv", rows)), scope=None, wait=False)
    assert (imported.resolved, imported.problems) == (len(rows), [])


def test_a_sheet_for_one_tenant_cannot_correct_another(make, safla):
    agent = make()
    theirs = agent.ask("a private question", scope="north")
    rows = [{"id": theirs.id, "task": "something else", "correction": "fees"}]
    refusal = safla("feedback", "--file", write_csv("sheet.csv", rows), "--scope", "south", code=2).stderr
    assert "gave no answer" in refusal
    assert "private" not in refusal
    correction = [{"id": theirs.id, "correction": "fees"}]
    with pytest.raises(InputError, match="gave no answer"):
        agent.import_feedback(correction, scope="south")
    assert len(agent.import_feedback(correction, scope="north")) == 1
