"""Arithmetic that is parsed, and never run as Python."""

import ast
import math
import operator
import re
from collections.abc import Callable
from typing import Any

from safla.tools.definition import ToolError

MAX_LENGTH = 2000
MAX_BITS = 4000
MAX_EXACT_POWER = 200
_SYMBOLS = str.maketrans({"×": "*", "÷": "/", "−": "-", "^": "**", "$": None})
# A percent sign before a number or a bracket is the remainder operator.
_PERCENTAGE = re.compile(r"(\d+(?:\.\d+)?)%(?!\s*[\d(])")


def _power(base: Any, exponent: Any) -> Any:
    """A small whole exponent gives an exact result. A large one could take hours, so it goes through floats."""
    if type(exponent) is int and 0 <= exponent <= MAX_EXACT_POWER:
        return base**exponent
    return math.pow(base, exponent)


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(math, name) for name in ("sqrt", "exp", "log", "log10", "log2", "floor", "ceil", "sin", "cos")},
    "ln": math.log,
    "tan": math.tan,
    "pow": math.pow,
    "abs": abs,
    "min": min,
    "max": max,
    "round": lambda value, digits=0: round(float(value), digits),
}
_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Pow: _power,
}


def calculator(expression: str) -> str:
    """Work out arithmetic: numbers, + - * / ^, brackets, sqrt, exp, log, abs, round, min and max."""
    if len(expression) > MAX_LENGTH:
        raise ToolError(f"The expression is over {MAX_LENGTH} characters.")
    source = _ungrouped(expression.strip().translate(_SYMBOLS))
    source = _PERCENTAGE.sub(r"(\1/100)", source)
    try:
        value = _value(ast.parse(source, mode="eval").body)
        return str(value) if isinstance(value, int) else f"{value:.12g}"
    except SyntaxError, RecursionError, MemoryError:
        raise ToolError("That is not an expression. Give numbers and operators only.") from None
    except (ArithmeticError, ValueError, TypeError) as error:
        raise ToolError(f"It cannot be worked out: {error}.") from None


def _ungrouped(source: str) -> str:
    """A comma groups thousands, unless a function could be taking it to part its arguments."""
    if re.search(r"\b(min|max|round|pow|log)\b", source):
        return source
    return re.sub(r"(?<=\d),(?=\d{3}\b)", "", source)


def _value(node: ast.AST) -> Any:
    match node:
        case ast.Constant(value=int() | float() as number):
            value = number
        case ast.Name(id="pi" | "e" as name):
            value = getattr(math, name)
        case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
            value = _OPERATORS[type(op)](_value(operand))
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            value = _OPERATORS[type(op)](_value(left), _value(right))
        case ast.Call(ast.Name(name), arguments, []) if name in _FUNCTIONS:
            value = _FUNCTIONS[name](*map(_value, arguments))
        case _:
            raise ToolError(f"`{ast.unparse(node)[:60]}` is not arithmetic. Give numbers and operators only.")
    if _too_large(value):
        raise OverflowError("a number is too large")
    return value


def _too_large(number: Any) -> bool:
    if isinstance(number, int):
        return number.bit_length() > MAX_BITS
    return not math.isfinite(number)
