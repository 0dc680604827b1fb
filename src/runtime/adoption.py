"""Instructions and models as versions of the policy. What was promoted takes the place of what the settings name."""

import logging
from collections.abc import Callable
from typing import Any, get_args

from safla.config import PYTHON
from safla.errors import InputError
from safla.learning.amendments import Amendment, Part
from safla.records.entry import Place
from safla.records.runs import Run, StoredSettings
from safla.records.versions import VersionEntry
from safla.runtime.context import Context
from safla.runtime.setup import Setup, value_of
from safla.storage.queries import Line

PARTS: tuple[Part, ...] = get_args(Part)
OUTSIDE_A_TRIAL = "changed outside a trial"


def in_force(setup: Setup, line: Line | None = None) -> Setup:
    """A model that was promoted as a Python object is in force only in a process that has the object."""
    with setup.journal(line).reading() as branch:
        if not branch.versions.history:
            return setup
        parts = [part for part in PARTS if part not in setup.insisted]
        wanted = {part: branch.versions.in_force(part, setup.part(part)) for part in parts}
    for part, value in wanted.items():
        if part == "instructions" or is_at_hand(setup, value):
            setup = setup.with_part(part, value)
    return setup


def at_version(setup: Setup, version: int) -> Setup:
    """With the instructions and the model of an earlier version."""
    earlier = in_force(setup)
    with setup.journal().reading() as branch:
        if not 0 <= version <= branch.policy_version:
            raise InputError(f"There is no policy version {version}; they run from 0 to {branch.policy_version}.")
        for part in PARTS:
            earlier = earlier.with_part(part, branch.versions.value_in(part, version, earlier.part(part)))
    return earlier


def adopt(context: Context, part: Part, value: Any, reason: str, *, candidate: str | None = None) -> int | None:
    """Put a value in force. Returns the new version, or None if it was in force already."""
    setup = context.opened.setup
    with context.writing() as now:
        latest = now.branch.versions.latest(part)
        before = latest.value if latest else setup.part(part)
        if value == before == setup.part(part):
            return None
        entry = VersionEntry(
            version=now.branch.policy_version + 1,
            part=part,
            before=before,
            value=value,
            reason=reason,
            overrides=True,
            configured=(setup.configured or setup).part(part),
            candidate=candidate,
        )
        return context.recorder.append(entry).version


def note_changes(setup: Setup, registered: StoredSettings, standing_run: Callable[[], Run]) -> None:
    """Make a version of each part that differs from what the agent last answered with, and say so."""
    journal = setup.journal()
    with journal.writing() as branch:
        for part in PARTS:
            _warn_if_displaced(setup, registered, part)
            latest = branch.versions.latest(part)
            before = latest.value if latest else value_of(part, registered.loop)
            is_first_given = latest is None and not before
            if is_first_given or before == setup.part(part):
                continue
            entry = VersionEntry(
                version=branch.policy_version + 1,
                part=part,
                before=before,
                value=setup.part(part),
                reason=OUTSIDE_A_TRIAL,
            )
            journal.append(entry, Place(run_id=standing_run().id))
            message = "The %s changed with no trial. That is policy version %d; `safla lessons rollback %d` undoes it."
            logging.getLogger("safla").warning(message, part, entry.version, entry.version - 1)


def _warn_if_displaced(setup: Setup, registered: StoredSettings, part: Part) -> None:
    """Where the settings were edited to something that a promotion or a rollback has replaced."""
    configured = (setup.configured or setup).part(part)
    if configured not in (setup.part(part), value_of(part, registered.loop)):
        message = "A policy version takes the place of the %s in your settings. `safla lessons versions` lists them."
        logging.getLogger("safla").warning(message, part)


def can_use(setup: Setup, amendment: Amendment) -> bool:
    return amendment.part == "instructions" or is_at_hand(setup, amendment.value)


def is_at_hand(setup: Setup, model: Any) -> bool:
    """Whether this process has every Python object that the model's settings name."""
    if isinstance(model, dict):
        return is_at_hand(setup, list(model.values()))
    if isinstance(model, list):
        return all(is_at_hand(setup, member) for member in model)
    return not str(model).startswith(PYTHON) or model in setup.objects
