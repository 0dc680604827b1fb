"""Our own parsers, given mangled input: each reads it, or refuses it in its own words.

The seed is fixed. For a longer search, set FUZZ_ROUNDS and FUZZ_SEED.
"""

import io
import json
import os
import random
import zipfile
from contextlib import suppress
from pathlib import Path

import pytest

from safla import Dataset, InputError
from safla.config import loopfile
from safla.config.checks import Check
from safla.environments import conventions
from safla.environments.numbers import find_numbers
from safla.environments.scorers import SCORERS
from safla.files.writing import write_rows
from safla.learning.answers import key
from safla.models import replies, tool_replies
from safla.models.answer_form import Form
from safla.models.drafts import Draft
from safla.models.protocol import Reply, Unusable
from safla.records import codec
from safla.service import lesson_files, policy_files
from safla.service.periods import period_between
from safla.tools.calculator import calculator
from safla.tools.definition import ToolError

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "60"))
SEED = os.environ.get("FUZZ_SEED", "0")

pytestmark = pytest.mark.filterwarnings("ignore")

PIECES = [*"{}[]()\"'`,:;.=|\\/-+*%^#<> \t\n\r\0", "\ud83d", "\ufeff", "é", "²", "٣", "\\ud83d", "\\u0000", "[" * 2000]
PIECES += ["null", "true", "NaN", "1e999", "-1", "0", "9" * 400, "9" * 5000, "[]", "{}", '""', "```", "</think>"]
VALUES = [
    None,
    True,
    -1,
    1.5,
    1e308,
    10**400,
    "",
    "x",
    "\ud83d",
    "\0",
    "a{99999999999999999999}",
    [],
    [[]],
    {},
    {"a": 1},
]


def mangled(text, rng):
    """Text that is JSON mostly stays JSON, so that the checks behind the decoder are reached."""
    with suppress(ValueError):
        if isinstance(value := json.loads(text), dict | list) and rng.random() < 0.6:
            return json.dumps(with_another_value(value, rng))
    for _ in range(rng.randint(1, 3)):
        start = rng.randrange(len(text) + 1)
        end = start + rng.choice([0, 0, 1, 3, 10])
        text = text[:start] + rng.choice(["", text[start:end] * 3, rng.choice(PIECES), rng.choice(PIECES)]) + text[end:]
    return text


def with_another_value(value, rng):
    if not value or not isinstance(value, dict | list) or rng.random() < 0.15:
        return rng.choice(VALUES)
    place = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    value[place] = with_another_value(value[place], rng)
    return value


def read_reply(text):
    reply = Reply(text, 1, 1)
    forms = [
        Form(),
        Form(["cards", "fees"]),
        Form(["cards", "fees"], multi_label=True),
        Form(schema={"type": "object"}),
    ]
    for form in forms:
        with suppress(Unusable):
            codec.dumps(vars(replies.proposal(reply, form)))
    for read in (replies.reflection, replies.grade):
        with suppress(Unusable):
            read(reply)
    codec.dumps(vars(tool_replies.proposal(reply, Form(tools=[{"name": "add", "parameters": {}}]))))


def read_draft(text):
    draft = Draft(expects_json=False)
    step = len(text) // 20 + 1
    for start in range(0, len(text), step):
        assert isinstance(draft.extend(text[start : start + step]), str)


def read_check(text):
    assert isinstance(Check(text).holds({"value": 7, "name": "x", "items": [1, 2], "row": {"a": None}}), bool)


def read_expected(text):
    for name, scorer in SCORERS.items():
        conventions.answer_to_learn(text, name)
        for pair in ((text, "72"), ("72", text), (text, text)):
            with suppress(InputError):
                assert 0 <= scorer(*pair) <= 1


def in_a_file(name, read):
    def write_and_read(text):
        Path(name).write_bytes(text.encode(errors="surrogatepass"))
        read(Path(name))

    return write_and_read


def read_rows(path):
    dataset = Dataset(path)
    assert dataset.start(dataset.size - 1).text


def read_loop_file(path):
    loopfile.validate(loopfile.read(path))


