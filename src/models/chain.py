"""The one retry layer: retries, fallbacks and cool-downs over a list of models."""

import random
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial

from safla import processes
from safla.errors import InputError, ModelError
from safla.models.protocol import Meter, Model, Refused, Rejected, Reply, Request, Unavailable, Unusable

LONGEST_WAIT = 120.0
"""A server that asks for a longer pause, in seconds, is not waited for."""
LONGEST_BACKOFF = 30.0

# Apart from the global generator, so that a retry never shifts a caller's seeded sequence. It has no state, so
# forked workers do not retry in step.
_jitter = random.SystemRandom()


class Adjusted(Unavailable):
    """The model has dropped a setting that its server rejects. The next request differs, so it is not a retry."""

    def __init__(self, message: str) -> None:
        super().__init__(message, retry_after=0)


class Billed(Unusable):
    """An unusable reply whose tokens still count against the budget."""

    def __init__(self, message: str, reply: Reply) -> None:
        super().__init__(message)
        self.reply = reply


class Sender:
    """How the requests of one call reach their models. Subclasses trace them, and stream the replies."""

    unfinished: Reply | None = None
    """What came of the latest request before it broke off. Its tokens count too."""

    def send(self, model: Model, request: Request) -> Reply:
        return model.complete(request)

    def may_try_again(self) -> bool:
        return True


def retrying[T](
    attempt: Callable[[], T],
    retries: int,
    sleep: Callable[[float], None] = time.sleep,
    may_try_again: Callable[[], bool] = lambda: True,
) -> T:
    """Call `attempt`, and up to `retries` times more while it raises `Unavailable`."""
    retried = 0
    while True:
        try:
            return attempt()
        except Adjusted:
            continue
        except Unavailable as error:
            _refuse_long_wait(error)
            if retried >= retries or not may_try_again():
                raise
            wait = _pause_after(error, retried)
        if wait > 0:
            sleep(wait)
        retried += 1


def _refuse_long_wait(error: Unavailable) -> None:
    wait = error.retry_after
    if wait is not None and wait > LONGEST_WAIT:
        raise Unavailable(f"{error}; {_resume(wait)}", wait) from None


def _pause_after(error: Unavailable, retried: int) -> float:
    """The seconds that the server asks for, or else a pause that doubles with each retry."""
    if error.retry_after is not None:
        return error.retry_after
    # Jitter keeps lanes that failed together from retrying together.
    return min(2.0 ** min(retried, 10), LONGEST_BACKOFF) * _jitter.uniform(0.75, 1)


@dataclass(frozen=True)
class _Rest:
    """A failed model's state. Times are on the monotonic clock."""

    until: float = float("-inf")
    not_before: float = float("-inf")
    """From the server's Retry-After, which binds even when no other model is left."""
    error: str | None = None


