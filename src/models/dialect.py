"""How a request is put to one model, and how that changes when its server rejects a part of it."""

import json
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from safla.errors import ModelError
from safla.models import prompt_cache
from safla.models.chain import Adjusted
from safla.models.failures import RequestFailure, is_broken_call, is_unexplained
from safla.models.protocol import Refused, Request
from safla.models.providers import Route
from safla.models.schemas import allows_strict, has_open_object
from safla.models.thinking import with_blank_thinking, with_thinking
from safla.records.chat import Message

OutputCap = int | Literal["auto"] | None

ROOM_TO_ANSWER = 4096
ROOM_TO_REASON = 25_000
"""Tokens, as OpenAI's reasoning guide advises. Reasoning counts against the cap on a reply."""

_SCHEMA = r"response.?(format|schema)|json.?(schema|mode)|structured.output|output_(format|config)|grammar"
_TOOLS = r"\btools?\b|tool_choice|function.calling"
_LACKING = r"support|requires|not (allowed|permitted|enabled|implemented)|unknown (field|param|name)|unrecognized"
_CAP_TOO_HIGH = r"max_(completion_|new_|output_)?tokens.{0,80}(too large|less than|at most|must be <=|> \d)"
_CAP_RENAMED = (
    r"(unsupported|not supported|deprecated|use|send).{0,80}max_completion_tokens"
    r"|(unsupported|unknown) parameter\W+max_tokens|max_tokens\W+is not supported"
)
_CACHE_MARK = r"cache_control|cachePoint|prompt.cach"
_STREAMING = r"\bstream(ing|_options)?\b"
_THINKING_WANTED = r"reasoning_content.{0,80}(passed back|missing|required)|missing.{0,20}reasoning_content"
_SIGNATURE_REFUSED = r"signature.{0,40}thinking|thinking.{0,80}(signature|cannot be modified|different conversation)"


class Outgoing(NamedTuple):
    messages: list[Message]
    options: dict[str, Any]
    """LiteLLM's keyword arguments."""
    has_cache_mark: bool

    def has_in_messages(self, name: str) -> bool:
        return any(name in message for message in self.messages)


