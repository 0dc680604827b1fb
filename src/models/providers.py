"""Where a model's name leads, and which key may go there."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from safla.config.extra import filled, variables_in
from safla.models.protocol import Refused

REQUESTY_BASE = "https://router.requesty.ai/v1"
# Given no key at all, LiteLLM would send the provider's.
PLACEHOLDER_KEY = "no-key"


class _LocalServer(NamedTuple):
    stem: str
    """What the names of its variables begin with."""
    default_base: str | None = None


_OLLAMA = _LocalServer("OLLAMA", "http://localhost:11434")
# All are called through the OpenAI API: LiteLLM's own Ollama client sends extra requests and can report a cut-off
# reply as whole.
_LOCAL = {
    "ollama": _OLLAMA,
    "ollama_chat": _OLLAMA,
    "hosted_vllm": _LocalServer("HOSTED_VLLM"),
    "lm_studio": _LocalServer("LM_STUDIO"),
    "llamafile": _LocalServer("LLAMAFILE"),
}
# These keep their own protocol at a custom address, where they send only the key that they are given. The clients of
# other providers may add credentials that they find by themselves, or call their home server as well.
_OWN_PROTOCOL = {"anthropic", "azure", "gemini", "openrouter"}
# These sign in by other means than a variable, and LiteLLM may start to do so when asked about their names.
_OWN_SIGN_IN = {"bedrock", "sagemaker", "sagemaker_chat", "vertex_ai", "vertex_ai_beta", "github_copilot", "chatgpt"}
_AZURE_CREDENTIALS = ("AZURE_OPENAI_API_KEY", "AZURE_AD_TOKEN", "AZURE_CLIENT_ID")


@dataclass(frozen=True)
class Route:
    name: str
    provider: str
    """Whose protocol to speak."""
    model: str
    """The name that the server knows."""
    api_base: str | None = None
    key: str | None = field(default=None, repr=False)
    """None leaves it to LiteLLM to find the provider's own credentials."""
    key_env: str | None = None
    traits: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)
    """What LiteLLM's table says of the model, also where a gateway serves it. Its prices may not be the gateway's."""
    extra: dict[str, Any] = field(default_factory=dict, compare=False, repr=False)
    """The user's own options for LiteLLM."""
    secrets: tuple[str, ...] = field(default=(), compare=False, repr=False)
    """What `extra` took from the environment."""

    @property
    def is_claude(self) -> bool:
        return self.provider == "anthropic" or "claude" in self.model.lower()

    @property
    def may_use_responses_api(self) -> bool:
        """LiteLLM picks it by the model, the tools and the reasoning effort."""
        is_openai = self.provider == "openai" and self.api_base is None
        return is_openai or self.provider == "azure" or self.model.startswith("responses/")


def resolve(litellm: Any, name: str, api_base: str | None, api_key_env: str | None) -> Route:
    """Sends no request. Raises `Refused` for an unknown provider, a bad address or a missing key."""
    return replace(_destination(litellm, name, api_base, api_key_env), traits=_traits(litellm, name))


def with_extra(route: Route, extra: dict[str, Any]) -> Route:
    """Raises `Refused` where `extra` names a variable that is not set."""
    read = partial(_read_variable, route.name)
    options = {name: filled(value, read) for name, value in extra.items()}
    return replace(route, extra=options, secrets=tuple(map(read, variables_in(extra))))


def _read_variable(name: str, variable: str) -> str:
    if not _if_set(variable):
        raise Refused(f"{name}: extra names a variable that is not set: set {variable}")
    return os.environ[variable].strip()


def _traits(litellm: Any, name: str) -> dict[str, Any]:
    """A gateway's name for a model often ends in the maker's own."""
    if name.partition("/")[0] in _LOCAL:
        return {}
    return table_entry(litellm, name) or table_entry(litellm, name.rpartition("/")[2])


def _destination(litellm: Any, name: str, api_base: str | None, api_key_env: str | None) -> Route:
    prefix, model = _split(litellm, name)
    if prefix in _LOCAL:
        server = _LOCAL[prefix]
        key_env = api_key_env or _if_set("SAFLA_API_KEY" if api_base else f"{server.stem}_API_KEY")
        return _at_address(name, "openai", model, _local_base(name, server, api_base), key_env)
    if api_base:
        provider = prefix if prefix in _OWN_PROTOCOL else "openai"
        return _at_address(name, provider, model, api_base, api_key_env or _if_set("SAFLA_API_KEY"))
    if prefix == "requesty":
        return _at_address(name, "openai", model, REQUESTY_BASE, api_key_env or "REQUESTY_API_KEY")
    return _hosted(litellm, name, api_key_env)


