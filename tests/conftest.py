import os

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import json
import random
import shutil
from multiprocessing import forkserver
from types import SimpleNamespace

import pytest
import servers
from click.testing import CliRunner

from safla import Agent
from safla.cli import cli
from safla.testing import word_embeddings


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """No test sees a real key, or the developer's own database."""
    for name in list(os.environ):
        if name.endswith(("_API_KEY", "_API_BASE", "_BASE_URL")) or name.startswith(("SAFLA_", "LANGSMITH_", "OTEL_")):
            monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)


def pytest_addoption(parser):
    parser.addoption("--postgres", action="store_true", help="put every test's `db` in PostgreSQL")


def pytest_generate_tests(metafunc):
    if (both := metafunc.definition.get_closest_marker("both")) and "db" in metafunc.fixturenames:
        marks = [pytest.mark.slow] if both.kwargs.get("slow") else []
        metafunc.parametrize("db", ["sqlite", pytest.param("postgres", marks=marks)], indirect=True)


@pytest.fixture(scope="session")
def postgres():
    servers.need("postgres")
    with servers.Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def temporal():
    servers.need("temporal")
    with servers.temporal() as address:
        yield address


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if program is None and not os.environ.get("REQUIRE_BROWSER"):
        pytest.skip("There is no chromium on PATH.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def db(request, tmp_path, monkeypatch, isolated):
    """A file, unless the test is marked `both` or `postgres`. Commands use it by default."""
    forced = request.config.getoption("postgres") or request.node.get_closest_marker("postgres")
    if getattr(request, "param", "postgres" if forced else "sqlite") == "sqlite":
        return tmp_path / ".safla" / "safla.db"
    # The fork server keeps the environment that it starts with, and would hand this database to later tests.
    forkserver.ensure_running()
    monkeypatch.setenv("SAFLA_DB", url := request.getfixturevalue("postgres").fresh())
    return url


@pytest.fixture
def make(db):
    """Agents on the test's database, with instant embeddings."""
    made = []

    def agent(instructions="Route the ticket.", **settings):
        made.append(Agent(instructions, **{"db": db, "embeddings": word_embeddings, **settings}))
        return made[-1]

    yield agent
    for one in made:
        one.close()


@pytest.fixture
def seeded_ids(monkeypatch):
    """The queue draws by the answers' ids, so with these it draws alike each time."""
    rng = random.Random(0)
    seeded = SimpleNamespace(token_hex=lambda size: rng.randbytes(size).hex())
    monkeypatch.setattr("safla.storage.ledger.secrets", seeded)
    monkeypatch.setattr("safla.records.episode_ids.secrets", seeded)


@pytest.fixture
def sql(db):
    def query(statement, *values, path=db):
        return servers.query(path, statement, *values)

    return query


@pytest.fixture
def safla(db):
    """Runs the command in this process. The result has `.json` where it printed JSON."""

    def invoke(*arguments, code=0, input=None):
        result = CliRunner().invoke(cli, list(map(str, arguments)), input=input, catch_exceptions=False)
        assert result.exit_code == code, result.output
        result.json = json.loads(result.stdout) if "--json" in arguments and result.stdout else None
        return result

    return invoke
