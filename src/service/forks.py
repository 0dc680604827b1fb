"""Where a fork begins, and recording it there."""

from dataclasses import dataclass, replace
from typing import Any

from safla.environments.protocol import Environment
from safla.errors import InputError
from safla.models import replies, tool_replies
from safla.models.answer_form import Form
from safla.models.protocol import Reply, Unusable
from safla.records import codec
from safla.records.approvals import OverrideEntry, override_key
from safla.records.entry import Entry
from safla.records.feedback import CaseEntry
from safla.records.iterations import ClaimEntry, ResultEntry
from safla.records.kinds import KINDS
from safla.records.runs import Run, StoredSettings
from safla.runtime.context import Context
from safla.runtime.open_run import OpenRun
from safla.runtime.opening import open_run
from safla.runtime.setup import Setup
from safla.service.iterations import no_such_iteration
from safla.storage.ledger import Ledger


@dataclass(frozen=True)
class ForkPoint:
    run: Run
    iteration: int
    """The fork goes on with the next."""
    entry: int
    """The last one that the fork shares with the run."""
    lanes: int


def point_after(ledger: Ledger, run: Run, iteration: int) -> ForkPoint:
    if run.kind != "run":
        raise InputError(
            f"{run.id} cannot be forked. Only a run that was started with `run` can, and not `ask` or `learn`."
        )
    last = _last_entry_of(ledger, run, iteration) if iteration else _last_entry_of_set_up(ledger, run)
    return ForkPoint(run, iteration, last, ledger.lanes_started(run, last))


def settings_at(ledger: Ledger, point: ForkPoint) -> StoredSettings:
    """The settings of that time, but the budget that the run went on to have."""
    then = ledger.settings(point.run, point.entry)
    latest = ledger.settings(point.run)
    return replace(then, loop=then.loop | {"budget": latest.loop.get("budget", {})})


def open_fork(setup: Setup, point: ForkPoint, environment: Environment, seed: int, action: Any) -> OpenRun:
    """Record the fork, with the action that it is to start with, if a person gave one."""
    ledger = setup.ledger
    if action is not None:
        parent = OpenRun(setup, point.run, setup.journal(ledger.line(point.run)), environment)
        action = as_proposed(action, Context(parent, {}).form())
    with ledger.database.transaction():
        run = ledger.add_run(point.run.agent, "run", seed, parent=point.run, forked_at=point.entry)
        opened = open_run(setup, run, environment, point.lanes)
        if action is not None:
            _record_override(opened, point.iteration + 1, action)
    return opened


def _record_override(opened: OpenRun, iteration: int, action: Any) -> None:
    with opened.writing() as now:
        if now.progress.spending.claimed_iterations >= iteration:
            raise InputError(f"Another lane had begun iteration {iteration} by then, so its action cannot be given.")
        Context(opened, {}).recorder.append(OverrideEntry(action=action), key=override_key(opened.run.id, iteration))


def as_proposed(action: Any, form: Form) -> Any:
    """A person's action, read as the policy's would be."""
    try:
        if not form.tools:
            return replies.fitted(action, form)
        return tool_replies.proposal(Reply(codec.dumps(_as_tool_reply(action)), 0, 0), form).action
    except Unusable as error:
        raise InputError(f"The action cannot be used: {error}.") from None


def _as_tool_reply(action: Any) -> Any:
    """From a whole reply, a single call or a bare answer."""
    if isinstance(action, dict) and ("calls" in action or "answer" in action):
        return action
    if isinstance(action, dict) and "name" in action:
        return {"calls": [action]}
    return {"answer": action}


def _bounding_types() -> list[type[Entry]]:
    return [entry_type for entry_type in KINDS.values() if entry_type.bounds_fork]


def _last_entry_of_set_up(ledger: Ledger, run: Run) -> int:
    last = 0
    for entry in ledger.of_run(run, *_bounding_types()):
        if isinstance(entry, ClaimEntry):
            break
        last = entry.id
    return last


def _last_entry_of(ledger: Ledger, run: Run, iteration: int) -> int:
    last = 0
    finished = []
    for entry in ledger.of_run(run, *_bounding_types()):
        if isinstance(entry, ResultEntry) and entry.iteration:
            finished.append(entry.iteration)
        # Later feedback is stamped with the iteration too, but with no lane. So are the choices of a resumed run.
        if entry.iteration == iteration and entry.lane is not None and not isinstance(entry, CaseEntry):
            last = entry.id
    if iteration not in finished:
        raise no_such_iteration(run, iteration, finished)
    return last
