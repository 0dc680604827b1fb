"""The files that people have, and what is said of them."""

import csv
import datetime
import decimal
import hashlib
import json
from pathlib import Path

import pytest
from worlds import WORDS

from safla import Dataset, InputError
from safla.cli import data_files
from safla.environments.scorers import SCORERS
from safla.files.tables import Table
from safla.testing import ScriptedModel

PAIRS = [("My card is late, again", "cards"), ("Refund my fee, please", "fees"), ("Où est ma carte, alors", "cards")]
CHAT = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
DESK = "subject,body,answer,queue\n" + "".join(
    f"Matter {number},About {number},Dear customer number {number},{queue}\n"
    for number, queue in enumerate(["IT", "Billing"] * 3)
)
LOG = "input,output,score,note\nHow long is the warranty?,Forever,0,It is two years\nAbroad?,Yes,1,\nRed?,No,,\n"


def saved(content, name="data.csv"):
    if isinstance(content, list):
        content = "\n".join(map(json.dumps, content))
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def pairs(source, **columns):
    return list(Dataset(source, **columns).pairs())


def parquet(columns, metadata=None, **options):
    import pyarrow.parquet

    pyarrow.parquet.write_table(pyarrow.table(columns, metadata=metadata), "data.bin", **options)
    return "data.bin"


@pytest.mark.parametrize("options", [{"compression": "zstd", "row_group_size": 1}, {"use_dictionary": False}])
def test_parquet_is_read_by_its_content_with_the_values_of_json(options):
    import pyarrow

    columns = {
        "text": [b"one", "två".encode()],
        "label": [7.0, float("nan")],
        "share": pyarrow.array([0.1, None], "float32"),
        "inner": [{"on": datetime.datetime(2026, 1, 2), "fees": [decimal.Decimal("2.50")]}, None],
        "image": [{"bytes": b"\x89PNG", "path": None}, None],
        "__index_level_0__": [4, 9],
    }
    first, second = (row.values for row in Table(parquet(columns, **options)))
    inner = {"on": "2026-01-02", "fees": ["2.50"]}
    picture = "data:image/png;base64,iVBORw=="
    assert json.dumps(first) == json.dumps({"text": "one", "label": 7, "share": 0.1, "inner": inner, "image": picture})
    assert second == dict.fromkeys(first) | {"text": "två"}


