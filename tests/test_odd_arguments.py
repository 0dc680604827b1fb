"""At every door, an odd argument is either taken sensibly, or refused by name with nothing written.

The methods, commands, tools and settings are found by looking, so a new one is tested as soon as it exists.
"""

import asyncio
import inspect
import itertools
import math
import re
import time
from collections import UserDict, deque
from datetime import date
from decimal import Decimal
from enum import StrEnum
from fractions import Fraction
from pathlib import Path
from types import MappingProxyType, SimpleNamespace

import click
import numpy as np
import pytest
from click.testing import CliRunner
from mcp import Client
from odd_values import ODD
from worlds import WORDS

import safla
from safla import Agent, Dataset, InputError, Outcome, Tools, limits, tool
from safla.cli import cli
from safla.config import loopfile
from safla.graph import Stage, build_graph
from safla.integrations.langchain import SaflaMiddleware
from safla.integrations.mcp import server
from safla.service.agents import held_by
from safla.service.lessons import Curator
from safla.testing import ScriptedModel, word_embeddings

NAMES_A_SERVER_OR_MODEL = {
    "model",
    "policy",
    "reflector",
    "tiers",
    "new_model",
    "embeddings",
    "api_base",
    "temporal",
    "url",
}
"""Nothing is sent to what these name."""
ROWS = [{"text": "My card is lost", "label": "cards"}]
CALLED_IN_MESSAGES = {
    "source": "data|does not exist|folder",
    "data": "does not exist|folder",
    "environment": "data|does not exist|folder",
    "path": "does not exist|must end in|folder|`name`",
    "lesson_id": "lesson",
    "run_id": "run",
    "text": "lesson",
    "old": "label|version",
    "new": "label|version",
    "at": "iteration",
    "against": "compare|version",
    "better_than": "id",
    "messages": "task",
}


def public_methods(kind):
    return [name for name, _ in inspect.getmembers(kind, inspect.isroutine) if not name.startswith("_")]


def names(message, argument):
    return re.search(f"{argument}|{CALLED_IN_MESSAGES.get(argument, argument)}", message, re.IGNORECASE)


@pytest.fixture
def agent(make):
    agent = make(model=ScriptedModel("billing", record=False))
    agent.ask("I was charged twice")
    return agent


@pytest.fixture
def written(agent):
    """What the database and the folder hold."""
    database = held_by(agent).ledger.database

    def look():
        with database.lock:
            counts = "SELECT (SELECT max(id) FROM safla_entries), (SELECT count(*) FROM safla_runs)"
            return database.driver.execute(counts).fetchall(), sorted(Path().iterdir())

    return look


def assert_none(faults):
    assert not faults, "\n".join(faults)


def finished(result):
    """Async methods and streams do their work only when they are read."""

    async def read_all():
        return await result if inspect.isawaitable(result) else [piece async for piece in result]

    if inspect.isawaitable(result) or isinstance(result, safla.AsyncAnswerStream):
        return asyncio.run(read_all())
    return list(result) if isinstance(result, safla.AnswerStream) else result


def fault_of(call, argument, written):
    before = written()
    try:
        finished(call())
    except InputError as error:
        if written() != before:
            return f"wrote before it refused: {error!s:.200}"
        return None if names(str(error), argument) else f"does not name it: {error!s:.200}"
    except Exception as error:
        return f"{type(error).__name__}: {error!s:.200}"
    return None


def faults_of(function, sound, written, arguments=None):
    """Each argument in turn gets each odd value, while the others stay sound."""
    parameters = inspect.signature(function).parameters
    named = arguments or [name for name, one in parameters.items() if one.kind is not one.VAR_KEYWORD]
    trials = [(name, label, value) for name in named for label, value in ODD.items()] + [("nonsense", "unknown", 1)]
    faults = []
    for name, label, value in trials:
        if fault := fault_of(lambda: function(**{**sound(name), name: value}), name, written):  # noqa: B023
            faults.append(f"{name}={label}: {fault!a}")
    return faults


