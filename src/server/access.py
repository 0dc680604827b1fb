"""Who may call a route, and how often."""

import secrets
import time
from collections.abc import Callable, Coroutine
from typing import Any, Literal

from fastapi import APIRouter, Request, Response, Security
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer
from itsdangerous import BadSignature, TimestampSigner
from limits.storage import MemoryStorage
from limits.strategies import FixedWindowRateLimiter

from limits import RateLimitItemPerMinute
from safla.server.errors import DOCUMENTED, Refusal, retry_after
from safla.server.options import REVIEW_KEY, SERVE_KEY, ServerOptions

Role = Literal["serve", "review"]
VARIABLES: dict[Role, str] = {"serve": SERVE_KEY, "review": REVIEW_KEY}
SIGN_IN_SECONDS = 7 * 24 * 3600
WRONG_KEYS_A_MINUTE = 600


class Access:
    def __init__(self, options: ServerOptions) -> None:
        self._are_keys_set = options.keys.are_set
        self._keys: dict[Role, str | None] = {"serve": options.keys.serve, "review": options.keys.review}
        self._limiter = FixedWindowRateLimiter(MemoryStorage())
        self._rate = RateLimitItemPerMinute(options.rate_limit)
        # With the key as its secret, a sign-in holds in every process, and ends when the key is changed.
        self._signer = TimestampSigner(options.keys.review or secrets.token_bytes(), salt="safla sign-in")
        # A browser shares cookies between the ports of a host.
        self.cookie = f"safla_{options.port}"

    def admit(self, request: Request, roles: tuple[Role, ...]) -> None:
        """Raises unless the request has the key of one of the roles, and that key is within its rate."""
        self._admit_as(self._role_of(request), roles)

    def is_signed_in(self, request: Request) -> bool:
        return not self._are_keys_set or self._role_of(request) == "review"

    def sign_in(self, key: str) -> str:
        """The cookie's value, which does not hold the key."""
        self._admit_as(self._role_with(key), ("review",))
        return self._signer.sign("review").decode()

    def _admit_as(self, role: Role | None, roles: tuple[Role, ...]) -> None:
        if not self._are_keys_set:
            role = roles[0]
        wanted = " or ".join(VARIABLES[allowed] for allowed in roles)
        if role is None:
            self._count("no key", RateLimitItemPerMinute(WRONG_KEYS_A_MINUTE))
            message = f"The key is missing or wrong. Send the one in the server's {wanted} as a bearer token."
            raise Refusal(401, message, "invalid_api_key", headers={"WWW-Authenticate": "Bearer"})
        self._count(role, self._rate)
        if role not in roles:
            raise Refusal(403, f"That is the key in {VARIABLES[role]}, and this needs {wanted}.", "wrong_key")

    def _role_of(self, request: Request) -> Role | None:
        scheme, _, key = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            return self._role_with(key)
        try:
            self._signer.unsign(request.cookies.get(self.cookie, ""), max_age=SIGN_IN_SECONDS)
        except BadSignature:
            return None
        return "review"

    def _role_with(self, given: str) -> Role | None:
        given_bytes = given.strip().encode(errors="replace")
        for role, key in self._keys.items():
            if key and secrets.compare_digest(key.encode(), given_bytes):
                return role
        return None

    def _count(self, caller: str, rate: RateLimitItemPerMinute) -> None:
        if not self._limiter.hit(rate, caller):
            wait = self._limiter.get_window_stats(rate, caller).reset_time - time.time()
            message = f"This is over the limit of {rate.amount:,} requests a minute. Try again soon."
            raise Refusal(429, message, "rate_limit_exceeded", headers=retry_after(wait))


def access_of(request: Request) -> Access:
    access: Access = request.app.state.access
    return access


def router_for(*roles: Role) -> APIRouter:
    """Its routes check the key before they read the body. A dependency would run only after that."""

    class KeyedRoute(APIRoute):
        def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
            handle = super().get_route_handler()

            async def admit_and_handle(request: Request) -> Response:
                access_of(request).admit(request, roles)
                return await handle(request)

            return admit_and_handle

    in_schema = [Security(HTTPBearer(scheme_name=VARIABLES[role], auto_error=False)) for role in roles]
    return APIRouter(route_class=KeyedRoute, dependencies=in_schema, responses=DOCUMENTED)
