"""`serve`, `mcp` and `studio`."""

import os
import secrets
from pathlib import Path
from typing import Any

import click

from safla.cli import options, output
from safla.cli.opening import open_agent, open_ledger
from safla.errors import InputError
from safla.server.options import ServerOptions


@click.command()
@click.argument("files", metavar="[LOOP_FILE]...", type=click.Path(path_type=Path), nargs=-1)
@click.option("--host", default="127.0.0.1", show_default=True, help="Any but loopback needs a key.")
@click.option("--port", type=click.IntRange(1, 65535), default=ServerOptions.port, show_default=True, help="Its port.")
@click.option("--watch-only", is_flag=True, help="Pass each request on as it came, and show what memory would do.")
@click.option("--untrusted-feedback", is_flag=True, help="Hold all that comes to /v1/feedback for review.")
@click.option("--workers", type=click.IntRange(1, 256), default=1, show_default=True, help="How many processes.")
@click.option(
    "--rate-limit",
    type=click.IntRange(1),
    default=ServerOptions.rate_limit,
    show_default=True,
    help="Requests a minute, for each key in each process.",
)
@click.option(
    "--max-body-mb",
    type=click.FloatRange(0, 1024, min_open=True),
    default=ServerOptions.max_body_mb,
    show_default=True,
    help="The largest request.",
)
@options.agent_name
@options.settings
@options.db
def serve(
    files: tuple[Path, ...], workers: int, name: str | None, changes: dict[str, Any], db: str | None, **chosen: Any
) -> None:
    """Serve agents over HTTP: an OpenAI-compatible endpoint, REST, and the pages for review.

    Programs send the key in SAFLA_SERVE_KEY, and people the one in SAFLA_REVIEW_KEY.
    """
    from safla.server import running
    from safla.server.sources import AgentSource

    source = AgentSource([str(file) for file in files], name, changes, db)
    running.serve_from(source, ServerOptions(**chosen), workers)


@click.command()
@click.argument("file", metavar="[LOOP_FILE]", type=click.Path(path_type=Path), required=False)
@click.option(
    "--http", "port", type=click.IntRange(1, 65535), metavar="PORT", help="Serve on loopback, and not on stdio."
)
@click.option(
    "--idle",
    type=click.FloatRange(0, min_open=True),
    default=3600,
    show_default=True,
    metavar="SECONDS",
    help="Close a loop after this long.",
)
@options.agent_name
@options.settings
@options.db
def mcp(
    file: Path | None, port: int | None, idle: float, name: str | None, changes: dict[str, Any], db: str | None
) -> None:
    """Serve an agent over MCP. Over HTTP, clients send the token in SAFLA_MCP_TOKEN, or one that is printed."""
    from safla.integrations import mcp

    server = mcp.server(open_agent(db, file, name, changes), idle_seconds=idle)
    if port is None:
        server.run()
        return
    announcement = f"Serving at http://127.0.0.1:{port}/mcp"
    token = os.environ.get("SAFLA_MCP_TOKEN", "").strip()
    if not token:
        token = secrets.token_urlsafe(24)
        announcement += f" with the bearer token {token}"
    output.note(announcement)
    mcp.serve_http(server, port, token)


@click.command()
@options.run_id
@click.option("--url", default="http://127.0.0.1:2024", show_default=True, help="Where `langgraph dev` is serving.")
@options.common
def studio(run_id: str | None, url: str, db: str | None, as_json: bool) -> None:
    """Add a run to the threads of `langgraph dev`, and print its address in Studio."""
    from safla.integrations.studio import publish
    from safla.service import results

    ledger = open_ledger(db)
    run = ledger.run(run_id)
    links = {thread: publish(url, thread, run.id) for thread in results.read(ledger, run).threads}
    if not links:
        raise InputError(f"Run {run.id} has no checkpoints to look at.")
    threads = [{"thread_id": thread, "url": link} for thread, link in links.items()]
    output.result(threads, "\n".join(links.values()), as_json=as_json)
