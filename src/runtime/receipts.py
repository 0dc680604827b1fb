"""Answering a request once, however often it is sent, and to however many processes.

Nothing is held while a model answers, so a crash blocks no retry. Of two tries at once, the first to decide counts.
"""

import time
from dataclasses import dataclass, replace
from typing import Any, Self

from safla.errors import Halted, InputError
from safla.learning.marks import json_hash
from safla.projections.journal import Journal
from safla.records.completions import ReceiptEntry
from safla.records.iterations import ResultEntry
from safla.runtime.recorder import Recorder

WAIT_FOR_RESULT = 10.0
"""Seconds. A result follows its decision at once, unless the process died between the two."""
BETWEEN_LOOKS = 0.02
LETTERS_IN_64_BITS = 12


class AnsweredMeanwhile(Halted):
    """Another try at the same request has decided first."""


@dataclass(frozen=True)
class Receipt:
    key: str
    request: int
    answer_id: str | None = None
    """Where the request has been answered."""

    @classmethod
    def of(cls, agent: str, scope: str, request_key: str, request: Any) -> Self:
        key = f"receipt/{json_hash([agent, scope, request_key])}"
        letters = json_hash(request)[:LETTERS_IN_64_BITS]
        return cls(key, int(letters, base=36))

    def record(self, recorder: Recorder) -> None:
        """Call it in the transaction that records the decision."""
        if recorder.journal.find(self.key, ReceiptEntry):
            raise AnsweredMeanwhile("The same request was answered meanwhile.")
        recorder.append(ReceiptEntry(request=self.request), key=self.key)

    def looked_up(self, journal: Journal) -> Self:
        """With the id of the request's answer. Where it has none, the receipt for a new try."""
        receipt = self
        while earlier := journal.find(receipt.key, ReceiptEntry):
            was_forgotten = earlier.request is None
            if not was_forgotten and earlier.request != self.request:
                raise InputError("This Idempotency-Key came with another request before. Give each request its own.")
            following = replace(receipt, key=f"{self.key}/{earlier.id}")
            was_given_up = was_forgotten or journal.find(following.key, ReceiptEntry)
            if not was_given_up and _gets_result(journal, earlier.episode):
                return replace(receipt, answer_id=earlier.episode)
            receipt = following
        return receipt


def _gets_result(journal: Journal, episode: str) -> bool:
    deadline = time.monotonic() + WAIT_FOR_RESULT
    while not journal.episode(episode, ResultEntry):
        if time.monotonic() > deadline:
            return False
        time.sleep(BETWEEN_LOOKS)
    return True
