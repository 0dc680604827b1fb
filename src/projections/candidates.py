"""One scope's candidates, of every kind, and their duels."""

from collections import defaultdict, deque
from dataclasses import dataclass

from safla.learning import marks
from safla.learning.amendments import Amendment
from safla.learning.duels import Duels
from safla.learning.lessons import Lesson
from safla.learning.trials import Trial
from safla.projections.judged import JudgedEpisode
from safla.projections.lessonbook import Lessonbook
from safla.projections.memory import CaseMemory
from safla.projections.traffic import Pool, StoredTask, Traffic
from safla.records.candidates import CandidateEntry, CandidateVerdictEntry, DuelEntry, DuelResultEntry, SideCost
from safla.records.feedback import CaseEntry
from safla.records.iterations import DecisionEntry, ObservationEntry

COSTS_KEPT = 200
SCORED_TASKS_KEPT = 500


@dataclass(frozen=True)
class Contender:
    """A candidate whose trial by duels is under way."""

    candidate: Lesson | Amendment
    trial: Trial
    pool: Pool

    def has_pending_duels(self, *, can_duel: bool) -> bool:
        """Whether a duel waits for a label or, if `can_duel`, a stored task waits for its duel."""
        duels = self.trial.duels
        return bool(duels.open) or (can_duel and not duels.is_used_up and self.pool.has_any(only_from_data=False))


