"""Running the server until it is told to stop, in one process or in several."""

import os
import signal
from collections.abc import Sequence
from tempfile import TemporaryDirectory
from typing import Any

import uvicorn

from safla.server import preflight, workers
from safla.server.app import create_app
from safla.server.metrics import SHARED_FOLDER
from safla.server.options import ServerOptions
from safla.server.sources import AgentSource
from safla.server.stopping import LingeringConnection, Supervisor
from safla.service.agents import OpenAgent
from safla.service.streaming import drop_streams

KEEP_ALIVE = 75
"""Seconds. That is longer than proxies and clients keep an idle connection, so they never reuse one as we close it."""


def serve_from(source: AgentSource, options: ServerOptions, processes: int = 1) -> None:
    with source.opened() as agents:
        if processes == 1:
            serve(agents, options)
            return
        # What is wrong is then said once, and not by each worker again and again.
        preflight.check_and_announce(agents, options)
        settings = _uvicorn_settings(agents, options)
    config = uvicorn.Config(
        workers.APP_FACTORY, factory=True, workers=processes, timeout_worker_healthcheck=120, **settings
    )
    with TemporaryDirectory(prefix="safla-") as ready, TemporaryDirectory(prefix="safla-") as metrics:
        workers.hand_over(source, options, processes, ready)
        os.environ[SHARED_FOLDER] = metrics
        Supervisor(config, [config.bind_socket()]).run()


def serve(agents: Sequence[OpenAgent], options: ServerOptions) -> None:
    """On SIGTERM or Ctrl-C it takes no new connection, and returns once the requests in flight have their replies."""
    preflight.check_and_announce(agents, options)
    app = create_app(agents, options, on_stop=drop_streams)
    server = uvicorn.Server(uvicorn.Config(app, **_uvicorn_settings(agents, options)))
    # Uvicorn raises the signal again once it has stopped, which would end the process before the agents are closed.
    for stop in (signal.SIGTERM, signal.SIGINT):
        signal.signal(stop, server.handle_exit)
    server.run()


def _uvicorn_settings(agents: Sequence[OpenAgent], options: ServerOptions) -> dict[str, Any]:
    return {
        "host": options.host,
        "port": options.port,
        "http": LingeringConnection,
        "ws": "none",
        "log_level": "warning",
        # A query may hold what a reviewer searched for.
        "access_log": False,
        "server_header": False,
        "timeout_keep_alive": KEEP_ALIVE,
        "timeout_graceful_shutdown": round(max(agent.settings.models.timeout for agent in agents)) + 10,
    }
