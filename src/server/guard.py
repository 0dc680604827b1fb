"""What every request passes before any route: where it comes from, and how large it is."""

from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from safla.server.errors import Refusal, too_large
from safla.server.options import REVIEW_KEY, SERVE_KEY, ServerOptions, is_loopback

PROTECTIVE_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
}
PROXY_HEADERS = ("forwarded", "x-forwarded-for", "x-forwarded-host", "x-real-ip")
SIGN_IN = "/v1/session"
LONGEST_SIGN_IN = 10_000
"""Bytes. It is the one body that is read with no key."""


class Guard:
    def __init__(self, app: ASGIApp, options: ServerOptions) -> None:
        self._app = app
        self._options = options

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return

        # A browser may keep the pages' own files, if it asks each time whether they have changed.
        caching = "no-cache" if scope["path"].startswith("/static/") else "no-store"

        async def send_protected(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update({**PROTECTIVE_HEADERS, "Cache-Control": caching})
            await send(message)

        refusal = self._refusal(scope, Headers(scope=scope))
        respond = refusal.response() if refusal else RequestBodyLimitMiddleware(self._app, self._room_for(scope))
        await respond(scope, receive, send_protected)

    def _refusal(self, scope: Scope, headers: Headers) -> Refusal | None:
        if not self._options.keys.are_set and not _is_local(headers):
            message = f"With no keys, only this machine is served, and no proxy. Set {SERVE_KEY} and {REVIEW_KEY}."
            return Refusal(403, message, "not_local")
        if _is_from_another_site(headers) and not _opens_a_page(scope, headers):
            return Refusal(403, "Another site's page may not call this server.", "cross_site")
        if int(headers.get("content-length", 0)) > self._room_for(scope):
            return too_large()
        return None

    def _room_for(self, scope: Scope) -> int:
        return LONGEST_SIGN_IN if scope["path"] == SIGN_IN else self._options.max_body_bytes


def _is_local(headers: Headers) -> bool:
    """A proxy connects from loopback too, and so does a page whose own name was made to lead here."""
    try:
        host = urlsplit(f"//{headers.get('host', '')}").hostname or ""
    except ValueError:
        return False
    return is_loopback(host) and not any(name in headers for name in PROXY_HEADERS)


def _is_from_another_site(headers: Headers) -> bool:
    """Browsers send Sec-Fetch-Site only to loopback and over TLS. Programs send neither header."""
    if site := headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    origin = headers.get("origin")
    return origin is not None and origin.partition("://")[2] != headers.get("host")


def _opens_a_page(scope: Scope, headers: Headers) -> bool:
    """As when a person follows a link in a chat."""
    is_navigation = scope["method"] == "GET" and headers.get("sec-fetch-dest") == "document"
    return is_navigation and not scope["path"].startswith("/v1/")
