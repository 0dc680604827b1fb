"""The ledger's keys for feedback, which make the same feedback count once. Stored keys depend on their very form."""

import hashlib
from dataclasses import dataclass
from typing import Any, Self

from safla.policy.feedback import Opinion
from safla.projections.journal import Journal
from safla.records import codec
from safla.records.feedback import FeedbackEntry
from safla.service.remarks import Remark

DIGITS = 20
"""Of a fingerprint, in hexadecimal."""


@dataclass(frozen=True)
class Identity:
    """What makes two pieces of feedback on one answer the same piece: the caller's key, or else all that they say."""

    fingerprint: str
    is_keyed: bool

    @classmethod
    def of_key(cls, key: str) -> Self:
        return cls(_fingerprint([key]), is_keyed=True)

    @classmethod
    def of(cls, remark: Remark, opinion: Opinion) -> Self:
        if remark.key:
            return cls.of_key(remark.key)
        texts = {
            "expected": opinion.given_expected,
            "note": opinion.note,
            "answer": opinion.answer,
            "metadata": opinion.metadata,
        }
        given_texts = {name: value for name, value in texts.items() if value is not None}
        content = [
            opinion.given_score,
            given_texts,
            remark.signal,
            remark.implicit,
            remark.better_than,
            remark.worse_than,
        ]
        return cls(_fingerprint(content), is_keyed=False)

    @classmethod
    def of_number(cls, number: int, *, is_keyed: bool) -> Self:
        return cls(f"{number:0{DIGITS}x}", is_keyed)

    @property
    def as_number(self) -> int:
        return int(self.fingerprint, 16)

    def entry_key(self, journal: Journal, answer_id: str, *, frozen: bool) -> str:
        """The key that this feedback is stored under, or would be. What a frozen policy was told is kept apart."""
        first_key = f"{journal.line.branch}{answer_id}/{self.fingerprint}"
        return past_withdrawn(journal, f"{first_key}/frozen" if frozen else first_key)

    def stored(self, journal: Journal, answer_id: str, *, frozen: bool) -> FeedbackEntry | None:
        return journal.find(self.entry_key(journal, answer_id, frozen=frozen), FeedbackEntry)


def past_withdrawn(journal: Journal, first_key: str) -> str:
    """Withdrawn feedback keeps its key, so what takes its place gets a key that is made from its id."""
    withdrawn = journal.revisions.withdrawn
    entry_key = first_key
    while withdrawn and (entry := journal.find(entry_key, FeedbackEntry)) and entry.id in withdrawn:
        entry_key = f"{first_key}/after-{entry.id}"
    return entry_key


def _fingerprint(content: list[Any]) -> str:
    return hashlib.sha256(codec.dumps(content).encode()).hexdigest()[:DIGITS]
