"""Learning for an agent made with LangChain's `create_agent`."""

import logging
from collections.abc import Awaitable, Callable
from typing import Annotated, Any, NotRequired

from langchain.agents.middleware import AgentMiddleware, AgentState, ModelRequest
from langchain.agents.middleware.types import OmitFromInput, PrivateStateAttr
from langchain_core.messages import AnyMessage, SystemMessage
from langgraph.runtime import Runtime

from safla.agent import Agent
from safla.awaiting import in_own_thread
from safla.errors import InputError, SaflaError
from safla.models import prompts
from safla.records.users import hash_user, resolve_user
from safla.signatures import Reading, checked

log = logging.getLogger("safla")

AgentOrWrapper = Annotated[Agent, Reading.AS_IT_IS]


class AdvisedState(AgentState[Any]):
    safla_id: NotRequired[Annotated[str | None, OmitFromInput]]
    safla_advice: NotRequired[Annotated[str, PrivateStateAttr]]
    safla_user_key: NotRequired[Annotated[str, PrivateStateAttr]]
    """Identifies the user whom `safla_advice` is for. It is text because checkpoints hold only 64-bit integers."""


class SaflaMiddleware(AgentMiddleware[AdvisedState, Any]):
    """Adds lessons and cases to the prompt, records the answer, and returns `safla_id` for feedback.

    Lessons go in the system prompt. Cases and notes go in the user's latest message, marked as data.

    If SAFLA fails, a warning is logged and the LangChain agent answers without it. LangChain calls the methods.

    Args:
        agent: The agent that holds what was learned. It needs a model only to reflect on feedback.
        scope: The tenant, or a function from the run's context to it.
        user: The end user's id, or a function from the run's context to it.

    Example:
        >>> from langchain.agents import create_agent
        >>> from langchain_core.language_models import FakeListChatModel
        >>> from safla import Agent
        >>> from safla.testing import word_embeddings
        >>> agent = Agent(embeddings=word_embeddings)
        >>> host = create_agent(FakeListChatModel(responses=["billing"]), middleware=[SaflaMiddleware(agent)])
        >>> result = host.invoke({"messages": ["My card is lost"]})
        >>> agent.feedback(result["safla_id"], score=0, expected="cards").signal
        'negative'
    """

    state_schema = AdvisedState

    @checked
    def __init__(
        self,
        agent: AgentOrWrapper,
        *,
        scope: str | Callable[[Any], str] | None = None,
        user: str | int | Callable[[Any], str | int | None] | None = None,
    ) -> None:
        if not hasattr(agent, "advise"):
            raise InputError(f"`agent` must be an Agent; got a {type(agent).__name__}.")
        self.agent = agent
        self._scope = scope
        self._user = user

    def before_agent(self, state: AdvisedState, runtime: Runtime[Any]) -> dict[str, Any]:
        """Get advice on the conversation, with its pictures."""
        scope = self._scope(runtime.context) if callable(self._scope) else self._scope
        if any(message.type == "human" and message.content for message in state["messages"]):
            try:
                user = self._get_user(runtime)
                advice = self.agent.advise(state["messages"], user=user, scope=scope)
                return {"safla_id": advice.id, "safla_advice": advice.text, "safla_user_key": str(hash_user(user))}
            except SaflaError as error:
                log.warning("No advice was given: %s", error)
        return {"safla_id": None, "safla_advice": ""}

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Any]) -> Any:
        """Add the advice to the prompt. The conversation that the agent keeps is not changed."""
        return handler(_advised(request, self._get_advice(request)))

    def after_agent(self, state: AdvisedState, runtime: Runtime[Any]) -> dict[str, Any] | None:
        """Record the answer, so that feedback need not repeat it, and clear the advice from the thread's state."""
        answer_id = state.get("safla_id")
        if not answer_id:
            return None
        answer = state.get("structured_response")
        if answer is None:
            answer = _latest_reply(state)
        try:
            has_tool_results = any(message.type == "tool" for message in state["messages"])
            self.agent.answered(answer_id, answer, from_tools=has_tool_results)
        except SaflaError as error:
            log.warning("The answer was not recorded: %s", error)
        return {"safla_advice": ""}

    async def abefore_agent(self, state: AdvisedState, runtime: Runtime[Any]) -> dict[str, Any]:
        """`before_agent`, for async code."""
        return await in_own_thread(self.before_agent, state, runtime)

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[Any]]
    ) -> Any:
        """`wrap_model_call`, for async code."""
        return await handler(_advised(request, self._get_advice(request)))

    async def aafter_agent(self, state: AdvisedState, runtime: Runtime[Any]) -> dict[str, Any] | None:
        """`after_agent`, for async code."""
        return await in_own_thread(self.after_agent, state, runtime)

    def _get_user(self, runtime: Runtime[Any]) -> str | None:
        return resolve_user(self._user(runtime.context) if callable(self._user) else self._user)

    def _get_advice(self, request: ModelRequest[Any]) -> str:
        """Return the stored advice if it is for this run's user.

        A run that resumes a thread skips `before_agent`, and may have another context, or none.
        """
        advice = str(request.state.get("safla_advice") or "")
        if not advice:
            return ""
        try:
            user = self._get_user(request.runtime)
        except Exception as error:
            log.warning("The advice was omitted, because `user` failed on this run's context: %r", error)
            return ""
        return advice if request.state.get("safla_user_key") == str(hash_user(user)) else ""


def _latest_reply(state: AdvisedState) -> str:
    return next((str(message.text) for message in reversed(state["messages"]) if message.type == "ai"), "")


def _advised(request: ModelRequest[Any], advice_text: str) -> ModelRequest[Any]:
    advice = prompts.advice_parts(advice_text)
    if advice.guidance:
        request = request.override(system_message=_with_guidance(request.system_message, advice.guidance))
    if advice.records:
        request = request.override(messages=_with_preface(request.messages, prompts.as_preface(advice.records)))
    return request


def _with_guidance(system: SystemMessage | None, guidance: str) -> SystemMessage:
    own = system.content if system else ""
    if isinstance(own, str):
        return SystemMessage(f"{own}\n\n{guidance}".strip())
    # Blocks are kept as they are, since they may carry a provider's cache marks.
    return SystemMessage([*own, {"type": "text", "text": guidance}])


def _with_preface(messages: list[AnyMessage], preface: str) -> list[AnyMessage]:
    """The preface opens the user's latest message, unless other middleware has left none."""
    latest = next((message for message in reversed(messages) if message.type == "human"), None)
    if latest is None:
        return messages
    own = latest.content
    content = preface + own if isinstance(own, str) else [{"type": "text", "text": preface}, *own]
    prefaced = latest.model_copy(update={"content": content})
    return [prefaced if message is latest else message for message in messages]
