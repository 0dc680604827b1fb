"""An agent as an MCP server. Each tool calls one operation of the service, and turns its result into JSON."""

import functools
import secrets
from collections.abc import Callable
from typing import Annotated, Any

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from pydantic import SkipValidation, WithJsonSchema

from safla import limits
from safla.errors import InputError, SaflaError
from safla.records.loops import SuggestionEntry
from safla.records.tasks import Task
from safla.service import agents, answering, performance
from safla.service.agents import OpenAgent
from safla.service.answering import Answer
from safla.service.feedback import give
from safla.service.lessons import curator
from safla.service.loop_history import LoopHistory, Turn
from safla.service.loops import Loops, NewTurn
from safla.service.remarks import Remark
from safla.signatures import Reading, Text, checked

ABOUT = (
    "An agent that learns from feedback. Use ask or advise, then send feedback with the id. To improve something step "
    "by step, call actloop, carry out its suggestion, and report with acknowledge_agent_response."
)
Json = dict[str, Any]

# Declared as text, or the SDK would parse any text that looks like JSON. `Task.of` checks them.
_ANY_FORM = [{"type": "string"}, {"type": "object"}, {"type": "array", "items": {}}]
GivenTask = Annotated[
    str,
    SkipValidation,
    Reading.AS_IT_IS,
    WithJsonSchema({"anyOf": _ANY_FORM, "description": "Text, an object of fields, or OpenAI chat messages."}),
]
Context = Annotated[str, SkipValidation, Reading.AS_IT_IS, WithJsonSchema({"anyOf": [*_ANY_FORM, {"type": "null"}]})]
UserId = Annotated[
    str,
    SkipValidation,
    Reading.AS_IT_IS,
    WithJsonSchema({"anyOf": [{"type": "string"}, {"type": "integer"}, {"type": "null"}]}),
]


class Tools:
    """The server's tools. Clients see each method's name, the names of its arguments and its docstring."""

    def __init__(self, agent: OpenAgent, idle_seconds: float) -> None:
        self._agent = agent
        self._loops = Loops(agent, idle_seconds)

    def ask(
        self,
        task: GivenTask,
        strategy: str | None = None,
        context: Context = "",
        metadata: Json | None = None,
        scope: str | None = None,
        user: UserId = "",
    ) -> Json:
        """Answer a task. Keep the id for feedback. Where needs_person is true, have a person check the answer.

        The context, such as retrieved passages, is shown to the model and never learned from. The metadata is only
        stored. The scope is the tenant. Give the end user's id as `user`: feedback applies to their later requests.
        """
        whole = Task.of(task, context, metadata, user)
        return _answer(answering.ask(self._agent, whole, scope=self._allowed(scope), strategy=strategy))

    def advise(
        self,
        task: GivenTask,
        context: Context = "",
        metadata: Json | None = None,
        scope: str | None = None,
        user: UserId = "",
    ) -> Json:
        """Get the lessons and similar cases for a task that you will answer yourself. Keep the id for feedback.

        The other arguments are those of ask.
        """
        return _answer(
            answering.advise(self._agent, Task.of(task, context, metadata, user), scope=self._allowed(scope))
        )

    def feedback(
        self,
        id: str,
        score: float | None = None,
        expected: Any = None,
        note: Text | None = None,
        answer: Any = None,
        scope: str | None = None,
        share: bool | None = None,
    ) -> Json:
        """Say how an answer went: a score, the right answer or a note. After advise, `answer` is what you said.

        With `share` true, every user's requests may be shown the task and this feedback, so set it only if neither
        holds personal data. The result's `notice` is set when no later request can use the feedback.
        """
        remark = Remark(id=id, score=score, expected=expected, note=note, answer=answer, share=share)
        return vars(give(self._agent, remark, scope=self._allowed(scope)))

    def lessons(self, scope: str | None = None) -> Json:
        """List the lessons, each with its status and measured effect."""
        return {"lessons": [lesson.to_dict() for lesson in curator(self._agent, self._allowed(scope)).lessons()]}

    def performance(self, since: str | None = None, until: str | None = None, scope: str | None = None) -> Json:
        """Sum up the scores and the savings of a period, each end of which is a date or how long ago, such as 7d.

        Only accuracy says how often it is right, and it is null where that is unknown. Other rates are as reported.
        """
        return performance.summary(self._agent, scope=self._allowed(scope), since=since, until=until)

    def actloop(self, topic: Text) -> Json:
        """Start an improvement loop. Returns its loopId and a first suggestion."""
        return _new_turn(self._loops.start(topic))

    def acknowledge_agent_response(self, loopId: str, agentResponse: Text, score: float | None = None) -> Json:
        """Report what you did about a suggestion, and optionally how well it worked, from 0 to 1. Returns the next."""
        return _new_turn(self._loops.acknowledge(loopId, agentResponse, score))

    def list_loops(self) -> Json:
        """List the loops, the latest first."""
        return {"loops": [_summary(loop) for loop in self._loops.all()]}

    def loop_status(self, loopId: str) -> Json:
        """A loop's status and history, with tokens and latency."""
        return _with_history(self._loops.get(loopId))

    def stop_loop(self, loopId: str) -> Json:
        """Stop a loop."""
        return _with_history(self._loops.stop(loopId))

    def model_health(self) -> Json:
        """Each model's state since this server started. It calls none."""
        return {"models": agents.model_health(self._agent)}

    def _allowed(self, scope: str | None) -> str | None:
        """A server that was started for one tenant serves no other."""
        own = self._agent.bound_scope(None)
        if own is not None and scope not in (None, own):
            raise InputError(f"This server is for the scope {own!r} alone.")
        return scope


