import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from worlds import WORDS, model, tickets, write_csv

RESULT_KEYS = {
    "run_id",
    "status",
    "stop_reason",
    "iterations",
    "mean_reward",
    "model_calls",
    "tokens",
    "cost_usd",
    "alerts",
}


@pytest.mark.slow
def test_the_demo_shows_reward_rising_with_real_embeddings_beside_a_users_own_graph_py():
    for name in ("graph.py", "nodes.py"):
        Path(name).write_text("raise SystemExit('the wrong module was imported')")
    script = "import sys; from safla.cli import main\ntry: main()\nfinally: assert 'litellm' not in sys.modules"
    done = subprocess.run([sys.executable, "-c", script, "demo"], capture_output=True, text=True, check=True)
    shares = [int(line.split("%")[0].split()[-1]) for line in done.stdout.splitlines() if line.endswith("% right")]
    assert shares[0] < 60 < 85 <= shares[-1]
    assert not Path(".safla").exists()


def test_init_writes_a_project_that_runs_and_overwrites_nothing(safla):
    safla("init", "project")
    assert (
        safla("run", "project/safla.toml", WORDS, "--set", "budget.max_iterations=5", "--json", code=3).json[
            "iterations"
        ]
        == 5
    )
    assert "exists already" in safla("init", "project", code=2).stderr


def test_runs_and_show_agree_with_the_run(safla, monkeypatch):
    monkeypatch.setenv("SAFLA_DB", "elsewhere.db")
    assert safla("runs", "--json").json == []
    first = safla("run", write_csv("a.csv", tickets(3)), WORDS, "--json").json
    second = safla("run", write_csv("b.csv", tickets(4)), WORDS, "--json").json
    assert set(first) >= RESULT_KEYS
    assert safla("runs", "--json").json == [second, first]
    assert safla("show", "--json").json == second == safla("resume", "--json").json
    assert safla("show", first["run_id"][:6], "--json").json == first
    assert first["run_id"] in safla("runs").stdout
    assert "There is no run 'nope'" in safla("show", "nope", code=2).stderr
    assert not Path(".safla").exists()


def test_bad_input_is_one_line_and_exit_code_2(safla):
    for arguments in (
        ["run", "missing.csv"],
        ["run", "missing.toml"],
        ["show"],
        ["run", "x.csv", "--set", "oops"],
        ["lessons"],
    ):
        [line] = [line for line in safla(*arguments, code=2).stderr.splitlines() if "Lessons need" not in line]
        assert line.startswith("Error: ")


def test_ask_and_feedback_need_no_loop_file(safla):
    first = safla("ask", "my card is lost", WORDS, "--json").json
    assert first["text"] == ""
    assert (
        safla("feedback", first["id"], "--score", "0", "--expected", "cards", "--note", "Cards.", "--json").json[
            "score"
        ]
        == 0
    )
    second = safla("ask", "-", input="my card is stolen")
    assert (second.stdout, second.stderr[:4]) == ("cards\n", "id: ")
    assert "cards" in safla("advise", "my card").stdout
    assert "from 0 to 1" in safla("feedback", first["id"], "--score", "5", code=2).stderr
    assert safla("performance", "--json").json["negative_rate"] == 1
    assert "Improvement" in safla("performance").stdout
    assert safla("learn", "--json").json["status"] == "finished"
    assert safla("remember", write_csv("history.csv", tickets(5)), "--json").json == {"cases": 5}
    assert safla("forget", first["id"], "--json").json["cases"] == [first["id"]]


