"""Stand-ins for tests: they prove that a program works, and say nothing of how well a real model learns."""

import json
import re
import zlib
from collections.abc import Callable, Sequence, Sized
from typing import Annotated, Any

import numpy as np

from safla import processes
from safla.errors import InputError
from safla.learning.divergence import Vector
from safla.models import replies
from safla.models.protocol import Listener, Reply, Request
from safla.signatures import Reading, checked

__all__ = ["ScriptedModel", "word_embeddings"]

_CHARACTERS_PER_TOKEN = 4
# The fields of a scripted reply that a real model gives as arguments of each native call.
_CALL_NOTES = {"rationale": "_reason", "expect": "_expect", "confidence": "_confidence"}

_DIMENSIONS = 128
_HASHES_PER_WORD = 4
_KNUTH_MULTIPLIER = 2654435761

Script = Annotated[Callable[[Request], Any] | Sequence[Any] | dict[str, Any] | BaseException, Reading.AS_IT_IS]
"""A script may break the limits, as a real model can."""


class ScriptedModel:
    """A model that replies from a script, so that a test needs no key and no network.

    A reply is text, or a dict that is sent as JSON. An exception is raised. To use tools, reply with
    `{"calls": [{"name": ..., "args": {...}}]}`.

    Args:
        script: One reply, a list of replies whose last one repeats, or a function from a request to its reply. A
            request has `role` (`policy`, `reflector` or `judge`), `messages`, `task` (the last message's text, without
            any records of similar tasks) and `prompt` (the text of all the messages).
        name: What the ledger calls the model.
        record: Whether to keep each request in `requests`. `calls` counts them either way.

    Example:
        >>> from safla import Agent
        >>> model = ScriptedModel(["billing", "cards"])
        >>> with Agent("Route each ticket.", model=model, embeddings=word_embeddings, db="triage.db") as agent:
        ...     agent.ask("I was charged twice").text
        'billing'
        >>> model.calls, model.requests[0].task
        (1, 'I was charged twice')
    """

    @checked
    def __init__(self, script: Script, *, name: str = "scripted", record: bool = True) -> None:
        is_answer = isinstance(script, dict) and all(isinstance(name, str) for name in script)
        is_one_reply = is_answer or isinstance(script, str | BaseException)
        is_list = isinstance(script, Sized) and hasattr(script, "__getitem__")
        if not (is_one_reply or is_list or callable(script)):
            raise InputError(f"`script` must be a reply, a list of them or a function; got a {type(script).__name__}.")
        self.name = name
        self.requests: list[Request] = []
        self.calls = 0
        self._script: Any = [script] if is_one_reply else script
        self._record = record
        self._lock = processes.new_lock()

    def complete(self, request: Request) -> Reply:
        """Give the script's next reply. An agent calls this; a test seldom needs to.

        Args:
            request: What the model is asked.

        Example:
            >>> request = Request("policy", [{"role": "user", "content": "hello"}])
            >>> ScriptedModel(lambda request: request.task.upper()).complete(request).text
            'HELLO'
        """
        scripted = self._next_in_script(request)
        if isinstance(scripted, BaseException):
            raise scripted
        if isinstance(scripted, Reply):
            return scripted
        input_tokens = _tokens(request.prompt) + 1
        if request.tools and _only_calls(scripted):
            calls = _native_calls(scripted)
            return Reply("", input_tokens, _tokens(json.dumps(calls)), cost_usd=0.0, tool_calls=calls)
        text = scripted if isinstance(scripted, str) else json.dumps(scripted)
        return Reply(text, input_tokens, _tokens(text) + 1, cost_usd=0.0)

    def complete_streaming(self, request: Request, listener: Listener) -> Reply:
        """Give the script's next reply word by word. `Agent.stream` calls this.

        Args:
            request: What the model is asked.
            listener: It is given each word.

        Example:
            >>> from safla import Agent
            >>> list(Agent(model=ScriptedModel("On its way."), embeddings=word_embeddings).stream("My card?"))
            ['On', ' its', ' way.']
        """
        reply = self.complete(request)
        for word in re.findall(r"\s*\S+", _as_streamed(reply, request)):
            listener.write(word)
        return reply

    def cost_of(self, reply: Reply) -> float:
        """A scripted reply is free.

        Args:
            reply: One that was broken off.

        Example:
            >>> ScriptedModel("cards").cost_of(Reply("ca", 10, 1))
            0.0
        """
        return 0.0

    def _next_in_script(self, request: Request) -> Any:
        with self._lock:
            position = self.calls
            self.calls += 1
            if self._record:
                self.requests.append(request)
        if callable(self._script):
            return self._script(request)
        return self._script[min(position, len(self._script) - 1)]


def word_embeddings(texts: list[str]) -> Vector:
    """Instant embeddings that need no download: texts are alike as far as they share words.

    Pass the function itself to an agent, as `embeddings=word_embeddings`.

    Args:
        texts: The texts to embed. The result has a row for each.

    Example:
        >>> lost, stolen, loan = word_embeddings(["lost card", "stolen card", "loan rates"])
        >>> bool(lost @ stolen > lost @ loan)
        True
    """
    vectors = np.zeros((len(texts), _DIMENSIONS), dtype=np.float32)
    for vector, text in zip(vectors, texts, strict=True):
        for word in re.findall(r"\w+", text.casefold()) or [text]:
            _add_word(vector, word)
    return vectors


def _add_word(vector: Vector, word: str) -> None:
    """Feature hashing: the low bits of each hash pick a dimension, and the next bit picks a sign."""
    for salt in range(_HASHES_PER_WORD):
        code = zlib.crc32(f"{word}/{salt}".encode(errors="replace")) * _KNUTH_MULTIPLIER >> 20
        vector[code % _DIMENSIONS] += 1 if code & _DIMENSIONS else -1


def _as_streamed(reply: Reply, request: Request) -> str:
    """Where JSON was asked for, plain text is held back to its end. So a script's is wrapped as a model would."""
    text = replies.body(reply)
    if request.schema is None or "{" in text:
        return reply.text
    return json.dumps({"answer": text}, ensure_ascii=False)


def _only_calls(scripted: Any) -> bool:
    return isinstance(scripted, dict) and bool(scripted.get("calls")) and scripted.get("answer") is None


def _native_calls(scripted: dict[str, Any]) -> list[dict[str, Any]]:
    notes = {argument: scripted[field] for field, argument in _CALL_NOTES.items() if field in scripted}
    return [{"name": call["name"], "args": call.get("args", {}) | notes} for call in scripted["calls"]]


def _tokens(text: str) -> int:
    return len(text) // _CHARACTERS_PER_TOKEN
