"""Stored ledgers: recording a format's once, and opening them again.

NAME.sql.gz is the database. NAME.json.gz has the files beside it, what the release showed of it, and what resuming it
came to. Neither is ever recorded again. NAME.prompts.json.gz has all that depends on the wording of prompts.
"""

import asyncio
import gzip
import json
import sqlite3
import sys
import tempfile
from contextlib import chdir, closing, contextmanager
from pathlib import Path

from recording import cast, pauses, scenarios
from recording.reading import (
    DB,
    FOLDER,
    STORED,
    command,
    last_entry,
    load,
    neutral,
    normalised,
    query,
    save,
    save_text,
    transcript,
)
from safla import Tools

FORMAT_1 = STORED / "format1"
VIEWS = ("goals", "events", "reflection_patch", "policy_updates")
NEVER_IDLE = ("--idle", "1e12")
NO_SERVER = "http://model.invalid/v1"
"""Stands for the address of the model server, which reading a ledger never calls."""


def names(folder=FORMAT_1):
    return sorted(path.name.removesuffix(".sql.gz") for path in folder.glob("*.sql.gz"))


def restore(name, folder=FORMAT_1):
    """Puts the ledger and its files in the working folder, and returns its recording."""
    recording = load(folder / f"{name}.json.gz")
    for path, content in recording["files"].items():
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_text(content, encoding="utf-8")
    dump = gzip.decompress((folder / f"{name}.sql.gz").read_bytes()).decode()
    Path(DB).parent.mkdir(exist_ok=True)
    with closing(sqlite3.connect(DB)) as connection:
        connection.executescript("PRAGMA journal_mode = WAL;" + dump.replace(FOLDER, str(Path.cwd())))
    return recording


def show(commands):
    """What each command and each view shows, and apart from that the prompts and the advice."""
    shown = {line: command(*line.split()) for line in commands}
    prompts = {line: output.pop("prompt") for line, output in shown.items() if "--at" in line and "prompt" in output}
    for view in VIEWS:
        shown[view] = sorted(query(f"SELECT * FROM {view}"), key=_place)
    # Advice comes last, since it adds to the ledger.
    for row in query("SELECT DISTINCT agent, scope FROM safla_entries WHERE kind = 'feedback' ORDER BY 1, 2"):
        with cast.agent(row["agent"], scope=row["scope"]) as advising:
            for task in ("word3", "loan repay credit", "Fix add.", "good night"):
                prompts[f"advice {row['agent']}/{row['scope']}: {task}"] = advising.advise(task).text
    return shown, prompts


def _place(row):
    return [str(row.get(name)) for name in ("run_id", "iteration", "id", "lesson_id", "patch_text", "error")]


def resume(name):
    """What resuming comes to, and apart from that its token counts, prompts and entries."""
    played = transcript(pauses.ALL[name].resume, after=last_entry())
    outcome = played["returned"]
    results = [{key: value for key, value in result.items() if key != "tokens"} for result in outcome["results"]]
    return outcome | {"results": results}, played


async def use_mcp(calls, *options):
    """Each call is a tool's name and arguments. A missing `loopId` is that of the latest loop to start."""
    from mcp import Client, StdioServerParameters

    replies = []
    loop_id = None
    async with Client(StdioServerParameters(command=sys.executable, args=["-m", "safla", "mcp", *options])) as client:
        for tool, arguments in calls:
            if "loopId" in arguments:
                arguments = arguments | {"loopId": arguments["loopId"] or loop_id}
            result = await client.call_tool(tool, arguments)
            assert not result.is_error, result.content
            replies.append(json.loads(result.content[0].text))
            loop_id = replies[-1].get("loopId", loop_id)
    return replies


def show_loops():
    opened = query("SELECT episode FROM safla_entries WHERE kind = 'loop' ORDER BY id")
    calls = [("list_loops", {}), *(("loop_status", {"loopId": row["episode"]}) for row in opened)]
    return asyncio.run(use_mcp(calls, *NEVER_IDLE))


def loops():
    """A loop that was stopped, and one that is open and fell back on memory when the model went down."""
    from openai_server import OpenAIServer, Response

    calls = [
        ("actloop", {"topic": "the cache"}),
        ("acknowledge_agent_response", {"loopId": None, "agentResponse": "added eviction", "score": 1}),
        ("stop_loop", {"loopId": None}),
        ("actloop", {"topic": "the cache"}),
        ("acknowledge_agent_response", {"loopId": None, "agentResponse": "nothing"}),
    ]
    with OpenAIServer(["Add eviction.", "Measure hit rates.", Response("overloaded", 500)]) as server:
        options = ["--model", "openai/m", "--api-base", server.url, "--set=models.retries=0"]
        asyncio.run(use_mcp(calls, *options, "--set=models.embeddings=safla.testing:word_embeddings"))
    _hide_address(server.url)


