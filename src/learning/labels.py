"""Which answers are labels. A label cannot carry one user's text to another, so the sharing rule depends on this."""

import re
import zlib
from collections import OrderedDict, defaultdict, deque
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from safla.learning.answers import key
from safla.learning.label_sets import keys_in

MAX_LABEL_WORDS = 3
MAX_LABEL_LENGTH = 100
MAX_UNSPACED_CHARACTERS = 12
"""The limit for scripts that put no spaces between words."""
MIN_REPLIES_TO_INFER = 20
MIN_REPLIES_FOR_UNSEEN = 100
MAX_REPLIES_KEPT = 600
MAX_PROMPTS_KEPT = 256

_NOT_IN_A_LABEL = re.compile(r"[\d\n.,;:!?…{}\u3001\u3002\uff01\uff0c\uff1a\uff1b\uff1f\u060c\u061b\u061f\u06d4\u0964]")
_UNSPACED = re.compile(r"[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]")


def is_label(answer: Any, choices: Container[str] = ()) -> bool:
    """Whether `answer` is a boolean, one of `choices` (given as keys), a label by its form, or a list of these."""
    if isinstance(answer, list):
        return all(is_label(item, choices) for item in answer)
    if isinstance(answer, bool) or key(answer) in choices:
        return True
    if not isinstance(answer, str) or len(answer) > MAX_LABEL_LENGTH:
        return False
    is_short = 0 < len(answer.split()) <= MAX_LABEL_WORDS and len(_UNSPACED.findall(answer)) <= MAX_UNSPACED_CHARACTERS
    return is_short and not _NOT_IN_A_LABEL.search(answer.strip())


def is_named_in(answer: Any, instructions: str) -> bool:
    """Whether `answer` is a label that `instructions` have as whole words. Such a label is nobody's data."""
    if not isinstance(answer, str) or not is_label(answer):
        return False
    # Only ASCII letters continue a word, since some scripts put no spaces between theirs.
    return re.search(rf"(?<!\w){re.escape(key(answer))}(?!\w)", key(instructions), re.ASCII) is not None


@dataclass(frozen=True)
class KnownLabels:
    """The labels that a request's reply consists of."""

    keys: Container[str]
    field_names: frozenset[str] = frozenset()
    """The properties that a structured reply may have."""
    is_inferred: bool = False
    instructions: str = ""
    """Where the labels are inferred, those that this text names are known too."""

    def contains(self, answer: Any) -> bool:
        """Whether `answer` holds nothing but these labels."""
        if isinstance(answer, dict):
            return answer.keys() <= self.field_names and all(map(self.contains, answer.values()))
        if isinstance(answer, list):
            return all(map(self.contains, answer))
        is_listed = answer is None or isinstance(answer, bool) or key(answer) in self.keys
        return is_listed or is_named_in(answer, self.instructions)


def read_schema_labels(schema: Mapping[str, Any]) -> KnownLabels | None:
    """Return the labels of a JSON Schema that has only enums and booleans, or None if any field is free."""
    keys: set[str] = set()
    field_names: set[str] = set()
    for part in _walk_schema(schema):
        if not isinstance(part, Mapping):
            return None
        if "enum" in part or "const" in part:
            keys.update(map(key, part["enum"] if "enum" in part else [part["const"]]))
        elif not _list_subschemas(part, schema) and not _is_boolean(part):
            return None
        field_names.update(part.get("properties", ()))
    return KnownLabels(frozenset(keys), frozenset(field_names))


def _is_boolean(schema: Mapping[str, Any]) -> bool:
    types = schema.get("type")
    return set(types if isinstance(types, list) else [types]) <= {"boolean", "null"}


def _walk_schema(root: Mapping[str, Any]) -> Iterator[Any]:
    """Yield each subschema once, following local references."""
    pending: list[Any] = [root]
    visited: set[int] = set()
    while pending:
        part = pending.pop()
        if id(part) not in visited:
            visited.add(id(part))
            yield part
            pending += _list_subschemas(part, root) if isinstance(part, Mapping) else []


def _list_subschemas(schema: Mapping[str, Any], root: Mapping[str, Any]) -> list[Any]:
    """An unresolved reference is listed as None, which counts as a free field."""
    parts = [*schema.get("properties", {}).values(), *schema.get("patternProperties", {}).values()]
    parts += [part for keyword in ("anyOf", "oneOf", "allOf", "prefixItems") for part in schema.get(keyword, ())]
    parts += [schema[keyword] for keyword in ("items", "additionalProperties") if schema.get(keyword)]
    if "$ref" in schema:
        section, _, name = str(schema["$ref"]).removeprefix("#/").partition("/")
        parts.append(root.get(section, {}).get(name) if section in ("$defs", "definitions") else None)
    return parts


class ReplyHistory:
    """The model's latest unbroken run of label replies under each system prompt."""

    def __init__(self) -> None:
        self._replies: OrderedDict[str, deque[tuple[frozenset[str], int | None]]] = OrderedDict()
        """By the system prompt's hash: each reply's label keys, and a key for its receiver."""

    def add_label(self, prompt_hash: str, task: str, answer: Any, user_key: int | None) -> None:
        """Anonymous requests may all be one user's, so they count by task, and not if the task has the label."""
        receiver = user_key
        if receiver is None and not is_named_in(answer, task):
            receiver = -zlib.crc32(key(task).encode(errors="replace"))
        replies = self._replies.setdefault(prompt_hash, deque(maxlen=MAX_REPLIES_KEPT))
        replies.append((frozenset(keys_in(answer)), receiver))
        self._replies.move_to_end(prompt_hash)
        if len(self._replies) > MAX_PROMPTS_KEPT:
            self._replies.popitem(last=False)

    def reset(self, prompt_hash: str) -> None:
        """End the run, after a reply that is not a label."""
        self._replies.pop(prompt_hash, None)

    def infer_labels(self, prompt_hash: str, user_key: int | None, instructions: str) -> KnownLabels | None:
        """Return the label set for a request by `user_key`, once enough replies in a row mostly repeat.

        A label that only one other user has received may be that user's data, so it is left out.
        """
        replies = self._replies.get(prompt_hash, ())
        if len(replies) < MIN_REPLIES_TO_INFER:
            return None
        receivers: defaultdict[str, set[int | None]] = defaultdict(set)
        for labels, receiver in replies:
            for label in labels:
                receivers[label].add(receiver)
        if 2 * len(receivers) > len(replies):
            return None
        known = {label: found - {None} for label, found in receivers.items()}
        keys = [label for label, found in known.items() if len(found) > 1 or user_key in found]
        return KnownLabels(frozenset(keys), is_inferred=True, instructions=instructions)

    def never_gives(self, prompt_hash: str, answer: Any) -> bool:
        """Whether the model has given enough replies, and none of them had one of the labels in `answer`."""
        replies = self._replies.get(prompt_hash, ())
        unseen = keys_in(answer).difference(*(labels for labels, _ in replies))
        return len(replies) >= MIN_REPLIES_FOR_UNSEEN and bool(unseen)
