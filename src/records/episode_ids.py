"""The id of an episode, which is that of its answer: its run, its number in the run, and a random part.

The random part keeps one id from giving away another, and two copies of a database from giving out the same. Nothing
that a seed decides depends on it. The first release's ids have none.
"""

import re
import secrets

RANDOM_BYTES = 8
_RANDOM_PART = r"-[0-9]+-[0-9a-f]{16}$"


def new_id(run_id: str, number: int) -> str:
    return f"{row_id(run_id, number)}-{secrets.token_hex(RANDOM_BYTES)}"


def row_id(run_id: str, number: int) -> str:
    """What a dataset's row is stored under for workers, before any episode has taken it."""
    return f"{run_id}-{number}"


def row_of(episode: str) -> str:
    """Any id that has no random part stays as it is."""
    return "-".join(episode.split("-")[:2]) if re.search(_RANDOM_PART, episode) else episode


def run_of(episode: str) -> str:
    return episode.partition("-")[0]


def number_of(episode: str) -> int:
    """Counted from 1, so for a dataset it is the number of the row."""
    return int(episode.split("-")[1])
