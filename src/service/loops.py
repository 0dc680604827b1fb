"""Improvement loops: a suggestion, what a coding agent made of it, and the next. They live in the ledger."""

import secrets
import threading
import time
from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime

from safla import processes
from safla.errors import InputError
from safla.models.passages import excerpt
from safla.records.kinds import AnyEntry
from safla.records.loops import LoopEndEntry, LoopEntry, ResponseEntry, SuggestionEntry
from safla.records.words import GOOD, LOOPS_SCOPE
from safla.service import feedback, suggestions
from safla.service.agents import OpenAgent
from safla.service.loop_history import OPEN, LoopHistory, read_loop, read_loops
from safla.service.remarks import Remark
from safla.service.suggestions import Suggestion


@dataclass(frozen=True)
class NewTurn:
    loop_id: str
    number: int
    """Counted from 1."""
    suggestion: Suggestion
    """As it was made, before any redaction."""
    recorded: SuggestionEntry


class Loops:
    """The operations on one agent's improvement loops. It is safe to share between threads."""

    def __init__(self, agent: OpenAgent, idle_seconds: float) -> None:
        self._guide = suggestions.guide_for(agent)
        # A scope of their own keeps suggestions apart from the agent's answers.
        self._scope = agent.settings.scope + LOOPS_SCOPE
        self._idle_seconds = idle_seconds
        self._locks: dict[str, threading.Lock] = defaultdict(processes.new_lock)

    def start(self, topic: str) -> NewTurn:
        if not topic.strip():
            raise InputError("The topic is empty. Say what is to be improved.")
        setup = self._guide.setup
        vector = setup.models.embed(setup.journal().redact(topic))
        opening = self._record(f"loop-{secrets.token_hex(6)}", LoopEntry(topic=topic, vector=vector))
        return self._suggest(LoopHistory.begun_by(opening))

    def acknowledge(self, loop_id: str, response: str, score: float | None) -> NewTurn:
        """Record what the coding agent made of the latest suggestion, and make the next."""
        if score is not None and not 0 <= score <= 1:
            raise InputError(f"A score must be from 0 to 1; got {score}.")
        # An unknown id is refused here, before it is given a lock.
        read_loop(self._guide.setup.journal(), self._scope, loop_id)
        with self._locks[loop_id]:
            loop = self.get(loop_id)
            if loop.status != OPEN:
                raise InputError(f"Loop {loop_id} is {loop.status}. Start another with actloop.")
            loop.add(self._record(loop_id, ResponseEntry(score=score, response=response)))
            if score is not None and loop.turns:
                self._give_feedback(loop.turns[-1].suggested, response, score)
            return self._suggest(loop)

    def stop(self, loop_id: str) -> LoopHistory:
        if self.get(loop_id).status == OPEN:
            self._record(loop_id, LoopEndEntry(status="stopped"))
        return self.get(loop_id)

    def get(self, loop_id: str) -> LoopHistory:
        loop = read_loop(self._guide.setup.journal(), self._scope, loop_id)
        self._close_if_idle(loop)
        return loop

    def all(self) -> list[LoopHistory]:
        """The latest first."""
        loops = read_loops(self._guide.setup.journal(), self._scope)[::-1]
        for loop in loops:
            self._close_if_idle(loop)
        return loops

    def _suggest(self, loop: LoopHistory) -> NewTurn:
        began = time.monotonic()
        suggestion = suggestions.next_suggestion(self._guide, loop)
        entry = SuggestionEntry(
            answer_id=suggestion.answer_id,
            source=suggestion.source,
            tokens=suggestion.tokens,
            seconds=round(time.monotonic() - began, 3),
            suggestion=suggestion.text or None,
        )
        return NewTurn(loop.id, len(loop.turns) + 1, suggestion, self._record(loop.id, entry))

    def _give_feedback(self, suggested: SuggestionEntry, response: str, score: float) -> None:
        """Only a model's suggestion has an answer that can be scored."""
        if suggested.answer_id:
            note = excerpt(response) if score < GOOD else None
            feedback.give(self._guide, Remark(id=suggested.answer_id, score=score, note=note), scope=self._scope)

    def _close_if_idle(self, loop: LoopHistory) -> None:
        """An idle loop is closed when it is next looked at, so no timer has to survive a restart."""
        idle_seconds = time.time() - datetime.fromisoformat(loop.last_active_at).timestamp()
        if loop.status == OPEN and idle_seconds > self._idle_seconds:
            loop.add(self._record(loop.id, LoopEndEntry(status="closed as idle")))

    def _record[E: AnyEntry](self, loop_id: str, entry: E) -> E:
        return self._guide.context(self._scope).recorder.in_episode(loop_id).append(entry)
