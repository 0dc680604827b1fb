"""Workbooks, frames and limits on the way in; answers and exports on the way out."""

import csv
import datetime
import json
import tempfile
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openpyxl import Workbook, load_workbook
from worlds import WORDS, model, shouter, shouting, tickets, write_csv

from safla import Dataset, InputError
from safla.files.tables import Table
from safla.files.writing import unguarded, write_rows
from safla.testing import ScriptedModel

FORMULAS = ["=1+1", "@SUM(A1)", "+A1", "-2+3", "'=quoted"]


def workbook(*rows, path="book.xlsx", formats=()):
    book = Workbook()
    book.active.title = "Read me"
    book.active.append(["These tickets were exported on Monday."])
    sheet = book.create_sheet("Tickets")
    for row in rows:
        sheet.append(row)
    for cell, shape in dict(formats).items():
        sheet[cell].number_format = shape
    book.save(path)
    return path


def test_a_workbook_is_read_as_it_is_shown():
    labels = ["NA", "007", 7, 7, 2.5, 0.15, True, datetime.datetime(2026, 1, 2), None]
    rows = [[None, f"row {number}\r\nends", label] for number, label in enumerate(labels)]
    formats = {"C7": "000", "C8": "0.00", "C9": "0%"}
    path = workbook(["Tickets of May"], [], [None, " Text ", "LABEL"], *rows, [], formats=formats, path="book.csv")
    expected = ["NA", "007", "7", "007", "2.50", "15%", "true", "2026-01-02"]
    assert list(Dataset(path).labelled()) == [(f"row {number}\nends", one) for number, one in enumerate(expected)]
    assert Dataset(path).size == 9


@pytest.mark.parametrize(("cell", "message"), [("=A2", "B2 is a formula with no saved value"), ("#N/A", "B2 shows")])
def test_a_cell_whose_value_is_unknown_is_named(cell, message):
    with pytest.raises(InputError, match=message):
        Dataset(workbook(["text", "label"], ["a", cell]))


def test_two_sheets_that_could_be_the_data_are_not_guessed_between():
    book = load_workbook(workbook(["text", "label"], ["a", "b"]))
    book.copy_worksheet(book["Tickets"])
    book.save("book.xlsx")
    with pytest.raises(InputError, match="could each be the data"):
        Dataset("book.xlsx")


def test_a_path_rows_and_a_frame_are_read_alike(make):
    rows = [{"text": "a", "label": 7}, {"text": "b", "label": None}, {"text": "c", "label": 7}]
    for number, source in enumerate([write_csv("rows.csv", rows), rows, iter(rows), pd.DataFrame(rows)]):
        result = make(name=f"agent{number}", model=model("7")).run(source)
        assert (result.iterations, result.scored, result.mean_reward) == (3, 2, 1)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "text,label\n" + "x" * 1_000_001 + ",y", "line 2: this row is over 1,000,000 characters"),
        ("a.jsonl", '{"text": ' + "[" * 70 + "]" * 70 + "}", "line 1: this row is nested over 64 deep"),
        ("a.toml", "name = " + "[" * 5000, "nested over 64 deep"),
        ("a.toml", f'instructions = "{"x" * 1_000_001}"', "over 1,000,000 characters"),
        ("a.toml", "name = “triage”", "curly quotes"),
        ("a.toml", 'environment.path = "data\\tickets.csv"', "Write / in its place"),
        ("a.json", '{"name": "a", "name": "b"}', "appears twice"),
    ],
    ids=lambda value: value[:12],
)
def test_what_is_too_large_or_mistyped_is_refused_with_its_cause(safla, name, content, message):
    Path(name).write_text(content)
    assert message in safla("run", name, code=2).stderr


@pytest.mark.parametrize("reply", ["x" * 1_000_001, '{"answer": ' + "[" * 70 + "]" * 70 + "}"], ids=["long", "deep"])
def test_a_reply_that_is_too_large_is_never_acted_on(make, reply):
    assert make(model=ScriptedModel(reply)).run(tickets(1)).unusable_replies == 1


@settings(derandomize=True, database=None, deadline=None, max_examples=25)
@given(
    st.lists(st.text("=+-@'\";,\t\né😀a1 ", min_size=1).map(str.strip).filter(bool), min_size=1, max_size=5),
    st.sampled_from([".csv", ".tsv", ".xlsx", ".jsonl", ".json"]),
)
def test_what_is_written_is_read_back(texts, suffix):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"rows{suffix}")
        write_rows(path, ["id", "text"], [{"id": "x", "text": text} for text in texts])
        found = [row.values["text"] for row in Table(path, wanted=["id", "text"])]
    assert (list(map(unguarded, found)) if suffix in (".csv", ".tsv") else found) == texts


def test_text_never_becomes_a_formula():
    rows = [{"text": text} for text in FORMULAS]
    write_rows(Path("a.xlsx"), ["text"], rows)
    write_rows(Path("a.csv"), ["text"], [*rows, {"text": "-5"}])
    assert [(cell.value, cell.data_type) for (cell,) in load_workbook("a.xlsx").active][1:] == [
        (one, "s") for one in FORMULAS
    ]
    assert Path("a.csv").read_text("utf-8-sig").split()[1:] == [*(f'"\'{one}"' for one in FORMULAS), '"-5"']


