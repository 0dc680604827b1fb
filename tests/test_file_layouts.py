"""The layouts in which other tools write rows, conversations, assertions and scores."""

import csv
import json
import logging
from pathlib import Path

import pytest
from worlds import WORDS

from safla import Dataset, InputError
from safla.environments.dataset_account import announce
from safla.testing import ScriptedModel

ROWS = [{"text": "Lost card", "label": "cards"}, {"text": "A fee", "label": "fees"}]
ASKED = {"role": "user", "content": "Hi"}
SYSTEM = {"role": "system", "content": "Be brief."}
GEMINI = [{"role": "user", "parts": [{"text": "Hi"}]}, {"role": "model", "parts": [{"text": "Hello"}]}]
PROMPTFOO = [
    {"to": "German", "body": "Thanks", "__expected1": "icontains:danke", "__expected2": "not-contains:Thanks"},
    {"to": "French", "body": "Thanks", "__expected1": "", "__expected2": "equals:Merci"},
]


def saved(*objects, name="data.json", indent=None):
    Path(name).write_text("\n".join(json.dumps(one, indent=indent) for one in objects))
    return name


def read(source, **columns):
    return [(task.value, answer) for task, answer in Dataset(source, **columns).tasks()]


@pytest.fixture
def account(caplog):
    def of(source, **columns):
        with caplog.at_level(logging.INFO, "safla"):
            announce(Dataset(source, **columns), redact=lambda value: value)
        return caplog.text

    return of


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize(
    "objects",
    [
        [{"version": 1, "data": ROWS}],
        [{"task": "Routing", "authors": [{"name": "Ada"}], "examples": ROWS}],
        [{"rasa_nlu_data": {"common_examples": ROWS, "entity_synonyms": []}}],
        ROWS,
    ],
)
def test_rows_are_found_inside_one_object_or_one_after_another(objects, indent):
    assert read(saved(*objects, indent=indent)) == [("Lost card", "cards"), ("A fee", "fees")]


@pytest.mark.parametrize(
    ("row", "name", "task", "answer"),
    [
        ({"question": "Why?", "answer": "So", "passages": [{"text": "A"}]}, "a.json", "Why?", "So"),
        ({"contents": GEMINI}, "a.json", [ASKED], "Hello"),
        ({"input": [2, 1], "output": [1, 2]}, "a.jsonl", "[2, 1]", [1, 2]),
    ],
)
def test_a_file_of_one_row_is_not_unwrapped(row, name, task, answer):
    assert read(saved(row, name=name)) == [(task, answer)]


def test_squad_gives_a_row_for_each_question_with_its_passage_as_context(account):
    questions = [
        {"id": "a", "question": "Where?", "answers": [{"text": "France", "answer_start": 3}]},
        {"id": "b", "question": "When?", "answers": [], "is_impossible": True},
    ]
    path = saved({"data": [{"title": "Paris", "paragraphs": [{"context": "In France.", "qas": questions}]}]})
    learned = [(task.value, task.context, answer) for task, answer in Dataset(path).to_learn()]
    assert learned == [("Where?", "In France.", "France")]
    assert "2 rows\n  Rows: those under data.paragraphs.qas\n  Input: question\n  Context: context" in account(path)


@pytest.mark.parametrize(
    ("document", "said"),
    [
        ({"train": ROWS, "test": ROWS}, "several lists of rows: `train`, `test`"),
        ({"text": {"0": "a", "1": "b"}, "label": {"0": "x", "1": "y"}}, "column by column"),
        ({"text": ["a", "b"], "label": ["x", "y"]}, "column by column"),
        ({"0": ROWS[0], "1": ROWS[1]}, "rows under their numbers"),
        ({"columns": ["text", "label"], "data": [["a", "x"]]}, "rows as lists"),
        ({"data": [ROWS[0], 5]}, "row 2: this row is not a JSON object"),
    ],
)
def test_an_object_that_cannot_be_read_as_rows_is_refused_by_name(document, said):
    with pytest.raises(InputError, match=said):
        Dataset(saved(document))


