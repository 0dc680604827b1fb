"""Finds where the text of forgotten episodes was copied to.

Equal text alone is not a copy: two users can ask the same question and get the same reply. A retained episode holds
a copy only if SAFLA could have put it there, through memory, a case or a lesson.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

from safla.learning.answers import as_text
from safla.learning.characters import folded
from safla.learning.copying import COMMON_WORDS, SHORT_ANSWER
from safla.records import codec
from safla.records.candidates import CandidateEntry, DuelEntry
from safla.records.chat import SYSTEM_ROLES
from safla.records.entry import Entry, TextRole
from safla.records.feedback import CaseEntry, FeedbackEntry
from safla.records.iterations import DecisionEntry, ObservationEntry
from safla.records.kinds import KINDS
from safla.records.lessons import LessonEntry, ReflectionEntry
from safla.records.revisions import RelabelEntry
from safla.records.tasks import TaskEntry
from safla.records.text_values import extract_texts, is_message
from safla.runtime.context import Context
from safla.service.episode_index import EpisodeSummary

LONG_QUOTE = 12
"""A shorter text is often part of other words, so it counts only as a whole word."""
LEAST_WORD = 3
"""A shorter word counts only where it is all that was said, unless its script says much in two letters."""
COMMON = 3
"""A text with this many uses elsewhere is a label or a stock remark."""

_USER_ROLES = (TextRole.GIVEN, TextRole.ATTACHED)
_WORD = re.compile(r"\w+")
_PERSONAL_DATA = re.compile(r"\d{3}|\w@\w|[\w,] [A-Z][a-z]|[^\W\x00-\x7f]")
"""A number, an address, a capitalised word inside a sentence, or a non-ASCII letter, which may be part of a name."""


@dataclass(frozen=True)
class Quotes:
    """All are case-folded."""

    own: Collection[str] = ()
    """What the forgotten cases said."""
    sought: Collection[str] = ()
    """What the caller named. It counts as any part of a text, however short it is."""

    def are_in(self, value: Any) -> bool:
        """Whether any of them is anywhere in the JSON value."""
        texts = extract_texts(value)
        is_sought = any(sought in text for sought in self.sought for text in texts)
        return is_sought or bool(_find_quotes(texts, self.own))


@dataclass(frozen=True)
class _Occurrence:
    entry_id: int
    field: str
    quote: str


def is_episode_independent(entry: Entry) -> bool:
    """Return whether the entry is about more than the episode that it may be stamped with."""
    is_label = isinstance(entry, CaseEntry) and entry.label
    return is_label or isinstance(entry, LessonEntry | ReflectionEntry | RelabelEntry)


class CopyFinder:
    """Classifies each occurrence of a forgotten text in the retained entries, which it takes in ledger order."""

    def __init__(self, context: Context, forgotten_episodes: set[str], index: dict[str, EpisodeSummary]) -> None:
        self._forgotten_episodes = forgotten_episodes
        self._index = index
        self._first_entry_ids: dict[str, int] = {}
        """For each quote, the first entry of a forgotten episode that has it."""
        self._sources: defaultdict[str, set[str]] = defaultdict(set)
        """For each quote, the forgotten episodes that have it, and the episodes and lessons that have a copy."""
        self._source_tasks: defaultdict[str, set[int | None]] = defaultdict(set)
        """For each quote, the `task_hash` of those episodes. Memory merges the episodes of one task into one case."""
        self._authors: defaultdict[str, set[str]] = defaultdict(set)
        """For each quote, the retained episodes that have it independently."""
        self._user_texts: set[str] = set()
        """The forgotten texts that neither a model nor a system prompt wrote."""
        self._use_counts = Counter[str]()
        self._copies: list[_Occurrence] = []
        with context.reading() as view:
            self._choices = set(extract_texts(list(view.policy.memory.choices.values())))
            runs = view.branch.runs.items()
            self._dataset_runs = {run_id for run_id, run in runs if run.settings and run.settings.fingerprint}
        self._in_every_prompt = set(self._choices)
        self._collect_quotes(context, forgotten_episodes)
        self._user_words = {word for text in self._user_texts for word in _WORD.findall(text)} - COMMON_WORDS

    def add_entry(self, entry: Entry) -> None:
        for text in codec.texts(entry):
            texts = extract_texts(text.value)
            for quote in _find_quotes(texts, self._first_entry_ids):
                self._add_occurrence(entry, text, quote, is_whole_text=quote in texts)

    def get_copied_fields(self) -> dict[int, set[str]]:
        """Return the fields to erase, by entry id."""
        fields = defaultdict(set)
        for copy in self._copies:
            if self._use_counts[copy.quote] < COMMON:
                fields[copy.entry_id].add(copy.field)
        return fields

    def get_private_quotes(self) -> list[str]:
        """Return the quotes that no retained entry has once the copies are erased."""
        quotes = self._first_entry_ids
        return [quote for quote in quotes if self._use_counts[quote] < COMMON and not self._authors[quote]]

    def _collect_quotes(self, context: Context, episodes: set[str]) -> None:
        ledger, line = context.journal.ledger, context.journal.line
        public_texts = set(extract_texts(context.settings.choices))
        instructions = folded(context.settings.instructions)
        # As they are stored, since withdrawn feedback may have been quoted too.
        entries = (entry for episode in episodes for entry in ledger.of_episode(line, episode, *KINDS.values()))
        for entry in entries:
            self._user_texts.update(extract_texts(_get_user_values(entry)))
            for quote in extract_texts(_get_quotable_values(entry)):
                if quote in public_texts or _contains_quote(instructions, quote):
                    continue
                self._first_entry_ids[quote] = min(entry.id, self._first_entry_ids.get(quote, entry.id))
                self._add_source(quote, entry.episode)

    def _add_source(self, quote: str, episode: str) -> None:
        self._sources[quote].add(episode)
        if episode in self._index:
            self._source_tasks[quote].add(self._index[episode].task_hash)

    def _add_occurrence(self, entry: Entry, text: codec.Text, quote: str, *, is_whole_text: bool) -> None:
        # A data file's label is only what its rows say.
        is_dataset_label = isinstance(entry, CaseEntry) and entry.label and entry.run_id in self._dataset_runs
        is_from_forgotten = entry.episode in self._forgotten_episodes and not isinstance(entry, LessonEntry)
        if not is_dataset_label and not is_from_forgotten:
            predates_quote = entry.id < self._first_entry_ids[quote]
            is_new_label = isinstance(entry, RelabelEntry) and text.field == "new" and is_whole_text
            self._use_counts[quote] += COMMON if predates_quote or is_new_label else 0
        if self._is_copy(entry, text, quote):
            self._add_copy(entry, text, quote, is_whole_text=is_whole_text)
        else:
            self._authors[quote].add(entry.episode)
            self._use_counts[quote] += _get_use_weight(entry, text, quote, is_whole_text=is_whole_text)

    def _add_copy(self, entry: Entry, text: codec.Text, quote: str, *, is_whole_text: bool) -> None:
        self._copies.append(_Occurrence(entry.id, text.field, quote))
        if isinstance(entry, LessonEntry):
            self._sources[quote].add(entry.lesson)
        elif isinstance(entry, CandidateEntry):
            self._in_every_prompt.add(quote)
        elif text.role is not TextRole.ECHOED:
            self._add_source(quote, entry.episode)
        is_model_answer = isinstance(entry, DecisionEntry) and text.field == "action" and not entry.repeats_other_cases
        # A model picks a choice because it is offered, wherever that came from.
        if is_model_answer and is_whole_text and quote not in self._choices:
            self._use_counts[quote] += self._get_repeat_weight(quote, as_text(text.value))

    def _get_repeat_weight(self, quote: str, answer: str) -> int:
        """Return how strongly a model's `answer` shows that `quote` is a label or a stock reply, though it saw that."""
        if quote in self._user_texts:
            return 1 if _is_label_sized(quote) else 0
        has_user_data = _PERSONAL_DATA.search(answer) or not self._user_words.isdisjoint(_WORD.findall(quote))
        return COMMON if _is_label_sized(quote) or not has_user_data else 0

    def _is_copy(self, entry: Entry, text: codec.Text, quote: str) -> bool:
        sources, authors = self._sources[quote], self._authors[quote]
        if isinstance(entry, LessonEntry | ReflectionEntry | CandidateEntry):
            drawn_from = entry.sources or ()
            return authors.isdisjoint(drawn_from) or not sources.isdisjoint(drawn_from)
        if is_episode_independent(entry) or entry.episode not in self._index:
            return True
        if text.role in _USER_ROLES:
            # Confirming or partly correcting a copied answer stores that answer again as `expected`.
            is_confirmation = isinstance(entry, FeedbackEntry) and text.field == "expected" and entry.episode in sources
            return is_confirmation and not _is_label_sized(quote)
        if entry.episode in authors:
            return False
        # Neither a duel nor memory's suggestion records the cases that it was drawn from.
        return isinstance(entry, DuelEntry) or text.field == "suggestion" or self._had_access(entry, quote)

    def _had_access(self, entry: Entry, quote: str) -> bool:
        """Return whether memory or a prompt could have given `quote` to the entry's episode."""
        summary = self._index[entry.episode]
        if summary.is_from_memory or entry.repeats_other_cases or quote in self._in_every_prompt:
            return True
        case_tasks = {self._index[source].task_hash for source in summary.prompt_sources if source in self._index}
        return bool(self._sources[quote] & summary.prompt_sources or self._source_tasks[quote] & case_tasks)


