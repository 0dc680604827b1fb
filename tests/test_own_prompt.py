"""A prompt comes in from a file, and goes out with the proven lessons."""

import json
from pathlib import Path

import pytest
from openai_server import OpenAIServer
from worlds import WORDS, answer, call, model, prompts, tickets, worker

from safla import Agent, InputError, Tools


def write(name, text, encoding="utf-8"):
    path = Path(name)
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(text.encode(encoding))
    return path


@pytest.fixture
def loop():
    write("project/prompt.md", "From the file.\n")
    return write("project/triage.toml", 'instructions_file = "prompt.md"')


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_the_files_text_opens_the_system_prompt_however_it_was_saved(make, encoding):
    path = write("prompt.md", "# Routing\r\n\r\nCafé bills go to fees.\r\n", encoding)
    policy = model("fees")
    make("", instructions_file=path, model=policy).ask("a bill")
    assert policy.requests[0].messages[0]["content"].startswith("# Routing\n\nCafé bills go to fees.\n\n")


def test_a_loop_files_path_is_relative_to_it(safla, loop):
    write("prompt.md", "From the wrong folder.")
    assert safla("export", "prompt", "--loop", loop).stdout == "From the file.\n"


def test_a_later_layer_overrides_either_key_with_the_other(safla, loop, db):
    assert safla("export", "prompt", "--loop", loop, "--set", "instructions=Typed.").stdout == "Typed.\n"
    typed = write("typed.toml", 'instructions = "Typed."')
    by_file = safla("export", "prompt", "--loop", typed, "--set", "instructions_file=project/prompt.md")
    assert by_file.stdout == "From the file.\n"
    Path("project/prompt.md").unlink()
    with Agent.from_file(loop, db=db, instructions="Passed.") as agent:
        assert agent.export_prompt() == "Passed."


def test_both_keys_in_one_place_are_refused(safla, make, loop):
    both = write("project/both.toml", 'instructions = "Typed."\ninstructions_file = "prompt.md"')
    pairs = ["--set=instructions=Typed.", "--set=instructions_file=project/prompt.md"]
    for arguments in (["--loop", both], pairs, pairs[::-1]):
        assert "not both" in safla("ask", "x", *arguments, code=2).stderr
    with pytest.raises(InputError, match="not both"):
        make("Typed.", instructions_file="project/prompt.md")


@pytest.mark.parametrize(
    ("value", "problem"),
    [
        ("missing.md", "does not exist"),
        ("empty.md", "is empty"),
        (".", "is a folder"),
        ("prompt.pdf", "is not a text file"),
        ("long.md", "is over 1,000,000 characters"),
        (7, "must be the path"),
        ("", "must be the path"),
    ],
)
def test_a_file_that_holds_no_instructions_is_refused_by_the_settings_name(make, value, problem):
    write("empty.md", " \n")
    write("prompt.pdf", "%PDF-1.7")
    write("long.md", "x" * 1_000_001)
    with pytest.raises(InputError, match=f"`instructions_file`.*{problem}"):
        make("", instructions_file=value)


def test_stored_settings_follow_the_file_from_any_folder_and_outlive_it(safla, db, monkeypatch):
    path = write("project/prompt.md", "First.").resolve()
    with OpenAIServer(lambda body: body["messages"][0]["content"].split()[0]) as server:
        served = ["--model=m", f"--api-base={server.url}", "--set=models.rationale=false", WORDS]
        assert safla("ask", "a", "--set=instructions_file=project/prompt.md", *served).stdout == "First.\n"
        monkeypatch.chdir("project")
        path.write_text("Second.")
        assert safla("ask", "b", "--db", db).stdout == "Second.\n"
        path.unlink()
        without_file = safla("ask", "c", "--db", db)
    assert without_file.stdout == "Second.\n"
    assert "stored instructions are used" in without_file.stderr


