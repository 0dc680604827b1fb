"""The entries that only answers over HTTP have."""

from collections.abc import Mapping
from typing import Any

from safla.records.entry import Entry, TextRole, erasable


class CompletionEntry(Entry, kind="completion", charged=False, bounds_fork=False):
    """What a chat completion tells its caller, and the decision does not hold."""

    output_tokens: int
    finish_reason: str = "stop"
    message: Mapping[str, Any] | None = erasable(TextRole.ECHOED)
    """The model's own, in OpenAI's form, where it is passed on as it was written."""


class ReceiptEntry(Entry, kind="receipt", charged=False, bounds_fork=False):
    """This episode answers the request that came with an idempotency key. A hash of that is the entry's key."""

    request: int | None = erasable(TextRole.ATTACHED)
    """A hash of what was asked. As a number, it is out of a redaction hook's reach."""
