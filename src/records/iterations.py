"""The entries of one iteration, in the order in which the nodes write them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from safla.learning.answers import digest
from safla.records.calls import Thinking
from safla.records.entry import Entry, TextRole, erasable, stored
from safla.records.users import Origin
from safla.records.words import Skipped, Source, Standing

UNSTATED_CONFIDENCE = 0.5


@dataclass(frozen=True)
class ReplayArm:
    """Only in format 1: one of the two episodes in which a stored case was answered, with a lesson and without."""

    pair: int
    """The replay entry that both episodes belong to."""
    lesson: str
    revision: int
    case: str
    route: str
    shown: bool
    """This is the episode with the lesson, which comes first."""


class ClaimEntry(Entry, kind="claim", charged=True, bounds_fork=True):
    """A lane took the next iteration, so that no other lane does."""

    number: int | None = None
    """The episode's number, counted from 0, if this iteration begins a live one."""
    replay: ReplayArm | None = stored(part=ReplayArm, default=None)

    @property
    def begins_episode(self) -> bool:
        return self.number is not None or self.replay is not None


@dataclass(frozen=True)
class MemoryVote:
    """How memory came to its suggestion. It holds no text, so it outlives erasure."""

    confidence: float
    voter: str | None
    """The nearest case with that answer."""
    picks: list[int]
    """A digest of the answer of each kernel."""
    digest: int
    gap: float | None = None
    """By how much the answer leads the next. Format 1 has none of the fields from here on."""
    script: str | None = None
    """The task's writing systems, and a number for its system prompt. Memory earns its place in each apart."""
    standing: Standing | None = None
    """Why it could take a model's place. None where it cannot."""
    corrections: list[str] | None = None
    """The cases that overrule a model, if it repeats their mistake."""


class ObservationEntry(Entry, kind="observation", charged=False, bounds_fork=False):
    """What the agent saw, and what it recalled for it."""

    step_number: int = stored(name="step")
    """Counted from 0 within the episode."""
    jsd: float
    lessons: Sequence[str]
    cases: Sequence[str] | None = None
    """Cases are recalled once, at an episode's first step."""
    vote: MemoryVote | None = stored(part=MemoryVote, default=None)
    position: int | None = None
    """Its place among the scope's tasks, if the agent learns from it."""
    basis: str | None = None
    """A hash of what a model's answer rests on: instructions, choices, models and lessons. None with no model."""
    correction_basis: str | None = None
    """The same hash without the lessons that a model wrote, where there are any. A correction outlasts those."""
    has_parts: bool = False
    """The episode's task is more than this text, and a `TaskEntry` holds it."""
    has_terms_only: bool = False
    """`Task.has_terms_only`. Formats 1 and 2 lack it, so their "system prompt" marks all count as system prompts."""
    lacks_pictures: bool = False
    """They were not stored, so the task cannot be asked again."""
    origin: Origin | None = None
    """Formats 1 and 2 lack it: `projections/provenance.py` derives theirs."""
    labels_only: bool = False
    """The reply is checked to be a label, so the prompt may hold other users' cases."""
    user_key: int | None = erasable(TextRole.ATTACHED)
    """`hash_user` of the task's user."""
    text: str | None = erasable(TextRole.GIVEN)
    state: Any = erasable(TextRole.ATTACHED)
    distribution: Sequence[float] | None = erasable()
    suggestion: Any = erasable(TextRole.ECHOED)
    """What memory would answer."""

    @property
    def text_is_masked(self) -> bool:
        return "text" in self.masked

    @property
    def opening_task(self) -> str | None:
        return self.text if self.step_number == 0 else None


@dataclass(frozen=True)
class Shadow:
    """A cheaper tier's answer beside the best model's. Nobody sees it, and only the comparison is kept."""

    tier: str
    sureness: float
    """How often it had agreed on similar tasks."""
    chance: float
    """With which this comparison was made."""
    disagreed: bool = True


