"""The workflow of one run. It sees ids and numbers only, so Temporal's history holds no one's text."""

from dataclasses import dataclass, replace
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy

ACTIVITY = "SaflaLane"
HEARTBEAT = timedelta(seconds=15)
"""A worker that is silent for this long loses its lanes."""


@dataclass(frozen=True)
class Job:
    run_id: str
    dispatch: int
    """The ledger entry that handed the run to the workers."""
    lanes: list[int]
    turns: int = 0
    """How many have been given out."""


@dataclass(frozen=True)
class Turn:
    """A lane's stay on one worker."""

    run_id: str
    lane: int
    dispatch: int
    number: int


@workflow.defn(name="SaflaRun", sandboxed=False)
class RunWorkflow:
    """Gives each lane turns until it ends or waits for a person. With none left to run, the workflow ends too."""

    @workflow.init
    def __init__(self, job: Job) -> None:
        self._job = job
        self._due = set(job.lanes)
        self._running: dict[int, workflow.ActivityHandle[bool]] = {}

    @workflow.signal
    def wake(self, job: Job) -> None:
        """A resume may have brought an answer, a budget or more lanes."""
        self._job = replace(self._job, dispatch=max(self._job.dispatch, job.dispatch))
        self._due |= set(job.lanes)

    @workflow.run
    async def run(self, job: Job) -> None:
        while self._due or self._running:
            if not self._running and not self._ready():
                workflow.continue_as_new(replace(self._job, lanes=sorted(self._due)))
            for lane in self._ready():
                self._start(lane)
            await workflow.wait_condition(lambda: bool(self._ready() or self._ended()))
            for lane in self._ended():
                self._finish(lane)

    def _ready(self) -> list[int]:
        """None once the history is long, so that the turns run out and a new history can begin."""
        return [] if workflow.info().is_continue_as_new_suggested() else sorted(self._due - self._running.keys())

    def _ended(self) -> list[int]:
        return [lane for lane, turn in self._running.items() if turn.done()]

    def _start(self, lane: int) -> None:
        self._due.remove(lane)
        self._job = replace(self._job, turns=self._job.turns + 1)
        self._running[lane] = workflow.start_activity(
            ACTIVITY,
            Turn(self._job.run_id, lane, self._job.dispatch, self._job.turns),
            result_type=bool,
            heartbeat_timeout=HEARTBEAT,
            # An episode has no time limit of its own, and heartbeats show that it is alive.
            start_to_close_timeout=timedelta(days=30),
            retry_policy=RetryPolicy(maximum_interval=timedelta(seconds=30)),
        )

    def _finish(self, lane: int) -> None:
        """A turn that failed for good raises here, which fails the workflow."""
        needs_another_turn = self._running.pop(lane).result()
        if needs_another_turn:
            self._due.add(lane)
