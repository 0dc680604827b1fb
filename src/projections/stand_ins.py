"""What memory and the cheaper models have shown that they can do in the best model's place."""

from collections import OrderedDict, defaultdict
from datetime import datetime

from safla.learning import marks
from safla.learning.cases import Case
from safla.learning.checks import Check, Checks
from safla.learning.index import Points
from safla.learning.tiers import TierRecord
from safla.learning.weak_cases import WeakCases
from safla.projections.judged import JudgedEpisode
from safla.records.iterations import DecisionEntry, ObservationEntry
from safla.records.words import BAD

KEPT_BASES = 3
"""More than one, since processes with old and new settings can serve side by side."""


class StandInRecord:
    """It holds on one basis: the same instructions, choices, models and lessons."""

    def __init__(self) -> None:
        self.weak_cases = WeakCases()
        self.memory: dict[str, Checks] = defaultdict(Checks)
        """By the task's script."""
        self.tiers: dict[str, TierRecord] = defaultdict(TierRecord)

    def note_answer(self, observation: ObservationEntry, decision: DecisionEntry, *, is_label: bool) -> None:
        """Learn from an answer of the best model."""
        if decision.chance is None or decision.position is None:
            return
        task = None
        if observation.text is not None and observation.vector is not None:
            task = Points.of_task(observation.text, observation.vector)
            if is_label and decision.is_models_own_answer and marks.is_told_by_its_words(observation.text):
                case = Case(decision.episode, observation.text, decision.action, weak=True)
                self.weak_cases.add(case, task, datetime.fromisoformat(decision.at))
        vote = observation.vote
        if vote and vote.standing == "closed":
            check = Check(decision.position, vote.gap or 0, decision.model_differed_from(vote), 1 / decision.chance)
            self.memory[vote.script or ""].add(check)
        if shadow := decision.shadow:
            check = Check(decision.position, shadow.sureness, shadow.disagreed, 1 / shadow.chance)
            self.tiers[shadow.tier].add(check, task)

    def amend(self, judged: JudgedEpisode, *, is_measured: bool) -> None:
        """To differ from a wrong answer loses nothing. A lone thumb down is too easily given to prove it wrong."""
        decision = judged.decision
        if decision.position is None or judged.outcome is None or (judged.feedback.truth is None and not is_measured):
            return
        vote = judged.observation.vote
        if vote and vote.standing == "closed":
            self.memory[vote.script or ""].amend(decision.position, disagreed=_memory_loses(judged))
        if decision.shadow:
            lost = decision.shadow.disagreed and not judged.model_was_wrong
            self.tiers[decision.shadow.tier].amend(decision.position, disagreed=lost)

    def measure(self, judged: JudgedEpisode) -> None:
        """Take in feedback from a fair sample."""
        vote = judged.observation.vote
        position = judged.decision.position
        if vote is None or vote.standing != "closed" or position is None or judged.outcome is None:
            return
        checks = self.memory[vote.script or ""]
        if judged.decision.source == "memory":
            checks.score_own_answer(position, vote.gap or 0, judged.outcome)
        elif judged.decision.overruled and judged.feedback.truth is None:
            # With no label, nothing shows that the model was wrong. So a score can only count against overruling.
            if judged.outcome < BAD:
                checks.measure(position, stand_in=0, model=1)
        elif judged.decision.chance is not None:
            # A score alone tells of memory only where the model was right, or memory agreed, which is no fair sample.
            stand_in = None if judged.feedback.truth is None else float(judged.memory_had_expected)
            checks.measure(position, stand_in=stand_in, model=judged.models_outcome)


def _memory_loses(judged: JudgedEpisode) -> bool:
    """Whether the model's answer was, or may have been, better than memory's."""
    if judged.memory_was_right:
        return False
    return judged.decision.model_differed_from(judged.observation.vote) and not judged.model_was_wrong


class StandIns:
    def __init__(self) -> None:
        self._records: OrderedDict[str, StandInRecord] = OrderedDict()

    def on(self, basis: str | None) -> StandInRecord:
        """An empty record that is not kept, if the best model has given no answer on that basis."""
        return self._records.get(basis or "") or StandInRecord()

    def note_answer(self, observation: ObservationEntry, decision: DecisionEntry, *, is_label: bool) -> None:
        if observation.basis is None or decision.chance is None:
            return
        self._records[observation.basis] = self.on(observation.basis)
        self._records.move_to_end(observation.basis)
        if len(self._records) > KEPT_BASES:
            self._records.popitem(last=False)
        self._records[observation.basis].note_answer(observation, decision, is_label=is_label)

    def fit_into(self, room: int) -> None:
        """Weak cases get what room the others leave, and those of the latest basis get it first."""
        for record in reversed(self._records.values()):
            record.weak_cases.fit_into(room)
            room -= len(record.weak_cases.index)

    def drop_checks(self) -> None:
        """Under another embedding model, sureness means something else. The weak cases still hold."""
        for record in self._records.values():
            record.memory.clear()
            record.tiers.clear()