def endpoint():
    """A server that rejects tools, counts no tokens and has no known price."""
    from openai_server import OpenAIServer, Response

    def respond(body):
        if "tools" in body:
            return Response("this model does not support tools", 400)
        return Response(json.dumps(cast.answer("Paris")), usage=False)

    with OpenAIServer(respond) as server, cast.agent("endpoint", model="openai/m", api_base=server.url) as asking:
        asking.run(Tools("The capital of France?"))
    _hide_address(server.url)


def _hide_address(url):
    for table, column in (("safla_agents", "settings"), ("safla_entries", "data")):
        with closing(sqlite3.connect(DB)) as connection, connection:
            connection.execute(f"UPDATE {table} SET {column} = replace({column}, ?, ?)", (url, NO_SERVER))


def aborted():
    """An episode that was forgotten while its run waited, and then given up."""
    pause = pauses.ALL["waiting_forgotten"]
    pause.make()
    pause.resume()


def new_inputs():
    """Enough tasks of a new kind for the alarms on inputs and on answers."""
    with cast.agent("inputs") as drifting:
        for row in cast.tickets(675) + cast.tickets(75, seed=1, topics=cast.NEW_TOPICS):
            drifting.feedback(drifting.ask(row["text"]).id, expected=row["label"], wait=False)


def lanes():
    with cast.agent("lanes", model=cast.router(blind_to="loans")) as parallel:
        parallel.run(cast.write_csv("tickets.csv", cast.tickets(9)), concurrency=3)


def _commands():
    commands = ["runs"]
    for run in query("SELECT * FROM safla_runs ORDER BY rowid"):
        commands += [f"show {run['id']}", f"history {run['id']}"]
        iterations = [row["iteration"] for row in command("history", run["id"])]
        chosen = iterations[:1] + iterations[1:][-2:]
        commands += [f"show {run['id']} --at {iteration}" for iteration in chosen]
        if run["forked_at"] is not None:
            commands.append(f"compare {run['parent_id']} {run['id']}")
    for row in query("SELECT DISTINCT agent, scope FROM safla_entries ORDER BY 1, 2"):
        options = f"--agent={row['agent']} --scope={row['scope']}"
        commands += [f"{name} {options}" for name in ("lessons", "lessons versions", "performance")]
        commands += [f"lessons show {lesson['id']} {options}" for lesson in command("lessons", *options.split())]
    return commands


def _files():
    paths = [path for path in Path().rglob("*") if path.is_file()]
    kept = [path for path in paths if path.parts[0] != ".safla" or path.parent.name.endswith("-undo")]
    return {str(path): path.read_text(encoding="utf-8") for path in sorted(kept)}


@contextmanager
def empty_folder():
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        yield


def record_format(folder, chosen):
    makers = scenarios.ALL | {make.__name__: make for make in (loops, endpoint, aborted, new_inputs, lanes)}
    makers |= {name: pause.make for name, pause in pauses.ALL.items()}
    for name in chosen or makers:
        if name not in names(folder):
            print("Recording", name)
            _record_ledger(folder, name, makers[name])


def _record_ledger(folder, name, make):
    with empty_folder():
        make()
        if last_entry() > 60:
            command("prune", "--keep", 2)
        with closing(sqlite3.connect(DB)) as connection:
            dump = neutral("\n".join(connection.iterdump()))
        recording = {"files": _files(), "commands": _commands()}
    save_text(folder / f"{name}.sql.gz", dump)
    if exported := recording["files"].get("lessons.json"):
        (folder / f"{name}.lessons.json").write_text(exported, encoding="utf-8")
    save(folder / f"{name}.json.gz", recording)
    with empty_folder():
        restore(name, folder)
        recording["shown"], _ = show(recording["commands"])
        if name == "loops":
            recording["loops"] = show_loops()
    if name in pauses.ALL:
        with empty_folder():
            restore(name, folder)
            recording["resumed"], _ = resume(name)
    save(folder / f"{name}.json.gz", recording)
    record_prompts(name, folder)


def record_prompts(name, folder=FORMAT_1):
    with empty_folder():
        _, prompts = show(restore(name, folder)["commands"])
        recording = {"shown": normalised(prompts)}
    if name in pauses.ALL:
        with empty_folder():
            restore(name, folder)
            _, recording["resumed"] = resume(name)
    save(folder / f"{name}.prompts.json.gz", recording)