def address(url: str) -> str | None:
    """`url` without the password or query that it may carry, or None if it is not a web address."""
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        return None
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}" if valid else None


def table_entry(litellm: Any, name: str) -> dict[str, Any]:
    """The model's prices and limits in LiteLLM's table. `get_model_info` would ask some servers for them."""
    table: dict[str, dict[str, Any]] = litellm.model_cost
    prefix, _, model = name.partition("/")
    if prefix in _LOCAL:
        return {}
    if name in table:
        return table[name]
    entry = table.get(model, {})
    return entry if entry.get("litellm_provider", "").startswith(prefix) else {}


def _split(litellm: Any, name: str) -> tuple[str, str]:
    """The provider's prefix and the model. A prefix that names no provider is part of the model's own name."""
    prefix, _, model = name.partition("/")
    if model and (prefix == "requesty" or prefix in litellm.provider_list):
        return prefix, model
    return "", name


def _local_base(name: str, server: _LocalServer, api_base: str | None) -> str:
    base = api_base or os.environ.get(f"{server.stem}_API_BASE") or server.default_base
    if not base:
        raise Refused(f"{name}: the server's address is unknown: set api_base")
    if server is _OLLAMA:
        return base.rstrip("/").removesuffix("/v1") + "/v1"
    return base


def _at_address(name: str, provider: str, model: str, api_base: str, key_env: str | None) -> Route:
    if not address(api_base):
        raise Refused(f"{name}: api_base is not a web address: write it like http://localhost:8000/v1")
    key = _read_key(name, key_env) if key_env else PLACEHOLDER_KEY
    return Route(name, provider, model, api_base, key, key_env)


def _hosted(litellm: Any, name: str, key_env: str | None) -> Route:
    """The route to a provider's own service."""
    provider, _, model = name.partition("/")
    litellm_key = None
    if provider not in _OWN_SIGN_IN or not model:
        try:
            model, provider, litellm_key, _ = litellm.get_llm_provider(name)
        except Exception:
            raise Refused(
                f"{name}: unknown provider: write provider/model, like openai/gpt-6-luna, or set api_base"
            ) from None
    if not key_env and _signs_in_by_itself(provider):
        return Route(name, provider, model)
    if variable := key_env or _if_set(_usual_variable(provider)):
        return Route(name, provider, model, key=_read_key(name, variable), key_env=variable)
    if not litellm_key and (missing := _missing_variable(litellm, name, provider)):
        raise Refused(f"{name}: no API key: set {missing}")
    return Route(name, provider, model)


def _signs_in_by_itself(provider: str) -> bool:
    return provider in _OWN_SIGN_IN or (provider == "azure" and any(map(_if_set, _AZURE_CREDENTIALS)))


def _usual_variable(provider: str) -> str:
    return f"{provider.upper()}_API_KEY"


def _missing_variable(litellm: Any, name: str, provider: str) -> str | None:
    """The variable that should hold the provider's key, or None if it needs none."""
    usual = _usual_variable(provider)
    unset: list[str] = litellm.validate_environment(name)["missing_keys"]
    if missing := [variable for variable in unset if re.search("KEY|TOKEN", variable)]:
        return usual if usual in missing else missing[0]
    # LiteLLM takes an empty variable for a key, and offers OPENAI_API_KEY to a compatible provider that has none.
    if usual in os.environ or provider in litellm.openai_compatible_providers:
        return usual
    return None


def _if_set(variable: str) -> str | None:
    return variable if os.environ.get(variable, "").strip() else None


def _read_key(name: str, variable: str) -> str:
    key = os.environ.get(variable, "").strip()
    if not key and not re.fullmatch(r"[A-Z_][A-Z0-9_]*|[A-Za-z_]{1,24}", variable):
        # It may be the key itself, so it is not repeated.
        raise Refused(f"{name}: api_key_env names no variable that is set: give the variable's name, not the key")
    if not key:
        raise Refused(f"{name}: no API key: set {variable}")
    if not (key.isascii() and key.isprintable()):
        raise Refused(f"{name}: {variable} holds characters that no key has: set it again")
    return key
