"""Finding a node's run and agent where others invoke the graph: under the LangGraph server, or in a direct `invoke`."""

import os
import threading
from collections import OrderedDict
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from safla import demo, processes
from safla.config import loopfile, problems
from safla.errors import InputError
from safla.records.runs import Run
from safla.records.state import State
from safla.runtime import environments, opening
from safla.runtime.journals import Journals
from safla.runtime.open_run import OpenRun
from safla.runtime.setup import Setup
from safla.service import results
from safla.service.agents import AgentHolder, OpenAgent, PathLike, held_by
from safla.service.arguments import checked_seed
from safla.signatures import checked_value
from safla.storage.database import Database, locate
from safla.storage.ledger import Ledger

KEPT = 32
_LOCK = processes.free_in_child(threading.RLock())
_LEDGERS: dict[Path | str, Ledger] = {}
_OPEN_RUNS: OrderedDict[str, OpenRun] = OrderedDict()
_AGENTS: OrderedDict[str, OpenAgent] = OrderedDict()


class Options(BaseModel):
    """The graph's context. The server has no authentication, so nothing here names a command or an address."""

    model_config = ConfigDict(use_attribute_docstrings=True)

    loop: str | None = None
    """A loop file or a data file. By default SAFLA_LOOP, or else the demo."""
    model: str | None = None
    """A LiteLLM name, in place of the loop file's policy."""
    max_iterations: int | None = Field(default=None, gt=0)
    """Stop after this many iterations."""
    seed: int = Field(default=0, ge=0)
    """One seed gives one sequence of draws."""
    db: str | None = None
    """By default SAFLA_DB, or else .safla/safla.db."""

    def __init__(self, **given: Any) -> None:
        """LangGraph makes one from the dict that a caller gave."""
        for name in ("loop", "db"):
            checked_value(given.get(name), PathLike | None, name)
        try:
            super().__init__(**given)
        except ValidationError as error:
            raise InputError(f"The graph's context: {problems.explained(error)}") from None
        checked_seed(self.seed)

    def changes(self) -> dict[str, Any]:
        changes: dict[str, Any] = {}
        if self.model:
            changes["models"] = {"policy": self.model}
        if self.max_iterations:
            changes["budget"] = {"max_iterations": self.max_iterations}
        return changes


def find_run(state: State, given: Any, *, starting: bool) -> OpenRun:
    """`given` is `Options`, an `Agent` or None."""
    run_id = state.get("run_id") or ""
    with _LOCK:
        opened = _already_open(run_id)
        # New input may bring another budget or model, and a closed agent leaves its runs useless.
        if opened is None or starting or opened.setup.ledger.database.closed:
            _close(run_id)
            opened = _open(state, given, starting=starting)
        _OPEN_RUNS[opened.run.id] = opened
        _OPEN_RUNS.move_to_end(opened.run.id)
        if len(_OPEN_RUNS) > KEPT:
            _close(next(iter(_OPEN_RUNS)))
        return opened


def find_agent(given: Any) -> OpenAgent:
    """The one that answers a request's question, or takes its feedback."""
    if isinstance(given, AgentHolder):
        return held_by(given)
    options = _options(given)
    return _kept_agent(_setup_from(options, ledger_for(given)), options.seed, becomes_default=True)


def agent_of_run(run_id: str, given: Any) -> tuple[OpenAgent, Run]:
    """A request that resumes a thread need not name its agent again. That then has its stored settings."""
    ledger = ledger_for(given)
    run = ledger.run(run_id)
    agent = find_agent(given)
    if agent.settings.name != run.agent:
        agent = _kept_agent(Setup.from_stored(ledger, ledger.settings(run)), run.seed, becomes_default=False)
    return agent, run


def ledger_for(given: Any) -> Ledger:
    if isinstance(given, AgentHolder):
        return held_by(given).ledger
    place = locate(_options(given).db)
    with _LOCK:
        if place not in _LEDGERS:
            _LEDGERS[place] = Ledger(Database(place))
        return _LEDGERS[place]


def with_overrides(setup: Setup, given: Any) -> Setup:
    """With the model and the budget that the request names."""
    if isinstance(given, AgentHolder):
        return held_by(given).setup.for_run(setup.stored, keep_its_models=False)
    return setup.changed(given.changes()) if isinstance(given, Options) else setup


def _already_open(run_id: str) -> OpenRun | None:
    forks = (opened.forks[run_id] for opened in _OPEN_RUNS.values() if run_id in opened.forks)
    return _OPEN_RUNS.get(run_id) or next(forks, None)


def _close(run_id: str) -> None:
    if run_id in _OPEN_RUNS:
        _OPEN_RUNS.pop(run_id).environment.close()


def _open(state: State, given: Any, *, starting: bool) -> OpenRun:
    """New input on a thread whose run is over starts another."""
    agent = held_by(given).setup if isinstance(given, AgentHolder) else None
    options = _options(given)
    ledger = ledger_for(given)
    run_id = state.get("run_id") or ""
    is_over = starting and state.get("stop_reason") and results.is_over(results.read(ledger, ledger.run(run_id)))
    if run_id and not is_over:
        # Only new input changes a run's settings. In mid-run, the request may turn out to be a fork's.
        return _reopen(ledger, agent, run_id, given if starting else None)
    setup = agent or _setup_from(options, ledger)
    return opening.start_run(setup, environments.from_settings(setup), "run", options.seed)


def _options(given: Any) -> Options:
    return given if isinstance(given, Options) else Options()


def _kept_agent(setup: Setup, seed: int, *, becomes_default: bool) -> OpenAgent:
    """Opening an agent reads its whole ledger, so one with the same settings is used again."""
    key = repr([id(setup.ledger), setup.stored, seed, becomes_default])
    with _LOCK:
        if key not in _AGENTS:
            agent = OpenAgent(setup, seed, becomes_default=becomes_default)
            _AGENTS[key] = agent.with_retention() if becomes_default else agent
        _AGENTS.move_to_end(key)
        if len(_AGENTS) > KEPT:
            _AGENTS.popitem(last=False)
        return _AGENTS[key]


def _setup_from(options: Options, ledger: Ledger) -> Setup:
    source = options.loop or os.environ.get("SAFLA_LOOP")
    values = loopfile.read_any(Path(source)) if source else demo.settings()
    settings = loopfile.validate(loopfile.merged(values, options.changes()), source or "the demo")
    return Setup(settings, Path(source or "demo").resolve().parent, Journals(ledger))


def _reopen(ledger: Ledger, agent: Setup | None, run_id: str, overrides: Any) -> OpenRun:
    run = ledger.run(run_id)
    stored = ledger.settings(run)
    setup = agent.for_run(stored, keep_its_models=True) if agent else Setup.from_stored(ledger, stored)
    setup = with_overrides(setup, overrides)
    return opening.open_run(setup, run, environments.from_settings(setup, run), ledger.lanes_started(run))
