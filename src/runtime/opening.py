"""Recording an agent and its runs in the ledger, and opening a run for work."""

from functools import partial

from safla.config import Budget, ToolsSettings, loopfile
from safla.environments.protocol import Environment
from safla.errors import InputError
from safla.projections.redaction import Redactor
from safla.records import codec
from safla.records.entry import Place
from safla.records.runs import MAIN, EnvironmentSummary, Run, SettingsEntry, StoredSettings
from safla.records.words import ERASED, RunKind
from safla.runtime import adoption
from safla.runtime.open_run import OpenRun
from safla.runtime.setup import Setup
from safla.safety import budgets

CALLS_FOR_AN_EPISODE = 3


def register(setup: Setup, *, as_default: bool) -> None:
    """`as_default` makes these the settings of commands that name no loop file. A frozen agent's never are."""
    name = setup.settings.name
    replaces = as_default and setup.settings.learning.enabled
    # A command that names no tenant must not get the last one's cases.
    loop = {key: value for key, value in _values_without_task(setup.configured or setup).items() if key != "scope"}
    stored = StoredSettings(loop, str(setup.folder))
    with setup.journal().writing() if replaces else setup.ledger.database.transaction():
        registered = setup.ledger.agents().get(name, stored)
        if replaces:
            adoption.note_changes(setup, registered, partial(serving_run, setup))
        else:
            stored = registered
        with_hook = StoredSettings(stored.loop | {"redact": setup.redaction_hook()}, stored.folder)
        setup.ledger.register(name, setup.models.embeddings_name, with_hook, used=replaces)


def standing_run(setup: Setup) -> Run:
    """The run that holds what is done outside any other: asking, feedback and people's changes."""
    with setup.journal().writing():
        register(setup, as_default=False)
        return serving_run(setup)


def serving_run(setup: Setup) -> Run:
    existing = setup.ledger.runs(agent=setup.settings.name, kind="serve", branch=MAIN)
    return existing[0] if existing else setup.ledger.add_run(setup.settings.name, "serve", 0)


def start_run(setup: Setup, environment: Environment, kind: RunKind, seed: int, lanes: int = 1) -> OpenRun:
    """Record a new run before it starts, so that a crash at any later moment leaves it resumable."""
    setup = adoption.in_force(setup)
    _check_can_start(setup, environment)
    register(setup, as_default=kind == "run")
    with setup.journal().writing():
        return open_run(setup, setup.ledger.add_run(setup.settings.name, kind, seed), environment, lanes)


def open_run(setup: Setup, run: Run, environment: Environment, lanes: int = 1) -> OpenRun:
    """Open a recorded run, and note its settings in the ledger if they are new."""
    journal = setup.journal(setup.ledger.line(run))
    budget = _budget(setup, environment)
    entry = SettingsEntry(
        loop=_values_without_task(setup),
        folder=str(setup.folder),
        size=environment.size,
        fingerprint=environment.fingerprint,
        lanes=lanes,
        budget=budget.model_dump(exclude_none=True, exclude={"learning_share"}),
        reward_range=environment.reward_range,
        environment=_summary(environment, journal.redact),
        task=_task(setup),
    )
    with journal.writing() as branch:
        earlier = branch.runs[run.id].settings
        if earlier and earlier.fingerprint != environment.fingerprint:
            raise InputError(
                f"The data of run {run.id} has changed since it began. Restore it to resume, or start a new run."
            )
        is_noted = (
            earlier and earlier.run_id == run.id and codec.data_of(earlier) == codec.as_stored(codec.data_of(entry))
        )
        if not is_noted:
            journal.append(entry, Place(run_id=run.id, scope=setup.settings.scope))
    return OpenRun(setup, run, journal, environment, budget)


def _check_can_start(setup: Setup, environment: Environment) -> None:
    for rule in setup.settings.safety.rules:
        setup.plugins.load(rule)
    if not environment.reward_range[0] < environment.reward_range[1]:
        raise InputError("The environment's reward_range must be (lowest, highest).")
    if getattr(environment, "scoring", None) == "judge" and not setup.models.reflector:
        raise InputError("The judge scorer needs a model. Set models.policy or models.reflector, or use --model.")


def _budget(setup: Setup, environment: Environment) -> Budget:
    if not setup.models.reflector:
        return setup.settings.budget
    if environment.size == 0:
        return budgets.finite_in_calls(setup.settings.budget)
    steps = environment.max_steps if environment.tool_specs else None
    return budgets.finite(setup.settings.budget, environment.size, steps or CALLS_FOR_AN_EPISODE)


def _summary(environment: Environment, redact: Redactor) -> EnvironmentSummary:
    schema = environment.answer_schema
    return EnvironmentSummary(
        instructions=environment.instructions,
        choices=None if environment.choices is None else redact(list(environment.choices)),
        answer_schema=None if schema is None else dict(schema),
        tool_specs=environment.tool_specs,
        default_strategies=dict(environment.default_strategies),
    )


def _task(setup: Setup) -> str | None:
    environment = setup.settings.environment
    return environment.task if isinstance(environment, ToolsSettings) else None


def _values_without_task(setup: Setup) -> codec.Json:
    """A task is a user's text, and so belongs where it is redacted and can be erased."""
    if _task(setup) is None:
        return setup.loop_values
    return loopfile.merged(setup.loop_values, {"environment": {"task": ERASED}})
