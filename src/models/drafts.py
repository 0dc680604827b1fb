"""Finding the answer's text in a reply that is still being written. `replies.py` has the last word on it."""

import re

from pydantic_core import from_json

from safla.models.replies import OPENING_FENCE, THINKING_TAGS, without_thinking

_REPLY_KEY = re.compile(r"""["'](answer|rationale)["']\s*:""")
_UNDECIDED_FENCE = re.compile(r"`{1,2}|```[json]{0,4}", re.IGNORECASE)
_GROWTH_PER_READING = 0.001
"""Each reading starts from the top. Reading a very long reply less often keeps the work from growing as its square."""


class Draft:
    """One reply to a request for free text."""

    def __init__(self, *, expects_json: bool) -> None:
        self._expects_json = expects_json
        self._reply = ""
        self._length_read = 0
        self._answer = ""

    def extend(self, text: str) -> str:
        """Take in more of the reply, and return what that adds to the answer."""
        self._reply += text
        if len(self._reply) <= self._length_read * (1 + _GROWTH_PER_READING):
            return ""
        self._length_read = len(self._reply)
        # Space at the end is part of the answer only if more text follows.
        answer = self._answer_so_far().strip()
        if not answer.startswith(self._answer):
            return ""
        piece = answer.removeprefix(self._answer)
        self._answer = answer
        return piece

    def _answer_so_far(self) -> str:
        text = without_thinking(self._reply.strip())
        if any(f"<{tag}>".startswith(text) for tag in THINKING_TAGS) or _UNDECIDED_FENCE.fullmatch(text):
            return ""
        if fence := re.match(OPENING_FENCE, text, re.IGNORECASE):
            return _answer_field(text[fence.end() :])
        if text.startswith("{"):
            return _answer_field(text)
        # Prose may turn out to be a preamble to the JSON that holds the answer.
        if self._expects_json or _REPLY_KEY.search(text):
            return ""
        return text


class VerbatimDraft(Draft):
    """One that goes to the caller as it is written."""

    def extend(self, text: str) -> str:
        return text


def _answer_field(unfinished_json: str) -> str:
    try:
        fields = from_json(unfinished_json.encode(), allow_partial="trailing-strings")
    except ValueError:
        return ""
    answer = fields.get("answer") if isinstance(fields, dict) else None
    return answer if isinstance(answer, str) else ""
