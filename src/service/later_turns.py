"""Finds the later requests of a conversation that repeat a forgotten turn or reply.

Requests carry no conversation id, so the link is inferred from their text. A repeated text is evidence only if no
retained request accounts for it: many users send "Thanks", and many receive the same stock reply.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from safla.learning.copying import SHORT_ANSWER
from safla.records import chat
from safla.records.entry import Entry
from safla.records.feedback import CaseEntry, FeedbackEntry, ReplyEntry
from safla.records.iterations import DecisionEntry, ObservationEntry
from safla.records.tasks import TaskEntry
from safla.records.text_values import extract_texts, is_message
from safla.service.answer_filter import EpisodeUsers

type Turn = tuple[str, str]
"""A message's role, and its case-folded text."""

MIN_DISTINCTIVE_BYTES = 30
_IDENTIFIER = re.compile(r"\d{3}|\w@\w")


@dataclass(slots=True)
class _Request:
    user_key: int | None
    turns: tuple[Turn, ...]
    """Without the system messages."""
    background: str
    """The system messages and the context."""
    replies: set[str] = field(default_factory=set)

    @property
    def latest_user_text(self) -> str:
        return next((text for role, text in reversed(self.turns) if role == "user"), "")


def is_distinctive(text: str) -> bool:
    """Return whether `text` is long or specific enough that two users are unlikely to write it independently."""
    is_long = len(text.split()) >= SHORT_ANSWER or len(text.encode(errors="replace")) >= MIN_DISTINCTIVE_BYTES
    return is_long or _IDENTIFIER.search(text) is not None


def find_later_turns(entries: Iterable[Entry], forgotten_episodes: set[str], users: EpisodeUsers) -> set[str]:
    """Return the episodes that repeat a forgotten one, directly or through another. `entries` are in ledger order."""
    finder = _LaterTurnFinder(forgotten_episodes, users)
    for entry in entries:
        finder.add_entry(entry)
    return finder.later_turns


