"""What a tool is, and making one from a function or a LangChain tool."""

import inspect
import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from pydantic import TypeAdapter, validate_call

from safla import limits
from safla.config import Effect
from safla.errors import InputError
from safla.models.schemas import violation
from safla.safety.rules import Call
from safla.signatures import Amount, checked

OPTIONS = "__safla_tool__"
"""The attribute in which `tool` leaves its options on a function."""


class ToolError(Exception):
    """A failure whose message is all that the policy needs to see."""


@dataclass(frozen=True)
class Tool:
    """Something that the policy can call. `tool` explains the options."""

    name: str
    description: str
    schema: dict[str, Any]
    run: Callable[..., Any]
    effect: Effect = "irreversible"
    repeatable: bool | None = None
    """Running it twice does no harm. By default only a read-only tool is."""
    affects: int | Callable[[dict[str, Any]], int] | None = None
    cost_usd: float | Callable[[dict[str, Any]], float] = 0.0
    timeout: float | None = None
    fallback: str | None = None
    pre: Callable[[dict[str, Any]], Any] | None = None
    post: Callable[[dict[str, Any], Any], Any] | None = None
    inert: bool = field(default=False, repr=False)
    """Its arguments are only ever text, and never a command."""

    @property
    def safe_to_repeat(self) -> bool:
        return self.effect == "read_only" if self.repeatable is None else self.repeatable

    @property
    def spec(self) -> dict[str, Any]:
        return {"name": self.name, "description": self.description, "parameters": self.schema}

    def call(self, args: dict[str, Any], *, implied: bool = False) -> Call:
        """What the gate is shown of a call with these arguments."""
        affects = self._affects(args)
        cost = self.cost_usd(args) if callable(self.cost_usd) else self.cost_usd
        # The policy chooses the arguments, so it must not be able to buy room with a negative figure.
        return Call(self.name, args, self.effect, max(int(affects), 0), max(float(cost), 0), self.inert, implied)

    def as_meant(self, args: dict[str, Any]) -> dict[str, Any]:
        """With the slips mended that have only one reading: null for an optional argument, and "3" for 3."""
        if self.problem(args) is None:
            return args
        properties = self.schema.get("properties", {})
        meant = {}
        for name, value in args.items():
            if not self._rejects(name, value):
                meant[name] = value
            elif value is None and name in properties and name not in self.schema.get("required", ()):
                continue
            else:
                parsed = _parsed(value)
                meant[name] = value if self._rejects(name, parsed) else parsed
        return meant

    def _rejects(self, name: str, value: Any) -> bool:
        alone: dict[str, Any] = self.schema | {"required": []}
        try:
            return violation(alone, {name: value}) is not None
        except Exception:
            # `problem` reports a schema that cannot be applied.
            return False

    def problem(self, args: dict[str, Any]) -> str | None:
        """Why the tool cannot be called with these arguments, if it cannot."""
        try:
            error = violation(self.schema, args)
            if error is None:
                # The user's `affects` and `cost_usd` may raise, which the gate must not be the first to find.
                self.call(args)
                return None
        except Exception as failure:
            return f"{self.name} cannot be assessed ({type(failure).__name__}: {failure})"
        where = f" at {'.'.join(map(str, error.absolute_path))}" if error.absolute_path else ""
        return f"the arguments of {self.name} are invalid{where}: {error.message[:300]}"

    def _affects(self, args: dict[str, Any]) -> int:
        if callable(self.affects):
            return self.affects(args)
        if self.affects is not None:
            return self.affects
        return max((len(value) for value in args.values() if isinstance(value, list)), default=1)


def _parsed(value: Any) -> Any:
    """A number, a truth value, a list or an object that was written as text."""
    try:
        parsed = json.loads(value) if isinstance(value, str) else value
        json.dumps(parsed, allow_nan=False)
    except ValueError, RecursionError:
        return value
    return value if limits.excess(parsed) else parsed


