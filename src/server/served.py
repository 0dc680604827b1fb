"""What a route is given: the agents of this process, and the server's options."""

from collections.abc import Sequence
from typing import Annotated

from fastapi import Depends, Request

from safla.errors import InputError, NotFound
from safla.records import episode_ids
from safla.server.errors import Refusal
from safla.server.metrics import Metrics
from safla.server.options import ServerOptions
from safla.server.spans import Spans
from safla.service.agents import OpenAgent
from safla.service.learner import Learner


class Served:
    def __init__(self, agents: Sequence[OpenAgent], options: ServerOptions) -> None:
        self.agents = {agent.settings.name: agent for agent in agents}
        self.options = options
        self.learners = {name: Learner(agent) for name, agent in self.agents.items()}
        self.metrics = Metrics(agents)
        self.spans = Spans.from_environment()

    def agent(self, name: str | None) -> OpenAgent:
        """A server with one agent needs no name."""
        if name is None and len(self.agents) > 1:
            raise InputError(f"This server has several agents, so name one with `agent`: {self.names}.")
        if name is None:
            return next(iter(self.agents.values()))
        if name not in self.agents:
            raise NotFound(f"This server has no agent {name!r}. It has {self.names}.")
        return self.agents[name]

    def agent_for_model(self, model: str) -> OpenAgent:
        """A program may go on naming the model that it called before, if one agent alone has that."""
        if model in self.agents:
            return self.agents[model]
        owners = [agent for agent in self.agents.values() if _has_model(agent, model)]
        if len(owners) == 1:
            return owners[0]
        cause = "Several agents have the model" if owners else "There is no agent, and no agent's model, called"
        raise Refusal(404, f"{cause} {model!r}. Give an agent's name: {self.names}.", "model_not_found", "model")

    def author_of(self, answer_id: str, name: str | None) -> OpenAgent:
        """An answer's id tells whose it is."""
        if name is not None or len(self.agents) == 1:
            return self.agent(name)
        ledger = next(iter(self.agents.values())).ledger
        for run in ledger.runs(id=episode_ids.run_of(answer_id)):
            if run.agent in self.agents:
                return self.agents[run.agent]
        raise NotFound(f"No agent of this server gave an answer with the id {answer_id!r}.")

    def wake_learner(self, agent: OpenAgent) -> None:
        self.learners[agent.settings.name].wake()

    @property
    def names(self) -> str:
        return ", ".join(self.agents)


def _has_model(agent: OpenAgent, model: str) -> bool:
    """By its settings, so that the name still leads to the agent after another model is promoted."""
    return any(model in (name, name.partition("/")[2]) for name in agent.setup.models.tiers)


async def served_by(request: Request) -> Served:
    """It is async, so that FastAPI does not send it to a thread."""
    served: Served = request.app.state.served
    return served


Server = Annotated[Served, Depends(served_by)]
