"""The kinds of value that settings share."""

import re
from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

PYTHON = "python:"
"""Stands in stored settings for an object that only the program that passed it has."""
IMPORT = r"[\w.]+:[\w.]+"


def _url(value: str) -> str:
    parts = urlsplit(value)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError("must start with http:// or https://")
    if parts.username or parts.password or re.search(r"(key|token|secret|password)=", parts.query, re.IGNORECASE):
        raise ValueError("settings are stored, so a URL must hold no key; name a variable with the `_env` setting")
    return value


def _variable(value: str) -> str:
    if not re.fullmatch(r"[A-Z_][A-Z0-9_]*", value):
        raise ValueError("must be the name of an environment variable, in capitals, and not its value")
    return value


def _range(value: tuple[float, float]) -> tuple[float, float]:
    if value[0] >= value[1]:
        raise ValueError("must be [lowest, highest]")
    return value


def _scorer(value: str) -> str:
    if not re.fullmatch(f"exact|number|f1|json|set|any|assert|result|judge|{IMPORT}", value):
        raise ValueError(
            'must be exact, number, f1, json, set, any, assert, result, judge or "package.module:function"'
        )
    return value


def _import(value: str) -> str:
    if not re.fullmatch(IMPORT, value):
        raise ValueError('must be "package.module:function"')
    return value


def _pattern(value: str) -> str:
    try:
        re.compile(value)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"is not a regular expression: {error}") from None
    return value


Url = Annotated[str, AfterValidator(_url)]
Variable = Annotated[str, AfterValidator(_variable)]
Range = Annotated[tuple[float, float], AfterValidator(_range)]
ScorerName = Annotated[str, AfterValidator(_scorer)]
Name = Annotated[str, Field(min_length=1)]
Import = Annotated[str, AfterValidator(_import)]
Pattern = Annotated[str, AfterValidator(_pattern)]
Effect = Literal["read_only", "reversible", "irreversible"]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, use_attribute_docstrings=True, allow_inf_nan=False, coerce_numbers_to_str=True
    )
