import json
import sys

import pytest
from openai_server import OpenAIServer, Response
from worlds import WORDS, prompts, shouting, stored_bytes, write_csv

from safla import Dataset, InputError, ModelError
from safla.models.protocol import Refused
from safla.testing import ScriptedModel

PRESENT = "Repeat the word."
BETTER = "Shout the word."
NO_CASES = {"cases": False, "lessons": False}


def writer(*drafts):
    """Answers rightly only when told to shout, and writes these drafts in turn. The last one repeats."""
    waiting = list(drafts or [BETTER])

    def script(request):
        if request.role == "policy":
            told = "Shout" in request.messages[0]["content"]
            return {"answer": f"{request.task.upper()}!" if told else request.task}
        draft = waiting.pop(0) if len(waiting) > 1 else waiting[0]
        draft = draft(request) if callable(draft) else draft
        return {"critique": "Too quiet.", "instructions": draft} if isinstance(draft, str) else draft

    return ScriptedModel(script)


@pytest.fixture
def quiet(make):
    return lambda scripted, **settings: make(PRESENT, model=scripted, **{"learning": NO_CASES} | settings)


def asked_until_last_draft(scripted):
    last = max(place for place, request in enumerate(scripted.requests) if request.role == "reflector")
    return {request.task for request in scripted.requests[:last] if request.role == "policy"}


def test_better_instructions_pass_on_rows_that_their_writer_never_saw_and_wait_for_promote(quiet):
    scripted = writer()
    agent = quiet(scripted)
    rows = shouting(40)
    agent.remember(rows)

    candidate = agent.improve(rows + rows)

    assert (candidate.kind, candidate.status, candidate.text) == ("instructions", "passed", BETTER)
    assert agent.result().model_calls == scripted.calls
    dueled = {request.task for request in scripted.requests[-2 * candidate.labels :]}
    assert len(dueled) == candidate.labels
    assert not dueled & asked_until_last_draft(scripted)
    assert agent.ask("hello").text == "hello"
    agent.promote(candidate.id)
    assert agent.ask("hello").text == "HELLO!"


def test_instructions_that_only_fit_their_examples_do_not_pass(quiet):
    known = set()

    def script(request):
        if request.role == "reflector":
            return {"critique": "c", "instructions": "Recall."}
        is_search = not agent.candidates()
        if is_search:
            known.add(request.task)
        recalls = "Recall" in request.prompt and request.task in known
        return {"answer": f"{request.task.upper()}!" if recalls else request.task}

    agent = quiet(ScriptedModel(script))
    rows = shouting(30)
    agent.remember(rows)
    candidate = agent.improve(rows)
    assert candidate.status != "passed"
    assert not candidate.effect


def test_the_search_goes_on_past_a_useless_draft(quiet):
    assert quiet(writer("Whisper the word.", BETTER)).improve(shouting(30)).text == BETTER


def test_without_the_extra_there_is_one_draft_and_a_hint(quiet, monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "gepa", None)
    scripted = writer()
    assert quiet(scripted).improve(shouting(30)).status == "passed"
    assert len(prompts(scripted, "reflector")) == 1
    assert "safla-graph[gepa]" in caplog.text


def test_complaints_in_the_ledger_are_enough_unless_they_were_withdrawn_held_or_another_tenants(quiet):
    scripted = writer()
    agent = quiet(scripted)
    answers = [agent.ask(f"word{number}") for number in range(8)]
    agent.feedback(answers[0].id, 0, note="Louder, please.")
    agent.feedback(answers[1].id, 0, note="A mistaken remark.")
    agent.withdraw(answers[1].id)
    agent.feedback(answers[2].id, 0, note="A stranger's remark.", trusted=False)
    agent.feedback(agent.ask("theirs", scope="other").id, 0, note="A tenant's remark.")

    candidate = agent.improve()

    (prompt,) = prompts(scripted, "reflector")
    assert "Louder, please." in prompt
    assert "remark" not in prompt
    assert (candidate.status, candidate.text) == ("trial", BETTER)
    dueled = {request.task for request in scripted.requests if BETTER in request.prompt}
    assert dueled
    assert "word0" not in dueled


def test_a_ledger_with_a_label_on_every_answer_keeps_failures_for_the_duels(quiet):
    agent = quiet(writer(), learning=NO_CASES | {"scorer": "exact"})
    for row in shouting(24):
        agent.feedback(agent.ask(row["text"]).id, 0, expected=row["label"])
    assert agent.improve().status == "passed"


def test_a_draft_that_copies_an_example_is_refused_and_its_writer_is_told(quiet, caplog):
    rows = [{"text": f"ann{number}@example.org", "label": f"ANN{number}@EXAMPLE.ORG!"} for number in range(8)]

    def copy(request):
        return f"Shout, as for {next(row['text'] for row in rows if row['text'] in request.prompt)}."

    stubborn = quiet(writer(copy))
    assert stubborn.improve(rows) is None
    assert "copies an identifier" in caplog.text
    assert (stubborn.candidates(), stubborn.result().status) == ([], "finished")

    scripted = writer(copy, BETTER)
    assert quiet(scripted).improve(rows).text == BETTER
    assert "were refused" in prompts(scripted, "reflector")[1]


