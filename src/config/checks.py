"""Goals and constraints written as expressions, such as `value >= 100`. They are interpreted here, never run."""

import ast
import math
import operator
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any

from safla.errors import InputError

MAX_LENGTH = 1000
MAX_DEPTH = 30

_WORDS = {"true": True, "false": False, "null": None}
_FUNCTIONS = ("abs", "len", "min", "max")
_Operators = dict[type[ast.AST], Callable[[Any, Any], Any]]
_ARITHMETIC: _Operators = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Mod: operator.mod,
}
_COMPARISONS: _Operators = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}

# The kinds of value, as errors name them.
_TRUTH = "true or false"
_NUMBER = "a number"
_TEXT = "text"
_LIST = "a list"
_OBJECT = "an object"
_NULL = "null"


class MissingFact(InputError):
    """A check uses a name, key or position that the facts lack."""


class Check:
    """An expression over named facts that is either true or false."""

    def __init__(self, source: str) -> None:
        if not isinstance(source, str) or not source.strip():
            raise InputError(f"The check {source!r} is not an expression. Write one as text, such as 'value >= 100'.")
        self.source = source.strip()
        if len(self.source) > MAX_LENGTH:
            raise self._error(f"is longer than {MAX_LENGTH} characters. Split it into several checks")
        try:
            # The brackets let a check run over several lines.
            self._tree = ast.parse(f"({self.source}\n)" if "\n" in self.source else self.source, mode="eval").body
        except SyntaxError, ValueError, RecursionError, MemoryError:
            raise self._error(
                "cannot be read. Write it like 'value >= 100 and status == \"ok\"', with ==, and, or, not"
            ) from None
        self.names: frozenset[str] = frozenset(self._vet(self._tree, 1))
        if _never_a_truth(self._tree):
            raise self._error("is never true or false. Write a comparison, such as 'value >= 1000'")

    def __repr__(self) -> str:
        return f"Check({self.source!r})"

    def holds(self, facts: Mapping[str, Any]) -> bool:
        """Whether the check is true of `facts`. `and` and `or` stop early, so one side can guard the other."""
        try:
            return bool(self._typed(self._tree, facts, _TRUTH))
        except ZeroDivisionError:
            raise self._error("divides by zero. Guard the division, as in 'n != 0 and total / n > 1'") from None
        except OverflowError:
            raise self._error("meets a number too large to work with. Scale the facts down") from None

    def _error(self, problem: str, kind: type[InputError] = InputError) -> InputError:
        return kind(f"The check {_short(self.source)!r} {problem}.")

    def _vet(self, node: ast.expr, depth: int) -> set[str]:
        """Refuse all that is not listed here, and return the names used."""
        if depth > MAX_DEPTH:
            raise self._error(f"is nested more than {MAX_DEPTH} deep. Split it into several checks")
        parts: list[ast.expr]
        match node:
            case ast.Constant(value=None | int() | float() | str()):
                return set()
            case ast.Name(id=name):
                return {name} - _WORDS.keys()
            case ast.Attribute(value=inner, attr=key) if not key.startswith("__"):
                parts = [inner]
            case ast.Subscript(value=inner, slice=index) if _key(index) is not None:
                parts = [inner]
            case ast.UnaryOp(op=ast.Not() | ast.USub() | ast.UAdd(), operand=inner):
                parts = [inner]
            case ast.List(elts=parts) | ast.Tuple(elts=parts) | ast.BoolOp(values=parts):
                pass
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _ARITHMETIC:
                parts = [left, right]
                if any(isinstance(part, ast.List | ast.Tuple) or isinstance(_key(part), str) for part in parts):
                    raise self._error("does arithmetic on text or a list. Use + - * / % on numbers only")
            case ast.Compare(left=left, ops=ops, comparators=others):
                if any(isinstance(op, ast.Is | ast.IsNot) for op in ops):
                    raise self._error("uses 'is'. Write == or != instead")
                parts = [left, *others]
            case ast.Call(func=ast.Name(id=name), args=parts, keywords=[]) if name in _FUNCTIONS:
                if not parts or (name in ("abs", "len") and len(parts) > 1):
                    raise self._error(f"gives {name}() {len(parts)} arguments. Give it one")
            case _:
                raise self._error(
                    "uses something that checks do not allow. Use comparisons, and, or, not, + - * / %, "
                    "names, a.b, a[0], a['b'], abs, len, min and max"
                )
        return set().union(*(self._vet(part, depth + 1) for part in parts))

    def _typed(self, node: ast.expr, facts: Mapping[str, Any], *kinds: str) -> Any:
        """The node's value, which must be of one of these kinds."""
        value = self._value(node, facts)
        if _kind(value) not in kinds:
            raise self._error(
                f"needs {' or '.join(kinds)} for {_show(node)}, which is {_kind(value)}. Change the check or the fact"
            )
        return value

    def _value(self, node: ast.expr, facts: Mapping[str, Any]) -> Any:
        match node:
            case ast.Constant(value=value):
                return value
            case ast.Name(id=name):
                return _WORDS[name] if name in _WORDS else self._look_up(facts, name, node)
            case ast.Attribute(value=inner, attr=key):
                return self._look_up(self._typed(inner, facts, _OBJECT), key, node)
            case ast.Subscript(value=inner, slice=index):
                kinds = (_OBJECT,) if isinstance(_key(index), str) else (_LIST, _OBJECT)
                return self._look_up(self._typed(inner, facts, *kinds), _key(index), node)
            case ast.List(elts=items) | ast.Tuple(elts=items):
                return [self._value(item, facts) for item in items]
            case ast.UnaryOp(op=ast.Not(), operand=inner):
                return not self._typed(inner, facts, _TRUTH)
            case ast.UnaryOp(op=ast.USub(), operand=inner):
                return -self._typed(inner, facts, _NUMBER)
            case ast.UnaryOp(op=ast.UAdd(), operand=inner):
                return self._typed(inner, facts, _NUMBER)
            case ast.BoolOp(op=ast.And(), values=parts):
                return all(self._typed(part, facts, _TRUTH) for part in parts)
            case ast.BoolOp(op=ast.Or(), values=parts):
                return any(self._typed(part, facts, _TRUTH) for part in parts)
            case ast.BinOp(left=left, op=op, right=right):
                return _ARITHMETIC[type(op)](self._typed(left, facts, _NUMBER), self._typed(right, facts, _NUMBER))
            case ast.Compare():
                return self._chain_holds(node, facts)
            case ast.Call(func=ast.Name(id=name), args=arguments):
                return self._call(name, arguments, facts)
        raise AssertionError(f"{ast.dump(node)} passed _vet but has no meaning")

    def _look_up(self, holder: Any, key: Any, node: ast.expr) -> Any:
        if isinstance(holder, Mapping):
            if key in holder:
                return _plain(holder[key])
            owner = "The facts" if isinstance(node, ast.Name) else "The keys"
            keys = _short(", ".join(map(str, holder)), 300) or "none"
            advice = f"{owner} are: {keys}"
        elif -len(holder) <= key < len(holder):
            return _plain(holder[key])
        else:
            advice = f"The list has {len(holder)} items: test len() first"
        raise self._error(f"uses {_show(node)}, which is missing. {advice}", MissingFact)

    def _chain_holds(self, node: ast.Compare, facts: Mapping[str, Any]) -> bool:
        """Whether each comparison in a chain such as `0 < value <= 100` holds."""
        left = self._value(node.left, facts)
        for comparison, operand in zip(node.ops, node.comparators, strict=True):
            right = self._value(operand, facts)
            if not self._compare(comparison, left, right, node):
                return False
            left = right
        return True

    def _compare(self, comparison: ast.cmpop, left: Any, right: Any, node: ast.expr) -> bool:
        kinds = {_kind(left), _kind(right)}
        match comparison:
            case ast.In():
                return self._is_in(left, right, node)
            case ast.NotIn():
                return not self._is_in(left, right, node)
            case ast.Eq() | ast.NotEq():
                comparable = len(kinds) == 1 or _NULL in kinds
            case _:
                comparable = kinds in ({_NUMBER}, {_TEXT})
        if not comparable:
            raise self._mismatch(_kind(left), _kind(right), node)
        return bool(_COMPARISONS[type(comparison)](left, right))

    def _is_in(self, value: Any, holder: Any, node: ast.expr) -> bool:
        kind = _kind(value)
        if kind == _kind(holder) == _TEXT:
            return value in holder
        if _kind(holder) not in (_LIST, _OBJECT):
            raise self._mismatch(kind, _kind(holder), node)
        items = [_plain(item) for item in holder]
        alike = [item for item in items if _kind(item) == kind]
        # Were "5" merely not in [5], a constraint written with `not in` would pass without notice.
        if not alike and value is not None and any(item is not None for item in items):
            raise self._mismatch(kind, f"items that are {_kind(items[0])}", node)
        return value in alike

    def _mismatch(self, left_kind: str, right_kind: str, node: ast.expr) -> InputError:
        return self._error(
            f"cannot compare {left_kind} with {right_kind} in {_show(node)}. Change the check or the fact"
        )

    def _call(self, name: str, arguments: list[ast.expr], facts: Mapping[str, Any]) -> Any:
        if name == "abs":
            return abs(self._typed(arguments[0], facts, _NUMBER))
        if name == "len":
            return len(self._typed(arguments[0], facts, _TEXT, _LIST, _OBJECT))
        if len(arguments) == 1:
            items = [_plain(item) for item in self._typed(arguments[0], facts, _LIST)]
        else:
            items = [self._value(argument, facts) for argument in arguments]
        if {_kind(item) for item in items} not in ({_NUMBER}, {_TEXT}):
            raise self._error(f"takes {name}() of an empty or mixed list. Give it only numbers, and test len() first")
        return min(items) if name == "min" else max(items)


