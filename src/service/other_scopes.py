"""Finds the other scopes that still have what `forget` erased from one."""

from collections.abc import Iterable

from safla.learning.characters import folded
from safla.projections.tasks import stored_task
from safla.records import codec
from safla.records.kinds import AnyEntry
from safla.records.text_values import extract_texts
from safla.records.users import hash_user
from safla.runtime.context import Context
from safla.service.answer_filter import AnswerFilter, EpisodeMatcher
from safla.service.later_turns import is_distinctive
from safla.service.quotes import LONG_QUOTE, Quotes, is_episode_independent
from safla.storage import task_search


def collect_user_texts(context: Context, episodes: Iterable[str]) -> set[str]:
    """Return the texts of the episodes' user turns and fields that are specific enough to search for."""
    texts = set()
    for episode in episodes:
        if task := stored_task(context.journal, episode, with_pictures=False):
            is_conversation = isinstance(task.value, list)
            value = [message for message in task.value if message["role"] == "user"] if is_conversation else task.value
            texts.update(extract_texts(value))
    return {text for text in texts if len(text) >= LONG_QUOTE or is_distinctive(text)}


def find_other_scopes(context: Context, answer_filter: AnswerFilter, quotes: Quotes) -> list[str]:
    """Return the agent's other scopes in which `answer_filter` matches an episode, or an entry has one of `quotes`."""
    ledger, agent = context.journal.ledger, context.settings.name
    required_texts = [*quotes.own, *quotes.sought, *_get_required_texts(answer_filter)]
    return [
        scope
        for scope in (ledger.scopes(agent) if required_texts else ())
        if scope != context.scope
        and task_search.may_contain_text(ledger.database, agent, scope, required_texts)
        and _has_match(ledger.with_text(agent, scope), answer_filter, quotes)
    ]


def _get_required_texts(answer_filter: AnswerFilter) -> list[str]:
    """Return case-folded texts of which a scope that has a match contains at least one."""
    if answer_filter.text:
        return [folded(answer_filter.text)]
    if answer_filter.user:
        return [folded(answer_filter.user), str(hash_user(answer_filter.user))]
    # Only a string is always stored as it is given.
    texts = [value if isinstance(value, str) else name for name, value in answer_filter.metadata.items()]
    return [folded(text) for text in texts[:1]]


def _has_match(entries: Iterable[AnyEntry], answer_filter: AnswerFilter, quotes: Quotes) -> bool:
    matcher = EpisodeMatcher(answer_filter)
    request_quotes = Quotes(quotes.own)
    for entry in entries:
        matcher.add_entry(entry)
        # `matcher` searches the episodes for `quotes.sought`.
        applicable_quotes = quotes if is_episode_independent(entry) else request_quotes
        if applicable_quotes.are_in([text.value for text in codec.texts(entry)]):
            return True
    return not answer_filter.is_empty and bool(matcher.get_matches())
