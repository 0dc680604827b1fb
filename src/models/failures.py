"""Turns whatever LiteLLM raises into one line that holds no key."""

import math
import os
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import quote, urlsplit

from safla.errors import ModelError
from safla.models.protocol import Refused, Rejected, Unavailable, Unusable
from safla.models.providers import PLACEHOLDER_KEY, Route, address

# Servers agree on no status for a feature that they lack: llama.cpp answers 500, and OpenRouter 404.
_REJECTIONS = (400, 404, 422, 500, 501)
_PASSING_CLIENT_ERRORS = (408, 409, 425)
_LONGEST_QUOTE = 160
_SHORTEST_SECRET = 8
_TOO_LONG = r"context.(length|window|size)|prompt is too long|too many (input )?tokens"
_FILTERED = r"content.(filter|policy|management)|moderation"
_PROMPT_REFUSED = (
    r"invalid_prompt|Invalid prompt: |limited access to this content|violat(es|ing our) usage (polic|guideline)"
    r"|Content Exists Risk|data_?inspection_?failed|may contain inappropriate content"
)
_BAD_TOOL_CALL = (
    r"tool_use_failed|failed to call a function|(failed to parse|error parsing) tool call"
    r"|MALFORMED_(FUNCTION_CALL|RESPONSE)"
)
_DAILY_QUOTA = r"Per-?Day|quota exceeded.{0,160}per day"
_WAIT_IN_BODY = r"(?i)(?:retryDelay\W+|(?:retry|try again) (?:in|after) )(\d+(?:\.\d+)?) ?s"
_NO_CREDIT = r"insufficient.(quota|credit|balance)|credit balance|exceeded your current quota(?!.*(retry|PerMinute))"
_NO_MODEL = r"model.{0,80}(not.found|does not exist|been (deprecated|decommis))|(unknown|invalid|not a valid) model"
_SIGN_IN_PACKAGES = {"vertex_ai": "google-auth", "vertex_ai_beta": "google-auth", "azure": "azure-identity"}


@dataclass(eq=False)
class RequestFailure(Exception):
    """A failed request, with keys removed from its text."""

    text: str
    status: int | None
    kinds: frozenset[str]
    """The class names along the chain of causes. LiteLLM's own class often hides a time-out or a dead server."""
    retry_after: float | None
    codes: str = ""
    """The code and the details in the server's reply. They help to tell the cause, and are never shown."""

    def __str__(self) -> str:
        return self.text

    def says(self, pattern: str) -> bool:
        return re.search(pattern, f"{self.text} {self.codes}", re.IGNORECASE) is not None

    def rejects(self, pattern: str) -> bool:
        return self.status in _REJECTIONS and self.says(pattern)


def read_failure(error: Exception, route: Route) -> RequestFailure:
    causes = list(_causes(error))
    kinds = frozenset(kind.__name__ for cause in causes for kind in type(cause).__mro__)
    # The innermost status is the server's own: LiteLLM maps some to others.
    statuses = [status for cause in causes if isinstance(status := getattr(cause, "status_code", None), int)]
    headers = getattr(error, "litellm_response_headers", None) or {}
    body = next(filter(None, (getattr(cause, "body", None) for cause in reversed(causes))), None)
    codes = _redact(_codes_in(body), route)
    text = " ".join(_redact(_words_in(body) or str(error), route).split())
    text = re.sub(r"^((litellm\.)?\w*(Error|Exception) ?[:-] ?)+", "", text)
    wait = retry_after(headers)
    if wait is None:
        wait = max(map(float, re.findall(_WAIT_IN_BODY, f"{text} {codes}")), default=None)
    return RequestFailure(text, statuses[-1] if statuses else None, kinds, wait, codes)


def _words_in(body: Any) -> str | None:
    """Those that LiteLLM loses. From an OpenAI-compatible server, it keeps only an error object's `message`."""
    match body:
        case str(words) | {"detail": str(words)} | [{"error": {"message": str(words)}}, *_]:
            return words
        case {"detail": [{"loc": list(place), "msg": str(words)}, *_]}:
            # The rest of FastAPI's report repeats the request.
            return f"{'.'.join(map(str, place))}: {words}"
    return None


def _codes_in(body: Any) -> str:
    match body:
        case [{"error": dict(reported)}, *_] | dict(reported):
            return " ".join(str(reported[name]) for name in ("code", "details") if reported.get(name))
    return ""


