"""The tokens that an agent has spent on serving and on background learning, in all scopes and processes."""

from collections import deque
from collections.abc import Sequence

from safla.records.calls import CallEntry, UsageEntry

FREE_CALL_COUNT = 100
RECENT_CALL_COUNT = 50
ESTIMATE_MARGIN = 2
"""The factor by which a call may exceed the largest recent one of its role without overspending."""


class LearningUsage:
    """Calls of formats 1 and 2 have no `purpose`, so they count on neither side."""

    def __init__(self) -> None:
        self.serving_tokens = 0
        self.free_calls_left = FREE_CALL_COUNT
        self.charged_tokens = 0
        """Of the background calls after the free ones. A call that has not ended counts as its reservation."""
        self._prompt_tokens: dict[str, deque[int]] = {}
        self._reply_tokens: dict[str, deque[int]] = {}
        """By role, for recent background calls. The reply's are all those that the prompt's estimate left out."""

    def get_balance(self, share: float) -> float:
        return share * self.serving_tokens - self.charged_tokens

    def can_afford(self, share: float, roles: Sequence[str]) -> bool:
        """Whether there is budget for one call in each of `roles`, whose prompts are not yet known."""
        charged_roles = roles[self.free_calls_left :]
        largest_tokens = [
            _get_largest(self._prompt_tokens, role) + _get_largest(self._reply_tokens, role) for role in charged_roles
        ]
        return not charged_roles or self.get_balance(share) > ESTIMATE_MARGIN * sum(largest_tokens)

    def estimate_tokens(self, call: CallEntry) -> int:
        return call.tokens + ESTIMATE_MARGIN * _get_largest(self._reply_tokens, call.role)

    def begin_call(self, call: CallEntry) -> None:
        if call.reserved_tokens is not None:
            self.charged_tokens += call.reserved_tokens
        elif call.purpose == "background":
            self.free_calls_left = max(self.free_calls_left - 1, 0)

    def end_call(self, call: CallEntry, usage: UsageEntry) -> None:
        # A model object may report 0 tokens, and the prompt's estimate is then all that is known.
        tokens = 0 if usage.tokens is None else usage.tokens or call.tokens
        if call.purpose == "serving":
            self.serving_tokens += tokens
        if call.purpose != "background":
            return
        if call.reserved_tokens is not None:
            self.charged_tokens += tokens - call.reserved_tokens
        elif usage.tokens is None:
            self.free_calls_left += 1
        if usage.tokens is not None:
            self._prompt_tokens.setdefault(call.role, deque(maxlen=RECENT_CALL_COUNT)).append(call.tokens)
            reply_tokens = max(tokens - call.tokens, 0)
            self._reply_tokens.setdefault(call.role, deque(maxlen=RECENT_CALL_COUNT)).append(reply_tokens)


def _get_largest(tokens_by_role: dict[str, deque[int]], role: str) -> int:
    """A role with no recent calls gets the largest of any role."""
    if role in tokens_by_role:
        return max(tokens_by_role[role])
    return max(map(max, tokens_by_role.values()), default=0)
