"""End users: how a request names one, and how the ledger identifies one."""

import hashlib
from collections.abc import Mapping
from typing import Any, Literal

from safla import limits
from safla.errors import InputError

Origin = Literal["environment", "developer", "end_user"]
"""Where a task came from, which decides whether feedback on it is shared by default.

`environment` is the developer's own dataset or environment. `developer` is a single turn from Python, the CLI, MCP or
Studio that names no user. Everything else is `end_user`.
"""

USER_METADATA_KEYS = ("user_id", "user")
USER_FIELD_NAMES = (*USER_METADATA_KEYS, "safety_identifier")


def resolve_user(user: Any, metadata: Mapping[str, Any] | None = None) -> str | None:
    """Return `user`, or else the user id in `metadata`, as text. A blank id names no user."""
    if user is not None and not _is_user_id(user):
        raise InputError(f"`user` must be text or an integer; got a {type(user).__name__}.")
    limits.check(user, "`user`")
    candidates = [user, *((metadata or {}).get(name) for name in USER_METADATA_KEYS)]
    return next((str(candidate) for candidate in candidates if _is_user_id(candidate) and str(candidate).strip()), None)


def hash_user(user: str | None) -> int | None:
    """Return the key that identifies `user` in the ledger: a positive 63-bit integer.

    It is a number because a redaction hook rewrites text, and could map two users' ids to the same placeholder.
    """
    if user is None:
        return None
    digest = hashlib.sha256(user.encode(errors="surrogatepass")).digest()
    return int.from_bytes(digest[:8]) >> 1 or 1


def _is_user_id(value: Any) -> bool:
    return isinstance(value, str | int) and not isinstance(value, bool)
