"""Opening an agent. The other operations take the `OpenAgent` that this gives."""

import os
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from safla.config import Loop, instructions, loopfile
from safla.environments.protocol import Environment
from safla.environments.single import Question
from safla.errors import InputError
from safla.records.runs import Run, StoredSettings
from safla.records.tasks import Task
from safla.runtime import adoption, opening
from safla.runtime.context import Context
from safla.runtime.journals import Journals
from safla.runtime.open_run import OpenRun
from safla.runtime.setup import Setup
from safla.service.arguments import checked_seed, settings_from
from safla.service.sweeper import Sweeper
from safla.storage.database import Database
from safla.storage.ledger import Ledger

PathLike = str | os.PathLike[str]
NO_TASK = Task.plain("")


class OpenAgent:
    def __init__(self, setup: Setup, seed: int = 0, *, becomes_default: bool = True) -> None:
        """With `becomes_default`, its first answer makes its settings those of commands that name no loop file."""
        self.setup = setup
        self.seed = seed
        self.passed_environments: dict[str, Environment] = {}
        """Those that were given as objects, by run, so that this process can resume without being given them again."""
        self._becomes_default = becomes_default
        self._standing_run: Run | None = None
        self._sweeper: Sweeper | None = None

    @property
    def settings(self) -> Loop:
        return self.setup.settings

    @property
    def ledger(self) -> Ledger:
        return self.setup.ledger

    def with_retention(self) -> Self:
        """Apply `retention_days` from now on. It is not for a run's stored settings, which may be out of date."""
        if self.settings.retention_days:
            self._sweeper = Sweeper(self.setup)
        return self

    def close(self) -> None:
        if self._sweeper:
            self._sweeper.stop()
        self.ledger.database.close()

    @contextmanager
    def apart(self) -> Iterator[OpenAgent]:
        """The same agent on a connection of its own. A long read then does not hold the lock that answers need."""
        with closing(self.ledger.database.another()) as database:
            yield OpenAgent(replace(self.setup, journals=Journals(Ledger(database))), self.seed, becomes_default=False)

    def find_run(self, run_id: str | None) -> Run:
        """One of this agent's, by default the latest."""
        return self.ledger.run(run_id, agent=self.settings.name)

    def context(self, scope: str | None, task: Task = NO_TASK) -> Context:
        """For work outside any run of its own, which is recorded in the agent's standing run."""
        if self._sweeper:
            self._sweeper.keep_running()
        if self._standing_run is None:
            self._standing_run = replace(opening.standing_run(self.setup), seed=self.seed)
        opened = OpenRun(adoption.in_force(self.setup), self._standing_run, self.setup.journal(), Question(task))
        return Context(opened, {} if scope is None else {"scope": scope})

    def bound_scope(self, scope: str | None) -> str | None:
        """The only scope whose answers may be touched by id. None where neither the call nor the agent names one."""
        return scope if scope is not None else self.settings.scope or None

    def become_default(self) -> None:
        if self._becomes_default:
            opening.register(adoption.in_force(self.setup), as_default=True)
            self._becomes_default = False


class AgentHolder:
    """The base of `Agent`. It lets the service take an `Agent` as the graph's context, without importing it."""

    _open: OpenAgent


def held_by(holder: AgentHolder) -> OpenAgent:
    return holder._open


def from_arguments(arguments: Mapping[str, Any], db: PathLike | None, seed: int = 0) -> OpenAgent:
    checked_seed(seed)
    objects: dict[str, Any] = {}
    settings = loopfile.validate(settings_from(arguments, objects), "Agent")
    return OpenAgent(Setup(settings, Path.cwd(), Journals(Ledger(Database(db))), objects), seed).with_retention()


def from_file(path: PathLike, arguments: Mapping[str, Any], db: PathLike | None, seed: int = 0) -> OpenAgent:
    """From a loop file or a data file. The arguments override it."""
    checked_seed(seed)
    objects: dict[str, Any] = {}
    changes = settings_from(arguments, objects)
    settings = loopfile.validate(loopfile.merged(loopfile.read_any(Path(path)), changes), os.fspath(path))
    setup = Setup(settings, Path(path).resolve().parent, Journals(Ledger(Database(db))), objects)
    return OpenAgent(setup, seed).with_retention()


def from_ledger(ledger: Ledger, name: str | None, changes: Mapping[str, Any], *, may_create: bool) -> OpenAgent:
    """With the settings that it was last used with. By default it is the agent that was used last."""
    name = name or changes.get("name")
    known = ledger.agents()
    if may_create and not (name in known if name else known):
        stored = StoredSettings({"name": name or "default"}, str(Path.cwd()))
    else:
        stored = known[stored_name(ledger, name)]
    if not {"instructions", "instructions_file"} & changes.keys():
        stored = StoredSettings(instructions.refreshed(stored.loop), stored.folder)
    return OpenAgent(Setup.from_stored(ledger, stored).changed(changes)).with_retention()


def of_run(ledger: Ledger, run_id: str | None) -> tuple[OpenAgent, Run]:
    """A run, or a sub-agent's lead, and its agent as the run last had it."""
    run = ledger.run(run_id)
    if run.lead_id:
        run = ledger.run(run.lead_id)
    return OpenAgent(Setup.from_stored(ledger, ledger.settings(run))), run


def stored_name(ledger: Ledger, name: str | None) -> str:
    """The name of an agent that the database holds, by default the one used last."""
    known = ledger.agents()
    name = name or next(iter(known), "default")
    if name not in known:
        advice = f"Its agents are {', '.join(known)}." if known else "Start one with `safla run` or `safla ask`."
        raise InputError(f"There is no agent {name!r} in {ledger.database.name}. {advice}")
    return name


def model_health(agent: OpenAgent) -> list[dict[str, str | float | None]]:
    """Each model's state since the agent was opened. It calls none."""
    models = agent.setup.models
    chains = dict.fromkeys(chain for chain in [*models.tiers.values(), models.reflector] if chain)
    return [health for chain in chains for health in chain.health()]
