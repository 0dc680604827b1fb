"""The file that takes a whole policy from one database to another. It holds no vectors."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, ValidationError

from safla import limits
from safla.errors import InputError
from safla.files.json_rows import unique_keys
from safla.files.text import read_text
from safla.files.writing import replacing
from safla.learning.answers import key
from safla.records import codec
from safla.service.evidence import Evidence, FilePart
from safla.service.lesson_files import DEFAULT_RADIUS

FORMAT_KEY = "safla_policy"
FORMAT = 1


def _storable(value: Any) -> Any:
    if value is None or (isinstance(value, str) and not value.strip()):
        raise ValueError("is empty")
    if excess := limits.excess(value):
        raise ValueError(excess)
    return codec.as_stored(value)


Text = Annotated[str, AfterValidator(_storable)]
Similarity = Annotated[float, Field(ge=-1, le=1)]


class Instructions(Evidence):
    text: Text


class PolicyLesson(Evidence):
    text: Text
    status: Literal["active", "pinned", "retired"] = "pinned"
    only_like: list[Text] = Field(default_factory=list)
    """The tasks that it is about. With none, it goes with every task."""
    radius: Similarity = DEFAULT_RADIUS
    unrelated: Similarity | None = None
    """How similar unrelated texts are to those tasks, which says what the radius means with another embedding model."""
    taught: bool = False
    """A person wrote it, so it can be shared between tenants."""
    shared: bool | None = None
    """Whether its text may reach any end user. Files of earlier releases lack it."""


class Correction(FilePart):
    task: Text
    expected: Annotated[Any, AfterValidator(_storable)]
    shared: bool | None = None
    """Whether any user's request may use it. Files of earlier releases lack it."""
    user_key: Annotated[str, Field(pattern=r"^[0-7][0-9a-f]{15}$")] | None = None
    """For a private one: `hash_user` of its user, in hexadecimal, since JSON tools round large integers."""


class PolicyFile(FilePart):
    agent: str = ""
    model: str = ""
    """The one that the evidence holds for. An import does not set it."""
    instructions: Instructions | None = None
    choices: list[Text] = Field(default_factory=list)
    lessons: list[PolicyLesson] = Field(default_factory=list)
    corrections: list[Correction] = Field(default_factory=list)


def write(path: Path, policy: PolicyFile) -> None:
    content = {FORMAT_KEY: FORMAT, **policy.model_dump(mode="json", exclude_unset=True, exclude_none=True)}
    with replacing(path) as draft:
        draft.write_text(json.dumps(content, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


def check_replaceable(path: Path) -> None:
    """Loop files and data files end in .json too, and are often named after the agent."""
    if path.exists() and path.stat().st_size and f'"{FORMAT_KEY}"' not in read_text(path):
        raise InputError(f"{path} is not an exported policy, and is unchanged. Write to another file.")


def read(path: Path) -> PolicyFile:
    try:
        content = json.loads(read_text(path), object_pairs_hook=unique_keys)
    except InputError:
        raise
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from None
    _check_format(content, path)
    del content[FORMAT_KEY]
    try:
        policy = PolicyFile.model_validate(content)
    except ValidationError as error:
        raise InputError(f"{path}: {_explained(error)}. Nothing was imported.") from None
    _check_distinct(policy.lessons, path)
    return policy


def _check_format(content: Any, path: Path) -> None:
    if not isinstance(content, dict) or FORMAT_KEY not in content:
        raise InputError(
            f"{path} is not an exported policy. Write one with `safla export policy`, "
            "or load a file of lessons with `safla lessons import`."
        )
    if content[FORMAT_KEY] != FORMAT:
        raise InputError(
            f"{path} has format {content[FORMAT_KEY]!r}, and this SAFLA reads format {FORMAT}. Upgrade SAFLA."
        )


def _check_distinct(lessons: Sequence[PolicyLesson], path: Path) -> None:
    numbers: dict[str, int] = {}
    for number, lesson in enumerate(lessons, 1):
        first = numbers.setdefault(key(lesson.text), number)
        if first != number:
            raise InputError(f"{path}: lessons {first} and {number} have the same text. Remove one.")


def _explained(error: ValidationError) -> str:
    """Such as "`lessons[2].text`: is empty". Items are counted from 1."""
    problem = error.errors()[0]
    place = "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in problem["loc"]).lstrip(".")
    plainer = {"extra_forbidden": "is an unknown key", "missing": "is required", "model_type": "must be an object"}
    message = plainer.get(problem["type"], problem["msg"].removeprefix("Value error, "))
    return f"`{place}`: {message.rstrip('.')}"
