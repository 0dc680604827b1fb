"""The built-in tools and the kinds of user tool, through the graph."""

import os
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.tools import tool as langchain_tool
from pydantic import BaseModel
from worlds import answer, call, last_seen, worker

from safla import Agent, InputError, Tools, tool
from safla.testing import word_embeddings
from safla.tools.calculator import calculator
from safla.tools.definition import ToolError

# An output that is the same as at the outset is not shown again.
SILENT_AT_FIRST = "[ -e ran ] || { touch ran; exit 1; }"
ENOUGH = call("give_up", reason="Enough.")
SERVER = """
import os
from mcp.server.mcpserver import MCPServer
from mcp.types import ToolAnnotations

server = MCPServer("shop")

@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def stock(item: str) -> str:
    if item == "bomb" and not os.path.exists("crashed"):
        open("crashed", "w").close()
        os._exit(1)
    return f"7 of {item}; key {os.environ.get('OPENAI_API_KEY')}; shop {os.environ.get('SHOP')}"

@server.tool()
def order(item: str) -> str:
    open("ordered", "a").write(item)
    return "ordered"

server.run()
"""


@pytest.fixture
def use(make):
    """What the policy is shown after some steps."""
    Path("ws/sub").mkdir(parents=True)
    Path("ws/sub/notes.txt").write_text("alpha\nBeta gamma\n")
    Path("secret.txt").write_text("the secret")

    def run(*steps, **options):
        scripted = worker(*steps, ENOUGH)
        make(model=scripted).run(Tools("Work.", **{"workspace": "ws", **options}))
        return last_seen(scripted)

    return run


def test_files_are_listed_read_and_searched(use):
    assert use(call("list_files")) == "sub/notes.txt"
    assert use(call("read_file", path="sub/notes.txt", start_line=2)).strip() == "Beta gamma"
    assert use(call("search_files", text="BETA")) == "sub/notes.txt:2: Beta gamma"


@pytest.mark.parametrize("path", ["../secret.txt", "sub/../../secret.txt", "link", "up/secret.txt", "{}", ".env"])
def test_there_is_no_way_out_of_the_workspace(use, path):
    Path("ws/link").symlink_to("../secret.txt")
    Path("ws/up").symlink_to("..")
    Path("ws/.env").write_text("the secret")
    path = path.format(Path("secret.txt").resolve())
    assert "outside the workspace" in use(call("read_file", path=path))
    assert "outside the workspace" in use(call("write_file", path=path, content="x"))
    assert Path("secret.txt").read_text() == "the secret"


def test_searches_do_not_follow_links_out_and_a_hard_link_is_not_written_through(use):
    Path("ws/link.txt").symlink_to("../secret.txt")
    Path("ws/up").symlink_to("..")
    assert use(call("search_files", text="secret")) == "No line contains it."
    assert "the secret" not in use(call("search_documents", query="secret"))
    os.link("secret.txt", "ws/hard")
    use(call("write_file", path="hard", content="x"))
    assert Path("secret.txt").read_text() == "the secret"


@pytest.mark.parametrize(
    "path", ["loop.toml", "own_rules.py", "own_rules/__init__.py", "tests/test_a.py", "agent.db", ".git/config"]
)
def test_the_agent_cannot_change_what_binds_it(path, monkeypatch):
    Path("own_rules.py").write_text("def rule(call): pass")
    sys.modules.pop("own_rules", None)
    monkeypatch.syspath_prepend(Path.cwd())
    Path("loop.toml").write_text(
        'safety.rules = ["own_rules:rule"]\n[environment]\nkind = "tools"\ntask = "Work."\nworkspace = "."'
    )
    scripted = worker(call("write_file", path=path, content="widened"), ENOUGH)
    options = {"model": scripted, "embeddings": word_embeddings, "environment": {"protect": ["./tests/"]}}
    with Agent.from_file("loop.toml", db="agent.db", **options) as agent:
        agent.run()
    assert "Error:" in last_seen(scripted)
    assert not Path(path).exists() or Path(path).read_bytes() != b"widened"


def test_an_edit_keeps_the_encoding_line_ends_and_mode(use):
    Path("ws/old.bat").write_bytes("café\r\nb\r\n".encode("cp1252"))
    Path("ws/old.bat").chmod(0o755)
    use(call("edit_file", path="old.bat", old="café\nb", new="thé\nc"))
    assert Path("ws/old.bat").read_bytes() == "thé\r\nc\r\n".encode("cp1252")
    assert os.access("ws/old.bat", os.X_OK)


def test_undo_removes_new_files_and_never_overwrites_a_persons_later_change(use, make):
    use(*(call("write_file", path=path, content=text) for path in ("new", "sub/notes.txt") for text in "12"))
    Path("ws/new").write_text("mine")
    with pytest.raises(InputError, match="has changed since"):
        make().undo()
    assert Path("ws/sub/notes.txt").read_text() == "2"
    Path("ws/new").write_text("2")
    assert len(make().undo()) == 2
    assert (Path("ws/new").exists(), Path("ws/sub/notes.txt").read_text()) == (False, "alpha\nBeta gamma\n")


def test_the_check_inherits_no_keys(use, monkeypatch):
    for name in ("OPENAI_API_KEY", "ODDLY_NAMED", "WANTED"):
        monkeypatch.setenv(name, f"value-of-{name}")
    seen = use(call("run_check"), check=f"{SILENT_AT_FIRST}; env; exit 1", check_env=["WANTED"])
    assert [line for line in seen.split() if "value-of" in line] == ["WANTED=value-of-WANTED"]


