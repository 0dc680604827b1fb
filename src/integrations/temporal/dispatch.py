"""Handing a run to the workers, and waiting for it."""

import asyncio
import itertools
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import Client, WorkflowFailureError, WorkflowHandle
from temporalio.service import RPCError

from safla.errors import SaflaError, StorageError
from safla.integrations.temporal import connect
from safla.integrations.temporal.turns import withdraw
from safla.integrations.temporal.workflow import Job, RunWorkflow
from safla.records.entry import Place
from safla.records.runs import DispatchEntry, Run
from safla.runtime import stored_rows
from safla.runtime.open_run import OpenRun
from safla.service.driving import Driver
from safla.storage.database import Database
from safla.storage.ledger import Ledger

DRAIN_SECONDS = 10
"""How long Ctrl-C waits for the workers to let go of the run."""
POLL_SECONDS = 0.5
POLLS_BETWEEN_FAILURE_CHECKS = 20
QUIET_ATTEMPTS = 2
"""A turn that fails is not worth a warning until it has been tried more often than this."""
log = logging.getLogger("safla")


@dataclass(frozen=True)
class Dispatcher(Driver):
    """Hands a run's lanes to the workers of one queue."""

    address: str
    queue: str

    def check(self) -> None:
        """Before a run is recorded, so that a wrong address leaves nothing behind."""
        with self._explained():
            asyncio.run(self._look_for_workers())

    @contextmanager
    def holding(self, database: Database, run_id: str) -> Iterator[None]:
        try:
            with database.holding(run_id, shared=True):
                yield
        except KeyboardInterrupt:
            deadline = time.monotonic() + DRAIN_SECONDS
            while database.is_held(run_id) and time.monotonic() < deadline:
                time.sleep(0.2)
            raise

    def drive(self, opened: OpenRun, lanes: int) -> None:
        """Ctrl-C stops the run. If this process merely dies, or loses Temporal, the run goes on."""
        run = opened.run
        stored_rows.store(opened)
        dispatch = opened.journal.append(DispatchEntry(lanes=lanes, queue=self.queue), Place(run_id=run.id))
        try:
            with self._explained(f" The run may be going on: see `safla show {run.id}`."):
                asyncio.run(self._run_workflow(opened, Job(run.id, dispatch.id, list(range(lanes)))))
        except KeyboardInterrupt:
            withdraw(opened)
            # Without a worker the workflow would stay open, and with one it ends sooner this way.
            with suppress(SaflaError, RPCError):
                asyncio.run(self._terminate(run.id))
            raise
        except WorkflowFailureError as error:
            queue = last_queue(opened.setup.ledger, run)
            if queue != self.queue:
                raise SaflaError(f"Run {run.id} was moved to queue {queue}, and goes on there.") from None
            withdraw(opened)
            cause = getattr(error.cause, "cause", None) or error.cause
            raise SaflaError(f"The workers gave up run {run.id}: {cause}") from None

    async def _run_workflow(self, opened: OpenRun, job: Job) -> None:
        client = await connect(self.address)
        await self._leave_other_queue(client, job.run_id)
        # Where the workflow is still open, this only signals it.
        signal: dict[str, Any] = {"start_signal": "wake", "start_signal_args": [job]}
        workflow = await client.start_workflow(
            RunWorkflow.run, job, id=_workflow_id(job.run_id), task_queue=self.queue, **signal
        )
        await _follow(workflow, opened)

    async def _leave_other_queue(self, client: Client, run_id: str) -> None:
        """End the run's workflow, if it has one that is open on another queue."""
        with suppress(RPCError):
            earlier = client.get_workflow_handle(_workflow_id(run_id))
            if (await earlier.describe()).task_queue != self.queue:
                await earlier.terminate(reason="moved to another queue")

    async def _terminate(self, run_id: str) -> None:
        client = await connect(self.address)
        await client.get_workflow_handle(_workflow_id(run_id)).terminate(reason="interrupted")

    async def _look_for_workers(self) -> None:
        client = await connect(self.address)
        request = DescribeTaskQueueRequest(
            namespace=client.namespace,
            task_queue=TaskQueue(name=self.queue),
            task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW,
        )
        if not (await client.workflow_service.describe_task_queue(request, retry=True)).pollers:
            log.warning("No worker is on queue %s yet. The run waits for `safla worker`.", self.queue)

    @contextmanager
    def _explained(self, advice: str = "") -> Iterator[None]:
        try:
            yield
        except RPCError as error:
            raise SaflaError(f"Temporal at {self.address} failed: {error.message.rstrip('.')}.{advice}") from None


def last_queue(ledger: Ledger, run: Run) -> str | None:
    """The queue that the run was last handed to, if workers ever had it."""
    dispatches = list(ledger.search(ledger.line(run), DispatchEntry, run_ids=[run.id]))
    return dispatches[-1].queue if dispatches else None


async def _follow(workflow: WorkflowHandle[Any, None], opened: OpenRun) -> None:
    """Wait for the workflow, and meanwhile show how the run goes."""
    result = asyncio.ensure_future(workflow.result())
    warned_of: set[str] = set()
    for poll in itertools.count(1):
        await asyncio.wait([result], timeout=POLL_SECONDS)
        if result.done():
            break
        with suppress(StorageError, RPCError):
            if poll % POLLS_BETWEEN_FAILURE_CHECKS == 0:
                await _warn_of_retries(workflow, warned_of)
            await asyncio.to_thread(_tell_observers, opened)
    result.result()


async def _warn_of_retries(workflow: WorkflowHandle[Any, None], warned_of: set[str]) -> None:
    turns = (await workflow.describe()).raw_description.pending_activities
    failures = {turn.last_failure.message for turn in turns if turn.attempt > QUIET_ATTEMPTS}
    for failure in failures - warned_of:
        log.warning("The workers keep trying after: %s", failure)
        warned_of.add(failure)


def _tell_observers(opened: OpenRun) -> None:
    """The iterations end on the workers, so the observers of this process are told at each poll instead."""
    for observer in opened.extra_observers:
        observer.iteration_ended(episode_done=False)


def _workflow_id(run_id: str) -> str:
    return f"safla-{run_id}"