def sound_arguments(agent, method):
    """With these, the method gets as far as its work."""

    def sound(odd):
        makers = {
            "id": lambda: next_id(odd),
            "task": lambda: "I was charged twice",
            "answer": lambda: "billing",
            "text": lambda: "Refunds go to billing.",
            "source": lambda: [{"id": answer_id, "score": 1}] if method.__name__ == "import_feedback" else ROWS,
            "data": lambda: ROWS,
            "path": lambda: "saved.json",
            "lesson_id": lambda: "L1",
            "version": lambda: 0,
            "at": lambda: 0,
            "old": lambda: 0 if method.__name__ == "diff" else "cards",
            "new": lambda: "lost_card",
        }
        parameters = inspect.signature(method).parameters.values()
        required = [one.name for one in parameters if one.default is one.empty and one.kind is not one.VAR_KEYWORD]
        optional = {
            "feedback": {"score": 1, "wait": False},
            "afeedback": {"score": 1, "wait": False},
            "resolve": {"approve": True} if odd not in ("expected", "best", "unsure") else {},
            "forget": {"containing": "nobody"} if odd not in ("id", "metadata") else {},
            "propose": {"lesson": "Be brief."} if odd not in ("instructions", "model") else {},
            "run": {"environment": ROWS},
        }
        return {name: makers[name]() for name in required} | optional.get(method.__name__, {})

    def next_id(odd):
        if method.__name__ in ("promote", "discard"):
            return "L1"
        return f"label-{answer_id}" if method.__name__ == "resolve" else answer_id

    answer_id = (agent.advise if method.__name__ == "answered" else agent.ask)("I want a refund").id
    if method.__name__ in ("resume", "fork", "result", "undo"):
        agent.run(ROWS)
    if method.__name__ in ("load", "import_policy", "from_file"):
        saving = {"load": agent.policy().export, "import_policy": agent.export_policy}
        saving.get(method.__name__, lambda path: Path(path).write_text("{}"))("saved.json")
    if method.__name__ == "relabel":
        agent.remember(ROWS)
    agent.teach("Refunds go to billing.", trial=True)
    return sound


def is_about_the_rest(fault):
    """The odd value was taken, and the call then failed as it would have without it."""
    return re.search(
        "does not name it: .*(no (answer|label|lesson|candidate|item)|has not passed|not waiting"
        "|nothing to run on|no failures|is resolved with|Propose one change|feedback is empty|Give (either|one|only))",
        fault,
    )


QUICK = ("feedback", "teach", "queue")
METHODS = [(Agent, name) for name in public_methods(Agent)] + [(Curator, name) for name in public_methods(Curator)]


@pytest.mark.parametrize(
    ("kind", "name"),
    [pytest.param(kind, name, marks=[] if name in QUICK else [pytest.mark.slow]) for kind, name in METHODS],
)
def test_a_method_takes_an_odd_argument_or_refuses_it_by_name(agent, written, kind, name):
    method = getattr(agent if kind is Agent else agent.policy(), name)
    faults = faults_of(method, sound_arguments(agent, method), written)
    assert_none([fault for fault in faults if not is_about_the_rest(fault)])
    assert agent.feedback(agent.ask("Is it still of use?").id, 1).score == 1


def test_no_public_method_escapes_the_check():
    for kind in (Agent, Curator, Stage):
        for name in ["__init__", *public_methods(kind)]:
            assert hasattr(getattr(kind, name), "__wrapped__"), name


@pytest.mark.slow
@pytest.mark.parametrize("maker", [Agent, Dataset, Tools, tool, build_graph, SaflaMiddleware, ScriptedModel])
def test_a_constructor_takes_an_odd_argument_or_refuses_it_by_name(agent, written, maker):
    sound = {
        Agent: {"embeddings": word_embeddings},
        Dataset: {"source": ROWS},
        SaflaMiddleware: {"agent": agent},
        ScriptedModel: {"script": "cards"},
    }
    arguments = [name for name in inspect.signature(maker).parameters if name not in ("target", "settings")]
    faults = faults_of(maker, lambda _: sound.get(maker, {}), written, arguments)
    assert_none([fault for fault in faults if "column" not in fault])


ODD_SETTINGS = ["True", "NaN", "over a float", "unprintable", "bytes", "half a character", "NUL", "long name", "object"]
ODD_SETTINGS += ["odd keys", "odd inside", "NaN inside", "cycle", "numpy whole", "numpy array"]


def settings_keys():
    schema = loopfile.schema()
    del schema["properties"]["$schema"]
    for name, described in schema["properties"].items():
        yield (name,)
        if "$ref" in described:
            yield from ((name, key) for key in schema["$defs"][described["$ref"].rpartition("/")[2]]["properties"])


@pytest.mark.slow
def test_a_setting_takes_an_odd_value_or_refuses_it_by_name(db, written):
    faults = []
    shortcuts = [(name,) for name in ("model", "reflector", "tiers", "api_base", "embeddings", "scorer")]
    for path in [*settings_keys(), *shortcuts]:
        for label in ODD_SETTINGS:
            value = ODD[label]
            for key in reversed(path):
                value = {key: value}

            def use(settings=value, path=path):
                embedder = {} if path[-1] == "embeddings" else {"embeddings": word_embeddings}
                with Agent(db=db, **{"name": "other", **embedder, **settings}) as other:
                    if path[-1] not in NAMES_A_SERVER_OR_MODEL:
                        other.feedback(other.ask("My card is lost").id, 1, wait=False)

            called = f"{path[0]}|{path[-1]}|model"
            if fault := fault_of(use, called, written):
                faults.append(f"{'.'.join(path)}={label}: {fault!a}")
    assert_none(faults)


