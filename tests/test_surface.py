"""All that was released is still there, as it was, and all that the docs name exists.

stored/surface.txt only grows. At a release, `cd tests && uv run python -m recording surface` adds what is new.
"""

import re

import pytest
from recording import surface
from recording.ledgers import empty_folder
from recording.reading import STORED

DOCS = STORED.parents[1] / "docs"
RELEASED = (STORED / "surface.txt").read_text(encoding="utf-8").splitlines()

pytestmark = pytest.mark.xdist_group("surface")


@pytest.fixture(scope="module")
def facts():
    # A module's fixture is made before each test's own isolation.
    with pytest.MonkeyPatch.context() as patch, empty_folder():
        patch.delenv("SAFLA_DB", raising=False)
        return set(surface.facts())


@pytest.mark.parametrize("area", sorted({line.split()[0] for line in RELEASED}))
def test_nothing_released_is_removed_renamed_moved_or_given_another_default(facts, area):
    lost = [line for line in RELEASED if line.split()[0] == area and line not in facts]
    assert not lost, "No longer true:\n" + "\n".join(lost)


def table_rows(page):
    """The code in the first cell of each table row, and in the second."""
    rows = re.findall(r"^\|([^|\n]*)\|([^|\n]*)\|", (DOCS / page).read_text(encoding="utf-8"), re.M)
    return [[re.findall(r"`([^`]+)`", cell) for cell in row] for row in rows]


def calls_in(page):
    """Each name that starts a table row, with the arguments that it is shown to take."""
    spans = [span for first, _ in table_rows(page) for span in first]
    calls = filter(None, (re.fullmatch(r"(\w+)(?:\((.*)\))?", span) for span in spans))
    return [(call[1], re.findall(r"(?:^|, )([a-z]\w*)", call[2] or "")) for call in calls]


def has(facts, pattern):
    return any(re.match(pattern, fact) for fact in facts)


@pytest.mark.parametrize("page", ["python.md", "langgraph.md"])
def test_the_methods_arguments_and_fields_in_the_docs_exist(facts, page):
    calls = calls_in(page)
    assert calls
    for name, arguments in calls:
        assert has(facts, rf"python (\w+\.)?{name}\b|graph \w+ {name}\b"), name
        for argument in arguments:
            assert has(facts, rf"python (\w+\.)?{name}\({argument}\)"), f"{name}({argument})"


def test_the_mcp_tools_in_the_docs_exist(facts):
    calls = calls_in("mcp.md")
    assert calls
    for name, arguments in calls:
        assert f"mcp {name}" in facts
        for argument in arguments:
            assert has(facts, f"mcp {name} {argument} "), f"{name}({argument})"


def test_the_columns_in_the_docs_exist(facts):
    views = [(first[0], columns) for first, columns in table_rows("operations.md") if set(first) & set(surface.VIEWS)]
    assert len(views) == len(surface.VIEWS)
    for view, columns in views:
        for column in set(columns) - {"goal", "constraint", "added", "removed"}:
            assert has(facts, rf"view {view}\.{column} "), f"{view}.{column}"