def test_neither_the_writer_nor_the_database_gets_what_redaction_hides(quiet, db):
    scripted = writer()
    rows = [{"text": f"{row['text']} secret", "label": row["label"]} for row in shouting(8)]
    assert quiet(scripted, redact=lambda text: text.replace(" secret", "")).improve(rows)
    assert not any("secret" in request.prompt for request in scripted.requests)
    assert b"secret" not in stored_bytes(db)


@pytest.mark.parametrize("calls", [1, 7, 16, 40])
def test_the_budget_binds_the_search_and_the_duels_together(quiet, calls):
    scripted = writer()
    agent = quiet(scripted)
    agent.improve(shouting(60), budget={"max_model_calls": calls})
    assert 0 < agent.result().model_calls == scripted.calls <= calls


def test_a_judge_is_metered_too(quiet):
    drafts = writer()
    grade = {"reason": "r", "score": 0}
    scripted = ScriptedModel(lambda request: grade if request.role == "judge" else drafts.complete(request))
    agent = quiet(scripted)
    assert agent.improve(Dataset(shouting(8), scorer="judge")).text == BETTER
    assert prompts(scripted, "judge")
    assert agent.result().model_calls == scripted.calls


def test_a_reflector_that_is_down_stops_the_search_at_once(quiet):
    scripted = writer(Refused("No key."))
    agent = quiet(scripted)
    with pytest.raises(ModelError, match="No key"):
        agent.improve(shouting(60))
    assert scripted.requests[-1].role == "reflector"
    assert len(prompts(scripted, "reflector")) == 1
    assert (agent.result().status, agent.result().stop_reason) == ("failed", "model_error")


def test_instructions_that_make_no_mistake_are_left_alone(make, caplog):
    agent = make(BETTER, model=writer(), learning=NO_CASES)
    assert agent.improve(shouting(30)) is None
    assert "every example right" in caplog.text
    assert "word" not in agent.advise("word1").text


@pytest.mark.parametrize("reply", [BETTER, f"```\n{BETTER}\n```", json.dumps({"critique": "c", "lesson": BETTER})])
def test_a_reply_that_ignores_the_schema_is_still_read(quiet, reply):
    assert quiet(writer(), reflector=ScriptedModel(reply)).improve(shouting(4)).text.endswith(BETTER)


@pytest.mark.parametrize(
    ("settings", "data", "message"),
    [
        ({}, None, "no failures or notes"),
        ({}, shouting(3), "at least 4 different tasks"),
        ({"learning": {"enabled": False}}, shouting(8), "frozen"),
        ({"environment": {"kind": "counter"}}, shouting(8), "only the agent's environment"),
    ],
)
def test_what_cannot_work_is_refused_before_any_call(quiet, settings, data, message):
    scripted = writer()
    with pytest.raises(InputError, match=message):
        quiet(scripted, **settings).improve(data)
    assert scripted.calls == 0


@pytest.mark.slow
def test_one_command_goes_from_a_file_to_a_verdict(safla):
    def respond(body):
        prompt = json.dumps(body["messages"])
        if "You rewrite" in prompt:
            return json.dumps({"critique": "Too quiet.", "instructions": BETTER})
        return f"{body['messages'][-1]['content'].upper()}!" if "Shout" in prompt else "no idea"

    data = write_csv("shout.csv", shouting(24))
    with OpenAIServer(respond) as server:
        settings = [f"instructions={PRESENT}", "learning.cases=false"]
        flags = ["--model", "openai/m", "--api-base", server.url, WORDS, *(f"--set={pair}" for pair in settings)]
        shown = safla("improve", data, "--input", "1", *flags)
        assert "Scorer: exact" in shown.stderr
        assert BETTER in shown.stdout
        assert "safla promote C1" in shown.stderr
        safla("promote", "C1")
        again = safla("improve", data, "--json", code=3).json
    assert (again["candidate"], again["reason"]) == (None, "The present instructions got every example right.")


@pytest.mark.slow
@pytest.mark.parametrize("rows", [8, 24], ids=["one draft", "a search"])
def test_a_model_with_no_usable_reply_fails_the_command_and_says_why(safla, rows):
    draft = json.dumps({"critique": "Too quiet.", "instructions": BETTER})
    cut_off = Response("", finish_reason="length")
    with OpenAIServer(lambda body: draft if "You rewrite" in json.dumps(body["messages"]) else cut_off) as server:
        flags = ["--model", "openai/m", "--api-base", server.url, WORDS, f"--set=instructions={PRESENT}"]
        failed = safla("improve", write_csv("shout.csv", shouting(rows)), *flags, code=1)
    assert "Error: No reply of the model was usable. The last: openai/m: the reply was cut off" in failed.stderr
