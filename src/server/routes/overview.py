"""For people: which agents there are, and how each is doing."""

from typing import Annotated

from fastapi import Query
from pydantic import BaseModel, Field

from safla.server.access import router_for
from safla.server.served import Server
from safla.server.shapes import Whose
from safla.service import overview, profiles
from safla.service.overview import Overview
from safla.service.profiles import Profile

router = router_for("review")


class Agents(BaseModel):
    data: list[Profile]
    watch_only: bool
    has_keys: bool


class Lately(Whose):
    days: int = Field(default=30, ge=1, le=366, description="How many UTC days, with today.")


@router.get("/v1/agents")
def list_agents(server: Server) -> Agents:
    """The agents that are served, with what their answers look like."""
    described = [profiles.profile_of(agent) for agent in server.agents.values()]
    return Agents(data=described, watch_only=server.options.watch_only, has_keys=server.options.keys.are_set)


@router.get("/v1/overview")
def sum_up(lately: Annotated[Lately, Query()], server: Server) -> Overview:
    """The accuracy, the calls and money saved, and the alerts, over time."""
    return overview.overview(server.agent(lately.agent), scope=lately.scope, days=lately.days)