class Chain:
    """Models in order of preference. Threads may share one chain."""

    def __init__(self, models: Sequence[Model], *, retries: int = 2, cooldown: float = 60) -> None:
        if not models:
            raise InputError("the list of models is empty: name at least one")
        if retries < 0 or cooldown < 0:
            raise InputError("retries and cooldown cannot be negative")
        self.models = tuple(models)
        self.name = self.models[0].name
        self._retries = retries
        self._cooldown = cooldown
        # By position: two servers may offer a model under the same name.
        self._rests = [_Rest()] * len(self.models)
        self._lock = processes.new_lock()

    def call[T](
        self,
        request: Request,
        parse: Callable[[Reply], T],
        meter: Meter,
        *,
        sleep: Callable[[float], None] = time.sleep,
        sender: Sender | None = None,
    ) -> tuple[T, str]:
        """Return the first usable reply, parsed, and the name of the model that gave it."""
        try:
            return self._first_usable(request, parse, meter, sleep, sender or Sender())
        except _Passing as passing:
            error = passing.error
        # Raised out here, so that the wrapper does not become its context.
        raise error

    def health(self) -> list[dict[str, str | float | None]]:
        """Each model's name, the seconds left of its cool-down, and the error if its latest request failed."""
        now = time.monotonic()
        return [
            {"model": model.name, "cooldown": max(0.0, rest.until - now), "error": rest.error}
            for model, rest in zip(self.models, self._rests, strict=True)
        ]

    def _first_usable[T](
        self,
        request: Request,
        parse: Callable[[Reply], T],
        meter: Meter,
        sleep: Callable[[float], None],
        sender: Sender,
    ) -> tuple[T, str]:
        def pause(seconds: float) -> None:
            with _passing():
                sleep(seconds)

        failures: list[tuple[str, ModelError]] = []
        untried = list(range(len(self.models)))
        while untried and sender.may_try_again():
            # An unusable reply shows that a model is up, so this task alone is no reason to disturb a cooling one.
            spare_cooling = any(isinstance(error, Unusable) for _, error in failures)
            index = self._next_to_try(untried, spare_cooling=spare_cooling)
            if index is None:
                break
            untried.remove(index)
            name = self.models[index].name
            try:
                reply = self._ask(index, request, meter, pause, sender)
                if reply.cut_off and not request.verbatim:
                    raise Unusable("the reply was cut off: raise max_output_tokens, or lower any reasoning_effort")
                return parse(reply), name
            except (Unavailable, Refused, Unusable) as error:
                failures.append((name, error))
        raise _summary(failures) from None

    def _next_to_try(self, untried: list[int], *, spare_cooling: bool) -> int | None:
        """The first model that is not cooling down, or else the one whose server lets us in soonest."""
        now = time.monotonic()
        for index in untried:
            if self._rests[index].until <= now:
                return index
        if spare_cooling:
            return None
        return min(untried, key=lambda index: max(self._rests[index].not_before, now))

    def _ask(self, index: int, request: Request, meter: Meter, sleep: Callable[[float], None], sender: Sender) -> Reply:
        model = self.models[index]
        rest = self._rests[index]
        wait = rest.not_before - time.monotonic()
        if wait > LONGEST_WAIT:
            raise Unavailable(f"the server asked for a pause; {_resume(wait)}", wait)
        if wait > 0:
            sleep(wait)
        try:
            if check := getattr(model, "check", None):
                check()
            attempt = partial(_metered, model, request, meter, sender)
            reply = retrying(attempt, self._retries, sleep, sender.may_try_again)
        except (Unavailable, Refused) as error:
            self._cool(index, getattr(error, "retry_after", None) or 0, str(error))
            raise
        except Unusable:
            self._wake(index, rest)
            raise
        self._wake(index, rest)
        return reply

    def _cool(self, index: int, retry_after: float, error: str) -> None:
        now = time.monotonic()
        with self._lock:
            not_before = max(self._rests[index].not_before, now + retry_after)
            self._rests[index] = _Rest(max(now + self._cooldown, not_before), not_before, error)

    def _wake(self, index: int, seen: _Rest) -> None:
        with self._lock:
            # A slow success must not erase a failure that another thread met in the meantime.
            if self._rests[index] is seen:
                self._rests[index] = _Rest()


class _Passing(Exception):
    """Carries the caller's own exception past the handlers that would take it for a model's failure."""

    def __init__(self, error: ModelError) -> None:
        self.error = error


@contextmanager
def _passing() -> Iterator[None]:
    try:
        yield
    except ModelError as error:
        raise _Passing(error) from None


def _metered(model: Model, request: Request, meter: Meter, sender: Sender) -> Reply:
    with _passing():
        meter.reserve(model, request)
    reply = None
    try:
        reply = sender.send(model, request)
    except Billed as error:
        reply = error.reply
        raise
    finally:
        with _passing():
            meter.record(model.name, reply or sender.unfinished)
    return reply


def _resume(wait: float) -> str:
    when = datetime.now(UTC) + timedelta(seconds=min(wait, 10**9) + 60)  # Rounds up to the minute.
    return f"resume after {when:%Y-%m-%d %H:%M} UTC"


def _summary(failures: list[tuple[str, ModelError]]) -> ModelError:
    """One error for all the models, of the kind that gives the caller the most hope."""
    lines = (str(error) if str(error).startswith(f"{name}:") else f"{name}: {error}" for name, error in failures)
    line = " ".join(" | ".join(lines).split())
    errors = [error for _, error in failures]
    if all(isinstance(error, Rejected) for error in errors):
        return Rejected(line)
    if any(isinstance(error, Unusable) for error in errors):
        return Unusable(line)
    if all(isinstance(error, Refused) for error in errors):
        return Refused(line)
    waits = [error.retry_after for error in errors if isinstance(error, Unavailable)]
    return Unavailable(line, min(waits, key=lambda wait: wait or 0))