def server(agent: OpenAgent, *, idle_seconds: float) -> MCPServer[Any]:
    mcp_server = MCPServer[Any]("safla", instructions=ABOUT, log_level="WARNING")
    tools = Tools(agent, idle_seconds)

    def offer(tool: Callable[..., Json], *, read_only: bool = False) -> None:
        annotations = ToolAnnotations(read_only_hint=read_only, destructive_hint=False)
        mcp_server.tool(annotations=annotations)(_checked(tool))

    offer(tools.ask)
    offer(tools.advise)
    offer(tools.feedback)
    offer(tools.lessons, read_only=True)
    offer(tools.performance, read_only=True)
    offer(tools.actloop)
    offer(tools.acknowledge_agent_response)
    offer(tools.list_loops, read_only=True)
    offer(tools.loop_status, read_only=True)
    offer(tools.stop_loop)
    offer(tools.model_health, read_only=True)
    return mcp_server


def serve_http(mcp_server: MCPServer[Any], port: int, token: str) -> None:
    import uvicorn
    from starlette.responses import JSONResponse

    # Stateless, so that a client goes on after a restart. The SDK checks Host and Origin against loopback.
    app = mcp_server.streamable_http_app(
        stateless_http=True, json_response=True, host="127.0.0.1", max_request_body_size=limits.MAX_REQUEST_BYTES
    )

    async def guarded(scope: Any, receive: Any, send: Any) -> None:
        authorization = dict(scope.get("headers", ())).get(b"authorization", b"")
        if scope["type"] == "lifespan" or secrets.compare_digest(authorization, f"Bearer {token}".encode()):
            await app(scope, receive, send)
        else:
            refusal = JSONResponse({"error": "Send the server's token as a bearer token."}, 401)
            await refusal(scope, receive, send)

    uvicorn.run(guarded, host="127.0.0.1", port=port, log_level="warning", ws="none")


def _checked(tool: Callable[..., Json]) -> Callable[..., Json]:
    """The tool, with its request checked, and with our errors in a form that the client is shown."""

    checked_tool = checked(tool)

    @functools.wraps(tool)
    def offered(**arguments: Any) -> Json:
        try:
            limits.check(arguments, "The request", pictures=True)
            return checked_tool(**arguments)
        except SaflaError as error:
            raise ToolError(str(error)) from None

    return offered


def _answer(answer: Answer) -> Json:
    return {name: value for name, value in vars(answer).items() if name != "value"}


def _new_turn(turn: NewTurn) -> Json:
    return {
        "loopId": turn.loop_id,
        "turn": turn.number,
        "suggestion": turn.suggestion.text,
        **_figures(turn.recorded),
        "message": turn.suggestion.message,
    }


def _past_turn(turn: Turn) -> Json:
    return {"suggestion": turn.suggestion, **_figures(turn.suggested), "response": turn.response, "score": turn.score}


def _figures(suggested: SuggestionEntry) -> Json:
    return {
        "source": suggested.source,
        "fallback": suggested.source == "memory",
        "tokens": suggested.tokens,
        "latencySeconds": suggested.seconds,
    }


def _summary(loop: LoopHistory) -> Json:
    return {
        "loopId": loop.id,
        "topic": loop.topic,
        "status": loop.status,
        "turns": len(loop.turns),
        "tokens": loop.tokens,
        "meanLatencySeconds": round(loop.mean_seconds, 3),
        "startedAt": loop.opening.at,
    }


def _with_history(loop: LoopHistory) -> Json:
    return _summary(loop) | {"history": [_past_turn(turn) for turn in loop.turns]}
