"""A run's iterations, put together from the ledger's entries. History, exports and reports all read this."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from safla.errors import InputError
from safla.learning import marks
from safla.projections.revisions import Revisions
from safla.records import task_display
from safla.records.entry import Entry
from safla.records.feedback import FeedbackEntry, ReplyEntry
from safla.records.iterations import AuditEntry, DecisionEntry, ObservationEntry, ResultEntry
from safla.records.lessons import ReflectionEntry
from safla.records.runs import Run
from safla.records.tasks import TaskEntry
from safla.storage.ledger import Ledger
from safla.storage.queries import Line

READ = (TaskEntry, ObservationEntry, DecisionEntry, ResultEntry, AuditEntry, FeedbackEntry, ReflectionEntry, ReplyEntry)


@dataclass(slots=True)
class Iteration:
    iteration: int
    id: str
    """The episode, which is also the id that `feedback` takes."""
    at: str = ""
    scope: str = ""
    step: int = 0
    """Counted from 0 within its episode."""
    task: str | None = None
    """What it saw, in words. At an episode's first step that is the whole task, but for its context."""
    action: Any = None
    rationale: str | None = None
    confidence: float | None = None
    source: str = ""
    strategy: str | None = None
    lessons: list[str] = field(default_factory=list)
    version: int = 0
    tokens: int = 0
    result: str | None = None
    skipped: str | None = None
    done: bool = False
    answer: Any = None
    """What the episode came to, on its last iteration."""
    expected: Any = None
    reward: float | None = None
    score: float | None = None
    """The reward on a scale of 0 to 1."""
    state_jsd: float | None = None
    result_jsd: float | None = None
    latest_turn: str | None = None
    """Where the task is a conversation: what the user said last."""

    @property
    def gist(self) -> str | None:
        """The task, where there is room for only a line of it."""
        return self.latest_turn or self.task


@dataclass(frozen=True)
class Checkpoint:
    iteration: int
    after: str
    """The node that had just run."""
    thread_id: str
    checkpoint_id: str


def of_run(ledger: Ledger, run: Run) -> list[Iteration]:
    """Those that reached a result, in order. Replays and withdrawn feedback are left out."""
    revisions = Revisions.for_history(ledger, ledger.line(run))
    return _put_together(revisions.standing(ledger.of_run(run, *READ)))


def of_episode(ledger: Ledger, line: Line, episode: str) -> list[Iteration]:
    """As `of_run` gives them."""
    revisions = Revisions.of_episode(ledger, line, episode)
    return _put_together(revisions.standing(ledger.of_episode(line, episode, *READ)))


def _put_together(entries: Iterable[Entry]) -> list[Iteration]:
    by_number: dict[int, Iteration] = {}
    for entry in entries:
        if entry.iteration is None:
            continue
        if entry.iteration not in by_number:
            by_number[entry.iteration] = Iteration(entry.iteration, entry.episode)
        _take(by_number[entry.iteration], entry)
    return [iteration for _, iteration in sorted(by_number.items()) if iteration.at]


def checkpoints(ledger: Ledger, run: Run, threads: Sequence[str], since: int) -> list[Checkpoint]:
    """The run's own checkpoints in these threads, from an iteration on, oldest first."""
    found = []
    for thread in threads:
        for saved in ledger.database.saver.list({"configurable": {"thread_id": thread}}):
            state = saved.checkpoint["channel_values"]
            iteration = state.get("step", {}).get("iteration")
            if state.get("run_id") != run.id or iteration is None or "node" not in state:
                continue
            if iteration < since:
                break
            found.append(Checkpoint(iteration, state["node"], thread, saved.checkpoint["id"]))
    return sorted(found, key=lambda checkpoint: (checkpoint.iteration, checkpoint.checkpoint_id))


def no_such_iteration(run: Run, iteration: int, finished: Sequence[int]) -> InputError:
    span = f"its iterations run from 1 to {max(finished)}" if finished else "it has none yet"
    return InputError(f"Run {run.id} has no iteration {iteration}; {span}.")


def _take(iteration: Iteration, entry: Entry) -> None:
    match entry:
        case TaskEntry() if entry.value is not None:
            iteration.task = task_display.in_words(entry.value)
            iteration.latest_turn = task_display.latest_turn(entry.value)
        case ObservationEntry():
            _take_observation(iteration, entry)
        case DecisionEntry():
            _take_decision(iteration, entry)
        case ResultEntry():
            _take_result(iteration, entry)
        case AuditEntry():
            iteration.result_jsd = entry.jsd
            if entry.feedback is None:
                iteration.reward = entry.reward
                iteration.score = entry.score
        case FeedbackEntry():
            _take_feedback(iteration, entry)
        case ReplyEntry():
            _take_reported_answer(iteration, entry.answer)
        case ReflectionEntry():
            iteration.tokens += entry.tokens


def _take_observation(iteration: Iteration, entry: ObservationEntry) -> None:
    if iteration.task is None and entry.text is not None:
        iteration.task = marks.unmarked(entry.text)
    iteration.step = entry.step_number
    iteration.state_jsd = entry.jsd
    iteration.scope = entry.scope


def _take_decision(iteration: Iteration, entry: DecisionEntry) -> None:
    iteration.action = entry.action
    iteration.rationale = entry.rationale
    iteration.confidence = entry.confidence
    iteration.source = entry.model or (entry.route if entry.source == "model" else entry.source)
    iteration.strategy = entry.strategy
    iteration.lessons = list(entry.lessons)
    iteration.version = entry.version
    iteration.tokens = entry.tokens


def _take_result(iteration: Iteration, entry: ResultEntry) -> None:
    iteration.at = entry.at
    iteration.result = entry.text
    iteration.skipped = entry.skipped
    iteration.done = entry.done
    if entry.edited is not None:
        iteration.action = entry.edited
    if entry.ending is not None:
        iteration.answer = entry.answer
    elif entry.done and not entry.skipped and iteration.source != "advice":
        iteration.answer = iteration.action


def _take_feedback(iteration: Iteration, entry: FeedbackEntry) -> None:
    if entry.expected is not None:
        iteration.expected = entry.expected
    if entry.mean is not None:
        iteration.reward = entry.reward
        iteration.score = entry.mean
    _take_reported_answer(iteration, entry.answer)


def _take_reported_answer(iteration: Iteration, answer: Any) -> None:
    """After advice, the answer is the one that the user's own agent gave."""
    if iteration.source == "advice" and answer is not None:
        iteration.answer = answer