def test_numbered_labels_in_parquet_get_their_names():
    features = {"text": {"_type": "Value"}, "label": {"_type": "ClassLabel", "names": ["bad", "good"]}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    path = parquet({"text": ["a", "b", "c"], "label": [1, 0, -1]}, metadata)
    assert pairs(path) == [("a", "good"), ("b", "bad"), ("c", None)]


def test_parquet_without_its_extra_names_the_extra(monkeypatch):
    monkeypatch.setattr("safla.files.parquet.find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"safla-graph\[parquet\]"):
        Table(saved(b"PAR1\x15"))


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("a.parquet", b"PAR1\x15\x04\x00", "cannot be read as Parquet"),
        ("nlu.yml", "nlu:\n- intent: greet\n", "is YAML"),
        ("a.csv", b"\x1f\x8b\x08\x00", "gzip archive.* Unpack"),
        ("a.txt", '<?xml version="1.0"?>\n<a/>\n', "is XML"),
        ("a.csv", "<!DOCTYPE html>\n<p>Log in</p>\n", "is HTML"),
        ("a.md", "| text | label |\n|---|---|\n| a | b |\n", "Markdown table"),
        ("a.txt", "__label__a one\n__label__b two\n", "fastText"),
        ("a.parquet", "version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_a_format_that_is_not_read_is_refused_by_name(name, content, said):
    with pytest.raises(InputError, match=said):
        Dataset(saved(content, name))


def test_a_path_reaches_the_same_value_in_json_csv_and_parquet():
    rows = [{"data": {"text": text}, "marks": [{"choices": ["x", label]}]} for text, label in PAIRS]
    rows.append({"data": {"text": "Not yet marked"}, "marks": []})
    with Path("a.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([["data", "marks"], *(map(json.dumps, row.values()) for row in rows)])
    in_parquet = parquet({name: [row[name] for row in rows] for name in rows[0]})
    for source in (saved(rows, "a.jsonl"), "a.csv", in_parquet):
        assert pairs(source, input="Data.text", expected="marks[0].choices.-1") == [*PAIRS, ("Not yet marked", None)]
    with pytest.raises(InputError, match=r"no column `data.body`.* data.text, marks.0.choices.0"):
        Dataset(rows, input="data.body")


def test_an_answer_inside_the_input_is_refused():
    with pytest.raises(InputError, match="the policy would see it"):
        Dataset([{"data": {"text": "a", "label": "b"}}], input="data", expected="data.label")


@pytest.mark.parametrize("header", [[], [("text", "label")]])
@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_columns_are_named_by_number_with_or_without_a_header(header, delimiter, encoding):
    with Path("a.txt").open("w", newline="", encoding=encoding) as file:
        csv.writer(file, delimiter=delimiter).writerows([*header, *PAIRS])
    assert pairs("a.txt", input=1, expected="2") == PAIRS


def test_a_sheet_needs_no_header():
    from openpyxl import Workbook

    book = Workbook()
    for pair in PAIRS:
        book.active.append(pair)
    book.save("a.xlsx")
    assert pairs("a.xlsx", input=1, expected=2) == PAIRS


@pytest.mark.parametrize(
    ("content", "columns", "read"),
    [
        ("one\t2\ntwo\t1\n", {"input": 1, "expected": 2}, [("one", "2"), ("two", "1")]),
        ("0,1\none,1\ntwo,0\n", {"input": "0", "expected": "1"}, [("one", "1"), ("two", "0")]),
        ("Satz,Wert\none,1\ntwo,0\n", {"input": 1, "expected": 2}, [("one", "1"), ("two", "0")]),
        ("Satz,Art\none,a\n", {"input": 1, "expected": 2, "header": True}, [("one", "a")]),
        (
            "Web;'a; b'\nSport;c\nWeb;it's\n",
            {"input": 2, "expected": 1},
            [("a; b", "Web"), ("c", "Sport"), ("it's", "Web")],
        ),
        ("Well, why?\nSo, how?\n", {"header": False}, [("Well, why?", None), ("So, how?", None)]),
    ],
)
def test_the_first_row_is_told_from_a_header(content, columns, read):
    assert pairs(saved(content), **columns) == read


def test_a_table_with_no_header_is_not_misread():
    with pytest.raises(InputError, match="seems to have no header"):
        Dataset(saved("It is late\t1\t1\nIt is lost\t0\t1\n"))
    with pytest.raises(InputError, match="line 3: column 3 holds 'more'"):
        Dataset(saved("a;one\nb;two\na;three;more\n"), input=2, expected=1)


@pytest.mark.parametrize(
    "row",
    [
        {"conversations": [{"from": "human", "value": "Hi"}, {"from": "gpt", "value": "Hello"}], "source": "x"},
        {"messages": CHAT, "n": 1},
        {"prompt": "Hi", "prompt_id": "x", "messages": CHAT},
        {"messages": CHAT, "answer": "Hello"},
    ],
)
def test_the_last_reply_of_a_chat_is_no_part_of_the_task(row):
    assert pairs([row]) == [("Hi", "Hello")]


def test_a_logs_wrong_answer_is_remembered_as_wrong_and_can_be_forgotten(make, sql):
    agent = make()
    assert [agent.remember(saved(LOG), share=True), agent.remember("data.csv", share=True)] == [2, 0]
    advice = agent.advise("How long is the warranty?").text
    assert "Wrong for this task: Forever" in advice
    assert "It is two years" in advice
    assert "Good answer: Forever" not in advice
    agent.forget(containing="warranty")
    assert sql("SELECT count(*) FROM safla_entries WHERE text LIKE '%Forever%' OR text LIKE '%two years%'") == [(0,)]


@pytest.mark.parametrize(
    ("content", "columns", "right"),
    [
        ("prompt,response,thumbs\na,x,down\nb,y,👍\n", {}, [None, "y"]),
        ("input,output,feedback\na,x,0\nb,y,1\n", {}, [None, "y"]),
        ("input,output,note\na,x,Too rude\nb,y,\n", {}, [None, "y"]),
        ('input,output,score,correction\na,x,0,z\nb,y,"0,6",\n', {}, ["z", None]),
        ("text,label,ok\na,x,no\nb,y,yes\n", {"score": "ok"}, [None, "y"]),
        ("text,label,score\na,x,0\nb,y,1\n", {}, ["x", "y"]),
        ("question,answer,note\na,x,From the manual\nb,y,\n", {}, ["x", "y"]),
        ("input,output,score\na,x,0\nb,y,1\n", {"score": False}, ["x", "y"]),
        ("input,output,score\na,x,NaN\nb,y,100%\n", {}, [None, "y"]),
        ("text,score\na,0\nb,1\n", {}, ["0", "1"]),
    ],
)
def test_only_a_logs_good_answers_are_right(content, columns, right):
    assert [answer for _, answer in pairs(saved(content), **columns)] == right


def test_scores_are_read_on_the_agents_range(make):
    saved("input,output,rating\na,x,1\nb,y,5\n")
    with pytest.raises(InputError, match=r"line 3: `rating` holds '5'.*`score_range`"):
        make().remember("data.csv")
    assert make(model=ScriptedModel("y"), score_range=(1, 5)).run("data.csv").scored == 1


@pytest.mark.slow
def test_new_instructions_are_written_from_a_logs_complaints(make):
    saved(LOG + "".join(f"Question {number},Yes,1,\n" for number in range(4)))
    reflector = ScriptedModel("Say that the warranty is two years.")
    make(model=ScriptedModel("Yes"), reflector=reflector).improve("data.csv")
    assert "It is two years" in reflector.requests[0].prompt


@pytest.mark.parametrize(
    ("content", "hashed"),
    [
        ("input,output,score\na,x,0\n", ["a", "x"]),
        ("language,body,__expected\nGerman,Thanks,icontains:danke\n", ["Thanks", "icontains:danke"]),
        ('question,answer\na,"[""x"", ""y""]"\n', ["a", '["x", "y"]']),
        ("text,source_expected,answer,confidence,id,correction,score,note\n'=a,x,y,1,i,,,\n", ["'=a", "y"]),
    ],
)
def test_the_fingerprint_is_that_of_the_cells_as_they_are_written(content, hashed):
    assert Dataset(saved(content)).fingerprint == hashlib.sha256(json.dumps(hashed).encode()).hexdigest()[:16]


@pytest.mark.parametrize(
    ("expected", "scorer", "right", "wrong"),
    [
        (["USA", "United States"], "any", "the United States.", "States"),
        ("['USA', 'United States']", "any", "united states", "US"),
        ("['USA' 'United States']", "any", "USA", "USAUnited States"),
        ({"text": ["C++"], "answer_start": [4]}, "any", "c++", "C"),
        ("icontains: danke", "assert", "Danke sehr", "Bitte"),
        ("not-contains:sorry", "assert", "Yes", "I am sorry"),
        ("contains-all:a1, b2", "assert", "b2 a1", "a1"),
        ("regex:^\\d+$", "assert", "12", "12 apples"),
        ("is-json", "assert", "{}", "{"),
        ("600 + 600 = 1,200\n#### 1,200", "result", "So $1200.", "600"),
        ("Half of it is $\\boxed{\\frac{1}{2}}$.", "result", "\\boxed{\\dfrac12}", "\\boxed{\\frac{3}{2}}"),
        ("So it is \\boxed{2}.", "result", "2", "\\boxed{\\sqrt{2}}"),
        ("Whales nurse their young. So the answer is (B).", "result", "(b)", "(A)"),
    ],
)
def test_the_conventions_of_evaluation_sets_choose_the_scorer(expected, scorer, right, wrong):
    assert Dataset([{"question": "q", "answer": expected}]).scoring == scorer
    assert [SCORERS[scorer](answer, expected) for answer in (right, wrong)] == [1, 0]


def test_what_only_looks_like_a_convention_is_scored_as_it_is_written():
    assert Dataset([{"text": "a", "label": ["x", "y"]}]).scoring == "json"
    assert Dataset([{"text": "a", "answer": [1, 2]}]).scoring == "json"
    assert Dataset([{"input": "a", "output": "I see. The answer is 4.", "score": 1}]).scoring == "exact"
    for answer in ("grade: A", "moderation"):
        assert Dataset([{"text": "a", "answer": answer}]).scoring == "exact"
    assert Dataset([{"text": "a", "label": label} for label in ("contains: nuts", "python", "safe")]).scoring == "exact"


@pytest.mark.parametrize(
    ("expected", "learned"), [(["Bern", "Berne"], "Berne"), ("It is so.\n#### Bern", "Bern"), ("icontains:bern", None)]
)
def test_memory_learns_an_answer_and_never_the_convention(make, expected, learned):
    agent = make(model=ScriptedModel("Berne"))
    agent.run([{"question": "The capital?", "answer": expected}])
    assert agent.advise("The capital?").text.endswith(f"Good answer: {learned or 'Berne'}")


def test_a_model_that_answers_with_lists_is_taught_the_whole_list(make):
    agent = make(model=ScriptedModel('["Ada", "Bo"]'))
    assert agent.run([{"text": "Ada met Cy", "expected": ["Ada", "Cy"]}]).mean_reward == 0.5
    assert 'Good answer: ["Ada", "Cy"]' in agent.advise("Ada met Cy").text


def test_an_assertion_that_cannot_be_checked_is_refused_before_any_call(make):
    model = ScriptedModel("x")
    with pytest.raises(InputError, match=r"line 3: The assertion 'llm-rubric:is kind'.*`scorer`"):
        make(model=model).run(saved("tone,topic,__expected\na,b,contains:x\nc,d,llm-rubric:is kind\n"))
    assert not model.requests


@pytest.mark.parametrize("command", ["run", "remember", "eval"])
def test_each_command_takes_columns_and_says_what_it_understood(safla, command):
    columns = ["--input", "subject", "--input", "2", "--expected", "queue", "--set", 'choices=["IT", "Sales"]']
    said = safla(command, saved(DESK), WORDS, *columns).stderr
    account = "data.csv: 6 rows\n  Input: subject, body\n  Answer: queue\n  Ignored: answer\n  Scorer: exact\n"
    assert f"{account}  Labels (2): Billing, IT\n" in said
    assert "not among the choices: Billing (3 rows)" in said


def test_away_from_a_terminal_the_usual_name_stands_and_its_rival_is_named(safla):
    assert "`answer` is taken as the answer, but queue could be" in safla("remember", saved(DESK), WORDS).stderr


def test_at_a_terminal_the_person_chooses_and_the_run_keeps_the_choice(safla, monkeypatch):
    monkeypatch.setattr(data_files, "at_terminal", lambda: True)
    stopped = safla("run", saved(DESK), WORDS, "--set", "budget.max_iterations=1", input="2\n", code=3)
    assert "  1  answer\n  2  queue\n" in stopped.stderr
    assert "Answer: queue" in stopped.stderr
    assert safla("resume", "--set", "budget.max_iterations=2", "--json", code=3).json["iterations"] == 2
    said = safla("remember", saved("a,b,c\nd,e,f\n"), WORDS, input="b\nc\n").stderr
    assert "Input: b\n  Answer: c\n" in said


@pytest.mark.slow
@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".jsonl"])
@pytest.mark.parametrize("column", ["label", "expected", "answer"])
def test_answers_beside_their_data_are_read_back_with_its_right_answers(safla, suffix, column):
    rows = [("=1+1", "-x"), ("Two\nlines", "b"), ("Three", "c")]
    saved([{"text": text, column: answer} for text, answer in rows], "a.jsonl")
    safla("run", "a.jsonl", WORDS, "-o", f"out{suffix}")
    assert pairs(f"out{suffix}") == rows


@pytest.mark.slow
@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".jsonl"])
@pytest.mark.parametrize("export", [["answers"], ["cases", "--table"]])
def test_exported_tasks_are_read_back_whole(make, safla, export, suffix):
    asked = [("=SUM(A1)", None), ({"subject": "Late", "days": 3}, None), ("Is it open?", ["It is shut."])]
    agent = make(model=ScriptedModel("@desk"))
    for task, context in asked:
        agent.feedback(agent.ask(task, context=context).id, score=1)
    safla("export", *export, "-o", f"out{suffix}")
    read = [(task.value, task.context, answer) for task, answer in Dataset(f"out{suffix}").tasks()]
    assert read == [(task, context, "@desk") for task, context in asked]


