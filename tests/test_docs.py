"""The docs say what the code does."""

import json
import re
import runpy
import shlex
import tomllib
from importlib.metadata import distribution
from pathlib import Path

import pytest
from openai_server import OpenAIServer
from worlds import ROOT

from safla.cli import cli
from safla.config import loopfile

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
COMMAND = re.compile(r"(?:^|\brun |[|&] )(safla [^#\n]*)", re.M)
SCRIPTS = sorted((ROOT / "examples").glob("*.py"))
EXAMPLES = [pytest.param(path.read_text(), id=path.stem) for path in SCRIPTS if path.stem != "openai_client"]
MODEL_TABLE = json.loads(
    distribution("litellm").locate_file("litellm/model_prices_and_context_window_backup.json").read_bytes()
)


def blocks(language):
    return [
        pytest.param(block, id=f"{page.stem}-{number}")
        for page in PAGES
        for number, block in enumerate(re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.S | re.M), 1)
    ]


@pytest.mark.parametrize("code", [*blocks("python"), *EXAMPLES])
def test_a_python_example_prints_what_it_says(code, capsys, monkeypatch):
    monkeypatch.setattr("sys.argv", ["example"])
    exec(compile(code, "example", "exec"), {"__name__": "__main__"})
    assert capsys.readouterr().out.splitlines() == re.findall(r"^ *# ?> ?(.*)", code, re.M)


def test_the_openai_example_learns_from_its_first_mistake(capsys, monkeypatch):
    with OpenAIServer(lambda body: "cards" if "Good answer: cards" in str(body) else "loans") as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("OPENAI_API_KEY", "test")
        monkeypatch.setattr("sys.argv", ["example"])
        runpy.run_path(str(ROOT / "examples" / "openai_client.py"))
    assert capsys.readouterr().out.split() == ["loans", "cards"]


@pytest.mark.parametrize("line", sorted({line for block in blocks("sh") for line in COMMAND.findall(block.values[0])}))
def test_a_command_in_the_docs_has_real_options(line):
    command, words = cli, shlex.split(line)[1:]
    for name in ("receipt.jpg", "hours.txt"):
        Path(name).touch()
    while words and words[0] in getattr(command, "commands", ()):
        command, words = command.commands[words[0]], words[1:]
    assert command.make_context("safla", words).command is not cli


@pytest.mark.parametrize("source", blocks("toml"))
def test_a_loop_file_example_is_valid(source):
    assert loopfile.validate(tomllib.loads(source)).model_fields_set


def test_the_generated_pages_are_current():
    for path, content in runpy.run_path(str(ROOT / "docs" / "generate.py"))["pages"]().items():
        assert path.read_text(encoding="utf-8") == content, "Run docs/generate.py."


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", one.lower()).replace(" ", "-") for one in headings], anchor


def known_models(text):
    """The entries of LiteLLM's table that the text names, with or without a provider or a gateway in front."""
    entries = {}
    for word in re.findall(r"\w[\w./:-]*\w", text):
        parts = word.split("/")
        names = ["/".join(parts[start:]) for start in range(len(parts))]
        entries |= {name: MODEL_TABLE[name] for name in names if name in MODEL_TABLE}
    return entries


def test_no_model_that_we_name_is_being_shut_down():
    patterns = ["examples/*", "notebooks/*", "src/**/*", "graph/*", "nodes/*"]
    files = [path for pattern in patterns for path in ROOT.glob(pattern) if path.suffix in {".py", ".toml", ".ipynb"}]
    models = known_models("\n".join(path.read_text(encoding="utf-8") for path in [*PAGES, *files]))
    assert {"gpt-6-luna", "text-embedding-3-small"} <= models.keys()
    assert [name for name, entry in models.items() if "deprecation_date" in entry] == []