@pytest.mark.slow
def test_the_graph_takes_an_odd_input_or_refuses_it_by_name(make, written):
    agent = make(model=ScriptedModel("billing"), environment={"kind": "counter"}, budget={"max_iterations": 1})
    graph = build_graph()
    answer_id = agent.ask("I want a refund").id

    def invoke(**given):
        graph.invoke(given, context=agent)

    def give_feedback(**given):
        invoke(feedback=given)

    def invoke_with(**given):
        graph.invoke({"task": ""}, context=given)

    asking = ["task", "context", "metadata", "scope", "strategy", "run_id", "lane", "recorded", "advise", "duelling"]
    faults = faults_of(invoke, lambda _: {"task": "Hello"}, written, asking)
    faults += faults_of(invoke, lambda _: {}, written, ["messages", "feedback", "run_id"])
    faults += faults_of(
        give_feedback, lambda _: {"id": answer_id, "score": 1}, written, ["id", "score", "expected", "note"]
    )
    faults += faults_of(invoke_with, lambda _: {}, written, ["loop", "db", "model", "seed", "max_iterations"])
    assert_none([fault for fault in faults if not is_about_the_rest(fault) and "task is empty" not in fault])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("node", "method", "sound"),
    [
        ("select_action", "act", {"action": 1}),
        ("gate", "deny", {"reason": "No."}),
        ("execute", "outcome", {"outcome": Outcome()}),
        ("reflect", "teach", {"text": "Take small steps."}),
        ("monitor", "stop", {"reason": "enough"}),
    ],
)
def test_a_stage_takes_an_odd_argument_or_refuses_it_by_name(make, written, node, method, sound):
    faults = []

    def replacement(state, stage):
        faults.extend(faults_of(getattr(stage, method), lambda _: sound, written))
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        build_graph(nodes={node: replacement}).invoke({}, context=make(environment={"kind": "counter"}))
    assert_none(faults)


@pytest.mark.slow
def test_an_mcp_tool_takes_an_odd_argument_or_refuses_it_in_words(agent, written, caplog):
    sendable = ["None", "True", "negative", "fraction", "over 64 bits", "empty text", "NUL", "too long", "empty list"]
    answer_id = agent.ask("I want a refund").id

    async def try_all():
        async with Client(server(held_by(agent), idle_seconds=600)) as client:
            loop = (await client.call_tool("actloop", {"topic": "the docs"})).structured_content["loopId"]
            sound = {"task": "Hello", "id": answer_id, "topic": "docs", "loopId": loop, "agentResponse": "Done."}
            for offered in (await client.list_tools()).tools:
                required = {name: sound[name] for name in offered.input_schema.get("required", ())}
                for name in offered.input_schema["properties"]:
                    for label in sendable:
                        before = written()
                        result = await client.call_tool(offered.name, required | {name: ODD[label]})
                        assert not result.is_error or written() == before, (offered.name, name, label)

    asyncio.run(try_all())
    assert not [record.exc_info for record in caplog.records if record.exc_info]


TYPED = ["", "~caf\udce9", "nan", "9" * 30, "[" * 5000, "a=" + "[" * 5000]
STARTS_SOMETHING = {"mcp", "studio", "worker", "demo", "serve"}
"""Their parameters pass through the same check."""


def commands(group, path=()):
    for name, command in group.commands.items():
        if name not in STARTS_SOMETHING:
            yield (*path, name), command
        if isinstance(command, click.Group):
            yield from commands(command, (*path, name))


@pytest.mark.slow
def test_no_command_ends_in_a_traceback(make):
    Path("rows.csv").write_text("text,label\nMy card is lost,cards\n")
    assert CliRunner().invoke(cli, ["run", "rows.csv", WORDS]).exit_code == 0
    faults = []
    tried = set()
    for path, command in commands(cli):
        positions = [one for one in command.params if isinstance(one, click.Argument)]
        for parameter in command.params:
            is_shared = (parameter.name, getattr(parameter, "help", None)) in tried
            if getattr(parameter, "is_flag", False) or parameter.name in NAMES_A_SERVER_OR_MODEL or is_shared:
                continue
            tried.add((parameter.name, getattr(parameter, "help", None)))
            for typed in TYPED:
                option = [] if parameter in positions else [f"{parameter.opts[0]}={typed}"]
                upto = positions.index(parameter) if parameter in positions else -1
                given = [
                    typed if one is parameter else "1" for at, one in enumerate(positions) if one.required or at <= upto
                ]
                result = CliRunner().invoke(cli, [*path, *option, "--", *given], input="")
                if not isinstance(result.exception, SystemExit | None):
                    faults.append(f"{path} {parameter.name}={typed[:10]!a}: {result.exception!r:.200}")
    assert_none(faults)