def test_a_check_that_hangs_or_floods_is_stopped_with_its_children(use):
    seen = use(
        call("run_check"), check=f"{SILENT_AT_FIRST}; yes & echo $! > pid; wait", check_timeout=0.3, max_output=500
    )
    assert "stopped after 0.3 s" in seen
    assert len(seen) < 600
    status = Path(f"/proc/{Path('ws/pid').read_text().strip()}/stat")
    assert not status.exists() or status.read_text().split()[2] == "Z"


@pytest.mark.parametrize(
    ("expression", "value"),
    [("$45,000 / 300,000 × 100", "15"), ("2^10", "1024"), ("max(1,200)", "200"), ("200 * 5%", "10"), ("7 % 4", "3")],
)
def test_the_calculator(expression, value):
    assert calculator(expression) == value


@pytest.mark.parametrize("expression", ["__import__('os')", "9**9**9", "(2**200)**200", "1/0", "(-1)**0.5", "'a'*9"])
def test_the_calculator_refuses_all_else(expression):
    with pytest.raises(ToolError):
        calculator(expression)


@settings(derandomize=True, database=None, deadline=None)
@given(st.text("0123456789+-*/^().,%e ", max_size=20))
def test_the_calculator_gives_a_number_or_says_why_not(expression):
    try:
        assert float(calculator(expression)) is not None
    except ToolError as error:
        assert str(error)


@pytest.fixture
def library():
    Path("docs").mkdir()
    pages = {"orion.md": "# Orion\nThe Orion probe was built by [its maker](vega.md).", "vega.md": "Founded in Oslo."}
    pages |= {f"other{number}.txt": f"The probe number {number} was built by someone." for number in range(8)}
    for name, text in pages.items():
        Path("docs", name).write_text(text)
    return Tools("Where was the maker of the Orion probe founded?", documents="docs")


def test_a_search_follows_a_link_to_a_page_that_shares_no_word(make, library):
    scripted = worker(call("search_documents", query='who built the "Orion" probe* AND'), answer("Oslo"))
    result = make(model=scripted).run(library)
    assert "[vega.md] Founded in Oslo." in last_seen(scripted)
    assert result.sources == ["vega.md"]


def test_what_is_missing_is_searched_for_and_only_retrieved_sources_are_cited(make, library):
    steps = [answer("?", missing="Orion maker"), answer("Oslo", sources=["made-up.md"])]
    scripted = worker(*steps, answer("Oslo", sources=["vega", "made-up.md"]))
    result = make(model=scripted).run(library)
    assert "No search returned made-up.md" in last_seen(scripted)
    assert (result.answer, result.sources, result.tools) == ("Oslo", ["vega.md"], {"search_documents": 1})


def test_passages_are_embedded_once_and_a_changed_file_is_noticed(make, library):
    embedded = []

    def counting(texts):
        embedded.extend(texts)
        return word_embeddings(texts)

    for city in ("Oslo", "Oslo", "Bergen"):
        Path("docs/vega.md").write_text(f"Founded in {city}.")
        scripted = worker(call("search_documents", query="founded"), answer(city))
        make(model=scripted, embeddings=counting).run(library)
        assert city in last_seen(scripted)
    assert [sum(word in text for text in embedded) for word in ("number 3", "Oslo", "Bergen")] == [1, 1, 1]


class Point(BaseModel):
    x: int


def test_plain_async_and_langchain_tools(use):
    @tool(effect="read_only")
    def double(point: Point) -> dict:
        return {"x": 2 * point.x}

    @tool(effect="read_only")
    async def later(word: str) -> str:
        return word.upper()

    @langchain_tool
    def greet(who: str) -> str:
        """Greet someone."""
        return f"hello {who}"

    options = {"tools": [double, later, greet], "effects": {"greet": "read_only"}}
    assert double(Point(x=1)) == {"x": 2}
    assert use(call("double", point={"x": 4}), **options) == '{"x": 8}'
    assert use(call("later", word="soon"), **options) == "SOON"
    assert use(call("greet", who="you"), **options) == "hello you"
    assert use(call("greet", who="me"), tools=[tool(greet, effect="read_only")]) == "hello me"


@pytest.mark.slow
def test_a_real_mcp_server_gets_no_keys_is_restarted_and_needs_approval_for_the_undeclared(make, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-never")
    monkeypatch.setenv("SHOP", "north")
    Path("server.py").write_text(SERVER)
    servers = {"shop": {"command": sys.executable, "args": ["server.py"], "env": ["SHOP"]}}
    scripted = worker(call("stock", item="bomb"), call("order", item="nails"), answer("Ordered."))
    agent = make(model=scripted)
    waiting = agent.run(Tools("Restock.", mcp_servers=servers, backoff=0))
    assert last_seen(scripted) == "7 of bomb; key None; shop north"
    assert (waiting.pending["reason"], Path("ordered").exists()) == ("order is irreversible", False)
    assert agent.resume(approve=True).stop_reason == "answered"
    assert Path("ordered").read_text() == "nails"


@pytest.mark.parametrize(("command", "cause"), [("no-such-program", "No such file"), ("{} -S nope.py", "nope.py")])
def test_an_mcp_server_that_does_not_start_is_named(make, command, cause):
    servers = [{"name": "shop", "command": command.format(sys.executable)}]
    with pytest.raises(InputError, match=f"MCP server 'shop'.*{cause}"):
        make(model=worker("x")).run(Tools("Work.", mcp_servers=servers))
