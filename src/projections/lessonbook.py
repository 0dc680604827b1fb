"""The lessons of one scope, with the evidence for each."""

import re
from collections import deque

from safla.learning.answers import key
from safla.learning.drift import Decline
from safla.learning.duels import Duels
from safla.learning.lessons import UNREAD, Lesson, SourceKind
from safla.learning.trials import Draw, Trial
from safla.projections.judged import JudgedEpisode
from safla.records.evidence import EvidenceEntry
from safla.records.feedback import ErasureEntry
from safla.records.iterations import AuditEntry, DecisionEntry
from safla.records.lessons import LessonEntry, ReflectionEntry, ReplayEntry, VerdictEntry
from safla.records.revisions import RelabelEntry, RetractionEntry
from safla.records.words import ERASED

LEAST_DEADLINE = 50
FIRST_DUEL_CALLS = 100
RECENT_OUTCOMES = 20
LEAST_COMPLAINTS = 3
MOSTLY_COMPLAINTS = 0.8
LEAST_BASELINE_STEP = 0.02
BASELINE_SAMPLES = 10
"""How many samples the scope's mean reward counts for, in the baseline of one trial."""


class Lessonbook:
    def __init__(self) -> None:
        self.lessons: dict[str, Lesson] = {}
        self.live: dict[str, Lesson] = {}
        """Those that are not retired."""
        self.history: list[VerdictEntry] = []
        """The verdicts that made a new policy version."""
        self.episodes = 0
        self.reflections = 0
        self.fruitless_reflections = 0
        """Reflections in a row that came to nothing."""
        self.baseline = 0.5
        """The moving average of reward, where lessons could have changed the answer."""
        self.duel_calls = 0
        self._taught_episodes = 0
        self._were_complaints: deque[bool] = deque(maxlen=RECENT_OUTCOMES)
        self._scored_episodes = 0
        self._feedback_lags: deque[int] = deque(maxlen=200)
        self._scores_with_lesson: dict[int, float | None] = {}
        """Of replayed pairs whose second episode is still to come."""

    def first_trials(self) -> int:
        """With those that wait for a person before they can begin."""
        on_trial = [lesson for lesson in self.live.values() if lesson.trial and not lesson.trial.again]
        return len(on_trial) + len([lesson for lesson in self.live.values() if lesson.reason == UNREAD])

    def hears_mostly_complaints(self) -> bool:
        complaints = self._were_complaints.count(True)
        return complaints >= max(LEAST_COMPLAINTS, MOSTLY_COMPLAINTS * len(self._were_complaints))

    def deadline(self) -> int:
        """Twice as long as feedback has lately taken, leaving out the odd straggler."""
        lags = sorted(self._feedback_lags)
        usual_lag = lags[len(lags) * 98 // 100] if lags else 0
        return max(LEAST_DEADLINE, 2 * usual_lag)

    def may_duel(self, share: float) -> bool:
        """Whether lessons' duels in a `run` have room for two more calls."""
        return self.duel_calls + 2 <= FIRST_DUEL_CALLS + share * self._taught_episodes

    def doubt(self, *, has_reward_fallen: bool) -> None:
        """A retest hides a proven lesson from half of the prompts, so a shift in inputs or answers starts none."""
        self.fruitless_reflections = 0
        if not has_reward_fallen:
            return
        for lesson in self.live.values():
            lesson.doubted = lesson.status == "active"

    def note_reflection(self, entry: ReflectionEntry) -> None:
        self.reflections += 1
        if entry.lesson is None and not entry.was_outage:
            self.fruitless_reflections += 1

    def add(self, entry: LessonEntry, source_kind: SourceKind) -> None:
        lesson = Lesson(
            entry.lesson,
            ERASED if entry.text is None else entry.text,
            "trial",
            radius=entry.radius,
            sources=list(entry.sources or ()),
            source_kind=source_kind,
            origin=entry.id,
            bases={entry.basis} if entry.basis else set(),
            since=self.episodes,
            trial=Trial(replayable=bool(entry.replayable)),
        )
        if entry.vector is not None:
            lesson.meaning, lesson.anchor = entry.vector.reshape(2, -1)
        self.lessons[lesson.id] = lesson
        self.live[lesson.id] = lesson

    def settle(self, entry: VerdictEntry) -> None:
        lesson = self.lessons[entry.lesson]
        has_passed = entry.status in ("active", "review") and entry.reason != UNREAD
        passed_first_trial = has_passed and lesson.trial and not lesson.trial.again
        if entry.status == "retired" and not lesson.accepted:
            self.fruitless_reflections += 1
        elif passed_first_trial:
            self.fruitless_reflections = 0
        self._change_status(lesson, entry)
        if entry.again:
            # Hiding one accepted lesson lowers the reward that the others are watched on.
            for other in self.live.values():
                other.watch = Decline()
        self.live = {name: other for name, other in self.lessons.items() if other.status != "retired"}
        if entry.version is not None:
            self.history.append(entry)

    def note_evidence(self, entry: EvidenceEntry) -> None:
        if entry.lesson:
            self.lessons[entry.lesson].elsewhere = entry.measured

    def flag_forgotten(self, entry: ErasureEntry) -> None:
        for lesson in self.lessons.values():
            if lesson.meaning is None or not set(lesson.sources).isdisjoint(entry.episodes):
                lesson.flagged = True

    def drawn_from(self, entry: RetractionEntry) -> list[Lesson]:
        """The lessons that were written about the episode while it had the feedback that is now withdrawn."""
        if not entry.feedback:
            return []
        about_episode = [lesson for lesson in self.lessons.values() if entry.episode in lesson.sources]
        return [lesson for lesson in about_episode if lesson.origin > min(entry.feedback)]

    def flag_withdrawn(self, entry: RetractionEntry) -> None:
        for lesson in self.drawn_from(entry):
            lesson.flagged = True
            if lesson.source_kind == "shared":
                # The feedback that it may repeat is no longer shared.
                lesson.source_kind = "private"

    def naming(self, label: str) -> list[Lesson]:
        """The lessons that have the label as a whole word, or with spaces in place of its underscores."""
        words = re.escape(key(label)).replace("_", "[_ ]")
        # Only ASCII letters continue a word, since some scripts put no spaces between theirs.
        whole_label = re.compile(rf"(?<!\w){words}(?!\w)", re.ASCII)
        return [lesson for lesson in self.lessons.values() if whole_label.search(key(lesson.text))]

    def flag_renamed(self, entry: RelabelEntry) -> None:
        if entry.old is None:
            return
        for lesson in self.naming(entry.old):
            lesson.flagged = True

    # The randomised trial

    def note_draws(self, entry: DecisionEntry) -> None:
        """An episode began, in which each lesson on trial was shown or hidden by chance."""
        self.episodes += 1
        if entry.taught:
            self._taught_episodes += 1
        for lesson in self.live.values():
            if lesson.id in entry.lessons:
                lesson.uses += 1
            if lesson.trial:
                self._await_reward(lesson, lesson.trial, entry)
                lesson.trial.advance(self.episodes)

    def count_reward(self, judged: JudgedEpisode) -> None:
        decision = judged.decision
        feedback = judged.feedback
        if judged.outcome is None or decision.position is None or not decision.taught:
            return
        self._were_complaints.append(judged.is_complaint)
        if judged.score is None:
            self._count_correction(judged)
            return
        is_first_score = feedback.before is None
        if is_first_score:
            self._feedback_lags.append(self.episodes - decision.position)
            self._scored_episodes += 1
            self.baseline += (judged.score - self.baseline) * max(LEAST_BASELINE_STEP, 1 / (self._scored_episodes + 1))
        watched = decision.lessons if is_first_score and not feedback.outage else ()
        for lesson in self.live.values():
            if lesson.trial:
                self._reward_draw(lesson.trial, judged)
            elif lesson.id in watched and lesson.status == "active" and decision.id > lesson.settled:
                lesson.watch.add(judged.score)

    def _count_correction(self, judged: JudgedEpisode) -> None:
        """Where silence is praise, a correction with no score is a complaint."""
        for lesson in self.live.values():
            if lesson.trial and judged.decision.among_complaints:
                self._reward_draw(lesson.trial, judged)

    def _await_reward(self, lesson: Lesson, trial: Trial, entry: DecisionEntry) -> None:
        if not entry.draws or lesson.id not in entry.draws:
            return
        odds, revision = entry.draws[lesson.id]
        if revision != lesson.revision or trial.verdict is not None:
            return
        # A lesson about one kind of task has its own level of reward. Any past figure keeps the bet fair.
        total = trial.shown.total + trial.hidden.total + BASELINE_SAMPLES * self.baseline
        baseline = 1 if entry.among_complaints else total / (trial.samples + trial.silences + BASELINE_SAMPLES)
        deadline = self.episodes + (entry.deadline or 0)
        is_shown = lesson.id in entry.lessons
        draw = Draw(is_shown, odds, baseline, deadline, among_complaints=entry.among_complaints)
        trial.add_draw(entry.episode, draw)

    def _reward_draw(self, trial: Trial, judged: JudgedEpisode) -> None:
        feedback = judged.feedback
        draw = trial.waiting.get(feedback.episode)
        if draw is None:
            return
        if feedback.outage:
            draw.deadline = 0
            draw.among_complaints = False
        else:
            draw.reward = judged.outcome
        trial.advance(self.episodes)

    # Paired replay, which format 1 has in place of duels

    def begin_replay(self, entry: ReplayEntry) -> None:
        if entry.case:
            self.duel_calls += 2

    def count_replayed_episode(self, entry: AuditEntry) -> None:
        if entry.pair is None or entry.lesson is None:
            return
        if entry.shown:
            self._scores_with_lesson[entry.pair] = entry.score
            return
        with_lesson = self._scores_with_lesson.pop(entry.pair, None)
        trial = self._trial_at(entry.lesson, entry.revision)
        if trial and with_lesson is not None and entry.score is not None:
            trial.add_pair(with_lesson - entry.score)

    def _trial_at(self, lesson_id: str, revision: int | None) -> Trial | None:
        """None where the lesson has had a verdict since."""
        lesson = self.lessons[lesson_id]
        return lesson.trial if lesson.revision == revision else None

    def _change_status(self, lesson: Lesson, entry: VerdictEntry) -> None:
        if lesson.trial and lesson.trial.measured:
            lesson.proof = lesson.trial
        lesson.status = entry.status
        lesson.reason = entry.reason
        lesson.approved = lesson.approved or (entry.by_person and entry.status != "retired")
        lesson.taught = lesson.taught or entry.is_teaching
        if entry.status in ("active", "pinned", "provisional"):
            lesson.held_as = entry.status
        if entry.basis:
            lesson.bases.add(entry.basis)
        lesson.revision += 1
        lesson.settled = entry.id
        lesson.since = self.episodes
        lesson.uses = 0
        lesson.watch = Decline()
        lesson.doubted = False
        on_trial = entry.status in ("trial", "provisional")
        trial = Trial(again=entry.again, replayable=entry.replayable, duels=Duels(entry.margin))
        lesson.trial = trial if on_trial else None