class DecisionEntry(Entry, kind="decision", charged=False, bounds_fork=False):
    """Who answered, with what in view, and the action that came of it."""

    observation: int
    source: Source
    route: str
    """`memory`, `rules`, `advice` or the name of a tier of models."""
    lessons: Sequence[str]
    cases: Sequence[str]
    strategy: str | None
    version: int
    """Of the policy."""
    seen: int
    """The last entry that the prompt could draw on."""
    tokens: int
    caller_tokens: int = 0
    """For advice: an estimate of the task and the advice, which is the least that the caller's model reads."""
    level: int | None = None
    """Only in format 1, which routed by levels of memory's confidence."""
    voter: str | None = ""
    """Where memory was chosen: its nearest case with that answer, or None if it had none."""
    draws: Mapping[str, Sequence[float]] | None = None
    """For each lesson on trial: the odds that it was shown, and its revision."""
    among_complaints: bool = False
    """With `draws`: feedback had been nearly all complaints, so the trials count silence as a good answer."""
    taught: bool | None = None
    """Lessons could have changed the answer."""
    last: bool = False
    """No step is left in which to use what a tool returns."""
    model: str | None = None
    prompt: int | None = None
    """A digest of the messages that were sent."""
    prompt_redacted: bool = False
    """Redaction changed what the prompt was made of, although the digest does not show it."""
    plain: bool = False
    """Tool calls were asked for as JSON."""
    confidence: float | None = None
    stated: float | None = None
    """The answerer's own confidence, where `confidence` is a measured rate in its place."""
    chance: float | None = None
    """Where the answer is the best model's: the chance that it was asked."""
    capacity: int | None = None
    """With `chance`: how many cases the scope may keep."""
    shadow: Shadow | None = stored(part=Shadow, default=None)
    watched: bool = False
    """SAFLA only watched: the best model was asked, and was shown nothing that had been learned."""
    would_stand_in: bool = False
    """Memory would have answered and spared the call, with `answer_from_memory = true` and no watching."""
    overruled: bool = False
    """The model was asked, but the action is memory's."""
    models_digest: int | None = None
    """Of the answer that was overruled."""
    digest: int | None = None
    """Of the action."""
    unlike_suggestion: bool = False
    """The action differs from memory's suggestion, although their digests are equal."""
    skipped: Skipped | None = None
    position: int | None = None
    """Its place among the scope's episodes, if the agent learns from it."""
    deadline: int | None = None
    """How many further episodes a trial waits for its feedback."""
    action: Any = erasable(TextRole.ANSWERED)
    rationale: str | None = erasable(TextRole.ECHOED)
    expectation: str | None = erasable()
    failure: str | None = erasable()
    thinking: Thinking | None = erasable(TextRole.ECHOED)
    """Kept only to be sent back to the model at the episode's later steps."""

    def agrees_with(self, vote: MemoryVote | None) -> bool:
        return vote is not None and vote.digest == self.digest and not self.unlike_suggestion

    def model_differed_from(self, vote: MemoryVote | None) -> bool:
        return self.overruled or not self.agrees_with(vote)

    @property
    def is_models_own_answer(self) -> bool:
        """The action is whole, and is what a model said."""
        return self.source == "model" and self.action is not None and not self.action_is_masked and not self.overruled

    def support_from(self, vote: MemoryVote | None) -> float:
        """Memory's gap, made negative if it would have answered otherwise."""
        if vote is None or vote.gap is None:
            return 0.0
        return vote.gap if self.agrees_with(vote) else -vote.gap

    @property
    def guess(self) -> float:
        """The confidence to start from, before outcomes are taken into account."""
        own = self.confidence if self.stated is None else self.stated
        return UNSTATED_CONFIDENCE if own is None else own

    @property
    def action_is_masked(self) -> bool:
        return "action" in self.masked

    @property
    def repeats_other_cases(self) -> bool:
        return self.source in ("advice", "memory") or self.overruled

    @property
    def outcome_is_erased(self) -> bool:
        """It no longer says what was to be done, or why nothing was."""
        return self.action is None and self.failure is None and not self._action_is_null

    @property
    def _action_is_null(self) -> bool:
        """An environment's rules may choose None as their action."""
        return self.action is None and self.rationale is not None and self.digest == digest(None)

    def stored_even_if_empty(self) -> tuple[str, ...]:
        names = [] if self.skipped else ["confidence", "digest"]
        if self.voter is None:
            names.append("voter")
        if self._action_is_null:
            names.append("action")
        return tuple(names)


@dataclass(frozen=True)
class NextObservation:
    text: str
    state: Any
    distribution: Sequence[float] | None


class ResultEntry(Entry, kind="result", charged=False, bounds_fork=True):
    """What came of the action. Every iteration has one, whether or not its action was taken."""

    decision: int
    source: Source
    reward: float | None
    done: bool
    """The episode is over."""
    steps: int
    skipped: Skipped | None = None
    outage: bool = False
    unproven: bool = False
    """There is a check, and it has not passed."""
    ending: str | None = None
    """How work with tools ended. The fields down to `verified`, and those from `answer` on, come only with it."""
    succeeded: bool | None = None
    verified: bool | None = None
    text: str | None = erasable()
    expected: Any = erasable()
    facts: Mapping[str, Any] | None = erasable()
    edited: Any = erasable()
    """The action that ran, where a person changed it."""
    next: NextObservation | None = erasable(part=NextObservation)
    outputs: Sequence[str] | None = erasable()
    """One for each tool call."""
    answer: Any = erasable()
    summary: Any = erasable()
    sources: Sequence[str] | None = erasable()
    missing: str | None = erasable()
    findings: str | None = erasable()

    @property
    def repeats_other_cases(self) -> bool:
        return self.source in ("advice", "memory")

    @property
    def had_no_answer(self) -> bool:
        return self.skipped in ("unusable", "no answer")


class AuditEntry(Entry, kind="audit", charged=False, bounds_fork=True):
    """The settled reward of an iteration, or of a piece of feedback that came later."""

    reward: float | None
    score: float | None
    """The reward on a scale of 0 to 1."""
    jsd: float | None = None
    """How far the outcome moved from the last one."""
    improved: bool | None = None
    own_distribution: bool = False
    """`jsd` was measured on the environment's own distribution."""
    broken: Sequence[str] = ()
    """Constraints."""
    met: Sequence[str] = ()
    """Goals."""
    goal_met: bool = False
    """Every goal that has a check is met."""
    succeeded: bool | None = None
    """How the episode ended, once that is known. `steps` and `ending` come with it."""
    steps: int | None = None
    ending: str | None = None
    feedback: int | None = None
    """The feedback entry, where that is what was audited."""
    pair: int | None = None
    """This field and those below are the `ReplayArm` of a replayed episode."""
    lesson: str | None = None
    revision: int | None = None
    case: str | None = None
    route: str | None = None
    shown: bool | None = None

    def stored_even_if_empty(self) -> tuple[str, ...]:
        return ("jsd",) if self.pair is None else ()