def test_lessons_are_managed_from_the_command_line(safla):
    safla("teach", "Be brief.", WORDS, "--db", "a.db")
    safla("lessons", "--db", "a.db", "add", "Be kind.", "--trial")
    safla("lessons", "pin", "L2", "--db", "a.db")
    safla("lessons", "retire", "1", "--db", "a.db")
    listed = safla("lessons", "--db", "a.db", "--json").json
    assert [(one["id"], one["text"], one["status"]) for one in listed] == [
        ("L1", "Be brief.", "retired"),
        ("L2", "Be kind.", "pinned"),
    ]
    assert safla("lessons", "diff", "1", "--db", "a.db").stdout == "- L1  Be brief.\n+ L2  Be kind.\n"
    assert safla("lessons", "rollback", "2", "--db", "a.db").stdout == "+ L1  Be brief.\n"
    assert len(safla("lessons", "versions", "--db", "a.db", "--json").json) == 4
    assert "retired by a person" in safla("lessons", "show", "L1", "--db", "a.db").stdout
    safla("lessons", "export", "lessons.json", "--db", "a.db")
    assert len(json.loads(Path("lessons.json").read_text())["lessons"]) == 2
    assert [one["status"] for one in safla("lessons", "import", "lessons.json", WORDS, "--json").json] == [
        "pinned",
        "pinned",
    ]


def test_text_cannot_steer_the_terminal(safla):
    safla("teach", "[red]Be[/red] \x1b[2Jbrief :smile:", WORDS)
    assert "[red]Be[/red] \\u001b[2Jbrief :smile:" in safla("lessons").stdout


def test_compare_counts_actions_that_differ_only_in_case(make, safla):
    rows = [{"text": "Who sent the invoice?", "label": "ACME Ltd"}]
    first = make(name="first", model=model("acme ltd")).run(rows)
    second = make(name="second", model=model("ACME Ltd")).run(rows)
    compared = safla("compare", first.run_id, second.run_id, "--json").json
    assert [difference["actions"] for difference in compared["differences"]] == [["acme ltd", "ACME Ltd"]]
    assert "Then 1 actions differ." in safla("compare", first.run_id, second.run_id).stdout


@pytest.mark.parametrize(("task", "exact"), [("Who is ACME?", False), ("Who is acme?", True)])
def test_a_prompt_is_not_exact_where_redaction_changed_only_the_case_of_the_task(make, safla, task, exact):
    agent = make(model=model("a customer"), redact=lambda text: text.replace("ACME", "acme"))
    agent.run([{"text": task, "label": "a customer"}])
    assert safla("show", "--at", 1, "--json").json["prompt"]["exact"] is exact
    assert ("Prompt (not exact" not in safla("show", "--at", 1).stdout) is exact


def test_history_keeps_the_keys_of_an_action_in_their_order(make, safla):
    reply = {"rationale": "Because.", "answer": {"to": "b", "from": "a"}, "confidence": 0.9}
    make(model=model(reply), answer_schema={"type": "object"}).ask("Who wrote to whom?")
    assert '{"to": "b", "from": "a"}' in safla("history").stdout


@pytest.mark.parametrize("command", [["resume"], ["fork", "--at", 1]], ids=["resume", "fork"])
def test_set_cannot_change_the_environment_of_a_run_that_has_begun(safla, command):
    safla("run", write_csv("a.csv", tickets(3)), WORDS, "--set", "budget.max_iterations=1", code=3)
    assert "cannot change the environment" in safla(*command, "--set", "environment.reveal=false", code=2).stderr


@pytest.mark.parametrize(
    ("typed", "code", "action"),
    [("A\n", 0, "cards"), ('edit\nnot JSON\n"loans"\n', 0, "loans"), ("later\n", 4, None), ("", 4, None)],
    ids=["approve", "edit", "later", "end of input"],
)
def test_a_person_at_the_terminal_is_asked_about_a_waiting_action(safla, monkeypatch, typed, code, action):
    monkeypatch.setattr("safla.cli.driving.sys", SimpleNamespace(stdin=SimpleNamespace(isatty=lambda: True)))
    data = write_csv("default.csv", [{"text": "my card is lost", "label": "cards"}])
    safla("remember", data, WORDS)
    asked = safla("run", data, WORDS, "--set", 'safety.ask=["answer"]', input=typed, code=code)
    assert "Needs approval" in asked.stderr
    assert [step["action"] for step in safla("history", "--json").json] == ([action] if action else [])
