"""Sends one request through LiteLLM. Importing this takes seconds, and must follow the set-up in `litellm._load`."""

from copy import deepcopy
from functools import lru_cache
from typing import Any

import litellm as litellm
import openai
from langchain_core.messages import AIMessage
from langchain_litellm import ChatLiteLLM
from litellm.caching.llm_caching_handler import LLMClientCache
from litellm.constants import LOGGING_EXECUTOR_MAX_PENDING_TASKS
from litellm.litellm_core_utils import thread_pool_executor as logging_pool
from litellm.types.utils import Choices
from openai.types.chat.completion_create_params import CompletionCreateParamsBase
from pydantic import PrivateAttr

from safla import limits, processes
from safla.errors import SaflaError
from safla.models.chunks import read_stream
from safla.models.failures import read_failure
from safla.models.langchain_form import as_langchain
from safla.models.protocol import Listener
from safla.models.providers import Route

litellm.suppress_debug_info = True
litellm.disable_hf_tokenizer_download = True

# LiteLLM reports these as "stop", though the text ends wherever the server gave up.
_BROKEN_OFF = {"error", "ERROR", "abort", "aborted", "network_error", "insufficient_system_resource"}
_MALFORMED = {"MALFORMED_FUNCTION_CALL", "MALFORMED_RESPONSE", "UNEXPECTED_TOOL_CALL", "TOO_MANY_TOOL_CALLS"}

_making_client = processes.new_lock()


def chat(
    route: Route,
    messages: list[dict[str, Any]],
    timeout: float,
    options: dict[str, Any],
    listener: Listener | None = None,
    *,
    verbatim: bool = False,
) -> AIMessage:
    """With a listener, the reply is streamed. Raises `RequestFailure`.

    LangChain rewrites roles and tool calls. With `verbatim`, the messages go round it, and so does the reply's
    message, which is then `as_sent` in the metadata.
    """
    if _compatible(route) and not route.model.startswith("responses/"):
        # LiteLLM would pick the Responses API for some names, and few servers but OpenAI's have it.
        options = {**options, "_skip_responses_api_bridge": True}
    if route.provider in ("openai", "azure", "openrouter"):
        options = _passed_through(options, route)
    model = _Chat(
        model=f"{route.provider}/{route.model}",
        api_base=route.api_base,
        api_key=route.key,
        request_timeout=float(min(timeout, limits.MAX_HTTP_TIMEOUT_SECONDS)),
        model_kwargs=options,
        cache=False,
        # A graph that streams messages would switch the call to streaming, around `completion_with_retry`.
        disable_streaming=True,
    )
    model._route = route
    model._listener = listener
    model._verbatim_messages = messages if verbatim else None
    message = model.invoke(as_langchain(messages))
    if verbatim:
        message.response_metadata["as_sent"] = _in_openai_form(model._reply_message)
    return message


def _in_openai_form(message: Any) -> dict[str, Any]:
    """A call keeps the provider's own fields, such as a signature that must come back with its result."""
    written: dict[str, Any] = {"content": message.content}
    provider_fields = getattr(message, "provider_specific_fields", None) or {}
    if refusal := getattr(message, "refusal", None) or provider_fields.get("refusal"):
        written["refusal"] = refusal
    if message.tool_calls:
        written["tool_calls"] = [call.model_dump(exclude_none=True, exclude={"index"}) for call in message.tool_calls]
    return written


def _passed_through(options: dict[str, Any], route: Route) -> dict[str, Any]:
    """LiteLLM would refuse some of the user's options for a name that its table lacks, such as a gateway's own."""
    options = dict(options)
    chosen = {"reasoning_effort", *route.extra} & options.keys() & CompletionCreateParamsBase.__annotations__.keys()
    if chosen:
        options["allowed_openai_params"] = [*chosen, *options.get("allowed_openai_params", ())]
    # OpenAI's client has no argument for it, but DeepSeek and many gateways take it.
    if "thinking" in options and route.provider == "openai":
        options["extra_body"] = {"thinking": options.pop("thinking"), **options.get("extra_body", {})}
    return options


def embeddings(route: Route, texts: list[str], timeout: float) -> list[Any]:
    """The items of the server's `data`. Raises `RequestFailure`."""
    try:
        response = litellm.embedding(
            model=f"{route.provider}/{route.model}",
            input=texts,
            api_base=route.api_base,
            api_key=route.key,
            timeout=min(timeout, limits.MAX_HTTP_TIMEOUT_SECONDS),
            max_retries=_Zero(),
            **_client_option(route),
        )
        return list(response.data)
    except Exception as error:
        raise read_failure(error, route) from None


class _Chat(ChatLiteLLM):
    _route: Route = PrivateAttr()
    _listener: Listener | None = PrivateAttr()
    _verbatim_messages: list[dict[str, Any]] | None = PrivateAttr()
    _reply_message: Any = PrivateAttr()

    def completion_with_retry(self, run_manager: Any = None, **kwargs: Any) -> Any:
        kwargs["stream"] = self._listener is not None
        if self._verbatim_messages:
            kwargs["messages"] = deepcopy(self._verbatim_messages)
        try:
            response = litellm.completion(**kwargs, max_retries=0, num_retries=0, **_client_option(self._route))
            if self._listener:
                response = read_stream(response, self._listener)
        except SaflaError:
            raise  # The listener's own.
        except Exception as error:
            # Cleaned here, before LangChain hands the exception to callbacks and tracers.
            raise read_failure(error, self._route) from None
        if not response.choices:
            response.choices = [Choices()]  # LangChain would raise IndexError, and the usage would be lost.
        choice = response.choices[0]
        self._reply_message = choice.message
        provider_fields = getattr(choice, "provider_specific_fields", None) or {}
        own_reason = provider_fields.get("native_finish_reason", choice.finish_reason)
        if own_reason in _BROKEN_OFF:
            choice.finish_reason = "length"
        if own_reason in _MALFORMED:
            choice.finish_reason = "malformed"
        return response


class _Zero(int):
    """A zero that survives the `max_retries or DEFAULT_MAX_RETRIES` in LiteLLM's embedding call."""

    def __bool__(self) -> bool:
        return True


class _Client(openai.OpenAI):
    def post(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return super().post(*args, **kwargs)
        except openai.APIStatusError as error:
            # Whatever max_retries says, LiteLLM rewrites the messages and sends them again when `str(error)` holds
            # one of a few chat-template complaints. Its report reads `text`, so the server's words survive there.
            vars(error)["text"] = str(error)
            error.args = ()
            raise


def _compatible(route: Route) -> bool:
    return route.provider == "openai" and route.api_base is not None


def _client_option(route: Route) -> dict[str, Any]:
    if not _compatible(route):
        return {}
    # A client takes long to make, and a burst of first calls would make one each.
    with _making_client:
        return {"client": _client(route)}


@lru_cache(maxsize=32)
def _client(route: Route) -> _Client:
    return _Client(api_key=route.key, base_url=route.api_base, max_retries=0)


@processes.in_each_child
def _drop_inherited_clients() -> None:
    """On a connection that two processes share, each could read the reply to the other's request."""
    _client.cache_clear()
    litellm.in_memory_llm_clients_cache = LLMClientCache()
    vars(litellm).pop("module_level_client", None)
    # LiteLLM logs each call in this pool, whose threads are gone and whose locks one of them may hold.
    threads = logging_pool.MAX_THREADS
    vars(logging_pool.executor).update(vars(type(logging_pool.executor)(threads, LOGGING_EXECUTOR_MAX_PENDING_TASKS)))