def explain(failure: RequestFailure, route: Route, timeout: float) -> ModelError:
    """The error to show. A failure can fit several causes, so the order matters."""
    return (
        _connection_error(failure, route, timeout)
        or _known_error(failure, route)
        or _rejection(failure, route)
        or _server_error(failure, route)
    )


def callers_fault(failure: RequestFailure, route: Route) -> Rejected | None:
    """For a chat completion. One caller's bad parameter must not count as an outage for all the others."""
    is_ours = _quota_error(failure, route) or _key_error(failure, route) or failure.says(_NO_MODEL)
    if failure.status not in (400, 413, 422) or is_ours:
        return None
    return Rejected(f"{route.name}: the request was rejected{_quoted(failure)}")


def is_unexplained(failure: RequestFailure, route: Route) -> bool:
    """The server rejected the request, for no reason that we know."""
    return failure.status in (400, 422) and _known_error(failure, route) is None


def is_broken_call(failure: RequestFailure) -> bool:
    """The server could not read the model's tool call. It may quote it, and those words could pass for any cause."""
    return failure.rejects(_BAD_TOOL_CALL)


def _known_error(failure: RequestFailure, route: Route) -> ModelError | None:
    return (
        _package_error(failure, route)
        or _broken_call_error(failure, route)
        or _quota_error(failure, route)
        or _task_error(failure, route)
        or _key_error(failure, route)
        or _settings_error(failure, route)
    )


def _package_error(failure: RequestFailure, route: Route) -> ModelError | None:
    if "ImportError" not in failure.kinds:
        return None
    if package := _SIGN_IN_PACKAGES.get(route.provider):
        return Refused(f"{route.name}: signing in to {route.provider} needs another package: pip install {package}")
    return Refused(f"{route.name}: this provider needs another package{_quoted(failure)}: install it")


def _connection_error(failure: RequestFailure, route: Route, timeout: float) -> ModelError | None:
    server = _server(route)
    if failure.kinds & {"TimeoutException", "APITimeoutError"}:
        return Unavailable(f"{route.name}: timed out after {timeout:g} s at {server}: try again, or raise timeout")
    if "TransportError" in failure.kinds:
        condition = "the server is running" if route.api_base else "the network is up"
        return Unavailable(f"{route.name}: cannot reach {server}: check that {condition}")
    return None


def _broken_call_error(failure: RequestFailure, route: Route) -> ModelError | None:
    if is_broken_call(failure):
        return Unusable(f"{route.name}: the model wrote a broken tool call: use a stronger model")
    return None


def _quota_error(failure: RequestFailure, route: Route) -> ModelError | None:
    # Google sends a short wait with this too, though the quota stays spent until midnight.
    if failure.status == 429 and failure.says(_DAILY_QUOTA):
        return Refused(f"{route.name}: the daily quota is spent: resume when it is renewed, or use another model")
    if failure.status == 402 or failure.says(_NO_CREDIT):
        return Refused(f"{route.name}: the account is out of credit or quota: top it up, or use another model")
    if failure.status == 429:
        return Unavailable(f"{route.name}: rate limit reached: wait, or add a fallback model", failure.retry_after)
    return None


def _task_error(failure: RequestFailure, route: Route) -> ModelError | None:
    """The model works, but not for this task."""
    name = route.name
    if failure.status == 413 or "ContextWindowExceededError" in failure.kinds or failure.rejects(_TOO_LONG):
        return Unusable(f"{name}: the prompt does not fit the context window: shorten it, or use a larger model")
    is_filtered = failure.says(_PROMPT_REFUSED) or (failure.status in (400, 403) and failure.says(_FILTERED))
    if is_filtered or "ContentPolicyViolationError" in failure.kinds:
        return Unusable(f"{name}: a content filter blocked the request: reword the task, or use another model")
    return None


def _key_error(failure: RequestFailure, route: Route) -> ModelError | None:
    """The server's words are left out: they often quote part of the key."""
    if failure.status not in (401, 403) and "AuthenticationError" not in failure.kinds:
        return None
    server = _server(route)
    if route.key == PLACEHOLDER_KEY:
        return Refused(f"{route.name}: {server} wants a key: set SAFLA_API_KEY, or name a variable in api_key_env")
    remedy = f"check {route.key_env or f'your {route.provider} credentials'}"
    if route.api_base:
        remedy += ", or name another variable in api_key_env"
    return Refused(f"{route.name}: {server} refused the key (HTTP {failure.status}): {remedy}")


