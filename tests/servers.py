"""Real PostgreSQL and Temporal servers on loopback, and SAFLA's own processes."""

import os
import secrets
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
from worlds import free_port

from safla.storage.database import Database

QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


def need(program):
    if not shutil.which(program):
        (pytest.fail if os.environ.get("REQUIRE_SERVERS") else pytest.skip)(f"`{program}` is not on the PATH")


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "It did not happen in time."
        time.sleep(0.05)
    return found


def query(db, statement, *values):
    """The statement marks its values with ?, for either database."""
    if not str(db).startswith("postgres"):
        with closing(sqlite3.connect(db, isolation_level=None)) as connection:
            return connection.execute(statement, values).fetchall()
    import psycopg

    with psycopg.connect(db, autocommit=True) as connection:
        cursor = connection.execute(statement.replace("%", "%%").replace("?", "%s"), values)
        return cursor.fetchall() if cursor.description else []


class Postgres:
    PASSWORD = "a-secret-word"

    def __enter__(self):
        self.folder, self.port = Path(tempfile.mkdtemp()), free_port()
        self.url = f"postgresql://safla:{self.PASSWORD}@127.0.0.1:{self.port}/postgres"
        # PostgreSQL refuses to run as root.
        self._as = {"user": "nobody"} if os.geteuid() == 0 else {}
        (self.folder / "password").write_text(self.PASSWORD)
        if self._as:
            shutil.chown(self.folder, "nobody")
        made = ["initdb", "-D", "data", "-U", "safla", "-A", "password", "--pwfile=password", "-E", "UTF8", "--no-sync"]
        subprocess.run(made, cwd=self.folder, check=True, stdout=subprocess.DEVNULL, **self._as)
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def start(self):
        command = ["postgres", "-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", ""]
        self._process = subprocess.Popen(command, cwd=self.folder, **QUIET, **self._as)
        ready = ["pg_isready", "-h", "127.0.0.1", "-p", str(self.port)]
        until(lambda: subprocess.run(ready, **QUIET).returncode == 0)

    def stop(self):
        """With no checkpoint, so that it comes back as after a crash."""
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait()

    def fresh(self):
        """The URL of an empty schema."""
        query(self.url, f"CREATE SCHEMA {(name := f's{secrets.token_hex(4)}')}")
        return f"{self.url}?options=-csearch_path%3D{name}"


@contextmanager
def temporal():
    port = free_port()
    address = f"127.0.0.1:{port}"
    command = ["temporal", "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen(command, **QUIET) as process:
        try:
            ready = ["temporal", "operator", "namespace", "describe", "-n", "default", "--address", address]
            until(lambda: subprocess.run(ready, **QUIET).returncode == 0)
            yield address
        finally:
            process.kill()


class Cluster:
    """Workers and submitters for one database, on a queue of their own. Workers start in an empty folder."""

    def __init__(self, db, address):
        self.db, self.address, self.queue = db, address, secrets.token_hex(4)
        self.options = ["--temporal", address, "--queue", self.queue, "--db", db]
        self._processes = []

    def __enter__(self):
        Database(self.db).close()
        self._folder = Path(tempfile.mkdtemp())
        return self

    def __exit__(self, *_):
        for process in self._processes:
            process.kill()
            process.communicate()
        shutil.rmtree(self._folder)

    def workers(self, count, lanes=2):
        started = []
        for _ in range(count):
            log = self._folder / f"{len(self._processes)}.log"
            with log.open("w") as file:
                started.append(self._start("worker", "--concurrency", lanes, cwd=self._folder, stderr=file))
            started[-1].log = log
        for process in started:
            until(lambda process=process: process.poll() is not None or "Working" in process.log.read_text())
            assert process.poll() is None, process.log.read_text()
        return started

    def submit(self, *arguments):
        return self._start(*arguments, "--json", stdout=subprocess.PIPE, stderr=subprocess.PIPE)

    def count(self, kind):
        return query(self.db, "SELECT count(*) FROM safla_entries WHERE kind = ?", kind)[0][0]

    def _start(self, command, *arguments, **settings):
        paths = os.pathsep.join([str(Path(__file__).parent), *filter(None, [os.environ.get("PYTHONPATH")])])
        self._processes.append(
            subprocess.Popen(
                [sys.executable, "-m", "safla", command, *self.options, *map(str, arguments)],
                env=os.environ | {"PYTHONPATH": paths},
                text=True,
                # A background job ignores SIGINT, and so would its children.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
                **settings,
            )
        )
        return self._processes[-1]


def disturb(cluster, server, workers, rows, lanes):
    """While a run goes on: kill one worker, stop another until its lanes have moved, and restart PostgreSQL.

    Returns how many lanes were tried again, and how many rows were done at the restart.
    """

    def count(what, where):
        return query(cluster.db, f"SELECT {what} FROM safla_entries WHERE {where}")[0][0]

    until(lambda: cluster.count("result") >= rows // 10)
    workers[0].kill()
    workers[1].send_signal(signal.SIGSTOP)
    since, done = count("max(id)", "true"), cluster.count("result")
    until(lambda: cluster.count("result") >= done + rows // 20)
    done = cluster.count("result")
    server.stop()
    server.start()
    # Only the last worker can lease or end a lane now, however fast it gets through the rows.
    until(lambda: count("count(DISTINCT lane)", f"id > {since} AND kind IN ('lease', 'stop')") == lanes, 300)
    workers[1].send_signal(signal.SIGCONT)
    return count("count(DISTINCT lane)", "kind = 'lease' AND (data::json -> 'turn' ->> 2)::int > 1"), done
