"""The labels of one scope that were renamed, and how its entries read under the new names."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from safla.learning.answers import digest, key
from safla.learning.label_sets import is_label_set, ordered
from safla.records.candidates import DuelEntry
from safla.records.entry import Entry
from safla.records.feedback import CaseEntry, FeedbackEntry, ReplyEntry
from safla.records.iterations import DecisionEntry, ObservationEntry


class Names:
    """What each former name is called today."""

    def __init__(self, by_key: Mapping[str, str], *, in_sets: bool = False) -> None:
        self.by_key = by_key
        self._in_sets = in_sets
        """A list is a set of labels, and not a structured answer or the steps of an episode."""
        self._digests = {digest(former): digest(name) for former, name in by_key.items()}

    def of(self, answer: Any) -> Any:
        """Any answer that is not a former name stays as it is."""
        if self._in_sets and is_label_set(answer):
            renamed = [self.of(label) for label in answer]
            return answer if renamed == answer else ordered(renamed)
        if not self.by_key or not isinstance(answer, str):
            return answer
        return self.by_key.get(key(answer), answer)

    def of_choices(self, choices: Sequence[str]) -> Sequence[str]:
        """Two that were merged become one."""
        if not self.by_key:
            return choices
        renamed = [self.of(choice) for choice in choices]
        return list({key(choice): choice for choice in renamed}.values())

    def first_key_of(self, label: str) -> str:
        """The key of the name that a label had before any rename."""
        former = [former for former, name in self.by_key.items() if key(name) == key(label)]
        # `with_rename` keeps the latest rename first.
        return former[-1] if former else key(label)

    def with_rename(self, old: str, new: str, *, in_sets: bool) -> Names:
        followed = {former: new if key(name) == key(old) else name for former, name in self.by_key.items()}
        return Names({key(old): new} | followed, in_sets=in_sets or self._in_sets)

    def with_label(self, label: str) -> Names:
        """A former name that is given to a label again means that label from then on."""
        if self.of(label) == label:
            return self
        others = {former: name for former, name in self.by_key.items() if former != key(label)}
        return Names(others, in_sets=self._in_sets)

    def translated(self, entry: Entry) -> Entry:
        match entry:
            case CaseEntry():
                task = self.of(entry.task) if entry.label else entry.task
                return replace(entry, task=task, expected=self.of(entry.expected), wrong=self.of(entry.wrong))
            case ObservationEntry():
                return self._observation(entry)
            case DecisionEntry():
                return replace(
                    entry,
                    action=self.of(entry.action),
                    digest=self._digest(entry.digest, entry.action),
                    models_digest=self._digest(entry.models_digest, None),
                )
            case FeedbackEntry():
                truth = self._digest(entry.truth, entry.expected)
                return replace(entry, expected=self.of(entry.expected), answer=self.of(entry.answer), truth=truth)
            case DuelEntry():
                present = self.of(entry.present_answer)
                return replace(entry, present_answer=present, candidate_answer=self.of(entry.candidate_answer))
            case ReplyEntry():
                return replace(entry, answer=self.of(entry.answer))
        return entry

    def _observation(self, entry: ObservationEntry) -> ObservationEntry:
        if entry.vote is None:
            return entry
        vote = entry.vote
        digests = self._digests_with(entry.suggestion)
        vote = replace(vote, picks=[digests.get(pick, pick) for pick in vote.picks])
        if self._is_renamed(entry.suggestion):
            vote = replace(vote, digest=digests.get(vote.digest, vote.digest))
        return replace(entry, suggestion=self.of(entry.suggestion), vote=vote)

    def _digest(self, stored: int | None, answer: Any) -> int | None:
        if stored is None or not self._is_renamed(answer):
            return stored
        return self._digests_with(answer).get(stored, stored)

    def _digests_with(self, answer: Any) -> Mapping[int, int]:
        """Today's digest for each former one. That of a set cannot be told from its labels' digests."""
        return {digest(answer): digest(self.of(answer))} if is_label_set(answer) else self._digests

    def _is_renamed(self, answer: Any) -> bool:
        """Another answer can have a former name's digest. Only where the text is erased is the digest trusted."""
        return answer is None or self.of(answer) != answer


class Renames:
    """A name can be given up and then used again, so what it means depends on when it was written."""

    def __init__(self) -> None:
        self._starts = [0]
        self._names = [Names({})]
        """For the stretch of the ledger from each start on."""

    @property
    def today(self) -> Names:
        return self._names[-1]

    @property
    def since_start(self) -> Names:
        """Unlike `today`, it still knows a former name that was given to a label again."""
        return self._names[0]

    def add(self, entry_id: int, old: str, new: str, *, in_sets: bool) -> None:
        self._names = [names.with_rename(old, new, in_sets=in_sets) for names in self._names]
        self._names.append(self.today.with_label(new))
        self._starts.append(entry_id)

    def translated(self, entry: Entry) -> Entry:
        return self._names[bisect_right(self._starts, entry.id) - 1].translated(entry)
