"""An agent's settings, together with what they name: its plug-ins, its models and its journals."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, get_args

from safla import config
from safla.config import loopfile
from safla.learning.amendments import Part
from safla.models.chain import Chain
from safla.projections.journal import Journal
from safla.projections.redaction import Redactor
from safla.records.runs import StoredSettings
from safla.runtime.journals import Journals
from safla.runtime.models import AgentModels
from safla.runtime.plugins import Plugins
from safla.storage.ledger import Ledger
from safla.storage.queries import Line

_MODEL_KEYS = ("policy", "tiers")


@dataclass(frozen=True)
class Setup:
    """A changed copy shares the open journals, the passed objects and the models' health with its original."""

    settings: config.Loop
    folder: Path
    journals: Journals
    objects: dict[str, Any] = field(default_factory=dict)
    chains: dict[str, Chain] = field(default_factory=dict)
    configured: Setup | None = None
    """As the user gave it, where a version of the policy has been laid over that."""
    insisted: frozenset[Part] = frozenset()
    """The parts that were set for one command or run, which no promotion overrides."""

    @classmethod
    def from_stored(cls, ledger: Ledger, stored: StoredSettings) -> Setup:
        return cls(loopfile.validate(stored.loop, "the stored settings"), Path(stored.folder), Journals(ledger))

    @property
    def ledger(self) -> Ledger:
        return self.journals.ledger

    @cached_property
    def plugins(self) -> Plugins:
        return Plugins(self.settings.name, self.folder, self.objects)

    @cached_property
    def models(self) -> AgentModels:
        return AgentModels(self.settings, self.plugins, self.chains, self.ledger)

    @cached_property
    def shares_lessons(self) -> bool:
        """Whether lessons taught with no scope serve every tenant. The first release kept them from tenants."""
        chosen = self.settings.learning.share_lessons
        return not self.ledger.is_from_first_release(self.settings.name) if chosen is None else chosen

    @property
    def loop_values(self) -> dict[str, Any]:
        """The settings as a loop file would give them."""
        return self.settings.model_dump(mode="json", exclude_unset=True)

    @property
    def stored(self) -> StoredSettings:
        return StoredSettings(self.loop_values, str(self.folder))

    def journal(self, line: Line | None = None) -> Journal:
        """By default that of the agent's main branch."""
        return self.journals.get(line or Line(self.settings.name), self.settings.redact, self._redactor)

    def redaction_hook(self) -> str | None:
        """Its name. Redaction holds for the agent, and not only for the program that set it."""
        if self.settings.redact is not None:
            return self.settings.redact or None
        registered = self.ledger.agents().get(self.settings.name)
        return registered.loop.get("redact") if registered else None

    def changed(self, changes: Mapping[str, Any]) -> Setup:
        if not changes:
            return self
        settings = loopfile.validate(loopfile.merged(self.loop_values, changes))
        insisted = self.insisted | {part for part in get_args(Part) if value_of(part, changes)}
        if "instructions_file" in changes:
            insisted |= {"instructions"}
        return replace(self, settings=settings, insisted=insisted, configured=None)

    def part(self, part: Part) -> Any:
        return self._parts[part]

    def with_part(self, part: Part, value: Any) -> Setup:
        """With other instructions, or another model. It is made once, since every answer asks for it."""
        if value == self.part(part):
            return self
        name = repr([part, value])
        if name not in self._variants:
            values = self.loop_values
            if part == "instructions":
                values["instructions"] = value
            else:
                values["models"] = values.get("models", {}) | dict.fromkeys(_MODEL_KEYS) | value
            self._variants[name] = replace(self, settings=loopfile.validate(values), configured=self.configured or self)
        return self._variants[name]

    def with_environment(self, environment: Mapping[str, Any]) -> Setup:
        return replace(self, settings=loopfile.validate(self.loop_values | {"environment": environment}))

    def with_dataset(self, path: Path) -> Setup:
        """Another data file, read in the same way."""
        has_dataset = isinstance(self.settings.environment, config.DatasetSettings)
        way_of_reading = self.loop_values["environment"] if has_dataset else {}
        return self.with_environment(way_of_reading | {"path": str(path.resolve())})

    def for_run(self, stored: StoredSettings, *, keep_its_models: bool) -> Setup:
        """For carrying on a run, which keeps its environment and what was set for it alone, but takes our redaction.

        It also takes our daily budget, if we have one.
        """
        ours = ("redact",) if keep_its_models else ("redact", "models")
        imposed = {name: value for name, value in self.loop_values.items() if name in ours}
        if daily_cap := self.settings.budget.daily_cost_usd:
            imposed["budget"] = {"daily_cost_usd": daily_cap}
        values = loopfile.merged(self.loop_values | stored.loop, imposed)
        return replace(self, settings=loopfile.validate(values), folder=Path(stored.folder))

    @cached_property
    def _parts(self) -> dict[Part, Any]:
        return {part: value_of(part, self.loop_values) for part in get_args(Part)}

    @cached_property
    def _variants(self) -> dict[str, Setup]:
        return {}

    def _redactor(self) -> Redactor:
        hook = self.redaction_hook()
        if hook is None:
            return Redactor()
        # It is loaded at its first use, so that a command that only reads does not need the user's code.
        return Redactor(lambda text: self.plugins.load(hook)(text))


def value_of(part: Part, loop: Mapping[str, Any]) -> Any:
    """From the values of a loop file. It is empty where they give none."""
    if part == "instructions":
        return str(loop.get("instructions", "")).strip()
    models = loop.get("models", {})
    return {key: models[key] for key in _MODEL_KEYS if models.get(key)}