@dataclass
class Dialect:
    """Each of the flags changes at most once, so a request cannot be adjusted for ever."""

    temperature: float | None
    cap: OutputCap
    reasoning_effort: str | None
    native_tools: bool = True
    streams: bool = True
    cap_name: str = "max_tokens"
    sends_schema: bool = True
    marks_cache: bool = True
    declines_storage: bool = True
    asks_stream_usage: bool = True
    returns_reasoning: bool = True
    fills_in_reasoning: bool = False
    doubted_schemas: set[int] = field(default_factory=set)
    """The hashes of those that came with a rejection for which the server gave no known reason."""
    refused_thinking: set[int] = field(default_factory=set)
    """The hashes of signed thinking that the server would not take back."""

    def outgoing(self, request: Request, route: Route, *, streamed: bool) -> Outgoing:
        options = (
            self._sampling(request, route)
            | self._reply_format(request, route)
            | self._tools_and_storage(request, route)
        )
        if streamed:
            options["stream_options"] = {"include_usage": True} if self.asks_stream_usage else None
        mark = prompt_cache.mark_for(route) if self.marks_cache and not request.as_it_came else {}
        messages = prompt_cache.marked(self._with_thinking(request, route), request.guidance, mark)
        return Outgoing(messages, options, bool(mark))

    def adjust(self, failure: RequestFailure, sent: Outgoing, request: Request, route: Route) -> ModelError | None:
        """Remember what the server rejects, if that is why the request failed."""
        if is_broken_call(failure):
            return None
        change = (
            self._adjust_cap(failure, sent)
            or self._adjust_thinking(failure, sent, request)
            or self._adjust_hints(failure, sent)
            or self._adjust_reply_format(failure, sent, request)
            or self._adjust_streaming(failure, sent, request)
            or self._doubt_schema(failure, sent, request, route)
        )
        if change is None:
            return None
        if sent.options.get("tools") and not self.native_tools and not request.plain:
            return Refused(f"{route.name}: the server rejects tools: turn on its tool calling, or use another model")
        return Adjusted(f"{route.name}: {change}")

    def most_output_tokens(self, route: Route) -> int | None:
        cap = self._cap(route)
        return min(cap, route.traits.get("max_output_tokens") or cap) if cap else None

    def _sampling(self, request: Request, route: Route) -> dict[str, Any]:
        options: dict[str, Any] = {}
        if request.as_it_came:
            return options
        if self.temperature is not None:
            options["temperature"] = self.temperature
        # A program that we stand before gets replies as long as it got without us.
        is_left_to_caller = request.terms and (request.terms.most_tokens or self.cap == "auto")
        if not is_left_to_caller and (cap := self.most_output_tokens(route)):
            options[self.cap_name] = cap
        if self.reasoning_effort:
            options["reasoning_effort"] = self.reasoning_effort
        return options

    def _cap(self, route: Route) -> int | None:
        if self.cap != "auto":
            return self.cap
        reasons = self.reasoning_effort != "none" if self.reasoning_effort else route.traits.get("supports_reasoning")
        return ROOM_TO_ANSWER + ROOM_TO_REASON if reasons else ROOM_TO_ANSWER

    def _reply_format(self, request: Request, route: Route) -> dict[str, Any]:
        schema = request.schema
        if schema is None or not self.sends_schema or _hash(schema) in self.doubted_schemas:
            return {}
        # For Claude, LiteLLM closes every object. A dict could then only be empty, and would still validate.
        if route.is_claude and has_open_object(schema):
            return {}
        strict = schema.get("type") == "object" and allows_strict(schema)
        described = {"name": request.role, "schema": schema, "strict": strict}
        return {"response_format": {"type": "json_schema", "json_schema": described}}

    def _tools_and_storage(self, request: Request, route: Route) -> dict[str, Any]:
        """Unless told otherwise, the Responses API keeps each request, and fills in every optional argument."""
        if not route.may_use_responses_api:
            return {"tools": request.tools} if request.tools else {}
        options: dict[str, Any] = {"store": False} if self.declines_storage else {}
        if request.tools:
            options["tools"] = [tool | {"function": {"strict": False, **tool["function"]}} for tool in request.tools]
        return options

    def _with_thinking(self, request: Request, route: Route) -> list[Message]:
        welcome = {
            call: thinking
            for call, thinking in request.thinking.items()
            if (self.returns_reasoning or "blocks" in thinking) and _hash(thinking) not in self.refused_thinking
        }
        messages = [with_thinking(message, welcome, route.name) for message in request.messages]
        return list(map(with_blank_thinking, messages)) if self.fills_in_reasoning else messages

    def _adjust_cap(self, failure: RequestFailure, sent: Outgoing) -> str | None:
        cap = sent.options.get("max_tokens") or sent.options.get("max_completion_tokens") or 0
        if cap and failure.rejects(_CAP_TOO_HIGH):
            self.cap = None
            return "max_output_tokens is above the server's limit: the next try leaves it out"
        # A small context or allowance may hold the prompt and an answer, but not the room that we added.
        if self.cap == "auto" and cap > ROOM_TO_ANSWER and failure.says(rf"\b{cap}\b|too large.*tokens per min"):
            self.cap = ROOM_TO_ANSWER
            return "the server has no room for long reasoning: the next try asks for less"
        if "max_tokens" in sent.options and failure.rejects(_CAP_RENAMED):
            self.cap_name = "max_completion_tokens"
            return "the server rejects max_tokens: the next try sends max_completion_tokens"
        return None

    def _adjust_thinking(self, failure: RequestFailure, sent: Outgoing, request: Request) -> str | None:
        if sent.has_in_messages("thinking_blocks") and failure.rejects(_SIGNATURE_REFUSED):
            self.refused_thinking.update(map(_hash, request.thinking.values()))
            return "the server rejects the earlier thinking: the next try goes without it"
        if failure.rejects(_THINKING_WANTED):
            if all(message == with_blank_thinking(message) for message in sent.messages):
                return None
            self.fills_in_reasoning = True
            return "the server wants reasoning_content in every turn: the next try has a blank where there is none"
        sent_reasoning = sent.has_in_messages("reasoning_content") and not self.fills_in_reasoning
        if sent_reasoning and failure.rejects("reasoning_content"):
            self.returns_reasoning = False
            return "the server rejects reasoning_content: the next try goes without it"
        return None

    def _adjust_hints(self, failure: RequestFailure, sent: Outgoing) -> str | None:
        if sent.has_cache_mark and failure.rejects(_CACHE_MARK):
            self.marks_cache = False
            return "the server rejects the cache mark: the next try goes without it"
        if "store" in sent.options and failure.rejects(r"\bstore\b"):
            self.declines_storage = False
            return "the server rejects store: the next try goes without it"
        return None

    def _adjust_reply_format(self, failure: RequestFailure, sent: Outgoing, request: Request) -> str | None:
        # What a server says of one caller's schema says nothing of the others.
        is_our_schema = "response_format" in sent.options and not (request.terms and request.terms.schema)
        if is_our_schema and failure.rejects(_SCHEMA) and not failure.says("effort"):
            self.sends_schema = False
            return "the server rejects response_format: the next try goes without it"
        if "tools" in sent.options and failure.rejects(_TOOLS) and failure.says(f"{_LACKING}|after role .tool"):
            self.native_tools = False
            return "the server rejects tools: the next try asks for calls as JSON"
        return None

    def _adjust_streaming(self, failure: RequestFailure, sent: Outgoing, request: Request) -> str | None:
        if "stream_options" not in sent.options or "MidStreamFallbackError" in failure.kinds:
            return None
        if sent.options["stream_options"] and failure.rejects("stream_options|include_usage"):
            self.asks_stream_usage = False
            return "the server rejects stream_options: the next try goes without it"
        is_refused = failure.rejects(_STREAMING) and failure.says(f"{_LACKING}|verif")
        # One caller's parameters may be all that the server cannot stream.
        if "NotAStream" in failure.kinds or (is_refused and not request.parameters):
            self.streams = False
            return "the server does not stream: the next try asks for the whole reply"
        return None

    def _doubt_schema(self, failure: RequestFailure, sent: Outgoing, request: Request, route: Route) -> str | None:
        """Providers reject a schema that is too large for them in many words, and often without naming it."""
        if request.schema is None or not is_unexplained(failure, route):
            return None
        if "response_format" not in sent.options:
            # So the schema was not the cause.
            self.doubted_schemas.discard(_hash(request.schema))
            return None
        self.doubted_schemas.add(_hash(request.schema))
        return "the server may reject the schema: the next try goes without it"


def _hash(value: Any) -> int:
    return hash(json.dumps(value))