@pytest.mark.slow
def test_an_agent_runs_its_own_chats_for_fine_tuning_as_the_tasks_that_they_were(make, safla):
    make().remember([{"text": "My card is lost", "label": "cards"}])
    safla("export", "cases", "-o", "cases.jsonl")
    model = ScriptedModel("cards")
    other = make(name="other", model=model)
    assert other.run("cases.jsonl").mean_reward == 1
    assert model.requests[0].prompt.count("Route the ticket.") == 1
    assert other.remember([{"text": "My card is lost", "label": "cards"}]) == 0


@pytest.mark.parametrize(
    ("table", "columns"),
    [
        ("name,2023,2024\nx,hi,hola\n", {"input": "2023", "expected": "2024"}),
        ("1,2\nhi,hola\n", {"input": "1", "expected": "2"}),
        ("input,output,notes\nhi,hola,from a textbook\n", {}),
        ("question,answer,score\nhi,hola,412\n", {}),
    ],
)
def test_a_table_that_only_resembles_a_log_or_one_with_no_header_is_read_plainly(make, table, columns):
    Path("rows.csv").write_text(table)
    agent = make()
    assert agent.remember("rows.csv", **columns) == 1
    assert agent.ask("hi").text == "hola"


def test_the_account_of_a_file_is_redacted(make, caplog):
    agent = make(choices=["cards"], redact=lambda text: text.replace("ann@shop.example", "[email]"))
    with caplog.at_level("INFO", "safla"):
        agent.remember([{"text": "Who has it?", "label": "ann@shop.example"}])
    assert caplog.text.count("[email]") == 2
    assert "ann@" not in caplog.text
