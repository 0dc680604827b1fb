"""The entries of an improvement loop, in which SAFLA guides a coding agent over MCP."""

from safla.records.entry import Entry, TextRole, erasable, stored


class LoopEntry(Entry, kind="loop", charged=False, bounds_fork=False):
    """A loop began."""

    topic: str | None = erasable()


class SuggestionEntry(Entry, kind="suggestion", charged=False, bounds_fork=False):
    """The next step that was suggested, if there was one."""

    answer_id: str | None = stored(name="answer")
    """The model's answer that it came from."""
    source: str
    tokens: int
    seconds: float
    suggestion: str | None = erasable(TextRole.ECHOED)


class ResponseEntry(Entry, kind="response", charged=False, bounds_fork=False):
    """What the coding agent made of the latest suggestion."""

    score: float | None
    response: str | None = erasable()


class LoopEndEntry(Entry, kind="loop_end", charged=False, bounds_fork=False):
    """A loop was stopped, or closed as idle."""

    status: str
