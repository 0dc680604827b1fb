"""How far one run has come: its lanes, its spending, its outcomes, its reflections and its alerts."""

from collections import deque
from collections.abc import Container
from dataclasses import dataclass, field

from safla.projections.lanes import Lanes
from safla.projections.outcomes import Outcomes
from safla.projections.spending import Spending
from safla.records.expiry import erased
from safla.records.feedback import AlertEntry
from safla.records.lessons import ReflectionEntry, VerdictEntry
from safla.records.runs import SettingsEntry

MAX_ALERTS = 1000


@dataclass
class Reflections:
    """How often the run reflected, and what became of the lessons."""

    count: int = 0
    failures: int = 0
    latest_failed: bool = False
    error: str | None = None
    """Of the latest one that failed."""
    error_entry: int = 0
    lessons_proposed: int = 0
    lessons_accepted: int = 0
    lessons_retired: int = 0

    def add(self, entry: ReflectionEntry) -> None:
        self.count += 1
        self.latest_failed = entry.failed
        if entry.failed:
            self.failures += 1
            self.error = entry.error
            self.error_entry = entry.id

    def verdict(self, entry: VerdictEntry) -> None:
        if entry.change == "added":
            self.lessons_accepted += 1
        if entry.status == "retired":
            self.lessons_retired += 1


@dataclass
class Alerts:
    latest: deque[AlertEntry] = field(default_factory=lambda: deque(maxlen=MAX_ALERTS))
    warned_limits: set[str] = field(default_factory=set)
    """The budgets that have had their warning."""

    def add(self, entry: AlertEntry) -> None:
        self.latest.append(entry)
        if entry.limit:
            self.warned_limits.add(entry.limit)


@dataclass
class Progress:
    settings: SettingsEntry | None = None
    lanes: Lanes = field(default_factory=Lanes)
    spending: Spending = field(default_factory=Spending)
    outcomes: Outcomes = field(default_factory=Outcomes)
    reflections: Reflections = field(default_factory=Reflections)
    alerts: Alerts = field(default_factory=Alerts)
    children: list[str] = field(default_factory=list)
    """The runs of its sub-agents."""

    @property
    def lanes_started(self) -> int:
        return self.settings.lanes if self.settings else 1

    def change_settings(self, entry: SettingsEntry) -> None:
        if self.settings and self.settings.budget != entry.budget:
            self.alerts.warned_limits.clear()
        self.settings = entry

    def expire(self, expired: Container[int]) -> None:
        """Let go of the texts that came from these entries."""
        if self.settings and self.settings.id in expired:
            self.settings = erased(self.settings)
        if self.reflections.error_entry in expired:
            self.reflections.error = None
        alerts = (erased(alert) if alert.id in expired else alert for alert in self.alerts.latest)
        self.alerts.latest = deque(alerts, MAX_ALERTS)
        self.outcomes.expire(expired)
        for lane in self.lanes.all():
            lane.expire(expired)
