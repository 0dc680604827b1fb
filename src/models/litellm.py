"""Any model that LiteLLM can call. LiteLLM itself is imported at the first use."""

import json
import logging
import math
import os
import warnings
from collections.abc import Mapping
from dataclasses import replace
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

from safla import processes
from safla.models.chain import Billed
from safla.models.dialect import Dialect, OutputCap
from safla.models.failures import RequestFailure, callers_fault, explain
from safla.models.protocol import Listener, Reply, Request, Unusable
from safla.models.providers import Route, resolve, table_entry, with_extra
from safla.models.replies import end_of_unannounced_thinking
from safla.models.thinking import thinking_in
from safla.models.usage import with_estimated_usage

if TYPE_CHECKING:
    from langchain_core.messages import AIMessage

# Without these, LiteLLM downloads its tables at import, and loads a .env from any parent folder.
_ENVIRONMENT = {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_MODE": "PRODUCTION",
    # For a provider that takes no links, LiteLLM would fetch whatever address a task names.
    "MAX_IMAGE_URL_DOWNLOAD_SIZE_MB": "0",
}
_MILLION = 1e6

_loading = processes.new_lock()
_transport: ModuleType | None = None


class _Prices(NamedTuple):
    """In USD per million tokens."""

    input: float
    output: float

    def of(self, reply: Reply) -> float:
        return (reply.input_tokens * self.input + reply.output_tokens * self.output) / _MILLION