@pytest.mark.parametrize("document", [ROWS, {"data": ROWS}])
@pytest.mark.parametrize("around", ["```json\n%s\n```", "// Exported on Monday\n%s"])
def test_a_code_fence_or_a_comment_around_json_is_skipped(document, around):
    Path("a.json").write_text(around % json.dumps(document))
    assert read("a.json") == [("Lost card", "cards"), ("A fee", "fees")]


def test_an_error_inside_an_indented_object_has_its_line():
    Path("a.json").write_text('{\n "data": [\n  {"text": oops}\n ]\n}')
    with pytest.raises(InputError, match="line 3: this is not valid JSON"):
        Dataset("a.json")


@pytest.mark.parametrize(
    ("row", "task"),
    [
        ({"systemInstruction": {"parts": [{"text": "Be brief."}]}, "contents": GEMINI}, [SYSTEM, ASKED]),
        ({"contents": json.dumps([{"parts": [{"text": "Hi"}]}, GEMINI[1]])}, [ASKED]),
        ({"system": "Be brief.", "messages": [ASKED, {"role": "Chatbot", "content": "Hello"}]}, [SYSTEM, ASKED]),
        ({"messages": [ASKED, {"role": "assistant", "content": [{"text": "Hello"}]}]}, [ASKED]),
        ({"messages": [{"author": "user", "content": "Hi"}, {"author": "bot", "content": "Hello"}]}, [ASKED]),
        ({"inputs": {"messages": [ASKED, {"type": "ai", "data": {"content": "Hello"}}]}}, [ASKED]),
        ({"prompt": [ASKED], "completion": [{"role": "assistant", "content": "Hello"}]}, [ASKED]),
    ],
)
def test_other_tools_chats_are_read_with_their_reply_as_the_answer(row, task):
    assert read([row]) == [(task, "Hello")]


def test_a_picture_in_geminis_chat_is_a_picture():
    parts = [{"text": "Hi"}, {"inlineData": {"mimeType": "image/png", "data": "iVBORw=="}}]
    [([message], _)] = read([{"contents": [{"role": "user", "parts": parts}, GEMINI[1]]}])
    assert message["content"][1] == {"type": "image_url", "image_url": {"url": "data:image/png;base64,iVBORw=="}}


def test_a_reply_with_no_weight_is_neither_shown_nor_learned():
    assert read([{"messages": [ASKED, {"role": "assistant", "content": "Go away", "weight": 0}]}]) == [([ASKED], None)]


@pytest.mark.parametrize(
    "turn", [{"from": "function_call", "value": "{}"}, {"role": "model", "parts": [{"functionCall": {"name": "f"}}]}]
)
def test_a_chat_that_cannot_be_read_is_refused_where_it_would_show_its_answer(turn):
    with pytest.raises(InputError, match="row 1: turn 2 of the conversation"):
        Dataset([{"contents": [GEMINI[0], turn, GEMINI[1]]}])


@pytest.mark.parametrize("cell", [[{"type": "user", "value": "ada"}], [{"order": 1, "parts": [{"text": "bolt"}]}]])
def test_json_that_only_resembles_a_chat_stays_text(cell):
    assert read([{"input": cell, "label": "x"}]) == [(json.dumps(cell), "x")]


def test_alpacas_instruction_is_part_of_the_task_and_its_input_may_be_empty():
    rows = [
        {"instruction": "Add", "input": "1 2", "output": "3"},
        {"instruction": "Greet", "input": "", "output": "Hi"},
    ]
    assert read(rows) == [({"instruction": "Add", "input": "1 2"}, "3"), ({"instruction": "Greet"}, "Hi")]
    assert read([{"input": "1 2", "instruction": "Add"}]) == [("1 2", "Add")]


def test_dollys_category_is_not_taken_for_the_answer_in_silence(account):
    said = account([{"instruction": "Greet", "context": "", "response": "Hi", "category": "chat"}])
    assert "Input: instruction, context" in said
    assert "but response could be" in said


