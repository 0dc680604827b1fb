"""From settings, or from what a caller passed, to an environment."""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from safla import config
from safla.environments.counter import Counter
from safla.environments.dataset import Dataset
from safla.environments.protocol import Environment, adapted
from safla.errors import EnvironmentFailed, InputError, SaflaError
from safla.models import prompts
from safla.records.runs import Run
from safla.runtime import stored_rows
from safla.runtime.scoring import scorer
from safla.runtime.setup import Setup

PASSED_OBJECT = config.PYTHON + "environment"
"""The `kind` that is stored for an environment that was passed as an object."""


def from_settings(setup: Setup, run: Run | None = None, *, on_worker: bool = False) -> Environment:
    """A worker reads the rows that were stored for `run`. Anyone else does where the data file is missing."""
    settings = setup.settings.environment
    match settings:
        case config.DatasetSettings():
            return _tasks(setup, settings, run, on_worker=on_worker)
        case config.ToolsSettings():
            return _tool_use(setup, settings, run, on_worker=on_worker)
        case config.CounterSettings():
            return Counter(settings)
        case config.HttpSettings():
            from safla.environments.http import Http

            return Http(settings)
        case config.OwnSettings():
            return _ready(setup, _from_factory(setup, settings))
    raise InputError(
        "There is nothing to run on. Add an [environment] to the loop file, or use "
        "--set environment.path=DATA_FILE or --set environment.kind=counter."
    )


def from_object(setup: Setup, given: Any) -> Environment:
    """An object with `start` and `step`, or else a path, rows or a data frame."""
    is_rows = isinstance(given, str | os.PathLike | Iterable) and not hasattr(given, "step")
    if is_rows or hasattr(given, "columns"):
        settings = setup.settings.environment
        given = read_dataset(given, settings) if isinstance(settings, config.DatasetSettings) else Dataset(given)
    return _ready(setup, given)


def read_dataset(source: Any, settings: config.DatasetSettings | config.ToolsSettings) -> Dataset:
    return Dataset(source, **way_of_reading(settings))


def way_of_reading(settings: Any) -> dict[str, Any]:
    """The arguments of `Dataset` that an environment's settings give. There are none unless it works on a file."""
    if not isinstance(settings, config.DatasetSettings | config.ToolsSettings):
        return {}
    return settings.model_dump(include=set(config.DatasetSettings.model_fields) - {"kind", "path"})


def as_agent_reads(dataset: Dataset, settings: config.Loop) -> Dataset:
    has_schema = settings.answer_schema is not None
    return dataset.for_agent(
        multi_label=settings.multi_label,
        has_schema=has_schema,
        score_range=settings.score_range,
        charter=prompts.charter(settings),
    )


@contextmanager
def calling_environment(method: str) -> Iterator[None]:
    """Around the user's own code, so that its failure names it."""
    try:
        yield
    except SaflaError:
        raise
    except Exception as error:
        raise EnvironmentFailed(f"The environment's `{method}` raised {type(error).__name__}: {error}") from error


def _ready(setup: Setup, candidate: Any) -> Environment:
    if isinstance(candidate, Dataset):
        candidate = as_agent_reads(candidate, setup.settings)
        candidate.scorer = scorer(candidate.scoring, setup.plugins)
    return adapted(candidate)


def _tasks(
    setup: Setup, settings: config.DatasetSettings | config.ToolsSettings, run: Run | None, *, on_worker: bool
) -> Dataset:
    path = settings.path or ""
    tasks: Dataset | None = None
    if run and (on_worker or not Path(path).exists()):
        tasks = stored_rows.load(setup.ledger, run, settings)
    if tasks is None:
        tasks = read_dataset(setup.plugins.load(path) if path.startswith(config.PYTHON) else path, settings)
        tasks = as_agent_reads(tasks, setup.settings)
    tasks.scorer = scorer(tasks.scoring, setup.plugins)
    return tasks


def _tool_use(setup: Setup, settings: config.ToolsSettings, run: Run | None, *, on_worker: bool) -> Environment:
    from safla.environments.tools import ToolUse
    from safla.runtime.toolboxes import toolbox

    if not setup.models.tiers:
        raise InputError("Tools need a model to use them. Set models.policy, or use --model.")
    tasks = _tasks(setup, settings, run, on_worker=on_worker) if settings.path else settings.task or ""
    with ExitStack() as stack:
        box = toolbox(settings, setup, stack)
        return ToolUse(box, setup.settings.safety, tasks, stack.pop_all())


def _from_factory(setup: Setup, settings: config.OwnSettings) -> Any:
    if settings.kind == PASSED_OBJECT:
        raise InputError("This run's environment was a Python object. Pass it to `Agent.resume` or `Agent.fork` again.")
    factory = setup.plugins.load(settings.kind)
    try:
        return factory(**(settings.model_extra or {}))
    except Exception as error:
        raise InputError(f"{settings.kind} failed: {type(error).__name__}: {error}.") from error
