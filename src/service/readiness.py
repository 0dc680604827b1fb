"""Getting an agent ready to serve, so that its first caller waits no longer than the others."""

from contextlib import suppress

from safla.errors import ModelError
from safla.service.agents import OpenAgent
from safla.service.compiling import graph_without_checkpoints


def get_ready(agent: OpenAgent) -> list[str]:
    """Returns why any of its chat models cannot be called. It calls none."""
    graph_without_checkpoints()
    agent.context(None).models.embed("Ready.")
    agent.become_default()
    # Requests share one connection, so they would wait for a database that is down in turn, a minute each.
    agent.ledger.database.backend.fail_fast()
    problems = []
    for model in _chat_models(agent):
        try:
            if check := getattr(model, "check", None):
                check()
        except ModelError as error:
            problems.append(str(error))
    return problems


def model_addresses(agent: OpenAgent) -> list[str]:
    """Those of its chat models that are not called at their providers' own services."""
    addresses = []
    for model in _chat_models(agent):
        with suppress(ModelError):
            addresses.append(getattr(model, "address", None))
    return [address for address in addresses if address]


def _chat_models(agent: OpenAgent) -> list[object]:
    return [model for chain in agent.context(None).models.tiers.values() for model in chain.models]