def _never_a_truth(node: ast.expr) -> bool:
    match node:
        case ast.Constant(value=value):
            return not isinstance(value, bool)
        case ast.UnaryOp(op=op):
            return not isinstance(op, ast.Not)
    return isinstance(node, ast.BinOp | ast.Call | ast.List | ast.Tuple)


def _key(node: ast.expr) -> str | int | None:
    """The text or whole number that a node spells out, if it does."""
    match node:
        case ast.Constant(value=str() | int() as key) if not isinstance(key, bool):
            return key
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() as position)):
            return -position
    return None


def _plain(value: Any) -> Any:
    """Facts often come from NumPy or a database, whose numbers are not Python's own."""
    if isinstance(value, Decimal):
        return float(value)
    return value.tolist() if hasattr(value, "tolist") else value


def _kind(value: Any) -> str:
    match value:
        case None:
            return _NULL
        case bool():
            return _TRUTH
        case float() if math.isnan(value):
            # Every comparison with NaN is false, so `not cost > 10` would hold.
            return "NaN"
        case int() | float():
            return _NUMBER
        case str():
            return _TEXT
        case list() | tuple():
            return _LIST
        case Mapping():
            return _OBJECT
    return f"a {type(value).__name__}"


def _short(text: str, limit: int = 80) -> str:
    line = " ".join(text.split())
    return line if len(line) <= limit else line[: limit - 3] + "..."


def _show(node: ast.expr) -> str:
    return f"`{_short(ast.unparse(node))}`"
