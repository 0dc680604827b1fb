"""Case memory: the tasks of one scope, with what is known of their answers."""

from typing import Any

from safla.learning.answers import key
from safla.learning.cases import SHARED, Case, Cases
from safla.learning.label_sets import is_label_set
from safla.learning.labels import MAX_LABEL_LENGTH, is_label
from safla.learning.weak_cases import WeakCases
from safla.projections.judged import JudgedEpisode
from safla.projections.provenance import Provenance, is_label_for, is_shared
from safla.projections.stray_labels import StrayLabels
from safla.records.feedback import CaseEntry, FeedbackEntry
from safla.records.iterations import DecisionEntry
from safla.records.words import BAD, GOOD

FRESH_AT_DRIFT = 50
"""A drift alarm comes late, so this many of the latest cases are taken to be from after the change."""


class CaseMemory:
    def __init__(self) -> None:
        self.cases = Cases()
        self.choices: dict[str, str] = {}
        """The labels that the scope knows, by their keys. It stays empty where answers are free."""
        self._choice_ids: set[str] = set()
        self._strays = StrayLabels(self.cases, self.choices)

    def unused_choice_id(self) -> str:
        """After a merge or a withdrawal, fewer choices are known than ids were given out."""
        number = len(self.choices)
        while f"choice-{number}" in self._choice_ids:
            number += 1
        return f"choice-{number}"

    def add(self, entry: CaseEntry, provenance: Provenance) -> None:
        if entry.label:
            self._choice_ids.add(entry.episode)
        if entry.task is None or entry.vector is None:
            return
        masked = entry.expected_is_masked and not entry.label
        case = Case(entry.episode, entry.task, entry.expected, note=entry.note, label=entry.label, masked=masked)
        case.verified = entry.expected is not None
        case.wrong = [] if entry.wrong is None else [entry.wrong]
        if provenance.origin == "end_user":
            case.owner = case.note_owner = provenance.private_owner
        case.public_task = provenance.public_task
        self._hold_if_private_label(case)
        self.cases.add(case, entry.vector, entry.capacity)
        if case.held:
            self._take_label(case)
        elif entry.label or (self.choices and case.is_shared):
            for label in _labels(case.answer):
                self._add_choice(label)

    def note_use(self, decision: DecisionEntry) -> None:
        self.cases.touch([*decision.cases, decision.voter or ""])

    def doubt(self) -> None:
        self.cases.stale_before = max(self.cases.serial - FRESH_AT_DRIFT, 0)

    def learn(self, judged: JudgedEpisode, weak_cases: WeakCases, *, is_measured: bool) -> None:
        """`is_measured` says that nearly every answer of late has had feedback."""
        feedback = judged.feedback
        vector = judged.observation.vector
        if vector is None:
            return
        earlier = self.cases.get(feedback.episode)
        case = _case_of(judged, earlier)
        self._set_owner(case, judged, earlier)
        if case.answer is not None or case.wrong:
            weak_cases.discard_task(case.task)
        if judged.was_corrected and case.verified:
            self._mark_correction(case, judged)
        self._hold_if_private_label(case)
        if self._may_move_cohort(case, judged):
            self._tell_cohort(judged, is_measured=is_measured)
        if earlier and not earlier.verified and case.answer is None and feedback.mean is not None:
            self._replace_good_answer(earlier, case)
        if case.answer is not None or case.wrong or case.note or case.findings:
            self.cases.add(case, vector, feedback.capacity)
        if self._may_become_choice(case, feedback):
            self._take_label(case)

    def _replace_good_answer(self, earlier: Case, case: Case) -> None:
        """Further feedback took the episode's mean score below good."""
        self.cases.remove(earlier)
        if earlier.owner == case.owner:
            case.wrong = [*earlier.wrong, *case.wrong]
            case.is_restricted = case.is_restricted or earlier.is_restricted
        if not case.note:
            case.note, case.note_owner = earlier.note, earlier.note_owner
        case.sources = earlier.sources

    def _may_become_choice(self, case: Case, feedback: FeedbackEntry) -> bool:
        is_from_dataset = case.is_shared and not feedback.late
        return feedback.expected is not None and (is_from_dataset or is_label(feedback.expected, self.choices))

    def _set_owner(self, case: Case, judged: JudgedEpisode, earlier: Case | None) -> None:
        """`earlier` is from the episode's earlier feedback. Whichever feedback gives the answer decides the owner."""
        feedback = judged.feedback
        provenance = judged.provenance
        shared = is_shared(feedback, judged.observation, provenance, self.choices)
        case.owner = case.note_owner = SHARED if shared else provenance.private_owner
        case.is_restricted = feedback.share is False
        case.public_task = provenance.public_task
        if case.public_task is None and feedback.answer_from_tools:
            case.public_task = case.task
        if earlier is None or feedback.share is False:
            return
        keeps_answer = feedback.expected is None or key(feedback.expected) == key(earlier.answer)
        if (earlier.is_shared and keeps_answer) or (earlier.verified and feedback.expected is None):
            case.owner = earlier.owner

    def _may_move_cohort(self, case: Case, judged: JudgedEpisode) -> bool:
        """A cohort has every owner's cases, so it takes only an answer that all of them may be given."""
        answer = judged.answer if judged.feedback.expected is None else judged.feedback.expected
        if is_label_for(answer, judged.observation, self.choices):
            return case.is_shared or (judged.observation.labels_only and not case.held and not case.is_restricted)
        return case.is_shared and not (judged.feedback.late and self.choices)

    def _mark_correction(self, case: Case, judged: JudgedEpisode) -> None:
        case.basis = judged.observation.correction_basis or judged.observation.basis
        if judged.feedback.late:
            case.corrected_on = judged.feedback.at.partition("T")[0]
        if judged.answer is not None:
            case.mistake = key(judged.answer)
        # A dataset's own labels are trusted, and with no model there is nobody else to ask.
        case.held = judged.feedback.late and case.basis is not None and self._is_new_label(case)

    def _hold_if_private_label(self, case: Case) -> None:
        """A choice goes into every user's prompt, so one user's new label must not become one."""
        case.held = case.held or (not case.is_shared and self._is_new_label(case))

    def _is_new_label(self, case: Case) -> bool:
        return case.answer is not None and is_label(case.answer) and self._strays.is_stray(case)

    def _tell_cohort(self, judged: JudgedEpisode, *, is_measured: bool) -> None:
        """The cohort that memory would have answered with is confirmed or corrected."""
        vote = judged.observation.vote
        if vote is None or vote.voter is None or judged.feedback.known:
            return
        if is_label_set(judged.observation.suggestion):
            # Memory made it up label by label, so no one cohort answers for it.
            return
        task = judged.observation.text or ""
        episode = judged.feedback.episode
        if judged.feedback.expected is not None:
            is_from_data = not judged.feedback.late
            self.cases.correct(
                vote.voter, episode, task, judged.feedback.expected, is_measured=is_measured, is_from_data=is_from_data
            )
        elif judged.memory_was_right and judged.answer is not None:
            self.cases.correct(vote.voter, episode, task, judged.answer, is_measured=is_measured)

    def _take_label(self, case: Case) -> None:
        if case.held:
            self._strays.hold(case)
        if not self.choices or case.held:
            return
        for label in _labels(case.answer):
            # A choice goes into every system prompt, where a long text has no place, however many agree on it.
            if len(key(label)) <= MAX_LABEL_LENGTH:
                self._add_choice(label)

    def _add_choice(self, label: str) -> None:
        self.choices.setdefault(key(label), label)


def _labels(answer: Any) -> list[str]:
    """Those of its labels that could be choices."""
    if isinstance(answer, str):
        return [answer]
    return answer if is_label_set(answer) else []


def _case_of(judged: JudgedEpisode, earlier: Case | None) -> Case:
    """What this feedback says of its task. `earlier` is what the episode's earlier feedback said."""
    feedback = judged.feedback
    case = Case(feedback.episode, judged.observation.text or "", note=feedback.note, findings=feedback.findings)
    if feedback.expected is None:
        case.procedure = feedback.steps > 1
        case.masked = feedback.answer_is_masked or judged.decision.action_is_masked
    else:
        case.answer = feedback.expected
        case.verified = True
        case.masked = feedback.expected_is_masked
    if judged.answer is None or feedback.mean is None:
        return case
    if feedback.mean >= GOOD and not case.verified and not (earlier and earlier.verified):
        case.answer = judged.answer
    if feedback.mean < BAD and not (case.verified and key(case.answer) == key(judged.answer)):
        case.wrong = [judged.answer]
    return case
