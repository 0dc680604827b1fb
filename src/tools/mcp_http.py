"""Reaching an MCP server over HTTP. The SDK's errors do not say which status the server sent, so it is noted here."""

import re
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from http import HTTPStatus
from typing import Any

import httpx2
from mcp.client.oauth import BearerAuth
from mcp.client.streamable_http import MCP_SESSION_ID, streamable_http_client
from mcp.shared.exceptions import SessionNotFoundError

from safla import limits
from safla.tools.definition import ToolError

LARGEST_RESULT = 32 * 2**20
"""In bytes. The SDK's own limit is 1 MB, which one embedded file can exceed."""
_STAND_IN_MESSAGE = "Server returned an error response"
"""What the SDK says where the server gave no reason."""

_NO_SESSION = re.compile(r"(no valid|invalid|invalid or missing|unknown|expired) session id", re.IGNORECASE)
_RESPONSES: ContextVar[list[httpx2.Response]] = ContextVar("safla_mcp_responses")
"""The SDK sends each request in its caller's context, so calls that run side by side keep theirs apart."""


class StatusError(ToolError):
    """The server answered with an HTTP error. Healing reads the status and the headers from `response`."""

    def __init__(self, response: httpx2.Response, reason: str) -> None:
        status = f"HTTP {response.status_code} {httpx2.codes.get_reason_phrase(response.status_code)}".strip()
        super().__init__(status if reason == _STAND_IN_MESSAGE else f"{status}: {reason}")
        self.response = response

    @property
    def may_pass(self) -> bool:
        """The server is busy or down."""
        return self.response.status_code == HTTPStatus.TOO_MANY_REQUESTS or self.response.is_server_error


class SessionExpired(StatusError):
    """The server has forgotten the session, and so did not act on the request."""


@asynccontextmanager
async def transport(url: str, token: str | None, timeout: float) -> AsyncIterator[Any]:
    http = httpx2.AsyncClient(
        auth=None if token is None else BearerAuth(token),
        # The session times each request, and the stream of notifications may be silent for any time.
        timeout=httpx2.Timeout(min(timeout, limits.MAX_HTTP_TIMEOUT_SECONDS), read=None),
        event_hooks={"response": [_note_response]},
    )
    streams = streamable_http_client(
        url, http_client=http, max_sse_event_size=LARGEST_RESULT, keep_open_on_network_error=True
    )
    async with http, streams as opened:
        yield opened


@contextmanager
def keeping_status(token: str | None) -> Iterator[None]:
    """Turn a failure that came with an HTTP error into a `StatusError`, whose words do not hold the token."""
    responses: list[httpx2.Response] = []
    previous = _RESPONSES.set(responses)
    try:
        yield
    except Exception as error:
        if not responses or not responses[-1].is_error:
            raise
        cause = innermost(error)
        reason = str(cause).replace(token, "[key]") if token else str(cause)
        kind = SessionExpired if _lost_the_session(cause, responses[-1]) else StatusError
        raise kind(responses[-1], reason) from None
    finally:
        _RESPONSES.reset(previous)


def innermost(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error


async def _note_response(response: httpx2.Response) -> None:
    if response.request.method == "POST" and (responses := _RESPONSES.get(None)) is not None:
        responses.append(response)


def _lost_the_session(error: BaseException, response: httpx2.Response) -> bool:
    if isinstance(error, SessionNotFoundError):
        return True
    # The protocol asks for 404, but many servers answer 400 with "No valid session ID provided".
    had_session = MCP_SESSION_ID in response.request.headers
    return had_session and response.status_code == HTTPStatus.BAD_REQUEST and bool(_NO_SESSION.search(str(error)))
