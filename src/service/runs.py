"""Starting, resuming and forking runs."""

import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from safla.environments.dataset import Dataset
from safla.environments.dataset_account import announce
from safla.environments.protocol import Environment
from safla.environments.single import Idle
from safla.errors import InputError
from safla.records.runs import Run
from safla.runtime import adoption, environments, opening
from safla.runtime.setup import Setup
from safla.service import approvals, forks, results
from safla.service.agents import OpenAgent
from safla.service.approvals import PersonsAnswer
from safla.service.arguments import Tools, checked_lanes, checked_seed, settings_from
from safla.service.driving import Driver, ProgressListener, drive
from safla.service.results import RunResult


@dataclass(frozen=True)
class RunOptions:
    """What every way of driving a run takes."""

    environment: Any = None
    """In place of that of the settings: an object, `Tools`, a path, rows or a data frame."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """Changes for this run alone."""
    on_progress: ProgressListener | None = None
    driver: Driver = field(default_factory=Driver)


def start(agent: OpenAgent, options: RunOptions, *, seed: int | None = None, concurrency: int = 1) -> RunResult:
    setup, given = _adjusted(agent.setup, options)
    seed = agent.seed if seed is None else checked_seed(seed)
    lanes = checked_lanes(concurrency)
    with _environment(setup, given) as environment:
        if isinstance(environment.dataset, Dataset):
            announce(environment.dataset, setup.journal().redact, setup.settings.choices or ())
        if given is not None:
            setup = setup.with_environment({"kind": environments.PASSED_OBJECT})
        opened = opening.start_run(setup, environment, "run", seed, lanes)
        if given is not None:
            agent.passed_environments[opened.run.id] = environment
        with options.driver.holding(agent.ledger.database, opened.run.id):
            return drive(options.driver, opened, lanes, options.on_progress)


def resume(
    agent: OpenAgent, run_id: str | None, options: RunOptions, answer: PersonsAnswer, *, concurrency: int | None = None
) -> RunResult:
    ledger = agent.ledger
    run = _resumable_run(agent, run_id)
    with options.driver.holding(ledger.database, run.id):
        so_far = results.read(ledger, run, live=False)
        if so_far.status == "finished" and not answer.is_given:
            return so_far
        ours = adoption.in_force(agent.setup)
        setup, given = _adjusted(ours.for_run(ledger.settings(run), keep_its_models=run.is_fork), options)
        if run.kind == "learn":
            given = Idle()
        elif given is None:
            given = agent.passed_environments.get(run.id)
        # Every lane that was started may hold a claimed episode, so each must go on.
        lanes = max(checked_lanes(concurrency or 1), ledger.lanes_started(run))
        with _environment(setup, given, run) as environment:
            opened = opening.open_run(setup, run, environment, lanes)
            approvals.leave_answer(opened, answer)
            return drive(options.driver, opened, lanes, options.on_progress)


def fork(
    agent: OpenAgent, run_id: str | None, options: RunOptions, *, at: int, action: Any = None, seed: int | None = None
) -> RunResult:
    run = agent.find_run(run_id)
    point = forks.point_after(agent.ledger, run, at)
    seed = run.seed if seed is None else checked_seed(seed)
    setup, given = _adjusted(agent.setup.for_run(forks.settings_at(agent.ledger, point), keep_its_models=True), options)
    if setup.settings.name != run.agent or setup.models.embeddings_name != agent.setup.models.embeddings_name:
        raise InputError("A fork keeps the name and the embeddings of its run.")
    if given is None:
        given = agent.passed_environments.get(run.id)
    with _environment(setup, given, run) as environment:
        opened = forks.open_fork(setup, point, environment, seed, action)
        if not environment.rewindable:
            logging.getLogger("safla").warning("This environment cannot be rewound: the fork sees it as it is now.")
        if given is not None:
            agent.passed_environments[opened.run.id] = environment
        with options.driver.holding(agent.ledger.database, opened.run.id):
            return drive(options.driver, opened, point.lanes, options.on_progress)


def learn(agent: OpenAgent, scope: str | int | None, options: RunOptions) -> RunResult:
    """A run with no tasks: it reflects on the feedback that did not wait, and then answers duels."""
    opened = opening.start_run(learning_setup(agent, scope, options), Idle(), "learn", agent.seed)
    with options.driver.holding(agent.ledger.database, opened.run.id):
        return drive(options.driver, opened, 1, options.on_progress)


def learning_setup(agent: OpenAgent, scope: str | int | None, options: RunOptions) -> Setup:
    changes = options.settings if scope is None else {**options.settings, "scope": scope}
    setup = agent.setup.changed(settings_from(changes, agent.setup.objects))
    if not setup.settings.learning.enabled:
        raise InputError("The policy is frozen (learning.enabled = false), so there is nothing to learn.")
    return setup


def result(agent: OpenAgent, run_id: str | None) -> RunResult:
    return results.read(agent.ledger, agent.find_run(run_id))


def undo(agent: OpenAgent, run_id: str | None) -> list[str]:
    """Put back the files that a run wrote, unless one has been changed since. Returns their paths."""
    from safla.tools.undo import revert

    run = agent.find_run(run_id)
    with agent.ledger.database.holding(run.id):
        return revert(agent.setup.journal(agent.ledger.line(run)), run)


def _resumable_run(agent: OpenAgent, run_id: str | None) -> Run:
    """A sub-agent goes on when its lead does."""
    run = agent.find_run(run_id)
    if run.kind == "serve":
        raise InputError(f"{run.id} holds `ask` and `feedback` calls, so there is nothing to resume.")
    if run.kind == "eval":
        raise InputError(f"{run.id} is part of an evaluation, which cannot be resumed. Evaluate again.")
    return agent.ledger.run(run.lead_id) if run.lead_id else run


def _adjusted(setup: Setup, options: RunOptions) -> tuple[Setup, Any]:
    """The set-up with the options' changes, and the environment if it is one that only this process has.

    An environment that settings can describe becomes settings, so that any process can resume its run.
    """
    setup = setup.changed(settings_from(options.settings, setup.objects))
    if isinstance(options.environment, str | os.PathLike):
        return setup.with_dataset(Path(options.environment)), None
    if isinstance(options.environment, Tools):
        values = settings_from({"environment": options.environment}, setup.objects)
        return setup.with_environment(values["environment"]), None
    return setup, options.environment


@contextmanager
def _environment(setup: Setup, given: Any, run: Run | None = None) -> Iterator[Environment]:
    """We close only one that we built."""
    if given is not None:
        yield environments.from_object(setup, given)
        return
    with closing(environments.from_settings(setup, run)) as environment:
        yield environment
