"""Passing text through the user's redaction hook."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from safla.errors import InputError
from safla.learning import marks
from safla.records.chat import unescaped


@dataclass(frozen=True)
class Redactor:
    hook: Callable[[str], str] | None = None

    def __call__(self, value: Any) -> Any:
        """The JSON value with each text in it redacted."""
        hook = self.hook
        if hook is None:
            return value
        match value:
            case dict():
                return {self._key(name): self(item) for name, item in value.items()}
            case list():
                return [self(item) for item in value]
            case tuple():
                return tuple(self(item) for item in value)
            case str():
                # A hook could take a mark for a key, and two tasks without their marks would pass for one.
                return marks.with_words_changed(value, lambda words: _through(hook, words))
        return value

    def _key(self, name: Any) -> Any:
        """Names that are identifiers are our own, or a schema's."""
        return name if str(name).isidentifier() else self(name)


def _through(hook: Callable[[str], str], words: str) -> str:
    """JSON may spell a name `Jos\\u00e9`, which a hook would not know. Escapes stay where they hide nothing."""
    plain = unescaped(words)
    if plain != words:
        hidden = _checked(hook(plain))
        if hidden != plain:
            return hidden
    return _checked(hook(words))


def _checked(text: Any) -> str:
    if not isinstance(text, str):
        raise InputError(f"The redaction hook must return text; it returned a {type(text).__name__}.")
    return text
