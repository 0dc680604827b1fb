"""Who holds each lane of a run, and what each lane waits for."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, field, replace

from safla.records.approvals import AnswerEntry, IntentEntry, RequestEntry
from safla.records.entry import Entry
from safla.records.expiry import erased
from safla.records.runs import DispatchEntry, LaneInput, LeaseEntry, WithdrawalEntry


@dataclass(frozen=True)
class Stop:
    reason: str
    message: str | None = None
    withdrawn: bool = False
    """The run was taken back from the workers before the lane gave a reason of its own."""
    entry: int = 0


@dataclass
class Lane:
    tick: int = -1
    """The latest at which it wrote."""
    lease: int = 0
    """The fencing token: only the holder of the latest lease may write."""
    turn: Sequence[int] = ()
    threads: dict[str, str | None] = field(default_factory=dict)
    """The LangGraph thread that it last ran in, by run: a fork carries on its parent's lanes."""
    given: LaneInput = field(default_factory=LaneInput)
    intent: IntentEntry | None = None
    """An action that began, and is not known to have ended."""
    request: RequestEntry | None = None
    """A question that waits for a person."""
    is_answered: bool = False
    """A person left an answer, and nobody has driven the lane since."""
    stop: Stop | None = None

    @property
    def is_unfinished(self) -> bool:
        """It has neither stopped nor asked a person."""
        return self.stop is None and self.request is None

    def drop_action(self) -> None:
        self.intent = None
        self.request = None

    def expire(self, expired: Container[int]) -> None:
        if self.request and self.request.id in expired:
            self.request = erased(self.request)
        if self.stop and self.stop.entry in expired:
            self.stop = replace(self.stop, message=None)


class Lanes:
    def __init__(self) -> None:
        self._lanes: dict[int, Lane] = {}
        self.locked = True
        """Whoever drives the run holds its lock, so a free lock means that the driver died."""
        self.dispatched = 0
        """The entry since which the run has been with the workers, or 0."""
        self.remote = False
        """Workers had it last. One that has stalled keeps the lock, so only the ledger says whether the run is live."""

    def __getitem__(self, number: int) -> Lane:
        if number not in self._lanes:
            self._lanes[number] = Lane()
        return self._lanes[number]

    def of(self, entry: Entry) -> Lane:
        """An entry that was written outside any lane gets one that nobody else sees."""
        return Lane() if entry.lane is None else self[entry.lane]

    def all(self) -> list[Lane]:
        return [lane for _, lane in sorted(self._lanes.items())]

    def requests(self) -> list[RequestEntry]:
        return [lane.request for lane in self.all() if lane.request]

    def threads(self, run_id: str) -> list[str]:
        return [thread for lane in self.all() if (thread := lane.threads.get(run_id))]

    @property
    def are_unfinished(self) -> bool:
        """No lane has begun, or one has neither stopped nor asked a person."""
        return not self._lanes or any(lane.is_unfinished for lane in self._lanes.values())

    def note_tick(self, entry: Entry) -> None:
        lane = self.of(entry)
        if entry.tick is not None:
            lane.tick = max(lane.tick, entry.tick)

    def lease(self, entry: LeaseEntry) -> None:
        lane = self.of(entry)
        if lane.threads and entry.run_id not in lane.threads:
            # A fork asks its own questions.
            lane.request = None
        lane.lease = entry.id
        lane.is_answered = False
        lane.stop = None
        lane.threads[entry.run_id] = entry.thread
        lane.given = entry.given
        lane.turn = entry.turn
        self.locked = entry.locked
        self.remote = bool(entry.turn)
        if not self.remote:
            self.dispatched = 0

    def dispatch(self, entry: DispatchEntry) -> None:
        self.dispatched = self.dispatched or entry.id
        self.locked = False
        self.remote = True
        for number in range(entry.lanes):
            self[number].stop = None

    def withdraw(self, entry: WithdrawalEntry) -> None:
        self.dispatched = 0
        self.locked = True
        for lane in self.all():
            if lane.is_unfinished:
                lane.stop = Stop(entry.reason, withdrawn=True)

    def answer(self, entry: AnswerEntry) -> None:
        for lane in self.all():
            if lane.request and lane.request.id == entry.request:
                lane.request = None
                lane.is_answered = True
