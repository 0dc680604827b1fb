"""A command loads no heavy library that it does not use."""

import subprocess
import sys

import pytest
from openai_server import OpenAIServer

FOR_OTHER_WORK = {"litellm", "openai", "fastembed", "onnxruntime", "huggingface_hub", "scipy", "alembic", "jsonschema"}
FOR_OTHER_WORK |= {"mcp", "uvicorn", "jinja2", "openpyxl", "pandas", "pyarrow", "psycopg", "temporalio", "gepa"}
FOR_THE_GRAPH = {"langgraph", "langchain_core", "langsmith", "httpx"}
FOR_THE_LEDGER = {"sqlalchemy", "numpy", "pydantic_core"}


def loaded_by(*arguments):
    """The top-level modules, and what was printed."""
    done = subprocess.run([sys.executable, "-X", "importtime", *arguments], capture_output=True, text=True, check=True)
    lines = [line for line in done.stderr.splitlines() if line.startswith("import time:")]
    modules = {line.rpartition("|")[2].strip().partition(".")[0] for line in lines}
    assert "safla" in modules
    return modules, done.stdout


@pytest.mark.parametrize("arguments", [("-c", "import safla"), ("-m", "safla", "--help")])
def test_importing_and_help_load_nothing_heavy(arguments):
    modules, _ = loaded_by(*arguments)
    assert not modules & (FOR_OTHER_WORK | FOR_THE_GRAPH | FOR_THE_LEDGER | {"pydantic", "rich"})


@pytest.mark.slow
@pytest.mark.parametrize(("command", "also_unused"), [("runs", {"pydantic"}), ("lessons", set())])
def test_a_command_that_only_reads_loads_no_graph_and_no_model(make, command, also_unused):
    agent = make()
    agent.teach("Refunds go to billing.")
    agent.run([{"text": "My card is lost", "label": "cards"}])
    modules, _ = loaded_by("-m", "safla", command)
    assert not modules & (FOR_OTHER_WORK | FOR_THE_GRAPH | also_unused)


@pytest.mark.slow
def test_an_answer_from_memory_does_not_load_the_models_library(make):
    with OpenAIServer(lambda body: "billing") as server:
        agent = make(model="openai/m", models={"api_base": server.url})
        agent.feedback(agent.ask("My card is lost").id, expected="cards", wait=False)
        modules, answer = loaded_by("-m", "safla", "ask", "My card is lost")
    assert answer == "cards\n"
    assert not modules & FOR_OTHER_WORK
