"""Reading the working folder's database and commands, and comparing what they give with a recording."""

import gzip
import json
import math
import re
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
from click.testing import CliRunner

from recording import cast
from safla.cli import cli

STORED = Path(__file__).parents[1] / "stored"
DB = ".safla/safla.db"
FOLDER = "/safla-project"
"""Stands for the working folder."""
TOLERANCE = 1e-6

RANDOM = {
    "id": r"(?<=case-)[0-9a-f]{12}",
    "uuid": r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}",
    "export": r"(?<=export/)[0-9a-f]{64}",
}
RANDOM_PART_OF_ANSWER_ID = r"(>-\d+)-[0-9a-f]{16}"
TIME = r"\d{4}-\d\d-\d\dT[\d:.]+\+00:00"


def load(path):
    return json.loads(gzip.decompress(path.read_bytes()))


def save(path, value):
    save_text(path, json.dumps(value, indent=1, ensure_ascii=False))


def save_text(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(text.encode(), mtime=0))


def neutral(text):
    return text.replace(str(Path.cwd()), FOLDER)


def command(*arguments):
    """What the command prints with --json, or its error."""
    result = CliRunner().invoke(cli, [*map(str, arguments), "--json"], catch_exceptions=False)
    if not result.stdout:
        return {"exit_code": result.exit_code}
    return json.loads(neutral(result.stdout))


def query(statement, *values):
    with closing(sqlite3.connect(DB)) as connection:
        connection.row_factory = sqlite3.Row
        rows = connection.execute(statement, values).fetchall()
    return [{name: _cell(value) for name, value in dict(row).items()} for row in rows]


def _cell(value):
    """A vector is stood for by its size and one projection, which can be compared within a tolerance."""
    if not isinstance(value, bytes):
        return value
    vector = np.frombuffer(value, dtype="<f4").astype(float)
    return {"size": len(vector), "projection": float(vector @ np.cos(np.arange(len(vector))))}


def last_entry():
    return query("SELECT coalesce(max(id), 0) AS id FROM safla_entries")[0]["id"]


def entries(after=0):
    rows = query("SELECT * FROM safla_entries WHERE id > ? ORDER BY id", after)
    for row in rows:
        row["data"] = json.loads(row["data"])
        row["text"] = row["text"] and json.loads(row["text"])
        if row["kind"] == "feedback" and row["data"].get("compared"):
            # This key ends in a hash of the other answer's id.
            row["key"] = row["key"].rpartition("/")[0]
    return rows


def transcript(play, after=0):
    """Plays something in the working folder, and gives all that it sent, stored and returned."""
    cast.requests.clear()
    returned = play()
    agents = query("SELECT name, embeddings, settings FROM safla_agents ORDER BY name")
    return normalised(
        {
            "entries": entries(after),
            "requests": cast.requests,
            "runs": query("SELECT * FROM safla_runs ORDER BY rowid"),
            "agents": [row | {"settings": _settings(row)} for row in agents],
            "returned": returned,
        }
    )


def _settings(agent_row):
    """Without the mark of the format that the agent was made in, which is no setting."""
    return {name: value for name, value in json.loads(agent_row["settings"]).items() if name != "format"}


def normalised(value):
    """As JSON, without times and paths. Random ids are numbered, so that it still shows which are the same."""
    text = neutral(json.dumps(value, default=vars))
    for number, run in enumerate(query("SELECT id, kind FROM safla_runs ORDER BY rowid"), 1):
        text = text.replace(run["id"], f"<{run['kind']} {number}>")
    text = re.sub(RANDOM_PART_OF_ANSWER_ID, r"\1", text)
    for name, pattern in RANDOM.items():
        for number, random_id in enumerate(dict.fromkeys(re.findall(pattern, text)), 1):
            text = text.replace(random_id, f"<{name} {number}>")
    text = re.sub(TIME, "<time>", text)
    return json.loads(re.sub(r'"seconds": [\d.e-]+', '"seconds": 0', text))


def differences(recorded, actual, place="", *, additions=False):
    """Each difference as a sentence, in order. With `additions`, a key that the recording lacks is none."""
    if isinstance(recorded, dict) and isinstance(actual, dict):
        yield from _key_differences(recorded, actual, place, additions)
    elif isinstance(recorded, list) and isinstance(actual, list):
        yield from _item_differences(recorded, actual, place, additions)
    elif not _same(recorded, actual):
        yield f"{place} differs:\n{_both(recorded, actual)}"


def _key_differences(recorded, actual, place, additions):
    for key, value in recorded.items():
        if key not in actual:
            yield f"{place}.{key} is gone. It was {_short(value)}"
        elif key != "interval" or value is None or actual[key] is None:
            # How an interval is estimated may improve, so only its presence is held.
            yield from differences(value, actual[key], f"{place}.{key}", additions=additions)
    if not additions:
        yield from (f"{place}.{key} is new: {_short(actual[key])}" for key in actual if key not in recorded)


def _item_differences(recorded, actual, place, additions):
    for index, (before, now) in enumerate(zip(recorded, actual, strict=False)):
        kind = f" {before['kind']}" if isinstance(before, dict) and "kind" in before else ""
        yield from differences(before, now, f"{place}[{index}{kind}]", additions=additions)
    if len(recorded) != len(actual):
        unmatched = recorded[len(actual) :] or actual[len(recorded) :]
        yield f"{place} had {len(recorded)} items and has {len(actual)}. The first unmatched: {_short(unmatched[0])}"


def _same(recorded, actual):
    if {type(recorded), type(actual)} <= {int, float}:
        return math.isclose(recorded, actual, rel_tol=0, abs_tol=TOLERANCE)
    return type(recorded) is type(actual) and recorded == actual


def _both(recorded, actual):
    """Both values, from just before where they part."""
    before, now = repr(recorded), repr(actual)
    parting = next((index for index, pair in enumerate(zip(before, now, strict=False)) if pair[0] != pair[1]), 0)
    start = max(parting - 60, 0)
    return f"  recorded: {before[start : start + 300]}\n  now:      {now[start : start + 300]}"


def _short(value):
    return repr(value)[:300]


def assert_same(recorded, actual, *, additions=False):
    __tracebackhide__ = True
    found = list(differences(recorded, actual, additions=additions))
    if found:
        raise AssertionError(f"{len(found)} differences from the recording. The first:\n{found[0]}")
