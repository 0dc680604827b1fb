"""The queue at a terminal, and out to a spreadsheet and back."""

from pathlib import Path
from types import SimpleNamespace

import pytest
from openpyxl import load_workbook
from worlds import model, write_csv

from safla.files.tables import Table
from safla.service import queue, sheet_tasks
from safla.service.queue_items import QueueItem, Resolved, Ruling

pytestmark = pytest.mark.usefixtures("seeded_ids")

CHOICES = ["cards", "007", "=SUM(A1)", "loan_rate", "loan_term"]


@pytest.fixture
def agent(make):
    return make(model=model("cards"), choices=CHOICES, learning={"lessons": False, "cases": False})


@pytest.fixture
def terminal(monkeypatch):
    monkeypatch.setattr("safla.cli.queue._has_terminal", lambda: True)


@pytest.fixture
def duel_rulings(monkeypatch):
    """Puts one duel in the queue, and gives what is said of it."""
    rulings = []

    def resolve(context, item_id, ruling, bound_scope):
        rulings.append(ruling)
        return Resolved()

    item = QueueItem("duel-1", "duel", "Say hello.", ["Hi", "Hello"])
    duels = SimpleNamespace(TAKES=("best", "expected"), items=lambda context: iter([item]), resolve=resolve)
    duels.check_task = lambda context, item_id, cell, bound_scope: sheet_tasks.check_text(cell, item.task)
    monkeypatch.setitem(queue.KINDS, "duel", duels)
    return rulings


def labels(sql):
    return sql("SELECT json_extract(text, '$.expected') FROM safla_entries WHERE kind = 'feedback' ORDER BY id")


def test_one_key_settles_each_item(agent, safla, terminal, sql):
    for number in range(7):
        agent.ask(f"task \x1b[2J {number}")
    shown = safla("queue", input="ynx1us" + "eloan\n" + "eterm\n\n" + "q").stdout
    assert "That could be" in shown
    assert "\x1b" not in shown
    assert shown.endswith("Items resolved: 5.\n")
    assert labels(sql) == [(None,), (None,), ("007",), ("loan_term",)]
    assert (agent.performance()["mean_reward"], len(agent.queue(reviewer="bo"))) == (0.25, 2)


def test_the_terminal_leaves_out_what_another_reviewer_has(agent, safla, terminal):
    agent.ask("my card")
    agent.queue(reviewer="bo")
    assert safla("queue", input="y").stdout == "Nothing is waiting.\n"
    assert "my card" in safla("queue", "--list").stdout


@pytest.mark.parametrize(
    ("keys", "ruling"),
    [("y0", Ruling(best=0)), ("t", Ruling(best="tie")), ("eHey\n", Ruling(expected="Hey"))],
)
def test_a_duel_is_settled_at_the_terminal(agent, safla, terminal, duel_rulings, keys, ruling):
    agent.ask("my card")
    assert 'option 1: "Hello"' in safla("queue", "--kind", "duel", input=keys).stdout
    assert duel_rulings == [ruling]


def test_a_duel_goes_to_a_sheet_and_back(agent, safla, duel_rulings):
    agent.ask("my card")
    safla("queue", "--kind", "duel", "-o", "queue.csv")
    [row] = [row.values for row in Table("queue.csv")]
    assert (row["option_0"], row["option_1"]) == ("Hi", "Hello")
    safla("resolve", "--file", write_csv("queue.csv", [row | {"best": best} for best in (0, "Tie")]))
    agent.resolve(row["id"], best=None)
    safla("resolve", row["id"], "--best", 1)
    assert [ruling.best for ruling in duel_rulings] == [0, "tie", "tie", 1]


def test_a_workbook_keeps_text_as_text_and_is_not_overwritten_once_filled_in(agent, safla, sql):
    for task in ("=1+1", "0042", "1-2"):
        agent.ask(task)
    safla("queue", "-o", "queue.xlsx")
    book = load_workbook("queue.xlsx")
    header, *rows = book.active.iter_rows()
    column = {cell.value: number for number, cell in enumerate(header)}
    tasks = [row[column["task"]] for row in rows]
    assert {(cell.value, cell.data_type) for cell in tasks} == {("=1+1", "s"), ("0042", "s"), ("1-2", "s")}
    rows[0][column["expected"]].value = "007"
    rows[1][column["approve"]].value = True
    book.save("queue.xlsx")
    assert "not overwritten" in safla("queue", "-o", "queue.xlsx", code=2).stderr
    imported = safla("resolve", "--file", "queue.xlsx", "--json").json
    assert imported == {"resolved": 2, "already_resolved": 0, "left_blank": 1, "problems": [], "notices": []}
    assert labels(sql) == [("007",), (None,)]


def test_a_bad_row_costs_no_other_and_the_mended_file_counts_once(agent, safla, sql):
    for number in range(4):
        agent.ask(f"task {number}")
    safla("queue", "-o", "queue.csv")
    rows = [row.values for row in Table("queue.csv")]
    filled = [{"approve": "perhaps"}, {"expected": "'=SUM(A1)"}, {"expected": "7"}, {"approve": "?"}]
    rows = [row | cells for row, cells in zip(rows, filled, strict=True)]
    failed = safla("resolve", "--file", write_csv("queue.csv", rows), code=2)
    assert "line 2: `approve` must be" in failed.stderr
    assert "line 4: The expected answer '7'" in failed.stderr
    assert {item.id for item in agent.queue()} == {rows[0]["id"], rows[2]["id"]}
    rows[0]["approve"] = " No "
    rows[2]["expected"] = "007"
    assert "Resolved: 2. Already resolved: 2." in safla("resolve", "--file", write_csv("queue.csv", rows)).stdout
    assert labels(sql) == [("=SUM(A1)",), (None,), ("007",)]


def test_feedback_too_long_for_a_cell_stays_out_of_the_sheet(agent, safla):
    agent.feedback(agent.ask("my card").id, note="word " * 7000, trusted=False)
    safla("queue", "-o", "queue.xlsx")
    assert [row.values["kind"] for row in Table("queue.xlsx")] == ["label"]


def test_a_file_that_is_not_the_queue_is_refused(agent, safla):
    agent.ask("my card")
    Path("other.csv").write_text("text,label\nmy card,cards\n")
    assert "needs an `id` column" in safla("resolve", "--file", "other.csv", code=2).stderr
    assert "--file alone" in safla("resolve", "--file", "other.csv", "--approve", code=2).stderr