class Candidates:
    def __init__(self, book: Lessonbook, memory: CaseMemory) -> None:
        self.amendments: dict[str, Amendment] = {}
        self.traffic = Traffic()
        self.costs: dict[str, list[tuple[SideCost, SideCost]]] = defaultdict(list)
        """Of each candidate's latest duels: without it, and with it."""
        self._scored_tasks: deque[ObservationEntry] = deque(maxlen=SCORED_TASKS_KEPT)
        self._gets_right_answers = False
        self._book = book
        self._memory = memory

    def find(self, name: str) -> Lesson | Amendment:
        return self.amendments.get(name) or self._book.lessons[name]

    def contenders(self, *, even_passed: bool = False) -> list[Contender]:
        return list(filter(None, (self.contender(name, even_passed=even_passed) for name in self.traffic.pools)))

    def contender(self, name: str, revision: int | None = None, *, even_passed: bool = False) -> Contender | None:
        """None where the trial has its verdict, or with `revision`, where another trial has begun since.

        With `even_passed`, one that waits for promotion is found too: a person may still overrule its judge.
        """
        candidate = self.find(name)
        pool = self.traffic.pools.get(name)
        if pool is None or candidate.trial is None or revision not in (None, candidate.revision):
            return None
        is_waiting = even_passed and isinstance(candidate, Amendment) and candidate.status == "review"
        return Contender(candidate, candidate.trial, pool) if is_waiting or not candidate.trial.verdict else None

    # The traffic

    def note_question(self, entry: ObservationEntry) -> None:
        """What is asked outside a run acts on nothing, so it is safe to ask again."""
        if entry.lane is None and entry.position is not None:
            self._store(entry, entry.text, is_from_data=False)

    def note_decision(self, entry: DecisionEntry) -> None:
        if entry.source == "advice":
            self.traffic.mark_as_advice(entry.episode)

    def note_feedback(self, judged: JudgedEpisode) -> None:
        """A run's tasks of one step can be asked again, once an environment has given any right answer.

        All of them are then stored, since some environments give it only for failures.
        """
        if judged.feedback.late or judged.feedback.steps != 1:
            return
        self._scored_tasks.append(judged.observation)
        self._gets_right_answers = self._gets_right_answers or judged.feedback.truth is not None
        while self._gets_right_answers and self._scored_tasks:
            observation = self._scored_tasks.popleft()
            self._store(observation, observation.text, is_from_data=True)

    def note_case(self, entry: CaseEntry) -> None:
        # Imported corrections are another agent's failures, and no fair sample of this one's tasks.
        if not entry.label and not entry.imported:
            self._store(entry, entry.task, is_from_data=entry.expected is not None)

    # The candidates

    def add(self, entry: CandidateEntry) -> None:
        trial = Trial.by_duels(entry.margin)
        value = entry.written if entry.value is None else entry.value
        amendment = Amendment(entry.candidate, entry.part, value, trial, entry.basis, entry.id, entry.sources)
        self.amendments[amendment.id] = amendment
        if value is None:
            amendment.status = "retired"
            amendment.reason = "it quoted a forgotten case"
        else:
            self._open_pool(amendment)

    def settle(self, entry: CandidateVerdictEntry) -> None:
        amendment = self.amendments[entry.candidate]
        if amendment.value is None:
            return
        if entry.status == "review" and amendment.trial.verdict != "helps":
            # Labels that it passed on have been withdrawn since, so its trial goes on.
            return
        amendment.status = entry.status
        amendment.reason = entry.reason
        if entry.status == "retired":
            self.traffic.pools.pop(amendment.id, None)
        elif entry.status == "trial":
            amendment.revision += 1
            amendment.trial = Trial.by_duels(amendment.trial.duels.margin)
            amendment.basis = entry.basis
            self._open_pool(amendment)

    def close_pool(self, name: str) -> None:
        """The candidate was promoted, so nothing more is asked about it."""
        self.traffic.pools.pop(name, None)

    def follow_lesson(self, lesson_id: str) -> None:
        """It is new, or has a new status."""
        lesson = self._book.lessons[lesson_id]
        self.traffic.pools.pop(lesson.id, None)
        if lesson.trial and lesson.trial.replayable and lesson.anchor is not None:
            self._open_pool(lesson)

    # Their duels

    def note_duel(self, entry: DuelEntry) -> None:
        if entry.candidate in self._book.lessons and not entry.is_from_learn:
            self._book.duel_calls += entry.present_cost.calls + entry.candidate_cost.calls
        contender = self.contender(entry.candidate, entry.revision)
        if contender and self._is_valid_duel(contender, entry):
            contender.pool.use(entry.episode)
            self._reset_trial_age(contender)
            latest = self.costs[entry.candidate][1 - COSTS_KEPT :]
            self.costs[entry.candidate] = [*latest, (entry.present_cost, entry.candidate_cost)]
            _add_duel(contender.trial.duels, entry)
            contender.trial.judge()

    def note_result(self, entry: DuelResultEntry) -> None:
        contender = self.contender(entry.candidate, entry.revision, even_passed=True)
        if contender is None or entry.duel not in contender.trial.duels.contested:
            return
        trial = contender.trial
        trial.duels.settle(entry.duel, entry.difference, entry.arbiter)
        self._reset_trial_age(contender)
        trial.verdict = None
        trial.judge()
        if contender.candidate.status == "review" and trial.verdict != "helps":
            contender.candidate.status = "trial"

    def note_replay(self, lesson_id: str, episode: str | None) -> None:
        """Format 1 replayed a case where there is now a duel."""
        if episode and lesson_id in self.traffic.pools:
            self.traffic.pools[lesson_id].use(episode)

    def _is_valid_duel(self, contender: Contender, entry: DuelEntry) -> bool:
        """Format 2 has duels on tasks that cannot test their candidate. Those are no evidence."""
        task = self.traffic.get_task(entry.episode)
        return task is None or isinstance(contender.candidate, Lesson) or task.can_test(contender.candidate.part)

    def _reset_trial_age(self, contender: Contender) -> None:
        """`MAX_TRIAL_AGE` counts from a lesson's latest duel or label."""
        if isinstance(contender.candidate, Lesson):
            contender.candidate.since = self._book.episodes

    def _store(self, entry: ObservationEntry | CaseEntry, text: str | None, *, is_from_data: bool) -> None:
        if not text or entry.vector is None or entry.lacks_pictures:
            return
        has_terms_only = isinstance(entry, ObservationEntry) and entry.has_terms_only
        has_system_prompt = "system prompt" in marks.parts(text) and not has_terms_only
        task = StoredTask(entry.episode, entry.id, text.strip(), entry.vector, is_from_data, has_system_prompt)
        self.traffic.add(task)

    def _open_pool(self, candidate: Lesson | Amendment) -> None:
        # A source may be a later asking of a stored task, and is then known by its case.
        cases = filter(None, map(self._memory.cases.get, candidate.sources))
        seen_texts = [*self.traffic.texts_of(candidate.sources), *(case.task.strip() for case in cases)]
        self.traffic.open_pool(candidate.id, Pool(candidate, seen_texts))


def _add_duel(duels: Duels, entry: DuelEntry) -> None:
    if entry.tied:
        duels.add_tie()
    elif not entry.void:
        duels.add_contested(entry.id, is_erased=entry.is_erased)
