"""What memory would answer to a task, and whether that could take a model's place."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from safla.learning import fields, guards, marks, wording
from safla.learning.answers import digest, key
from safla.learning.calibration import guess_from_gap
from safla.learning.cases import CORRECTIONS_TO_MOVE, Case, Cases
from safla.learning.set_vote import SetElectorate
from safla.learning.vote import SPELLING_WEIGHTS, Electorate, Search, Vote
from safla.policy.corrections import Corrections, find_corrections
from safla.policy.question import Question
from safla.projections.policy import Policy
from safla.records.iterations import MemoryVote
from safla.records.words import Standing


@dataclass(frozen=True)
class Suggestion:
    answer: Any
    vote: MemoryVote
    supporters: Sequence[Case] = ()
    """The cases that voted for it, the nearest first."""


def suggest(policy: Policy, question: Question, search: Search) -> Suggestion | None:
    own = find_own_case(policy.memory.cases, question)
    if own and own.is_reusable and not own.moved and _settles_it(own, question):
        return _suggest_own_answer(own, question)

    ruled_out = {key(answer) for answer in own.wrong} if own and question.audience.is_bound_by(own) else set()
    return _suggest_by_vote(policy, question, search, ruled_out)


def _suggest_by_vote(policy: Policy, question: Question, search: Search, ruled_out: set[str]) -> Suggestion | None:
    """`ruled_out` holds the keys of the answers that were wrong for this very task."""
    votes = _votes(policy, question, search, ruled_out)
    script = _kind_of_task(question.text)
    leader = policy.routing.kernels[script].leader
    vote = votes[leader]
    if vote and not _may_suggest(question, vote):
        vote = None
    found = find_corrections(policy, question, search, vote, SPELLING_WEIGHTS[leader])
    corrections = [case for case in found.overruling if key(case.answer) not in ruled_out]
    is_overturned = vote is not None and any(key(vote.answer) in case.mistakes for case in corrections)
    if corrections and (vote is None or is_overturned):
        # With no score, memory cannot stand in on this vote. The correction can still overrule the model.
        vote = Vote(corrections[0].answer, score=0, gap=0, supporters=corrections[:1])
    if vote is None:
        return None
    answer = question.spelled(vote.answer)
    summary = MemoryVote(
        confidence=guess_from_gap(vote.gap),
        voter=vote.supporters[0].id,
        picks=[digest(kernels_vote.answer) for kernels_vote in votes if kernels_vote],
        digest=digest(answer),
        gap=vote.gap,
        script=script,
        standing="closed" if _is_safe(question, vote, found) else None,
        corrections=[case.id for case in corrections] or None,
    )
    return Suggestion(answer, summary, vote.supporters)


def _suggest_own_answer(own: Case, question: Question) -> Suggestion:
    answer = question.spelled(own.answer)
    may_have_changed = "link" in marks.parts(question.text)
    standing: Standing | None = "corrected" if question.basis and not may_have_changed else None
    return Suggestion(answer, MemoryVote(1.0, own.id, [], digest(answer), gap=1.0, standing=standing))


def find_own_case(cases: Cases, question: Question) -> Case | None:
    """Return what the usable cases of this very task come to.

    An answer that was only rated as good ranks last. Otherwise the user's own case ranks first, and then the newest.
    """
    audience = question.audience
    usable = list(filter(audience.can_use_case, cases.list_for_task(question.text)))
    if len(usable) < 2:
        return next(iter(usable), None)
    usable.sort(key=lambda case: (case.answer is not None and not case.verified, case.owner != audience.user_key))
    wrong: dict[str, Any] = {}
    for case in usable:
        if case.answer is not None and key(case.answer) not in wrong:
            # Praise for a corrected answer must not displace the correction.
            agreeing = [other for other in usable if other.answer is not None and key(other.answer) == key(case.answer)]
            return next((other for other in agreeing if other.corrects(question.correction_basis)), case)
        if audience.is_bound_by(case):
            wrong |= {key(answer): answer for answer in case.wrong}
    binding = next(filter(audience.is_bound_by, usable), None)
    return replace(binding, wrong=list(wrong.values())) if binding else usable[0]


def _may_suggest(question: Question, vote: Vote) -> bool:
    if _is_another_conversations(question, vote) or _has_private_field(question, vote):
        return False
    return question.audience.can_read(vote.supporters[0].owner) or question.is_known_label(vote.answer)


def _is_another_conversations(question: Question, vote: Vote) -> bool:
    """A reply to "Yes please" is no guess at the reply to another "Yes please", even where there is no model."""
    has_turns = any("conversation" in marks.parts(text) for text in (question.text, vote.supporters[0].task))
    return has_turns and not question.labels and not guards.is_stock_answer(vote, question.text)


def _has_private_field(question: Question, vote: Vote) -> bool:
    return bool(fields.without(vote.answer, question.private_fields) != vote.answer)


def _kind_of_task(text: str) -> str:
    """Memory earns its place apart in each script, and under each system prompt."""
    script = wording.script(marks.unmarked(text))
    return f"{script} {marks.setting(text)}" if marks.parts(text) == {"system prompt"} else script


def _settles_it(own: Case, question: Question) -> bool:
    """Where there is a model, only a corrected label does. Free text, or an answer that was good once, may be stale."""
    if not question.can_give(own) or not question.may_release(own, own.answer):
        return False
    return question.basis is None or question.is_label_correction(own)


def _votes(policy: Policy, question: Question, search: Search, known_wrong: set[str]) -> list[Vote | None]:
    """One for each kernel."""

    def is_allowed(answer_key: str) -> bool:
        return question.allows(answer_key) and answer_key not in known_wrong

    stale_before = policy.memory.cases.stale_before
    electorate: Electorate | SetElectorate = Electorate(is_allowed, question.correction_basis, stale_before)
    if question.multi_label:
        electorate = SetElectorate(Electorate(question.allows, question.correction_basis, stale_before), known_wrong)
    return [electorate.vote(search, weight) for weight in SPELLING_WEIGHTS]


def _is_safe(question: Question, vote: Vote, corrections: Corrections) -> bool:
    nearest = vote.supporters[0]
    # Where many tasks have the label, the vote does not rest on one correction.
    is_lone = sum(not case.label for case in vote.supporters) < CORRECTIONS_TO_MOVE
    is_misapplied = is_lone and nearest.corrects(question.correction_basis) and nearest not in corrections.overruling
    if is_misapplied or key(vote.answer) in corrections.disputed:
        return False
    labels = question.known_labels
    if labels is None or not labels.contains(vote.answer) or not question.is_comparable:
        return False
    return guards.fits_task(vote, question.text) and (
        not labels.is_inferred or guards.is_stock_answer(vote, question.text)
    )
