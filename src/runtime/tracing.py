"""What LangChain's callbacks are told. Importing this loads LangChain, so others import it late."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler, CallbackManager, CallbackManagerForLLMRun, Callbacks
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, LLMResult
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tracers.context import _configure_hooks, tracing_v2_callback_var
from langgraph.constants import TAG_NOSTREAM
from langsmith import tracing_context

from safla.models.langchain_form import as_langchain
from safla.models.protocol import Reply, Request
from safla.models.verbatim import finish_reason_of
from safla.projections.redaction import Redactor


class ModelRun:
    """One request, as a chat model's run under the running node. It does nothing where nobody listens."""

    def __init__(self, model: str, request: Request, redact: Redactor) -> None:
        self._model = model
        self._redact = redact
        self._config = var_child_runnable_config.get() or {}
        self._run = self._start(request)
        self._gave_tokens = False

    @property
    def wants_tokens(self) -> bool:
        return self._run is not None and self._redact.hook is None and any(map(_feeds_a_stream, self._run.handlers))

    def add_token(self, text: str) -> None:
        # The hook cannot find a secret that is split between two tokens.
        if self._run and self._redact.hook is None:
            self._gave_tokens = True
            _give_chunk(self._run, AIMessageChunk(content=text))

    def end(self, reply: Reply) -> None:
        if self._run is None:
            return
        total = reply.input_tokens + reply.output_tokens
        calls = [
            {"name": call["name"], "args": self._redact(call["args"]), "id": f"call_{number}"}
            for number, call in enumerate(reply.tool_calls)
        ]
        message = AIMessage(
            _redacted_text(reply.text, self._redact),
            id=_message_id(self._run),
            tool_calls=calls,
            usage_metadata={
                "input_tokens": reply.input_tokens,
                "output_tokens": reply.output_tokens,
                "total_tokens": total,
            },
            response_metadata={
                "model_name": self._model,
                "cost_usd": reply.cost_usd,
                "finish_reason": finish_reason_of(reply),
            },
        )
        if self._gave_tokens:
            # A stream that has had a message's tokens is not given the message, and would miss its counts.
            counts = AIMessageChunk(content="", usage_metadata=message.usage_metadata, chunk_position="last")
            _give_chunk(self._run, counts)
        usage = {"prompt_tokens": reply.input_tokens, "completion_tokens": reply.output_tokens, "total_tokens": total}
        output = {"model_name": self._model, "token_usage": usage}
        self._run.on_llm_end(LLMResult(generations=[[ChatGeneration(message=message)]], llm_output=output))

    def fail(self, error: BaseException) -> None:
        if self._run:
            self._run.on_llm_error(error)

    @contextmanager
    def hiding_inner_runs(self) -> Iterator[None]:
        """A model that is built on LangChain would report the same call again, and without redaction."""
        with ExitStack() as stack:
            if self._run:
                stack.enter_context(_setting(var_child_runnable_config, {**self._config, "callbacks": None}))
                stack.enter_context(tracing_context(enabled=False))
                stack.enter_context(_setting(tracing_v2_callback_var, None))
                for variable, *_ in _configure_hooks:
                    stack.enter_context(_setting(variable, None))
            yield

    def _start(self, request: Request) -> CallbackManagerForLLMRun | None:
        manager = CallbackManager.configure(
            self._config.get("callbacks"),
            inheritable_tags=self._config.get("tags"),
            # A graph's message stream goes to the end user.
            local_tags=[TAG_NOSTREAM] if request.is_confidential else None,
            inheritable_metadata=self._config.get("metadata"),
            local_metadata={"ls_model_type": "chat", "ls_model_name": self._model, "safla_role": request.role},
        )
        if not manager.handlers:
            return None
        messages = [_redacted_message(message, self._redact) for message in as_langchain(request.messages)]
        parameters: dict[str, Any] = {"model": self._model}
        if request.tools:
            parameters["tools"] = request.tools
        [run] = manager.on_chat_model_start(
            {"name": self._model}, [messages], name=self._model, invocation_params=parameters
        )
        return run


@contextmanager
def apart_from_host() -> Iterator[None]:
    """For invoking our graph, perhaps inside a node of another. It keeps the host's tracers, and nothing else.

    Ours would otherwise become a subgraph, take on the host's checkpointer, and write into the host's stream.
    """
    host = var_child_runnable_config.get()
    with _setting(var_child_runnable_config, {"callbacks": _tracers(host.get("callbacks"))} if host else None):
        yield


def _tracers(callbacks: Callbacks) -> Callbacks:
    if callbacks is None or isinstance(callbacks, list):
        return [handler for handler in callbacks or () if not _feeds_a_stream(handler)]
    manager = callbacks.copy()
    for handler in filter(_feeds_a_stream, [*callbacks.handlers, *callbacks.inheritable_handlers]):
        manager.remove_handler(handler)
    return manager


def _feeds_a_stream(handler: BaseCallbackHandler) -> bool:
    """LangChain knows the handlers behind `stream_mode="messages"` and `astream_events` by this method."""
    return hasattr(handler, "tap_output_iter")


@contextmanager
def _setting(variable: ContextVar[Any], value: Any) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def _give_chunk(run: CallbackManagerForLLMRun, chunk: AIMessageChunk) -> None:
    chunk.id = _message_id(run)
    run.on_llm_new_token(str(chunk.content), chunk=ChatGenerationChunk(message=chunk))


def _message_id(run: CallbackManagerForLLMRun) -> str:
    return f"lc_run--{run.run_id}"


def _redacted_message(message: BaseMessage, redact: Redactor) -> BaseMessage:
    """Only its text is kept, since the hook cannot read a picture."""
    if redact.hook is None:
        return message
    changes: dict[str, Any] = {"content": _redacted_text(str(message.text), redact), "additional_kwargs": {}}
    if isinstance(message, AIMessage):
        changes["tool_calls"] = [{**call, "args": redact(call["args"])} for call in message.tool_calls]
    return message.model_copy(update=changes)


def _redacted_text(text: str, redact: Redactor) -> str:
    """JSON is decoded first, because its escapes would hide a name such as Jos\\u00e9 from the hook."""
    if redact.hook is None:
        return text
    try:
        decoded = json.dumps(redact(json.loads(text)), ensure_ascii=False) if text.startswith("{") else text
    except ValueError, RecursionError:
        decoded = text
    return str(redact(decoded))
