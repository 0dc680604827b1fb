"""The entries that memory learns from, and the one that says that cases were forgotten."""

from collections.abc import Mapping, Sequence
from typing import Any

from safla.records.entry import Entry, TextRole, erasable, stored
from safla.records.users import Origin


class CaseEntry(Entry, kind="case", charged=False, bounds_fork=True):
    """A task with its right answer, or with what a log says of it, given to memory directly."""

    capacity: int
    """How many cases the scope may keep."""
    label: bool = False
    """The task is only the name of a choice."""
    imported: bool = False
    """It came with another database's policy."""
    lacks_pictures: bool = False
    """They were not stored, so the task cannot be asked again."""
    origin: Origin | None = None
    """As in `ObservationEntry`, like `user_key`. An `end_user` case is private."""
    user_key: int | None = erasable(TextRole.ATTACHED)
    task: str | None = erasable(TextRole.GIVEN, name="text")
    expected: Any = erasable(TextRole.GIVEN)
    wrong: Any = erasable(TextRole.GIVEN)
    """An answer that was scored as wrong."""
    note: str | None = erasable(TextRole.GIVEN)

    @property
    def opening_task(self) -> str | None:
        return self.task

    @property
    def repeats_other_cases(self) -> bool:
        return self.label

    @property
    def text_is_masked(self) -> bool:
        return "text" in self.masked

    @property
    def expected_is_masked(self) -> bool:
        return "expected" in self.masked


class FeedbackEntry(Entry, kind="feedback", charged=False, bounds_fork=False):
    """What an environment or a person said of an episode. Scores run from 0 to 1."""

    decision: int
    """The episode's first."""
    score: float | None
    mean: float | None
    """Of all the episode's scores, with this one."""
    before: float | None
    """The same, without this one."""
    truth: int | None
    """A digest of the expected answer."""
    known: bool
    """Earlier feedback had given an expected answer."""
    first: bool
    """This score is the first that is known of the episode."""
    capacity: int
    reward: float | None
    """`mean`, on the run's own range."""
    steps: int
    unlike_answer: bool = False
    """The expected answer differs from the one given, although their digests are equal."""
    unlike_suggestion: bool = False
    """The same, for memory's suggestion."""
    frozen: bool = False
    """The policy was frozen, so this teaches nothing."""
    counted: bool = False
    """The episode was already scored while the policy was frozen."""
    unanswered: bool = False
    rejected: bool = False
    """A person rejected an action, and gave a reason."""
    outage: bool = False
    is_label: bool = False
    """The queue asked a person for it."""
    is_implied: bool = False
    """No score was given, and this one is how much of the answer the correction left standing."""
    share: bool | None = None
    """Whether other users' requests may use it. None leaves that to the default rule."""
    answer_from_tools: bool = False
    """`from_tools` of the episode's `ReplyEntry`."""
    late: bool = False
    """It came from outside the run. The fields down to `compared` come only with this."""
    reward_before: float | None = None
    types: Sequence[str] = ()
    signal: str | None = None
    implicit: str | None = None
    compared: str | None = None
    """The answer that this one was said to be better or worse than."""
    expected: Any = erasable(TextRole.GIVEN)
    part: Mapping[str, Any] | None = erasable(TextRole.GIVEN)
    """The fields of `expected` that were given, where the others were taken from the answer."""
    note: str | None = erasable(TextRole.GIVEN)
    answer: Any = erasable()
    """What was answered, where that is not the decision's action."""
    findings: str | None = erasable()
    metadata: Mapping[str, Any] | None = erasable(TextRole.ATTACHED)

    @property
    def expected_is_masked(self) -> bool:
        return "expected" in self.masked

    @property
    def answer_is_masked(self) -> bool:
        return "answer" in self.masked

    def stored_even_if_empty(self) -> tuple[str, ...]:
        return ("reward_before", "signal", "implicit", "compared") if self.late else ()


class ReplyEntry(Entry, kind="reply", charged=False, bounds_fork=False):
    """What the user's own agent answered, after it was given advice."""

    from_tools: bool = False
    """The answer may repeat tool results."""
    answer: Any = erasable()


class ErasureEntry(Entry, kind="erasure", charged=False, bounds_fork=False):
    """Episodes were forgotten. Every branch sees this entry, and reads the ledger afresh."""

    episodes: Sequence[str]


class ReembeddingEntry(Entry, kind="reembedding", charged=False, bounds_fork=False):
    """All the agent's earlier vectors were replaced. Every branch sees this entry, and reads the ledger afresh."""

    embeddings: str
    """The name of the model that made the new ones."""


class AlertEntry(Entry, kind="alert", charged=False, bounds_fork=True):
    """Something that a person should know of."""

    name: str = stored(name="kind")
    message: str
    jsd: float | None = None
    limit: str | None = None
    """The budget that a warning is about."""
