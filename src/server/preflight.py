"""What is checked, and said, before a server listens."""

import logging
import socket
from collections.abc import Sequence
from urllib.parse import urlsplit

from safla.errors import InputError
from safla.server.options import REVIEW_KEY, SERVE_KEY, ServerOptions, is_loopback
from safla.service import readiness
from safla.service.agents import OpenAgent

SHORTEST_GOOD_KEY = 16

log = logging.getLogger("safla")


def check_and_announce(agents: Sequence[OpenAgent], options: ServerOptions) -> None:
    without_model = [agent.settings.name for agent in agents if not agent.context(None).models.tiers]
    if options.watch_only and without_model:
        raise InputError(f"Agent {without_model[0]!r} has no model to watch. Name one with --model.")
    for agent in agents:
        _refuse_calling_itself(agent, options)
    check_address(options)
    for name in without_model:
        log.warning("Agent %r has no model, so only memory can answer. Name one with --model.", name)
    for agent in agents:
        for problem in readiness.get_ready(agent):
            log.warning("Agent %r cannot call %s", agent.settings.name, problem)
    _warn_of_keys(options)
    _announce(agents, options)


def _announce(agents: Sequence[OpenAgent], options: ServerOptions) -> None:
    doing = "Watching" if options.watch_only else "Serving"
    for agent in agents:
        models = ", ".join(agent.context(None).models.tiers) or "no model"
        log.info("%s the agent %r with %s, from %s", doing, agent.settings.name, models, agent.ledger.database.name)
    keys = "Keys are needed." if options.keys.are_set else "No keys are set, so only this machine is served."
    log.info("Programs use %s/v1 as their base URL. Review at %s", options.url, options.url)
    log.info(keys)


def check_address(options: ServerOptions) -> None:
    family = socket.AF_INET6 if ":" in options.host else socket.AF_INET
    try:
        socket.create_server((options.host, options.port), family=family).close()
    except (OSError, TypeError) as error:
        raise InputError(f"Cannot listen at {options.url}: {error}. Choose another --port or --host.") from None


def _refuse_calling_itself(agent: OpenAgent, options: ServerOptions) -> None:
    """That happens where the server shares its environment with a program that was pointed at it."""
    for address in map(urlsplit, readiness.model_addresses(agent)):
        host = address.hostname or ""
        is_this_machine = is_loopback(host) or host == options.host
        if is_this_machine and address.netloc.endswith(f":{options.port}"):
            raise InputError(
                f"The model of agent {agent.settings.name!r} is at {options.url}, which is this server. "
                "Unset OPENAI_BASE_URL and OPENAI_API_BASE here, or give the provider's address with --api-base."
            )


def _warn_of_keys(options: ServerOptions) -> None:
    if not options.keys.are_set:
        return
    for variable, key in ((SERVE_KEY, options.keys.serve), (REVIEW_KEY, options.keys.review)):
        if key is None:
            log.warning("%s is not set, so nobody can use the routes that need it.", variable)
        elif len(key) < SHORTEST_GOOD_KEY:
            log.warning("%s is short enough to guess. Use %d random characters or more.", variable, SHORTEST_GOOD_KEY)