class LiteLLMModel:
    """A model called through LiteLLM. Prices are in USD per million tokens, and override LiteLLM's table."""

    def __init__(
        self,
        name: str,
        *,
        api_base: str | None = None,
        api_key_env: str | None = None,
        timeout: float = 120,
        temperature: float | None = None,
        max_output_tokens: OutputCap = "auto",
        input_price: float | None = None,
        output_price: float | None = None,
        reasoning_effort: str | None = None,
        extra: Mapping[str, Any] | None = None,
    ) -> None:
        self.name = name
        self._api_base = api_base
        self._api_key_env = api_key_env
        self._timeout = timeout
        self._input_price = input_price
        self._output_price = output_price
        self._extra = dict(extra or {})
        self._dialect = Dialect(temperature, max_output_tokens, reasoning_effort)
        self._thinks_unannounced = False

    @property
    def native_tools(self) -> bool:
        """False once the server has rejected tools."""
        return self._dialect.native_tools

    def check(self) -> None:
        """Raise `Refused` for a missing key or an unknown provider. Sends no request."""
        self._route()

    @property
    def address(self) -> str | None:
        """None for the provider's own service. Raises as `check` does."""
        route = self._route()
        if route.api_base is None and route.provider == "openai":
            # LiteLLM reads these itself.
            return os.environ.get("OPENAI_BASE_URL") or os.environ.get("OPENAI_API_BASE")
        return route.api_base

    @property
    def priced(self) -> bool:
        """Whether the price is known before any request."""
        return self._prices() is not None

    def longest_reply(self, request: Request) -> Reply | None:
        callers_cap = request.terms.most_tokens if request.terms else None
        cap = callers_cap or self._dialect.most_output_tokens(self._route())
        if cap is None:
            return None
        reply = with_estimated_usage(Reply("", 0, cap), request, "")
        return replace(reply, cost_usd=self.cost_of(reply))

    def complete(self, request: Request) -> Reply:
        if request.plain and not self.native_tools:
            return replace(self.complete(request.plain), plain=True)
        return self._send(request)

    def complete_streaming(self, request: Request, listener: Listener) -> Reply:
        may_show_thinking = self._thinks_unannounced and request.schema is None and not request.verbatim
        if request.tools or not self._dialect.streams or may_show_thinking:
            return self.complete(request)
        return self._send(request, listener)

    def cost_of(self, reply: Reply) -> float | None:
        return self._cost(reply, {}, {})

    def _send(self, request: Request, listener: Listener | None = None) -> Reply:
        route = self._route()
        route = replace(route, extra={**route.extra, **request.parameters})
        sent = self._dialect.outgoing(request, route, streamed=listener is not None)
        options = sent.options | route.extra
        try:
            message = _load().chat(route, sent.messages, self._timeout, options, listener, verbatim=request.verbatim)
        except RequestFailure as failure:
            adjusted = self._dialect.adjust(failure, sent, request, route)
            rejected = callers_fault(failure, route) if request.terms else None
            raise adjusted or rejected or explain(failure, route, self._timeout) from None
        if end_of_unannounced_thinking(str(message.text)) is not None:
            self._thinks_unannounced = True
        return self._read(message, request)

    def _route(self) -> Route:
        # Resolved at each use, so that a key set after a failure is found.
        return with_extra(resolve(_load().litellm, self.name, self._api_base, self._api_key_env), self._extra)

    def _read(self, message: AIMessage, request: Request) -> Reply:
        text = str(message.text)
        # The raw calls, because LangChain turns arguments that are not an object into {}.
        calls = [call.get("function") or {} for call in message.additional_kwargs.get("tool_calls", [])]
        finish_reason = message.response_metadata.get("finish_reason")
        written = text + "".join(f"{call.get('name')}{call.get('arguments')}" for call in calls)
        usage: dict[str, Any] = dict(message.usage_metadata or {})
        reply = Reply(
            text, usage.get("input_tokens", 0), usage.get("output_tokens", 0), cut_off=finish_reason == "length"
        )
        reply = with_estimated_usage(reply, request, written)
        reply = replace(
            reply, cost_usd=self._cost(reply, message.response_metadata, usage.get("input_token_details", {}))
        )
        if request.verbatim and finish_reason != "malformed":
            as_sent = message.response_metadata["as_sent"]
            return replace(reply, message=as_sent, was_filtered=finish_reason == "content_filter")
        if reply.cut_off:
            return reply
        if finish_reason == "content_filter":
            raise Billed(f"{self.name}: a content filter blocked the reply: reword the task", reply)
        if finish_reason == "malformed":
            raise Billed(f"{self.name}: the model wrote a broken tool call: use a stronger model", reply)
        if not written.strip():
            raise Billed(f"{self.name}: the reply was empty: try another model", reply)
        thinking = thinking_in(message.additional_kwargs, self.name) if calls else None
        try:
            return replace(reply, tool_calls=[_tool_call(call) for call in calls], thinking=thinking)
        except ValueError, TypeError, RecursionError:
            raise Billed(f"{self.name}: a tool call was not valid JSON: use a stronger model", reply) from None

    def _prices(self) -> _Prices | None:
        input_price = self._listed_price("input") if self._input_price is None else self._input_price
        output_price = self._listed_price("output") if self._output_price is None else self._output_price
        if input_price is None or output_price is None:
            return None
        return _Prices(input_price, output_price)

    def _listed_price(self, side: str) -> float | None:
        per_token = table_entry(_load().litellm, self.name).get(f"{side}_cost_per_token") or 0
        # The table has zeros, and for routers negative numbers, where it does not know.
        return per_token * _MILLION if per_token > 0 else None

    def _cost(self, reply: Reply, metadata: dict[str, Any], input_details: Mapping[str, int]) -> float | None:
        """By the user's prices, or else what the server charged, LiteLLM's figure, or the table's prices."""
        prices = self._prices()
        if prices and (self._input_price is not None or self._output_price is not None):
            return prices.of(self._as_uncached(reply, input_details))
        if charged := _real_cost(getattr(metadata.get("token_usage"), "cost", None)):
            return charged
        # LiteLLM's figure allows for cached tokens and price tiers, but for a model that it does not know, it may be
        # the price of whatever name the server put in its reply.
        if prices is None:
            return None
        if not reply.estimated and (computed := _real_cost(metadata.get("response_cost"))):
            return computed
        return prices.of(self._as_uncached(reply, input_details))

    def _as_uncached(self, reply: Reply, input_details: Mapping[str, int]) -> Reply:
        """With as many input tokens as would cost the same with no cache, going by the table's rates."""
        listed = table_entry(_load().litellm, self.name)
        full_rate = listed.get("input_cost_per_token")
        tokens = float(reply.input_tokens)
        for use in ("cache_read", "cache_creation"):
            if full_rate and (rate := listed.get(f"{use}_input_token_cost")):
                tokens += input_details.get(use, 0) * (rate / full_rate - 1)
        return replace(reply, input_tokens=max(round(tokens), 0))


