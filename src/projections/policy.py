"""All that an agent has learned in one scope, and what must change together in it."""

from collections import OrderedDict

from safla.learning import marks
from safla.learning.labels import ReplyHistory
from safla.projections.backlog import Backlog
from safla.projections.candidates import Candidates
from safla.projections.drift_watch import DRIFT_ALERTS, DriftWatch
from safla.projections.judged import JudgedEpisode
from safla.projections.labelling import Labelling
from safla.projections.lessonbook import Lessonbook
from safla.projections.memory import CaseMemory
from safla.projections.performance import Performance
from safla.projections.provenance import is_label_for
from safla.projections.reservations import Reservations
from safla.projections.routing_record import RoutingRecord
from safla.projections.sample import FairSample
from safla.projections.stand_ins import StandIns
from safla.records.feedback import AlertEntry
from safla.records.iterations import DecisionEntry, ObservationEntry
from safla.records.lessons import VerdictEntry

MAX_UNANSWERED = 1024


class Policy:
    def __init__(self) -> None:
        self.memory = CaseMemory()
        self.replies = ReplyHistory()
        self.routing = RoutingRecord()
        self.stand_ins = StandIns()
        self.sample = FairSample()
        self.book = Lessonbook()
        self.candidates = Candidates(self.book, self.memory)
        self.backlog = Backlog(self.book)
        self.drift = DriftWatch(self.book)
        self.performance = Performance()
        self.labelling = Labelling()
        self.reservations = Reservations()
        self._unanswered: OrderedDict[int, ObservationEntry] = OrderedDict()

    def note_observation(self, entry: ObservationEntry) -> None:
        self.drift.observe(entry)
        self.candidates.note_question(entry)
        if entry.position is not None and entry.basis is not None:
            self._unanswered[entry.id] = entry
            if len(self._unanswered) > MAX_UNANSWERED:
                self._unanswered.popitem(last=False)

    def note_decision(self, entry: DecisionEntry) -> None:
        if entry.position is None:
            return
        self.book.note_draws(entry)
        self.candidates.note_decision(entry)
        self.memory.note_use(entry)
        self.drift.note_answer(entry)
        self.sample.note_answer(entry.position)
        if observation := self._unanswered.pop(entry.observation, None):
            self.routing.note_answer(observation, entry)
            is_label = is_label_for(entry.action, observation, self.memory.choices)
            self.stand_ins.note_answer(observation, entry, is_label=is_label)
            self._note_reply(observation, entry, is_label=is_label)
        if entry.capacity is not None:
            self.stand_ins.fit_into(entry.capacity - len(self.memory.cases))

    def learn(self, judged: JudgedEpisode) -> None:
        """Take in one piece of feedback."""
        if not judged.feedback.counted:
            self.performance.add(judged)
        drawn = self.labelling.note_feedback(judged)
        if judged.feedback.frozen:
            return
        self.book.count_reward(judged)
        for measured in [*self.sample.admit(judged), *self.sample.admit_drawn(drawn)]:
            self.routing.measure(measured)
            self.stand_ins.on(measured.observation.basis).measure(measured)
            self.drift.note_reward(measured)
        if judged.can_be_remembered:
            self._remember(judged)
            self.candidates.note_feedback(judged)
            self.backlog.add_if_failed(judged)

    def hears_only_complaints(self, position: int | None) -> bool:
        """Most answers get no feedback, and most of what comes is bad."""
        return self.book.hears_mostly_complaints() and not self.sample.covers(position)

    def settle(self, entry: VerdictEntry) -> None:
        if entry.is_approval:
            self.book.lessons[entry.lesson].approved = True
            return
        self.book.settle(entry)
        self.candidates.follow_lesson(entry.lesson)
        changes_prompts = entry.again or entry.version is not None
        if changes_prompts:
            self.drift.expect_change(entry)
        if changes_prompts and entry.status == "active":
            # The failures so far may be the very ones that it mends.
            self.backlog.weight = 0

    def note_alert(self, entry: AlertEntry) -> None:
        """After drift, all that was learned counts for less."""
        if entry.name not in DRIFT_ALERTS:
            return
        self.drift.raise_alarm(entry)
        self.memory.doubt()
        self.book.doubt(has_reward_fallen=entry.name == "reward_drift")

    def _note_reply(self, observation: ObservationEntry, decision: DecisionEntry, *, is_label: bool) -> None:
        if decision.source != "model" or decision.overruled or decision.action is None or observation.text is None:
            return
        prompt_hash = marks.get_prompt_hash(observation.text)
        if is_label and not decision.action_is_masked:
            self.replies.add_label(prompt_hash, observation.text, decision.action, observation.user_key)
        else:
            self.replies.reset(prompt_hash)

    def _remember(self, judged: JudgedEpisode) -> None:
        record = self.stand_ins.on(judged.observation.basis)
        is_measured = self.sample.covers(judged.decision.position)
        self.memory.learn(judged, record.weak_cases, is_measured=is_measured)
        self.stand_ins.fit_into(judged.feedback.capacity - len(self.memory.cases))
        case = self.memory.cases.get(judged.feedback.episode)
        if case is None or not case.held:
            record.amend(judged, is_measured=is_measured)