def test_what_is_plainly_meant_is_taken(agent):
    class Tenant(StrEnum):
        ACME = "acme"

    metadata = MappingProxyType({"day": date(2026, 3, 1)})
    answer = agent.ask(np.str_("My card is lost"), scope=Tenant.ACME, metadata=metadata)
    assert [given.id for given in agent.answers(metadata=metadata, scope="acme", limit=np.int64(5))] == [answer.id]
    for score in (True, np.float32(1), Decimal(1)):
        assert agent.feedback(answer.id, score, key=7, wait=0, metadata=metadata).score == 1
    assert agent.withdraw(answer.id, key=np.int64(7)).count == 1
    assert agent.teach("Cut in an emoji \ud83d", trial=None).text == "Cut in an emoji ?"
    assert agent.policy().retire(1).status == "retired"
    assert agent.policy().diff(0.0, np.int8(1))["added"]


def test_loose_arguments_that_the_first_release_took_still_work(agent):
    answer_id = agent.ask("I want a refund").id
    assert agent.feedback(answer_id, np.array([0.5]), wait=None, better_than=False).score == 0.5
    assert agent.feedback(answer_id, Fraction(1, 2), wait="yes").duplicate
    assert agent.run(iter(ROWS), seed=True, concurrency=True, on_progress=False).status == "finished"
    assert agent.learn(scope=7).status == "finished"
    assert agent.remember(tuple(ROWS), input=iter(["text"]), scope="other") == 1
    assert agent.policy().export(Path("lessons.json")) == 0
    assert "gate" in build_graph(False, interrupt_before={"gate"}, nodes=()).interrupt_before_nodes
    wrapper = SimpleNamespace(advise=agent.advise)
    assert SaflaMiddleware(wrapper).agent is wrapper


@pytest.mark.parametrize("script", [np.array(["cards"]), {0: "cards"}, deque(["cards"])])
def test_any_object_with_a_name_and_complete_is_a_model(db, script):
    model = SimpleNamespace(name="own", complete=ScriptedModel(script, record=None).complete)
    with Agent(b"Route it.", model=model, embeddings=word_embeddings, choices=iter(["cards", "fees"]), db=db) as agent:
        assert agent.ask("My card is lost").text == "cards"


def test_a_tool_may_have_no_time_limit(make):
    @tool(effect="read_only", timeout=math.inf, affects=2.5, cost_usd=Decimal(0))
    def wait() -> str:
        """Take a moment."""
        time.sleep(0.02)
        return "Waited well."

    model = ScriptedModel([{"calls": [{"name": "wait"}]}, "Done."])
    make(model=model).run(Tools("Wait.", tools=(wait,)))
    assert "Waited well." in model.requests[1].prompt


def test_an_endless_list_is_refused(agent):
    with pytest.raises(InputError, match="`input` is over 1,000,000"):
        Dataset(ROWS, input=itertools.repeat("text"))
    with pytest.raises(InputError, match="context is over 1,000,000"):
        agent.ask("Hello", context=itertools.repeat("A passage."))


def test_a_refusal_says_what_was_wanted_and_quotes_no_secret(agent):
    with pytest.raises(InputError, match=r"^`approve` must be True or False; got 'no'\.$"):
        agent.resume(approve="no")
    with pytest.raises(InputError, match=r"^`db` must be a path; got a bytes\.$"):
        Agent(db=b"postgresql://ann:secret@db/safla")
    with pytest.raises(TypeError, match=r"^ask\(\): .*'tenant'\. It takes task, context"):
        agent.ask("Hello", tenant="acme")


class Counted(UserDict):
    openings = 0

    def values(self):
        Counted.openings += 1
        return self.data.values()


def test_the_limits_are_exact_and_the_walk_is_bounded_however_parts_are_shared():
    assert limits.excess("x" * limits.MAX_CHARACTERS) is None
    assert limits.excess(deque([{b"x" * limits.MAX_CHARACTERS}])) == "is over 1,000,000 characters"
    assert limits.excess(np.zeros(limits.MAX_CHARACTERS + 1)) == "is over 1,000,000 characters"
    shared = Counted()
    shared.update({"x" * 500: shared, "y" * 500: shared})
    assert limits.excess(shared) == "is over 1,000,000 characters"
    assert Counted.openings < 2000
