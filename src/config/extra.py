"""`models.extra`: options for LiteLLM that have no setting of their own. They are stored, so they hold no secret."""

import re
from collections.abc import Callable, Iterator
from typing import Annotated

from pydantic import AfterValidator, JsonValue

FROM_ENVIRONMENT = "os.environ/"
"""Before a variable's name, it stands for the variable's value, as in LiteLLM's own configuration."""

_SETTING_FOR = {
    "model": "policy",
    "custom_llm_provider": "policy",
    "fallbacks": "policy",
    "api_key": "api_key_env",
    "api_base": "api_base",
    "base_url": "api_base",
    "max_tokens": "max_output_tokens",
    "max_completion_tokens": "max_output_tokens",
    "timeout": "timeout",
    "request_timeout": "timeout",
    "max_retries": "retries",
    "num_retries": "retries",
}
_SET_FOR_EACH_REQUEST = {"messages", "tools", "response_format", "stream", "stream_options", "n", "client"}
_SECRET_NAME = re.compile(r"key|token|secret|passw|auth|credential|cookie|signature", re.IGNORECASE)
_HARMLESS_NAME = re.compile(r"prompt_cache_key|\w*tokens|(bos|eos|pad|stop)_token|tokenizer|author")
_SECRET_VALUE = re.compile(r"^(Bearer|Basic) \S+$|^sk-|://[^/\s:]*:[^/\s]*@|[?&]\w*(key|token|secret|password)=")


def variables_in(value: JsonValue) -> list[str]:
    """The names of the environment variables that the value refers to."""
    return [text.removeprefix(FROM_ENVIRONMENT) for _, text in _texts(value) if text.startswith(FROM_ENVIRONMENT)]


def filled(value: JsonValue, read: Callable[[str], str]) -> JsonValue:
    """A copy, with each variable's value in place of its name."""
    if isinstance(value, dict):
        return {name: filled(part, read) for name, part in value.items()}
    if isinstance(value, list):
        return [filled(part, read) for part in value]
    if isinstance(value, str) and value.startswith(FROM_ENVIRONMENT):
        return read(value.removeprefix(FROM_ENVIRONMENT))
    return value


def _is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name)) and not _HARMLESS_NAME.fullmatch(name)


def _texts(value: JsonValue, name: str = "") -> Iterator[tuple[str, str]]:
    """Each text in the value, with the name that it stands under."""
    if isinstance(value, dict):
        for inner_name, part in value.items():
            yield from _texts(part, name if _is_secret_name(name) else inner_name)
    elif isinstance(value, list):
        for part in value:
            yield from _texts(part, name)
    elif isinstance(value, str):
        yield name, value


def _checked(options: dict[str, JsonValue]) -> dict[str, JsonValue]:
    for name in options:
        if name in _SETTING_FOR:
            raise ValueError(f"cannot hold `{name}`: use the setting `{_SETTING_FOR[name]}`")
        if name in _SET_FOR_EACH_REQUEST:
            raise ValueError(f"cannot hold `{name}`, which SAFLA sets for each request")
    for name, text in _texts(options):
        _check_text(name, text)
    return options


def _check_text(name: str, text: str) -> None:
    if text.startswith(FROM_ENVIRONMENT):
        if not re.fullmatch(r"[A-Z_][A-Z0-9_]*", text.removeprefix(FROM_ENVIRONMENT)):
            raise ValueError(f"`{name}` must name an environment variable, in capitals, after {FROM_ENVIRONMENT}")
    elif FROM_ENVIRONMENT in text:
        raise ValueError(f"`{name}` must begin with {FROM_ENVIRONMENT}: put the whole value in the variable")
    elif _SECRET_VALUE.search(text) or _is_secret_name(name):
        raise ValueError(
            f"`{name}` looks like a secret, and settings are stored: "
            f'put it in an environment variable, and write "{FROM_ENVIRONMENT}NAME"'
        )


Extra = Annotated[dict[str, JsonValue], AfterValidator(_checked)]
