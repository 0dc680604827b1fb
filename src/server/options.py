"""How a server is set up, apart from its agents."""

import ipaddress
import os
from dataclasses import dataclass, field

from safla.errors import InputError
from safla.limits import MEGABYTE

SERVE_KEY = "SAFLA_SERVE_KEY"
REVIEW_KEY = "SAFLA_REVIEW_KEY"


@dataclass(frozen=True)
class Keys:
    serve: str | None = field(default=None, repr=False)
    """For programs."""
    review: str | None = field(default=None, repr=False)
    """For people."""

    @classmethod
    def from_environment(cls) -> Keys:
        keys = cls(_read_key(SERVE_KEY), _read_key(REVIEW_KEY))
        if keys.serve and keys.serve == keys.review:
            raise InputError(f"{SERVE_KEY} and {REVIEW_KEY} are the same, so any program could review. Change one.")
        return keys

    @property
    def are_set(self) -> bool:
        """Once either is, every route that has a key needs it."""
        return bool(self.serve or self.review)


@dataclass(frozen=True)
class ServerOptions:
    host: str = "127.0.0.1"
    port: int = 8700
    watch_only: bool = False
    untrusted_feedback: bool = False
    rate_limit: int = 12_000
    """Requests a minute, for each key."""
    max_body_mb: float = 50
    keys: Keys = field(default_factory=Keys.from_environment)

    def __post_init__(self) -> None:
        if not self.keys.are_set and not is_loopback(self.host):
            raise InputError(
                f"With no keys, the server listens on loopback alone. To listen on {self.host!r}, "
                f"set {SERVE_KEY} and {REVIEW_KEY}."
            )

    @property
    def max_body_bytes(self) -> int:
        return int(self.max_body_mb * MEGABYTE)

    @property
    def url(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"http://{host}:{self.port}"


def is_loopback(host: str) -> bool:
    """No name is looked up, since another site can make its own name lead here."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _read_key(variable: str) -> str | None:
    key = os.environ.get(variable, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise InputError(f"{variable} holds characters that no HTTP header can carry. Keep to ASCII.")
    return key or None
