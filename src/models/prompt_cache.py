"""Marking the end of a prompt's stable part, for the providers that cache nothing useful without a mark."""

from typing import Any

from safla.models.providers import Route
from safla.records.chat import Message, text_block


def mark_for(route: Route) -> dict[str, Any]:
    """Empty for other providers: they find the shared part by themselves, and may refuse a mark."""
    if route.is_claude and (not route.traits or route.traits.get("supports_prompt_caching")):
        return {"cache_control": {"type": "ephemeral"}}
    if route.provider in ("openai", "azure", "openrouter") and route.traits.get("supports_prompt_cache_breakpoint"):
        return {"prompt_cache_breakpoint": {"mode": "explicit"}}
    return {}


def marked(messages: list[Message], guidance: str, mark: dict[str, Any]) -> list[Message]:
    """`guidance` ends the system prompt and differs from task to task, so the mark goes before it."""
    system, *turns = messages
    if not mark or system["role"] != "system" or not isinstance(system["content"], str):
        return messages
    stable = system["content"].removesuffix(f"\n\n{guidance}")
    blocks = [text_block(stable) | mark]
    if rest := system["content"].removeprefix(stable):
        blocks.append(text_block(rest))
    return [system | {"content": blocks}, *turns]