def test_answers_go_out_and_come_back_as_feedback(safla, make):
    labels = ["007", "=x", "007", "=x", "007", "=x"]
    rows = [{"id": number, "text": f"ticket {number}", "expected": one} for number, one in enumerate(labels)]
    run = ("run", write_csv("default.csv", rows), WORDS)
    assert "one of this command's inputs" in safla(*run, "--output", "default.csv", code=2).stderr
    safla(*run, "--output", "out.csv")
    with Path("out.csv").open(encoding="utf-8-sig", newline="") as file:
        sheet = list(csv.DictReader(file))
    assert list(sheet[0])[:6] == ["source_id", "text", "source_expected", "answer", "confidence", "id"]
    sheet = [row | {"answer": row["answer"].replace("007", "7")} for row in sheet]
    assert safla("feedback", "--file", write_csv("out.csv", sheet), "--json").json["recorded"] == 0
    sheet[1]["answer"], sheet[2]["correction"], sheet[3]["score"] = "loans", "fees", "0,5"
    for recorded in (3, 0):
        assert safla("feedback", "--file", write_csv("out.csv", sheet), "--json").json["recorded"] == recorded
    assert [make().ask(f"ticket {number}").text for number in (1, 2)] == ["loans", "fees"]


def test_events_and_fine_tuning_data_are_exported(safla, make):
    make(model=shouter()).run(shouting(25))

    def lines(what):
        safla("export", what, "-o", "out.jsonl")
        return [json.loads(line) for line in Path("out.jsonl").read_text().splitlines()]

    events = lines("events")
    assert (len(events), events[0]["state_repr"], len(events[0]["state_embedding"])) == (25, "word0", 128)
    safla("export", "events", "-o", "out.csv")
    assert pd.read_csv("out.csv").reward.tolist() == [event["reward"] for event in events]
    assert [one["content"] for one in lines("cases")[0]["messages"]] == ["Route the ticket.", "word0", "WORD0!"]
    [pair] = lines("reflections")
    assert json.loads(pair["messages"][-1]["content"])["lesson"] == "Shout the word."
    assert "WORD0!" in pair["messages"][1]["content"]


def test_merged_labels_and_long_numbers_are_read_whole():
    book = load_workbook(workbook(["text", "label"], ["a", "cards"], ["b"], ["c", 4111111111111112]))
    book["Tickets"].merge_cells("B2:B3")
    book.save("book.xlsx")
    assert dict(Dataset("book.xlsx").labelled()) == {"a": "cards", "b": "cards", "c": "4111111111111112"}


def test_small_corrections_count_and_a_corrected_file_is_not_overwritten(safla, make):
    agent = make(model=model(lambda ask: ask.task), learning={"answer_from_memory": False})
    forgotten = [agent.ask(task).id for task in ("12345.67", "7", "left alone", "to be forgotten")][-1]
    agent.answered(agent.advise("route it").id, "loans")
    for _ in range(2):
        safla("export", "answers", "-o", "out.xlsx")
    agent.forget(forgotten)
    book = load_workbook("out.xlsx")
    book.active["B2"], book.active["B3"], book.active["B6"] = "12345.76", "007", "cards"
    book.save("out.xlsx")
    assert "may hold a person's corrections" in safla("export", "answers", "-o", "out.xlsx", code=2).stderr
    assert len(agent.import_feedback("out.xlsx")) == 3


def test_an_answer_that_was_redacted_is_not_taken_for_a_correction(make):
    agent = make(model=model("write to bob"), redact=lambda text: text.replace("bob", "[name]"))
    given = agent.ask("who")
    agent.import_feedback([{"id": given.id, "answer": given.text, "score": 0}])
    assert "Good answer" not in agent.advise("who").text


@pytest.mark.parametrize(("choices", "corrections"), [(None, 1), (["acme ltd", "globex"], 0)], ids=["free", "choices"])
def test_an_answer_written_over_in_another_case_is_a_correction_unless_it_is_a_choice(
    safla, make, choices, corrections
):
    make(model=model("acme ltd"), choices=choices).ask("Who sent the invoice?")
    safla("export", "answers", "-o", "out.xlsx")
    book = load_workbook("out.xlsx")
    assert book.active["B2"].value == "acme ltd"
    book.active["B2"] = "ACME Ltd"
    book.save("out.xlsx")
    assert safla("feedback", "--file", "out.xlsx", "--no-wait", "--json").json["recorded"] == corrections


def test_a_feedback_row_matches_a_task_that_is_deeply_nested_json_text(make):
    agent = make(model=ScriptedModel("billing"))
    task = '{"a":' * 3000 + "1" + "}" * 3000
    answer = agent.ask(task)
    agent.import_feedback([{"id": answer.id, "task": task, "expected": "cards"}], wait=False)
    assert agent.explain(answer.id).expected == "cards"
