"""For those who run the server: whether it is up, and its counts."""

from typing import Literal

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from pydantic import BaseModel

from safla.awaiting import in_own_thread
from safla.errors import StorageError
from safla.server.access import router_for
from safla.server.errors import DOCUMENTED, Refusal
from safla.server.served import Server

open_router = APIRouter(responses=DOCUMENTED)
router = router_for("serve", "review")


class Health(BaseModel):
    status: Literal["ok"]


@open_router.get("/healthz")
async def health(server: Server) -> Health:
    """Whether the server can reach its database. It calls no model."""
    try:
        for agent in server.agents.values():
            await in_own_thread(agent.ledger.last_entry_id)
    except StorageError:
        # The cause names the database, and this route has no key.
        raise Refusal(503, "The database cannot be reached.", "unavailable") from None
    return Health(status="ok")


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
def metrics(server: Server) -> Response:
    """Counts and timings, for Prometheus."""
    return Response(server.metrics.exposition(), media_type=CONTENT_TYPE_PLAIN_0_0_4)
