"""Identifying the end user of an HTTP request."""

from typing import Annotated

from fastapi import Depends, Header, Request

from safla import limits
from safla.errors import InputError

USER_HEADER = "X-Safla-User"


async def read_user_header(
    request: Request,
    _declared: Annotated[
        str | None, Header(alias=USER_HEADER, description="The end user. It overrides any user in the body.")
    ] = None,
) -> str | None:
    """Return the header's user id. `_declared` only documents it: FastAPI would ignore all values but the first."""
    users = {_decode_header(value) for value in request.headers.getlist(USER_HEADER)}
    if len(users) > 1:
        raise InputError(f"Expected one {USER_HEADER} header; got {len(users)} with different values.")
    return limits.checked_name(users.pop(), USER_HEADER) if users else None


UserHeader = Annotated[str | None, Depends(read_user_header)]


def select_user(*candidates: str | int | None) -> str | int | None:
    """Return the first user id that is not blank."""
    return next((user for user in candidates if user is not None and str(user).strip()), None)


def _decode_header(value: str) -> str:
    """Starlette decodes headers as Latin-1, which `fetch` sends. curl and most other clients send UTF-8."""
    try:
        return value.encode("latin-1").decode()
    except UnicodeDecodeError:
        return value