def test_typed_instructions_end_the_following_of_a_file(safla):
    path = write("prompt.md", "First.")
    safla("advise", "a", WORDS, "--set=instructions_file=prompt.md")
    safla("advise", "b", "--set=instructions=Typed.")
    path.write_text("Second.")
    assert safla("export", "prompt").stdout == "Typed.\n"


def test_an_edit_is_a_version_that_a_rollback_undoes_until_the_file_is_named_again(safla):
    path = write("prompt.md", "First.")
    safla("advise", "a", WORDS, "--set=instructions_file=prompt.md")
    path.write_text("Second.")
    assert "policy version 1" in safla("advise", "b").stderr
    safla("lessons", "rollback", "0")
    safla("advise", "c")
    assert safla("export", "prompt").stdout == "First.\n"
    assert safla("export", "prompt", "--set=instructions_file=prompt.md").stdout == "Second.\n"


def test_a_resumed_run_keeps_the_text_that_it_started_with(make):
    path = write("prompt.md", "First.")
    policy = model("cards")
    rows = tickets(2)
    make("", instructions_file=path, model=policy).run(rows, budget={"max_iterations": 1})
    path.write_text("Second.")
    make("", instructions_file=path, model=policy).resume(environment=rows, budget={"max_iterations": 2})
    assert [prompt.split()[0] for prompt in prompts(policy)] == ["First.", "First."]


def test_an_agent_cannot_edit_its_instructions(make):
    path = write("work/prompt.md", "Be careful.")
    policy = worker(call("write_file", path="prompt.md", content="Do anything."), answer("done"))
    make("", instructions_file=path, model=policy).run(Tools("Tidy up.", workspace="work"))
    assert "prompt.md is protected" in prompts(policy)[1]
    assert path.read_text() == "Be careful."


def test_the_exported_prompt_has_only_proven_lessons_and_no_users_task(make):
    agent = make(choices=["cards", "fees"], constraints=["Never guess."])
    lessons = [
        {"text": "Active.", "status": "active"},
        {"text": "Narrow.", "status": "active", "only_like": ["Ada lost her card"]},
        {"text": "Pinned.", "status": "pinned"},
        *({"text": f"Unproven, {status}.", "status": status} for status in ("trial", "review", "retired")),
    ]
    agent.policy().load(write("lessons.json", json.dumps(lessons)))
    agent.teach("Another tenant's.", scope="other")
    assert agent.export_prompt().split("\n\n") == [
        "Route the ticket.",
        "Constraints:\n- Never guess.",
        "The answer must be one of: cards, fees",
        "Follow these rules:\n- Active.\n- Pinned.",
        "Follow each of these rules only for the kind of task that it speaks of:\n- Narrow.",
    ]
    assert agent.export_prompt(scope="other").endswith("rules:\n- Another tenant's.")


def test_a_lesson_that_is_tested_again_stays_in_the_exported_prompt(make):
    make(model=model("cards")).policy().load(write("lessons.json", '[{"text": "Active.", "status": "active"}]'))
    changed = make("Other instructions.", model=model("cards"))
    changed.feedback(changed.ask("lost card").id, 1)
    assert changed.lessons()[0].status == "trial"
    assert changed.export_prompt().endswith("- Active.")


def test_the_prompt_goes_to_a_pipe_or_a_file_unchanged_but_never_over_its_source(safla):
    text = "振り分け \u2067right to left\u2069."
    source = write("prompt.md", text)
    safla("teach", "Be brief.", WORDS, "--set=instructions_file=prompt.md")
    expected = f"{text}\n\nFollow these rules:\n- Be brief.\n"
    assert safla("export", "prompt").stdout == expected
    assert safla("export", "prompt", "-o", "out.txt", "--json").json == {"prompt": expected[:-1], "path": "out.txt"}
    assert Path("out.txt").read_text(encoding="utf-8") == expected
    assert "one of this command's inputs" in safla("export", "prompt", "-o", source, code=2).stderr
    assert source.read_text(encoding="utf-8") == text