def _get_use_weight(entry: Entry, text: codec.Text, quote: str, *, is_whole_text: bool) -> int:
    """Return how strongly an independent occurrence shows that `quote` is a label or a stock remark."""
    if text.role is TextRole.GIVEN and len(quote) < LONG_QUOTE and quote.isalpha():
        return COMMON
    if not is_whole_text:
        return 0
    if isinstance(entry, TaskEntry) and isinstance(entry.value, list):
        messages = filter(is_message, entry.value)
        system_messages = [message for message in messages if message["role"] in SYSTEM_ROLES]
        return COMMON if quote in extract_texts(system_messages) else 0
    # An equal task is no evidence: it may be the same person's retry.
    return COMMON if isinstance(entry, FeedbackEntry | CaseEntry | DecisionEntry) and text.field != "task" else 0


def _is_label_sized(quote: str) -> bool:
    return len(quote.split()) < SHORT_ANSWER


def _find_quotes(texts: list[str], quotes: Iterable[str]) -> list[str]:
    joined = "\n".join(texts)
    return [quote for quote in quotes if quote in joined and any(_contains_quote(text, quote) for text in texts)]


def _contains_quote(text: str, quote: str) -> bool:
    if quote not in text:
        return False
    if len(quote) >= LONG_QUOTE or quote == text:
        return True
    if len(quote.encode(errors="replace")) < LEAST_WORD or quote in COMMON_WORDS:
        return False
    # Only ASCII letters continue a word, since some scripts put no spaces between theirs.
    return re.search(rf"(?<!\w){re.escape(quote)}(?!\w)", text, re.ASCII) is not None


