"""Real SAFLA servers on loopback: in a thread of the test's process, or as `safla serve` itself."""

import os
import subprocess
import sys
import tempfile
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
import uvicorn
from servers import until
from worlds import free_port

from safla.server.app import create_app
from safla.server.options import Keys, ServerOptions
from safla.service.agents import held_by

SERVE_KEY = "serve-key-for-the-tests"
REVIEW_KEY = "review-key-for-the-tests"
KEYS = Keys(SERVE_KEY, REVIEW_KEY)
KEY_VARIABLES = {"SAFLA_SERVE_KEY": SERVE_KEY, "SAFLA_REVIEW_KEY": REVIEW_KEY}


def bearer(key):
    return {"Authorization": f"Bearer {key}"} if key else {}


class Client(httpx.Client):
    def __init__(self, url):
        super().__init__(base_url=url, timeout=60, trust_env=False, verify=False)
        self.url = url

    def ok(self, method, path, key=None, **options):
        """The JSON of a reply that must succeed."""
        reply = self.request(method, path, headers=bearer(key) | options.pop("headers", {}), **options)
        assert reply.status_code == 200, reply.text
        return reply.json()


@contextmanager
def serving(*agents, **options):
    """Gives a client of a server for these `Agent`s. `options` are those of `ServerOptions`."""
    chosen = ServerOptions(**{"port": free_port(), "keys": Keys(), **options})
    app = create_app([held_by(agent) for agent in agents], chosen)
    server = uvicorn.Server(uvicorn.Config(app, host="127.0.0.1", port=chosen.port, log_config=None, ws="none"))
    thread = threading.Thread(target=server.run, daemon=True)
    thread.start()
    until(lambda: server.started or not thread.is_alive())
    try:
        with Client(chosen.url) as client:
            client.app = app
            yield client
    finally:
        server.should_exit = True
        thread.join()


@dataclass
class Running:
    process: subprocess.Popen
    client: Client
    log: Path


@contextmanager
def command(*arguments, port=None, environment=None):
    """Runs `safla ARGUMENTS --port PORT` until it is healthy, and ends it afterwards."""
    port = port or free_port()
    paths = os.pathsep.join([str(Path(__file__).parent), *filter(None, [os.environ.get("PYTHONPATH")])])
    with tempfile.TemporaryDirectory() as folder, Client(f"http://127.0.0.1:{port}") as client:
        log = Path(folder, "server.log")
        with log.open("w") as output:
            process = subprocess.Popen(
                [sys.executable, "-m", "safla", *map(str, arguments), "--port", str(port)],
                env=os.environ | {"PYTHONPATH": paths} | (environment or {}),
                stdout=output,
                stderr=output,
            )
        try:
            until(lambda: process.poll() is not None or _is_healthy(client), 240)
            assert process.poll() is None, log.read_text()
            yield Running(process, client, log)
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(60)
            process.kill()


def _is_healthy(client):
    try:
        return client.get("/healthz").status_code == 200
    except httpx.TransportError:
        return False
