"""The entries of the iteration at hand. The state holds only their ids."""

from dataclasses import dataclass
from typing import Any

from safla.environments.protocol import Observation
from safla.projections.journal import Journal
from safla.records.approvals import ApprovalEntry, DenialEntry, RequestEntry
from safla.records.entry import Entry
from safla.records.iterations import AuditEntry, DecisionEntry, ObservationEntry, ResultEntry
from safla.records.lessons import ReflectionEntry
from safla.records.state import State, StepState


@dataclass(frozen=True)
class StepEntries:
    """Each is unredacted, where this process wrote it. One that the iteration may lack is None."""

    journal: Journal
    ids: StepState

    @property
    def observation(self) -> ObservationEntry:
        return self.journal.original(self.ids["observation"], ObservationEntry)

    @property
    def decision(self) -> DecisionEntry:
        return self.journal.original(self.ids["decision"], DecisionEntry)

    @property
    def denial(self) -> DenialEntry | None:
        return self._optional(self.ids.get("denial"), DenialEntry)

    @property
    def request(self) -> RequestEntry:
        return self.journal.original(self.ids["request"], RequestEntry)

    @property
    def approval(self) -> ApprovalEntry | None:
        return self._optional(self.ids.get("approval"), ApprovalEntry)

    @property
    def result(self) -> ResultEntry | None:
        return self._optional(self.ids.get("result"), ResultEntry)

    @property
    def audit(self) -> AuditEntry | None:
        return self._optional(self.ids.get("audit"), AuditEntry)

    @property
    def reflection(self) -> ReflectionEntry | None:
        return self._optional(self.ids.get("reflection"), ReflectionEntry)

    @property
    def seen(self) -> Observation:
        """The observation, as the environment gave it."""
        entry = self.observation
        return Observation(entry.text or "", entry.state, entry.distribution)

    @property
    def action(self) -> Any:
        """What is about to be done. Once a person has been asked, it is exactly what they saw or wrote."""
        return (self.approval or self.decision).action

    @property
    def action_is_masked(self) -> bool:
        """Whether the action holds redaction's placeholders, as it does in a process that resumed it."""
        return (self.approval or self.decision).action_is_masked

    def _optional[R: Entry](self, entry_id: int | None, entry_type: type[R]) -> R | None:
        return None if entry_id is None else self.journal.original(entry_id, entry_type)


def needs_erased_text(journal: Journal, state: State) -> bool:
    """Whether something that the episode at hand needs to go on has been forgotten."""
    task = state.get("episode", {}).get("task")
    carry = state.get("carry")
    step = state.get("step", {})
    # Reading catches up with an erasure that another process made.
    with journal.reading():
        if task and journal.entry(task, ObservationEntry).text is None:
            return True
        if carry and journal.entry(carry, ResultEntry).next is None:
            return True
        if "decision" not in step or "result" in step:
            return False
        return journal.entry(step["decision"], DecisionEntry).outcome_is_erased