REPLIES = [
    '{"rationale": "It is lost.", "answer": "cards", "confidence": "90%"}',
    '<think>Hm.</think>\n```json\n{"answer": ["cards", "fees"]}\n```',
    '{"answer": "{\\"total\\": 1}"}',
    '{"critique": "Wrong.", "lesson": "Do better.", "only_like": [1], "score": 0.5}',
    '{"calls": [{"name": "add", "args": {"a": 1}}], "plan": ["Add."], "sources": ["a"], "findings": [{"text": "x"}]}',
    'I will add.\n<tool_call>{"name": "add", "arguments": {"a": 1}}</tool_call>',
]
EXPECTED = [
    "-1,234.50 million",
    "(1 234,5)",
    "1/3%",
    "2e-3",
    "So \\boxed{\\frac{1}{2}}.",
    "Work.\n#### 72",
    "['a' 'b']",
]
EXPECTED += ["['a' 'b']", "not-icontains:danke", "regex:a{2}(b|c)", "is-json", '{"text": ["a"], "answer_start": [1]}']
JSON_ROWS = [
    '[{"text": "lost card", "label": "cards", "score": 1}, {"text": {"a": 1}, "label": ["fees"]}]',
    '{"messages": [{"role": "user", "content": [{"type": "text", "text": "Hi"}]}, '
    '{"role": "assistant", "content": "A"}]}',
    '{"conversations": [{"from": "human", "value": "Hi"}, {"from": "gpt", "value": "A"}]}',
    '{"data": [{"paragraphs": [{"context": "c", "qas": [{"question": "q", "answers": [{"text": "a"}]}]}]}]}',
    '{"input": "a", "output": "b", "score": 0, "note": "No."}\n{"input": "c", "output": "d", "score": 1}\n',
]
LOOP = {
    "goals": ["Count.", {"id": "top", "description": "Reach it.", "check": "value > 1"}],
    "answer_schema": {"$schema": "https://json-schema.org/draft/2020-12/schema", "properties": {"a": {"pattern": "b"}}},
    "environment": {
        "kind": "tools",
        "task": "Add.",
        "workspace": "work",
        "mcp_servers": [{"name": "a", "command": "b"}],
    },
    "models": {"policy": ["a", {"name": "b"}], "extra": {"extra_body": {"seed": 1}}},
    "learning": {"private_fields": ["a"]},
    "safety": {"deny_patterns": ["a+"], "rate_limits": {"a": 1}},
}
LESSONS = [{"text": "Be brief.", "status": "active", "only_like": ["a"], "radius": 0.5, "interval": [0, 1], "pairs": 1}]
POLICY = {"safla_policy": 1, "lessons": LESSONS, "choices": ["a"], "corrections": [{"task": "b", "expected": "a"}]}
CHECKS = ["value / 2 >= abs(-1) and name in ['x']", "max(items) % 2 == items[-1] or row.a"]
CSV_FILES = ['Title\n\ntext,label\n"a, b",x\nc,y\n', "sep=;\ntext;label\na;1"]
PARSERS = {
    "replies": (read_reply, Unusable, REPLIES),
    "drafts": (read_draft, (), REPLIES),
    "checks": (
        read_check,
        InputError,
        CHECKS,
    ),
    "calculator": (calculator, ToolError, ["2^10 * (1,000 - 5%) / 3", "round(sqrt(2), 3) + log(8, 2) // max(1, pi)"]),
    "numbers": (find_numbers, (), EXPECTED),
    "conventions": (read_expected, (), EXPECTED),
    "times": (lambda text: period_between(text, "1m"), InputError, ["7.5d", "0001-01-01", "2026-03-01T09:00+01:00"]),
    "--set": (lambda text: loopfile.overrides([text]), InputError, ["a.b=['c', {d = 1}]", 'environment.path="~/a"']),
    "csv": (
        in_a_file("rows.csv", read_rows),
        InputError,
        CSV_FILES,
    ),
    "json rows": (in_a_file("rows.json", read_rows), InputError, JSON_ROWS),
    "toml": (in_a_file("a.toml", read_loop_file), InputError, ['choices = ["a"]\n[environment]\npath = "a.csv"\n']),
    "json loop": (in_a_file("a.json", read_loop_file), InputError, [json.dumps(LOOP)]),
    "lessons": (in_a_file("a.json", lesson_files.read), InputError, [json.dumps({"lessons": LESSONS})]),
    "policy": (in_a_file("a.json", policy_files.read), InputError, [json.dumps(POLICY)]),
}


@pytest.mark.parametrize("name", PARSERS)
def test_mangled_text_is_read_or_refused(name):
    parse, refusal, samples = PARSERS[name]
    rng = random.Random(f"{name} {SEED}")
    crashes = {}
    for _ in range(ROUNDS):
        text = mangled(rng.choice(samples), rng)
        try:
            with suppress(refusal):
                parse(text)
        except Exception as error:
            crashes[f"{error!r:.80}"] = f"{text!a:.600}"
    assert not crashes, "\n".join(f"{error} on {text}" for error, text in crashes.items())


def with_a_mangled_part(workbook, rng):
    packed = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(workbook)) as source, zipfile.ZipFile(packed, "w") as target:
        chosen = rng.choice([name for name in source.namelist() if "sheet" in name or "workbook" in name])
        for name in source.namelist():
            text = source.read(name).decode()
            target.writestr(name, (mangled(text, rng) if name == chosen else text).encode(errors="replace"))
    return packed.getvalue()


@pytest.mark.parametrize("name", ["rows.xlsx", pytest.param("rows.parquet", marks=pytest.mark.slow), "rows.tsv"])
def test_a_damaged_file_is_read_or_refused(name):
    path = Path(name)
    rows = [{"text": "lost card", "label": "cards"}, {"text": "café", "label": "7"}]
    if path.suffix == ".parquet":
        import pyarrow.parquet

        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path)
    else:
        write_rows(path, ["text", "label"], rows)
    whole = path.read_bytes()
    rng = random.Random(f"{name} {SEED}")
    refused = 0
    for _ in range(ROUNDS // 4):
        damaged = bytearray(whole)
        for _ in range(3):
            damaged[rng.randrange(len(damaged))] = rng.randrange(256)
        path.write_bytes(with_a_mangled_part(whole, rng) if path.suffix == ".xlsx" and rng.random() < 0.5 else damaged)
        try:
            read_rows(path)
        except InputError:
            refused += 1
    assert refused


def test_input_that_would_take_hours_is_dealt_with_at_once():
    assert replies.end_of_unannounced_thinking("`</think>` " * 90_000) is None
    assert key("a" + "\u0301\u0316" * 400_000).startswith("á")
    assert find_numbers("7" * 999_999) == []
    Path("a.toml").write_text("a." * 400_000 + "a = 1")
    with pytest.raises(InputError, match="nested over 64"):
        loopfile.read(Path("a.toml"))