def _get_quotable_values(entry: Entry) -> list[Any]:
    """Return what the entry's own user or model wrote."""
    is_later_step = isinstance(entry, ObservationEntry) and entry.step_number > 0
    if is_later_step or entry.repeats_other_cases:
        return []
    values = [text.value for text in codec.texts(entry) if text.role is TextRole.GIVEN]
    values += [_without_calls(text.value) for text in codec.texts(entry) if text.role is TextRole.ANSWERED]
    if isinstance(entry, FeedbackEntry) and entry.steps == 1:
        # This is how the answer of the user's own agent is known.
        values.append(entry.answer)
    return values


def _get_user_values(entry: Entry) -> list[Any]:
    """Return what the entry has of the user's turns, tool results, context and feedback."""
    match entry:
        case TaskEntry(value=list(messages)) if all(map(is_message, messages)):
            return [entry.context, *(message for message in messages if message["role"] in ("user", "tool"))]
        case TaskEntry():
            return [entry.context, entry.value]
        case ObservationEntry(has_parts=True):
            return []
    return [text.value for text in codec.texts(entry) if text.role is TextRole.GIVEN]


def _without_calls(action: Any) -> Any:
    """Calls and sources name tools and files, which are not the case's own."""
    uses_tools = isinstance(action, dict) and ("calls" in action or "answer" in action)
    return action.get("answer") if uses_tools else action
