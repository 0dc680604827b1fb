"""Every error as OpenAI's clients expect one, on every route."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from fastapi import Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from safla import limits
from safla.errors import InputError, ModelError, NotFound, SaflaError
from safla.models.protocol import Refused, Rejected, Unavailable
from safla.safety.daily_budget import DailyBudgetSpent

LONGEST_MESSAGE = 2000
"""A message may quote what was sent."""
DO_NOT_RETRY = {"x-should-retry": "false"}
"""OpenAI's clients obey it."""
NO_SUCH_ROUTE = (
    "There is no such route: see /openapi.json. Of OpenAI's API, SAFLA has chat completions. "
    "Send other calls to your provider."
)
_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


class Problem(BaseModel):
    message: str
    type: str
    param: str | None
    code: str | None


class ErrorReply(BaseModel):
    error: Problem


DOCUMENTED: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": ErrorReply, "description": "The request is wrong, has no key for this route, or is over a limit."},
    "5XX": {"model": ErrorReply, "description": "The model or the database failed."},
}


@dataclass
class Refusal(Exception):
    status: int
    message: str
    code: str | None = None
    param: str | None = None
    headers: Mapping[str, str] = field(default_factory=dict)

    @property
    def reply(self) -> ErrorReply:
        kind = _TYPES.get(self.status, "server_error" if self.status >= 500 else "invalid_request_error")
        param = self.param and _shown(self.param)
        return ErrorReply(error=Problem(message=_shown(self.message), type=kind, param=param, code=self.code))

    def response(self) -> JSONResponse:
        return JSONResponse(self.reply.model_dump(), self.status, self.headers)


HANDLED = (Refusal, SaflaError, RequestValidationError, HTTPException, Exception)


async def respond(request: Request, error: Exception) -> JSONResponse:
    return refusal_for(error).response()


def refusal_for(error: Exception) -> Refusal:
    match error:
        case Refusal():
            return error
        case RequestValidationError():
            return _bad_request(error)
        case HTTPException(status_code=413):
            return too_large()
        case HTTPException(status_code=404):
            return Refusal(404, NO_SUCH_ROUTE)
        case HTTPException():
            return Refusal(error.status_code, f"{error.detail}. See /openapi.json.", headers=error.headers or {})
        case NotFound():
            return Refusal(404, str(error), "not_found")
        case InputError() | Rejected():
            return Refusal(400, str(error))
        case ModelError():
            return _model_failure(error)
        case SaflaError():
            return Refusal(503, str(error), "unavailable")
    return Refusal(500, "SAFLA failed on this request. The server's log has the cause.")


def too_large() -> Refusal:
    return Refusal(413, "The request is over the server's --max-body-mb. Send less.", "request_too_large")


def retry_after(seconds: float) -> dict[str, str]:
    return {"Retry-After": str(max(math.ceil(seconds), 1))}


def _model_failure(error: ModelError) -> Refusal:
    if isinstance(error, DailyBudgetSpent):
        return Refusal(429, str(error), "insufficient_quota", headers=DO_NOT_RETRY)
    if isinstance(error, Unavailable):
        return Refusal(503, str(error), "model_unavailable", headers=retry_after(error.retry_after or 1))
    return Refusal(502, str(error), "model_error", headers=DO_NOT_RETRY if isinstance(error, Refused) else {})


def _bad_request(error: RequestValidationError) -> Refusal:
    """Pydantic's report repeats the request, which may hold a key. So only the first cause is taken from it."""
    first = error.errors()[0]
    param = ".".join(map(str, first["loc"][1:]))
    if first["type"] == "json_invalid":
        return Refusal(400, f"The body is not valid JSON: {first['ctx']['error']}.")
    if not param and first["type"] != "value_error":
        return Refusal(400, "The body must be a JSON object, sent with `Content-Type: application/json`.")
    if first["type"] == "extra_forbidden":
        return Refusal(400, f"SAFLA does not support `{param}` here. Leave it out.", "unsupported_parameter", param)
    cause = first["msg"].removeprefix("Value error, ").rstrip(".")
    return Refusal(400, f"`{param}`: {cause}." if param else f"{cause}.", param=param or None)


def _shown(text: str) -> str:
    return limits.checked_text(text[:LONGEST_MESSAGE], "The message")
