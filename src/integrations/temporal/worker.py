"""The process that takes turns from Temporal."""

import asyncio
import logging
import signal
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import timedelta

from langgraph.runtime import RunControl
from temporalio import activity
from temporalio.exceptions import ApplicationError
from temporalio.worker import Worker

from safla.errors import InputError, SaflaError, StorageError, described
from safla.integrations.temporal import connect
from safla.integrations.temporal.turns import Turns
from safla.integrations.temporal.workflow import ACTIVITY, RunWorkflow, Turn
from safla.models.protocol import Unavailable
from safla.storage.ledger import Ledger

GRACE = timedelta(minutes=10)
"""How long a worker that is told to stop waits for the nodes that it is running."""
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


async def serve(ledger: Ledger, address: str, queue: str, lanes: int, ready: Callable[[], None]) -> None:
    """Until SIGINT or SIGTERM. A second signal ends the process at once."""
    stopping = asyncio.Event()
    # A turn that Temporal has given up on still has its thread until its node ends.
    threads = ThreadPoolExecutor(2 * lanes)
    # Its own warning would add a traceback to each of ours.
    logging.getLogger("temporalio.activity").setLevel(logging.ERROR)
    worker = Worker(
        await connect(address),
        task_queue=queue,
        workflows=[RunWorkflow],
        activities=[_TurnActivity(Turns(ledger), threads, stopping).take],
        max_concurrent_activities=lanes,
        # Otherwise the worker that runs the workflow would be offered every turn first.
        disable_eager_activity_execution=True,
        max_heartbeat_throttle_interval=timedelta(seconds=2),
        graceful_shutdown_timeout=GRACE,
    )
    _set_on_first_signal(stopping)
    try:
        with threads:
            async with worker:
                ready()
                await stopping.wait()
    except RuntimeError as error:
        cause = " ".join(str(error).split())[:300]
        raise SaflaError(f"Temporal at {address} refused this worker: {cause}") from None


@dataclass(frozen=True)
class _TurnActivity:
    """Takes each turn in a thread, and sends Temporal heartbeats meanwhile."""

    turns: Turns
    threads: ThreadPoolExecutor
    stopping: asyncio.Event

    @activity.defn(name=ACTIVITY)
    async def take(self, turn: Turn) -> bool:
        control = RunControl()
        halt = threading.Event()
        loop = asyncio.get_running_loop()
        work = loop.run_in_executor(self.threads, self.turns.take, turn, activity.info().attempt, control, halt)
        try:
            while not work.done():
                activity.heartbeat()
                if self.stopping.is_set():
                    control.request_drain()
                await asyncio.wait([work], timeout=0.5)
            return work.result()
        except asyncio.CancelledError:
            control.request_drain()
            halt.set()
            work.cancel()
            raise
        except Exception as error:
            logging.getLogger("safla").warning("Run %s, lane %d: %s", turn.run_id, turn.lane, described(error))
            raise _for_temporal(error) from None


def _for_temporal(error: Exception) -> ApplicationError:
    """An error from inside the run can quote a user, so Temporal is told only its kind."""
    message = described(error) if isinstance(error, InputError | StorageError) else type(error).__name__
    return ApplicationError(message, non_retryable=not isinstance(error, StorageError | Unavailable))


def _set_on_first_signal(stopping: asyncio.Event) -> None:
    loop = asyncio.get_running_loop()

    def handle(*_: object) -> None:
        loop.call_soon_threadsafe(stopping.set)
        for number in STOP_SIGNALS:
            signal.signal(number, signal.SIG_DFL)

    for number in STOP_SIGNALS:
        signal.signal(number, handle)
