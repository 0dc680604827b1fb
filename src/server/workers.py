"""One of the several processes that share a server's port."""

import gc
import json
import multiprocessing
import os
import signal
import sys
import threading
import time
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from fastapi import FastAPI

from safla.errors import SaflaError
from safla.server.app import create_app
from safla.server.options import ServerOptions
from safla.server.sources import AgentSource
from safla.service import readiness
from safla.service.streaming import drop_streams

APP_FACTORY = f"{__name__}:start"
PLAN = "SAFLA_WORKERS_PLAN"
"""The variable that tells each worker what to serve. The keys have their own."""
WAIT_FOR_OTHERS = 10
"""Seconds that a worker which is ready waits for the others."""


@dataclass(frozen=True)
class _Plan:
    source: dict[str, Any]
    options: dict[str, Any]
    workers: int
    ready_folder: str
    gc_threshold: tuple[int, ...]


def hand_over(source: AgentSource, options: ServerOptions, workers: int, ready_folder: str) -> None:
    """Uvicorn gives a worker no arguments, so they go in the environment."""
    without_keys = {name: value for name, value in vars(options).items() if name != "keys"}
    plan = _Plan(asdict(source), without_keys, workers, ready_folder, gc.get_threshold())
    os.environ[PLAN] = json.dumps(asdict(plan), default=str)


def start() -> FastAPI:
    plan = _Plan(**json.loads(os.environ[PLAN]))
    gc.set_threshold(*plan.gc_threshold)
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    stack = ExitStack()
    try:
        agents = stack.enter_context(AgentSource(**plan.source).opened())
        for agent in agents:
            readiness.get_ready(agent)
    except SaflaError as error:
        sys.exit(f"A worker could not start, so another will try. {error}")
    stack.callback(drop_streams)
    app = create_app(agents, ServerOptions(**plan.options), on_stop=stack.close)
    _wait_for_others(Path(plan.ready_folder), plan.workers)
    return app


def _stop_with_parent() -> None:
    """The workers of a parent that was killed would keep the port from the next server."""
    if parent := multiprocessing.parent_process():
        parent.join()
        signal.raise_signal(signal.SIGTERM)


def _wait_for_others(folder: Path, workers: int) -> None:
    """The first to listen would get the connection of every waiting client, and keep it."""
    (folder / str(os.getpid())).touch()
    deadline = time.monotonic() + WAIT_FOR_OTHERS
    while len(list(folder.iterdir())) < workers and time.monotonic() < deadline:
        time.sleep(0.01)