class _LaterTurnFinder:
    def __init__(self, forgotten_episodes: set[str], users: EpisodeUsers) -> None:
        self.later_turns: set[str] = set()
        self._forgotten_episodes = forgotten_episodes
        self._users = users
        self._forgotten_requests: dict[str, _Request] = {}
        self._requests_by_text: defaultdict[str, list[_Request]] = defaultdict(list)
        """Forgotten requests, by their latest user text and by their replies."""
        self._requests_by_user: defaultdict[int | None, list[_Request]] = defaultdict(list)
        self._retained_users: defaultdict[int, set[int | None]] = defaultdict(set)
        """The users of retained requests, by the hash of all their turns, and of their latest user text."""
        self._retained_replies: set[int] = set()

    def add_entry(self, entry: Entry) -> None:
        match entry:
            case TaskEntry() if entry.value is not None:
                self._add_request(entry.episode, entry.value, entry.context)
            case ObservationEntry(step_number=0, has_parts=False, text=str(text)):
                self._add_request(entry.episode, text, None)
            case DecisionEntry() if entry.source != "advice":
                self._add_reply(entry.episode, entry.action)
            case ReplyEntry() | FeedbackEntry():
                self._add_reply(entry.episode, entry.answer)
            case CaseEntry(label=False) if entry.episode in self._forgotten_episodes:
                self._add_request(entry.episode, entry.task, None)
                self._add_reply(entry.episode, [entry.expected, entry.wrong])

    def _add_request(self, episode: str, value: Any, context: Any) -> None:
        request = _build_request(self._users.get_unique_key(episode), value, context)
        if episode not in self._forgotten_episodes:
            if not self._repeats_forgotten_text(request):
                self._retained_users[hash(request.turns)].add(request.user_key)
                self._retained_users[hash(request.latest_user_text)].add(request.user_key)
                return
            self.later_turns.add(episode)
        if previous_request := self._forgotten_requests.get(episode):
            request.replies = previous_request.replies
        self._forgotten_requests[episode] = request
        self._requests_by_text[request.latest_user_text].append(request)
        self._requests_by_user[request.user_key].append(request)

    def _add_reply(self, episode: str, reply: Any) -> None:
        if not (text := _join_texts(reply)):
            return
        if request := self._forgotten_requests.get(episode):
            request.replies.add(text)
            self._requests_by_text[text].append(request)
        else:
            self._retained_replies.add(hash(text))

    def _repeats_forgotten_text(self, request: _Request) -> bool:
        # The last turn is the request's own: an identical question is not a later turn.
        for index, (_, text) in enumerate(request.turns[:-1]):
            for forgotten in self._requests_by_text.get(text, ()):
                if self._is_repeated_at(forgotten, request, index):
                    return True
        if request.user_key is None or request.user_key not in self._requests_by_user:
            return False
        texts = [request.background, *(text for _, text in request.turns)]
        quotes = self._iterate_embeddable_texts(request.user_key)
        return any(quote in text for quote in quotes if quote != request.latest_user_text for text in texts)

    def _is_repeated_at(self, forgotten: _Request, request: _Request, index: int) -> bool:
        """Return whether `request.turns[index]` was copied from `forgotten`."""
        is_same_user = request.user_key is not None and request.user_key == forgotten.user_key
        if not is_same_user and None not in (request.user_key, forgotten.user_key):
            return False
        role, text = request.turns[index]
        if role == "assistant":
            return self._is_reply_repeated_at(forgotten, request, index, is_same_user=is_same_user)
        if text != forgotten.latest_user_text:
            return False
        is_prefix = request.turns[: len(forgotten.turns)] == forgotten.turns
        if self._is_retained(hash(forgotten.turns if is_prefix else text), forgotten, request):
            return False
        # A stranger can open with the same sentence, so only the reply links a named user and an anonymous one.
        may_be_same_user = request.user_key == forgotten.user_key and is_distinctive(text)
        return is_same_user or may_be_same_user or request.turns[index + 1][1] in forgotten.replies

    def _is_reply_repeated_at(self, forgotten: _Request, request: _Request, index: int, *, is_same_user: bool) -> bool:
        _, text = request.turns[index]
        follows_forgotten_turn = index > 0 and request.turns[index - 1] in forgotten.turns[-1:]
        is_linked = is_same_user or follows_forgotten_turn or (index == 0 and is_distinctive(text))
        return text in forgotten.replies and is_linked and hash(text) not in self._retained_replies

    def _is_retained(self, text_hash: int, forgotten: _Request, request: _Request) -> bool:
        """Return whether `request` may continue a retained request that has this hash, and not `forgotten`."""
        users = self._retained_users.get(text_hash, set())
        return request.user_key in users if request.user_key == forgotten.user_key else bool(users)

    def _iterate_embeddable_texts(self, user_key: int) -> Iterator[str]:
        """Yield the user's forgotten texts that identify a later turn as a substring, as in a conversation summary."""
        for forgotten in self._requests_by_user[user_key]:
            texts = [reply for reply in forgotten.replies if hash(reply) not in self._retained_replies]
            if hash(forgotten.latest_user_text) not in self._retained_users:
                texts.append(forgotten.latest_user_text)
            yield from (text for text in texts if is_distinctive(text) and text not in forgotten.background)


def _build_request(user_key: int | None, value: Any, context: Any) -> _Request:
    is_conversation = isinstance(value, list) and all(map(is_message, value))
    messages = value if is_conversation else [{"role": "user", "content": value}]
    system_messages = [message for message in messages if message["role"] in chat.SYSTEM_ROLES]
    turns = [message for message in messages if message["role"] not in chat.SYSTEM_ROLES]
    return _Request(
        user_key,
        tuple((turn["role"], _join_texts(turn | {"name": None})) for turn in turns),
        _join_texts([system_messages, context]),
    )


def _join_texts(value: Any) -> str:
    return "\n".join(extract_texts(value))