@pytest.mark.parametrize(("answer", "reward"), [("Danke", 1), ("Danke, Thanks", 0), ("Bitte", 0)])
def test_an_answer_must_pass_each_numbered_assertion(make, answer, reward):
    model = ScriptedModel(answer)
    assert make(model=model).run(PROMPTFOO[:1]).mean_reward == reward
    assert "German" in model.requests[0].prompt


def test_memory_learns_only_what_an_assertion_gives_away():
    assert [answer for _, answer in Dataset(PROMPTFOO).to_learn()] == ["Merci"]


@pytest.mark.parametrize(
    "checks",
    [{"__expected1": "contains:a", "__expected2": "llm-rubric:Kind"}, {"assert": [{"type": "equals", "value": "a"}]}],
)
def test_assertions_that_are_not_read_are_refused(account, checks):
    with pytest.raises(InputError, match="`scorer`"):
        account([{"text": "Hi"} | checks])


def test_a_score_and_a_comment_are_found_inside_feedback():
    feedback = [None, {"score": 0, "comment": "Rude"}, {"score": 1}]
    examples = Dataset([{"input": "Hi", "output": "Yo", "feedback": one} for one in feedback]).examples()
    verdicts = [(example.expected, example.wrong, example.note) for example in examples]
    assert verdicts == [(None, None, None), (None, "Yo", "Rude"), ("Yo", None, None)]


@pytest.mark.parametrize(
    ("cells", "said"),
    [
        ({"expected": ["USA", "US"]}, "Scorer: any, as each list holds the accepted answers"),
        ({"output": "x", "ok": "yes"}, "If ok judges the answers, name it with --score"),
        ({"completion": "x", "label": "yes"}, "give --expected completion --score label"),
        ({"choices": ["a", "b"], "answer": 0}, "the model is not shown `choices`"),
        ({"category": "Law", "Best Answer": "x"}, "`category` is taken as the answer, but Best Answer could be"),
        ({"text": [{"role": "customer", "content": "Hi"}, GEMINI[1]]}, "is shown the assistant's last turn"),
        ({"text": {"ticket": "x", "correct_label": "y"}}, "the model is shown `text.correct_label`"),
    ],
)
def test_the_account_names_what_may_be_misread(account, cells, said):
    other = {name: "no" if cell == "yes" else cell for name, cell in cells.items()}
    assert said in account([{"text": "One"} | cells, {"text": "Two"} | other])


@pytest.mark.slow
@pytest.mark.parametrize("suffix", [".csv", ".jsonl"])
@pytest.mark.parametrize(
    "rows",
    [
        [{"contents": GEMINI}],
        [{"prompt": "Hi", "completion": "Hello"}],
        [{"question": "Hi", "answer": "No", "score": 0}, {"question": "Ho", "answer": "Yes", "score": 1}],
        PROMPTFOO,
    ],
)
def test_exported_answers_are_read_as_their_data_was(make, safla, rows, suffix):
    make(model=ScriptedModel("Wrong")).run(saved(*rows, name="data.jsonl"))
    safla("export", "answers", "-o", f"out{suffix}")
    assert read(f"out{suffix}") == read(rows)
    assert Dataset(f"out{suffix}").scoring == Dataset(rows).scoring


@pytest.mark.slow
def test_in_exported_answers_a_persons_verdict_counts_beside_the_datas_answer(safla):
    rows = [{"text": text, "ideal": ideal} for text, ideal in [("A", "a"), ("B", "b"), ("C", None), ("D", None)]]
    safla("run", saved(*rows), WORDS, "-o", "out.jsonl")
    verdicts = [{"correction": "z"}, {"score": 0}, {"score": 1}, {}]
    exported = [json.loads(line) | {"answer": "x"} for line in Path("out.jsonl").read_text().splitlines()]
    with Path("marked.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, exported[0])
        writer.writeheader()
        writer.writerows(row | verdict for row, verdict in zip(exported, verdicts, strict=True))
    examples = Dataset("marked.csv").examples()
    assert [(one.expected, one.wrong) for one in examples] == [("z", None), ("b", "x"), ("x", None), (None, None)]