def _settings_error(failure: RequestFailure, route: Route) -> ModelError | None:
    if failure.status in (404, 410) or failure.rejects(_NO_MODEL):
        return Refused(f"{route.name}: unknown model at {_server(route)}: {_remedy_for_unknown_model(route)}")
    if failure.rejects("temperature") and failure.says("support|deprecated|only"):
        remedy = 'leave it out, or set reasoning_effort = "none" if the model can do without reasoning'
        return Refused(f"{route.name}: the model refuses this temperature: {remedy}")
    if "UnsupportedParamsError" in failure.kinds:
        return Refused(f"{route.name}: the model does not take an option{_quoted(failure)}: check the model's settings")
    return None


def _remedy_for_unknown_model(route: Route) -> str:
    check = _what_to_check(route)
    last_day = route.traits.get("deprecation_date")
    if not last_day:
        return check
    successor = route.traits.get("successor_model") or "another model"
    if last_day > datetime.now(UTC).date().isoformat():
        return f"it is to be shut down on {last_day}: use {successor}, or {check}"
    # Another server keeps its own calendar, and answers 404 to a wrong address too.
    is_elsewhere = route.api_base or route.provider == "azure"
    return f"it was shut down on {last_day}: use {successor}" + (f", or {check}" if is_elsewhere else "")


def _what_to_check(route: Route) -> str:
    if route.provider == "azure":
        return "check that the name is your deployment's, and that the address is the resource's own"
    return "check the name and api_base, which usually ends in /v1" if route.api_base else "check the name"


def _rejection(failure: RequestFailure, route: Route) -> ModelError | None:
    status = failure.status
    if status is not None and 400 <= status < 500 and status not in _PASSING_CLIENT_ERRORS:
        return Refused(f"{route.name}: the request was rejected{_quoted(failure)}: check the model's settings")
    return None


def _server_error(failure: RequestFailure, route: Route) -> ModelError:
    status = failure.status
    fault = f"failed with HTTP {status}" if status and status >= 400 else "sent an unreadable answer"
    message = f"{route.name}: {_server(route)} {fault}{_quoted(failure)}: try again later"
    return Unavailable(message, failure.retry_after)


def _server(route: Route) -> str:
    return address(route.api_base or "") or f"the {route.provider} API"


def _quoted(failure: RequestFailure) -> str:
    """The server's own words in brackets, if it sent any."""
    if not failure.text:
        return ""
    text = "".join(filter(str.isprintable, failure.text))
    if len(text) > _LONGEST_QUOTE:
        text = text[: _LONGEST_QUOTE - 1] + "…"
    return f" ({text})"


def retry_after(headers: Mapping[str, Any]) -> float | None:
    """The seconds that the server asks us to wait, from retry-after-ms, or Retry-After as seconds or as a date."""
    values = {name.lower(): str(value) for name, value in headers.items()}
    for header, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        with suppress(KeyError, ValueError):
            wait = float(values[header]) * unit
            if math.isfinite(wait) and wait >= 0:
                return wait
    with suppress(KeyError, ValueError, OverflowError):
        date = parsedate_to_datetime(values["retry-after"])
        return max(0.0, date.replace(tzinfo=date.tzinfo or UTC).timestamp() - time.time())
    return None


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    # An earlier failure that the caller is still handling is in the chain too, and says nothing of this request.
    while error is not None and id(error) not in seen and not isinstance(error, ModelError | RequestFailure):
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def _redact(text: str, route: Route) -> str:
    # A server may quote a header's token without the "Bearer" before it.
    parts = [part for secret in route.secrets for part in (secret, secret.split()[-1])]
    secrets = filter(None, {route.key, *parts, urlsplit(route.api_base or "").password, *_secrets_in_environment()})
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, "[key]").replace(quote(secret, safe=""), "[key]")
    return re.sub(r"\bsk-[\w*.-]{6,}|(?<=Bearer )[\w*.-]+|(?<=key=)[\w%.-]+", "[key]", text)


def _secrets_in_environment() -> set[str]:
    """LiteLLM finds some credentials by itself, so anything that looks like one counts."""
    return {
        value.strip()
        for variable, value in os.environ.items()
        if re.search("KEY|TOKEN|SECRET|PASSWORD", variable) and len(value) >= _SHORTEST_SECRET
    }
