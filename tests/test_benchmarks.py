"""The comparisons run from end to end, and resume from their cache. The model is scripted."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from openai_server import OpenAIServer
from worlds import ROOT, shouting, tickets, topic, write_csv

pytestmark = pytest.mark.slow


def tables(script, server, *options):
    model = ["--model", "openai/m", "--api-base", server.url, "--jobs", "2"]
    command = [sys.executable, ROOT / "benchmarks" / script, "data", *model, *options]
    lines = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()
    rows = [[cell.strip() for cell in line.strip("|").split("|")] for line in lines if line.startswith("| ")]
    return {name: cells for name, *cells in rows}


def test_improve_is_tested_before_and_after():
    def respond(body):
        prompt = json.dumps(body["messages"])
        if "You rewrite" in prompt:
            return json.dumps({"critique": "Too quiet.", "instructions": "Shout the word."})
        return body["messages"][-1]["content"].upper() if "Shout" in prompt else "no idea"

    Path("data").mkdir()
    write_csv("data/shout.csv", shouting(100))
    with OpenAIServer(respond) as server:
        cells = tables("improve.py", server, "--tasks", "shout")["shout"]
    assert (cells[:2], cells[5]) == (["Shout the word.", "passed"], "0 → 20 of 20")


def test_gepa_gets_as_many_calls_as_safla_and_a_second_pass_asks_nothing():
    def respond(body):
        prompt = json.dumps(body["messages"])
        if "write a new instruction" in prompt:
            return "```\nShout the word.\n```"
        if "find the rule" in prompt:
            return json.dumps({"critique": "Too quiet.", "lesson": "Shout the word."})
        return body["messages"][-1]["content"].upper() if "Shout" in prompt else "no idea"

    Path("data").mkdir()
    write_csv("data/shout.csv", shouting(100))
    with OpenAIServer(respond) as server:
        cells_of = tables("hidden_rules.py", server, "--each-lesson")
        asked = len(server.requests)
        assert tables("hidden_rules.py", server, "--each-lesson") == cells_of
        assert len(server.requests) == asked
    assert [cells_of[name][0] for name in ("SAFLA", "SAFLA, cases off", "GEPA", "No learning")] == [
        "20",
        "20",
        "20",
        "0",
    ]
    assert 0 <= int(cells_of["GEPA"][4]) - int(cells_of["SAFLA, cases off"][4]) < 30
    assert cells_of["No learning"][2] == "+100.0 (+100.0 to +100.0)"


def test_each_method_on_a_stream_sees_only_what_it_was_told():
    def respond(body):
        if "find the rule" in body["messages"][0]["content"]:
            return json.dumps({"critique": "None.", "lesson": None})
        *earlier, last = body["messages"][1:]
        told = {json.loads(turn["content"])["answer"] for turn in earlier[1::2]}
        # The records of similar tasks stand before the task itself.
        label = topic(last["content"].splitlines()[-1])
        return json.dumps({"answer": label if label in told else "cards"})

    Path("data").mkdir()
    rows = tickets(40)
    write_csv("data/test.csv", rows)
    with OpenAIServer(respond) as server:
        cells_of = tables("compare_banking.py", server)
    right = {name: float(cells[0].partition("%")[0]) for name, cells in cells_of.items() if "%" in cells[0]}
    assert right["No learning"] == right["Self-StreamICL"] == 2.5 * sum(row["label"] == "cards" for row in rows)
    assert right["Retrieval of 5 labelled cases"] > 75
    assert cells_of["Retrieval of 5 labelled cases"][2] == "40"


def test_the_server_fails_no_request_and_loses_no_feedback_across_a_restart():
    command = [sys.executable, ROOT / "benchmarks" / "serving.py", "--seconds=8", "--short-seconds=1", "--clients=16"]
    report = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    assert "Failures: none" in report
    assert "in which 16 requests were refused and tried again" in report
    assert "| Feedback | 0 |" not in report
