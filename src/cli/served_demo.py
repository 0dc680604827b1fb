"""`demo --serve`."""

import logging
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import click

from safla.cli import output
from safla.errors import InputError
from safla.server.options import REVIEW_KEY, ServerOptions

BETWEEN_KNOCKS = 0.2
"""Seconds."""


def serve(options: ServerOptions, changes: dict[str, Any], db: str | None) -> None:
    """SAFLA_DB is not used: it may name a database that real agents serve from."""
    from safla.server import preflight, running
    from safla.service import demonstration

    if {"policy", "tiers", "reflector", "api_base"} & changes.get("models", {}).keys():
        raise InputError("The served demo has a scripted model. To serve a real one, use `safla serve --model NAME`.")
    preflight.check_address(options)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        place = db or Path(folder, "demo.db")
        with closing(demonstration.open_agent(place, changes)) as agent:
            if not demonstration.is_seeded(agent):
                output.note("Answering some 300 sample tickets, to give you something to review...")
                with _without_alerts():
                    demonstration.seed(agent)
            if not db:
                demonstration.backdate(agent)
        # Opened afresh, since what it held in memory had the times from before they were changed.
        with closing(demonstration.open_agent(place, changes)) as agent:
            _introduce(options, db)
            if sys.stdout.isatty():
                threading.Thread(target=_open_browser, args=[options], daemon=True).start()
            running.serve([agent], options)


@contextmanager
def _without_alerts() -> Iterator[None]:
    """Those of the scripted history belong on the Overview page. On the console they would look like a fault."""
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)


def _introduce(options: ServerOptions, db: str | None) -> None:
    output.say("The model, its price and the history are scripted, so the figures say nothing of a real model.")
    output.say(f"Open {options.url} and settle duels until C1 passes. Then promote it under Changes.")
    if options.keys.review:
        output.say(f"Sign in with the key in {REVIEW_KEY}.")
    output.say("Ctrl-C stops it. " + ("Your work stays in the database." if db else "Nothing is kept."))


def _open_browser(options: ServerOptions) -> None:
    while not _is_listening(options):
        time.sleep(BETWEEN_KNOCKS)
    click.launch(options.url)


def _is_listening(options: ServerOptions) -> bool:
    with suppress(OSError), socket.create_connection((options.host, options.port)):
        return True
    return False