@checked
def tool(
    target: Any = None,
    /,
    *,
    effect: Effect | None = None,
    name: str | None = None,
    repeatable: bool | None = None,
    affects: Amount | Callable[[dict[str, Any]], int] | None = None,
    cost_usd: Amount | Callable[[dict[str, Any]], float] | None = None,
    timeout: Amount | None = None,
    fallback: str | None = None,
    pre: Callable[[dict[str, Any]], Any] | None = None,
    post: Callable[[dict[str, Any], Any], Any] | None = None,
) -> Any:
    """Declare what a function or a LangChain tool does, so that the gate knows when to ask a person.

    A function's annotations and docstring describe it to the model. Once decorated, it stays an ordinary function.

    Args:
        target: The function or the LangChain tool. Leave it out to get a decorator.
        effect: `read_only`, `reversible` or `irreversible`. By default irreversible, so each call needs a person.
        name: What the model calls it, in place of the function's name.
        repeatable: Whether running it twice does no harm. By default only a read-only tool is.
        affects: How many things a call changes: a number, or a function of the arguments. By default, the length
            of the longest list among the arguments.
        cost_usd: What a call costs: a number, or a function of the arguments. It counts against `max_cost_usd`.
        timeout: The seconds that a call may take, in place of the environment's time-out.
        fallback: The name of a tool with the same arguments, to try when this one fails.
        pre: Called with the arguments before the tool runs. It returns `False`, or a reason, to fail the call.
        post: Called with the arguments and the result. It fails the call in the same way.

    Example:
        >>> from safla import Agent, Tools, tool
        >>> from safla.testing import ScriptedModel, word_embeddings
        >>> @tool(effect="read_only")
        ... def stock(item: str) -> int:
        ...     "How many of an item are in stock."
        ...     return 7
        >>> model = ScriptedModel([{"calls": [{"name": "stock", "args": {"item": "nails"}}]}, {"answer": "7"}])
        >>> with Agent(model=model, embeddings=word_embeddings, db="shop.db") as agent:
        ...     result = agent.run(Tools("How many nails have we?", tools=[stock]))
        >>> result.answer, result.tools
        ('7', {'stock': 1})
    """
    given = {
        "effect": effect,
        "name": name,
        "repeatable": repeatable,
        "affects": affects,
        "cost_usd": cost_usd,
        "timeout": timeout,
        "fallback": fallback,
        "pre": pre,
        "post": post,
    }
    options: dict[str, Any] = {option: value for option, value in given.items() if value is not None}
    if target is None:
        return partial(tool, **options)
    if not inspect.isfunction(target):
        return replace(as_tool(target), **options)
    setattr(target, OPTIONS, options)
    return target


def as_tool(thing: Any, **options: Any) -> Tool:
    """`options` apply only to a function, beside those that `tool` declared."""
    if isinstance(thing, Tool):
        return thing
    if hasattr(thing, "tool_call_schema"):
        return _from_langchain(thing)
    if not inspect.isroutine(thing):
        raise InputError(f"A {type(thing).__name__} is not a tool. Give a function or a LangChain tool.")
    return replace(_from_function(thing), **getattr(thing, OPTIONS, {}), **options)


def _from_langchain(source: Any) -> Tool:
    from langchain_core.utils.function_calling import convert_to_openai_tool

    spec = convert_to_openai_tool(source)["function"]
    async_only = hasattr(source, "func") and source.func is None
    invoke = source.ainvoke if async_only else source.invoke
    return Tool(spec["name"], spec.get("description", ""), spec["parameters"], lambda **args: invoke(args))


def _from_function(function: Any) -> Tool:
    try:
        schema = _untitled(TypeAdapter(function).json_schema())
        run = validate_call(function)
    except Exception as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"The arguments of the tool {function.__name__} must be JSON types: {cause}") from None
    name = re.sub(r"[^a-zA-Z0-9_-]", "", function.__name__)
    description = " ".join((inspect.getdoc(function) or "").split())
    return Tool(name, description, schema, run)


def _untitled(schema: dict[str, Any]) -> dict[str, Any]:
    """Pydantic's titles repeat the names, and would be paid for in every prompt."""
    if schema.get("type") != "object":
        raise TypeError("it must take them by name")
    for part in schema.get("properties", {}).values():
        part.pop("title", None)
    return schema
