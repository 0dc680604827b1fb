"""From a scorer's name to the scorer."""

from collections.abc import Callable
from typing import Any

from safla.config import DatasetSettings, Loop
from safla.environments.judge import judge
from safla.environments.protocol import Scorer
from safla.environments.scorers import SCORERS
from safla.errors import InputError
from safla.models.answer_form import Form
from safla.runtime.open_run import OpenRun
from safla.runtime.plugins import Plugins


def scorer(name: str | Callable[[Any, Any], float], plugins: Plugins) -> Scorer:
    if name == "judge":
        return judge
    if isinstance(name, str) and name not in SCORERS and ":" not in name:
        raise InputError(f"There is no scorer {name!r}. Use {', '.join(SCORERS)}, judge or a function.")
    function = name if callable(name) else SCORERS.get(name) or plugins.load(name)
    return lambda task, answer, expected: function(answer, expected)


def duel_scorer(opened: OpenRun) -> Scorer | None:
    """The one that `learning.scorer` names, or else the dataset's."""
    settings = opened.setup.settings
    if settings.learning.scorer:
        return scorer(settings.learning.scorer, opened.setup.plugins)
    if opened.environment.scorer:
        return opened.environment.scorer
    if isinstance(settings.environment, DatasetSettings):
        return scorer(settings.environment.scorer or _by_default(settings), opened.setup.plugins)
    return scorer("set", opened.setup.plugins) if settings.multi_label else None


def label_scorer(opened: OpenRun, form: Form, *, may_call: bool) -> Scorer | None:
    """For an answer against its label. None where they can only be compared as they stand."""
    named = duel_scorer(opened)
    if named is judge and not may_call:
        named = None
    if named is None and form.multi_label:
        return scorer("set", opened.setup.plugins)
    return scorer("json", opened.setup.plugins) if named is None and form.schema else named


def _by_default(settings: Loop) -> str:
    if settings.multi_label:
        return "set"
    return "json" if settings.answer_schema else "exact"