class TooLarge(Unusable):
    """An embedding server refused a request for the length or the number of its texts."""


_TOO_LARGE = (
    r"too (long|large|many (input|token|instance))|context.(length|window|size)|tokens per request|batch.?size"
    r"|(max(imum)?|less than|at most|up to|exceeds?)\b.{0,60}\b(tokens|length)|input token count"
    r"|allowed per prediction"
)


def embed(
    name: str, texts: list[str], *, api_base: str | None = None, api_key_env: str | None = None, timeout: float = 120
) -> list[list[float]]:
    """One vector for each text, from one request. Raises `Unavailable`, `Refused` or `Unusable`."""
    if not texts:
        return []
    transport = _load()
    route = resolve(transport.litellm, name, api_base, api_key_env)
    try:
        items = transport.embeddings(route, texts, timeout)
    except RequestFailure as failure:
        # OpenAI answers 429 to a request that is larger than a whole minute's allowance, and waiting does not help.
        if failure.status == 413 or failure.rejects(_TOO_LARGE) or failure.says("request too large"):
            raise TooLarge(f"{name}: the server refuses even a short text as too large: check its limits") from None
        raise explain(failure, route, timeout) from None
    vectors = _vectors(items)
    if len(vectors) != len(texts):
        raise Unusable(f"{name}: the server did not send one vector for each text: name an embedding model") from None
    return vectors


def input_limit(name: str) -> int | None:
    """How many tokens the model reads, if LiteLLM's table says."""
    return table_entry(_load().litellm, name).get("max_input_tokens") or None


def first_tokens(text: str, count: int) -> str:
    """The start of a text, as OpenAI's embedding models count it. LiteLLM ships their vocabulary."""
    # No token is shorter than a byte. And with that variable set, LiteLLM would download the vocabulary.
    if len(text.encode()) <= count or os.environ.get("CUSTOM_TIKTOKEN_CACHE_DIR"):
        return text
    encoding = _load().litellm.encoding
    # A cut can fall inside a character, and the text that is left can be split into tokens differently.
    while len(tokens := encoding.encode_ordinary(text)) > count:
        text = encoding.decode(tokens[:count], errors="ignore")
    return text


def _vectors(items: list[Any]) -> list[list[float]]:
    """The vectors in a server's reply, or none at all if any is broken."""
    try:
        # Some servers give no index, or the same one throughout. The sort is stable, so their order stands.
        items = sorted(items, key=lambda item: item.get("index") or 0)
        vectors = [[float(number) for number in item["embedding"]] for item in items]
    except AttributeError, KeyError, TypeError, ValueError:
        return []
    whole = all(vector and len(vector) == len(vectors[0]) and all(map(math.isfinite, vector)) for vector in vectors)
    return vectors if whole else []


def _load() -> ModuleType:
    global _transport
    with _loading:
        if _transport is None:
            for variable, value in _ENVIRONMENT.items():
                os.environ.setdefault(variable, value)
            # LiteLLM has its own handler on the terminal, and logs what servers send back, keys included.
            logging.getLogger("LiteLLM").disabled = "LITELLM_LOG" not in os.environ
            warnings.filterwarnings("ignore", message="Pydantic serializer warnings")
            warnings.filterwarnings("ignore", message=".* using the `ReadOnly` qualifier")
            from safla.models import transport

            _transport = transport
        return _transport


def _real_cost(cost: Any) -> float | None:
    """Some gateways report 0 for a cost that they do not know."""
    return float(cost) if isinstance(cost, int | float) and 0 < cost < math.inf else None


def _tool_call(function: Any) -> dict[str, Any]:
    # `int` raises ValueError for NaN and Infinity, which Python would accept and JSON does not.
    args = json.loads(function.get("arguments") or "{}", parse_constant=int)
    if not function.get("name") or not isinstance(args, dict):
        raise ValueError("a tool call needs a name and an object of arguments")
    return {"name": function.get("name"), "args": args}
