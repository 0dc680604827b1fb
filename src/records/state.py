"""The state of one lane: plain JSON, bounded in size.

Nodes go by the ids of ledger entries, which keeps checkpoints small. Only `view`, `asked` and the keys of
`runtime/channels.py` hold text, and `storage/checkpoint_text.py` erases it.
"""

from typing import Annotated, Any, Literal, NotRequired, TypedDict

from pydantic import Field
from pydantic.json_schema import SkipJsonSchema

from safla.learning.lessons import Status
from safla.records.words import GateVerdict
from safla.records.work_view import WorkView, with_changes


class EpisodeState(TypedDict, total=False):
    id: str
    steps: int
    """Iterations begun."""
    task: int
    """Its first observation."""
    choice: int
    """Its first decision, which holds the draws for the whole episode."""
    replay: dict[str, Any]
    """Only in a checkpoint of format 1."""


class StepState(TypedDict, total=False):
    """The entries of the iteration at hand."""

    claim: int
    iteration: int | None
    """Counted from 1 in each run."""
    observation: int
    decision: int
    denial: int
    request: int
    approval: int
    result: int
    audit: int
    reflection: int


class Evidence(TypedDict):
    """What patch acceptance weighs for one candidate."""

    reward_improved: bool
    drift: float
    epsilon: float


class Verdict(TypedDict):
    status: Status
    reason: str


class Change(Verdict):
    """A verdict that is due for one candidate."""

    lesson: str
    """The candidate's id, whatever its kind."""
    revision: int
    evidence: NotRequired[Evidence]
    """With this, the candidate gets the verdict only if patch acceptance accepts the evidence."""
    otherwise: NotRequired[Verdict]
    """What it gets if not. Without this, it then stays as it is."""


class Asked(TypedDict, total=False):
    """A question from the graph's input. With no task, it is the thread's messages."""

    task: Any
    context: Any
    metadata: Any
    user: Any


class SinglePass(TypedDict, total=False):
    """A question or feedback that came as the graph's input."""

    key: str
    purpose: Literal["task", "messages", "feedback"]
    scope: str
    """The thread's own."""


class Input(TypedDict, total=False):
    """All of it is optional: an empty input starts a new run."""

    run_id: Annotated[str, Field(description="A run to carry on.")]
    scope: Annotated[str, Field(description="The tenant whose cases and lessons are used.")]
    strategy: Annotated[str | None, Field(description="Use this strategy, and not the one the agent would choose.")]
    lane: SkipJsonSchema[int | None]
    """None for a single `ask` or `feedback`."""
    recorded: SkipJsonSchema[int | None]
    """A recorded piece of feedback, to take from `audit` on."""
    advise: SkipJsonSchema[bool]
    duelling: SkipJsonSchema[bool]
    """This pass is for duels, and has no task of its own."""


class State(Input, total=False):
    view: Annotated[WorkView, with_changes]
    """For a person. It is left empty in a pass that nobody can watch."""
    seal: str | None
    """By this, an edit of the view's answer is told from what a node put there."""
    single: SinglePass
    """Empty while the thread runs the loop."""
    asked: Asked | None
    """From `goals` until `perceive` has recorded it."""
    heard: str | None
    """The id of the last message that was taken up. A later one is a question."""
    heard_in: str
    """The scope that the thread's chat belongs to."""
    chat_episode: str
    """The id of the chat's latest turn. The ledger holds its user, where redaction and `forget` reach it."""
    node: str
    """The one that ran last."""
    tick: int
    """Nodes run so far."""
    watermark: int
    """The last ledger entry that the lane had seen. A fork from here sees nothing later."""
    resumed: bool
    """The node may have run before, and written part of its entries. It is never saved."""
    episode: EpisodeState
    step: StepState
    adopt: int | None
    """A claim to take up again, made before the fork that this lane is in."""
    carry: int | None
    """The result that holds the next observation."""
    verdict: GateVerdict
    scored: bool
    """There is something to audit now. Otherwise the reward comes later, as feedback."""
    done: bool
    """The episode is over."""
    idle: int
    """Iterations in a row in which no action was taken."""
    changes: list[Change]
    duelled_until: int
    """The ledger's last entry when the lane last left `duel`. It has settled what duels it could up to there."""
    unreachable: list[str]
    """The candidates whose models have failed in this run."""
    exhausted: bool
    """The environment has no more tasks."""
    progress: dict[str, float | None]
    """For a person who reads the state. No node does."""
    stop_reason: str | None
