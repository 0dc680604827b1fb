"""What `langgraph dev` needs: a langgraph.json, and a checkpointer on the command line's own database."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from safla.awaiting import in_own_thread
from safla.errors import SaflaError

STUDIO = "https://smith.langchain.com"


def project(loop_file: str | None) -> dict[str, Any]:
    """The contents of langgraph.json."""
    variables = {
        # The server has no authentication, and by default lets any web page call it.
        "CORS_ALLOW_ORIGINS": STUDIO,
        "LANGGRAPH_CLI_NO_ANALYTICS": "1",
        "LANGGRAPH_NO_VERSION_CHECK": "true",
    }
    if loop_file:
        variables["SAFLA_LOOP"] = loop_file
    return {
        "dependencies": ["."],
        "graphs": {"safla": "safla.graph:graph"},
        "checkpointer": {"path": "safla.integrations.studio.checkpointer"},
        "env": variables,
    }


@asynccontextmanager
async def checkpointer() -> AsyncIterator[Any]:
    """The server objects to calls that block its event loop, so each is made in a thread."""
    from safla.service.saved_text import redacting_saver
    from safla.storage.database import Database

    database = await in_own_thread(Database, None)
    try:
        yield await in_own_thread(redacting_saver, database)
    finally:
        await in_own_thread(database.close)


def publish(url: str, thread: str, run_id: str) -> str:
    """Tell a server of a thread whose checkpoints it can already read. Returns its address in Studio."""
    import httpx

    body = {"thread_id": thread, "if_exists": "do_nothing", "metadata": {"graph_id": "safla", "safla_run": run_id}}
    try:
        httpx.post(f"{url.rstrip('/')}/threads", json=body, timeout=30).raise_for_status()
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise SaflaError(
            f"No LangGraph server answered at {url} ({type(error).__name__}). Run `langgraph dev`."
        ) from None
    return f"{STUDIO}/studio/thread/{thread}?baseUrl={url}"
