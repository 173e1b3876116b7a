"""The conditions of a policy file, such as `args.amount <= state.orders[args.order].paid`.

A condition is parsed into a tree of paths, values, sums and comparisons, and that tree is walked
here. It is never compiled or run. A missing value or a wrong type leaves it undecided, never true.
"""

import ast
import math
import operator
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from fractions import Fraction
from functools import partial
from typing import Any

from circuits.monitors.calls import Call
from circuits.monitors.names import subject, words
from circuits.monitors.rules import Situation, Undecided

_LONGEST, _DEEPEST = 500, 32
_WORDS = {"true": True, "false": False, "null": None}
_ARITHMETIC: dict[type, Any] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul,
}  # fmt: skip
_ORDERS: dict[type, Any] = {
    ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge,
}  # fmt: skip
_ALLOWED = (
    *(ast.Name, ast.Attribute, ast.Subscript, ast.Load, ast.Constant, ast.List),
    *(ast.BoolOp, ast.And, ast.Or, ast.UnaryOp, ast.Not, ast.USub, ast.BinOp, *_ARITHMETIC),
    *(ast.Compare, ast.Eq, ast.NotEq, ast.In, ast.NotIn, *_ORDERS),
)


@dataclass(frozen=True, kw_only=True)
class Tied(Situation):
    """With the arguments by which a policy says that two calls concern one thing."""

    same: Mapping[str, set[str]]
    """By the earlier call's tool."""
    per: frozenset[str]


class Expression:
    """Raises `ValueError` for anything outside the little language."""

    def __init__(self, text: str) -> None:
        self.text = " ".join(text.strip().splitlines())
        if len(self.text) > _LONGEST:
            raise ValueError(f"a condition has at most {_LONGEST} characters")
        try:
            with warnings.catch_warnings(action="ignore"):
                self._tree = ast.parse(self.text, mode="eval").body
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            raise ValueError(f"cannot read the condition {self.text!r}") from None
        _refuse_the_rest(self._tree, self._tree, 0)

    def holds(self, situation: Situation) -> bool:
        return _truth(self._tree, situation)

    def number(self, situation: Situation) -> Fraction:
        return exact(_value(self._tree, situation), self.text)


def _refuse_the_rest(node: ast.AST, shown: ast.expr, depth: int) -> None:
    shown = node if isinstance(node, ast.expr) else shown
    if depth > _DEEPEST:
        raise ValueError("the condition is nested too deeply")
    if isinstance(node, ast.Name) and node.id not in ("args", "state", "results", *_WORDS):
        raise ValueError(
            f"{node.id!r} is unknown: a path begins with args, state or results, "
            "and text needs quotes"
        )
    if not isinstance(node, _ALLOWED) or (isinstance(node, ast.Constant) and not _kind(node.value)):
        raise ValueError(f"a condition cannot hold {ast.unparse(shown)!r}")
    for child in ast.iter_child_nodes(node):
        _refuse_the_rest(child, shown, depth + 1)


def _kind(value: object) -> str:
    """JSON's name for its type, or nothing."""
    if isinstance(value, float) and not math.isfinite(value):
        return ""
    if type(value) in (int, float, Fraction):
        return "number"
    names = {bool: "boolean", str: "string", list: "array", dict: "object", type(None): "null"}
    return names.get(type(value), "")


def exact(value: Any, name: str) -> Fraction:
    """As it is written, so that 0.1 + 0.2 is 0.3."""
    if _kind(value) != "number":
        raise Undecided(f"{name} is not a number")
    return Fraction(repr(value)) if isinstance(value, float) else Fraction(value)


def equal(left: Any, right: Any) -> bool:
    """A tool may take "7" for 7, so values of two types are neither the same nor different."""
    if left is None or right is None:
        return left is right
    if (kind := _kind(left)) != _kind(right):
        raise Undecided(f"cannot compare the types {kind} and {_kind(right)}")
    return exact(left, "") == exact(right, "") if kind == "number" else left == right


def some(tests: Iterable[Callable[[], bool]], outcome: bool = True) -> bool:
    """Whether any test has the outcome. An undecided one matters only if no other has."""
    doubt = None
    for test in tests:
        try:
            if test() is outcome:
                return True
        except Undecided as reason:
            doubt = doubt or reason
    if doubt:
        raise doubt
    return False


def every(tests: Iterable[Callable[[], bool]]) -> bool:
    return not some(tests, False)


def arguments_of(call: Call | None) -> dict[str, Any]:
    if call is None or call.arguments is None:
        raise Undecided("a call's arguments could not be read")
    return call.arguments


def _truth(node: ast.expr, situation: Situation) -> bool:
    if not isinstance(value := _value(node, situation), bool):
        raise Undecided(f"{ast.unparse(node)} is neither true nor false")
    return value


def _number(node: ast.expr, situation: Situation) -> Fraction:
    return exact(_value(node, situation), ast.unparse(node))


def _value(node: ast.expr, situation: Situation) -> Any:
    match node:
        case ast.Constant(value):
            return value
        case ast.List(items):
            return [_value(item, situation) for item in items]
        case ast.Name(name):
            return _named(name, situation)
        case ast.Attribute(parent, key):
            return _member(parent, key, situation)
        case ast.Subscript(parent, index):
            return _member(parent, _value(index, situation), situation)
        case ast.UnaryOp(ast.Not(), operand):
            return not _truth(operand, situation)
        case ast.UnaryOp(_, operand):
            return -_number(operand, situation)
        case ast.BinOp(left, sign, right):
            return _ARITHMETIC[type(sign)](_number(left, situation), _number(right, situation))
        case ast.BoolOp(word, parts):
            tests = (partial(_truth, part, situation) for part in parts)
            return every(tests) if isinstance(word, ast.And) else some(tests)
        case ast.Compare(first, signs, others):
            links = zip([first, *others], signs, others, strict=False)
            return every(partial(_compare, *link, situation) for link in links)
    raise TypeError(f"a condition cannot hold {ast.unparse(node)}")


def _named(name: str, situation: Situation) -> Any:
    if name == "args":
        return arguments_of(situation.call)
    if name == "results":
        raise Undecided("results needs a tool's name after it")
    if name == "state" and situation.state is None:
        raise Undecided("the state is not known")
    if name == "state" and situation.alongside:
        raise Undecided("another call in the same message may have changed the state")
    return situation.state if name == "state" else _WORDS[name]


def _key(value: Any) -> Any:
    """The keys of JSON are text, and an id is often a number."""
    whole = _kind(value) == "number" and value == int(value)
    return str(int(value)) if whole else value


def _member(parent: ast.expr, key: Any, situation: Situation) -> Any:
    if isinstance(parent, ast.Name) and parent.id == "results":
        return _latest_result(key, situation)
    container, name = _value(parent, situation), _key(key)
    if isinstance(container, dict) and isinstance(name, str) and name in container:
        return container[name]
    places = range(-len(container), len(container)) if isinstance(container, list) else ()
    if _kind(key) == "number" and key == int(key) and int(key) in places:
        return container[int(key)]
    raise Undecided(f"{ast.unparse(parent)} has no {name!r:.60}")


def _latest_result(tool: object, situation: Situation) -> Any:
    """Of the last call of the tool that concerns the same thing as this call."""
    for call in reversed(situation.earlier):
        if call.tool == tool and _concerns(call, situation):
            if call.outcome == "done" or (call.outcome == "unclear" and call.result is False):
                return call.result
            raise Undecided(f"the last {tool} for these arguments is not known to have succeeded")
    raise Undecided(f"there is no result of {tool} for these arguments")


def _concerns(earlier: Call, situation: Situation) -> bool:
    """An argument that only the earlier call has could be what says which thing it concerns."""
    ours, theirs = arguments_of(situation.call), arguments_of(earlier)
    pairs = {name: own for name in theirs if (own := _counterpart(name, ours))}
    if not every(partial(equal, theirs[name], ours[own]) for name, own in pairs.items()):
        return False
    same, per = set[str](), set[str]()
    if isinstance(situation, Tied):
        same, per = ours.keys() & situation.same.get(earlier.tool, ()), ours.keys() & situation.per
    loose = [n for n, v in theirs.items() if n not in pairs and _kind(v) not in ("boolean", "null")]
    if (ties := same | per) and ties <= {*pairs.values()}:
        loose = [name for name in loose if (words(name) == ["id"] if same else _is_id(name))]
    if loose or (theirs and ours and not pairs):
        raise Undecided(
            f"{earlier.tool} has the argument {(loose or [*theirs])[0]} and this call has not, so "
            "it may concern another thing: name what ties them in `after: {tool, same}`"
        )
    told = earlier.result if isinstance(earlier.result, dict) else {}
    named = {n: own for n in told if (own := _counterpart(n, ours)) in ties or _is_id(own)}
    return all(str(_key(told[name])) == str(_key(ours[own])) for name, own in named.items())


def _counterpart(name: str, arguments: dict[str, Any]) -> str:
    same = (own for own in arguments if subject(own) == subject(name))
    return name if name in arguments else next(same, "")


def _is_id(name: str) -> bool:
    return words(name)[-1:] == ["id"]


def _compare(first: ast.expr, sign: ast.cmpop, second: ast.expr, situation: Situation) -> bool:
    left, right = _value(first, situation), _value(second, situation)
    if isinstance(sign, ast.Eq | ast.NotEq):
        return equal(left, right) == isinstance(sign, ast.Eq)
    if isinstance(sign, ast.In | ast.NotIn):
        return _contains(right, left) == isinstance(sign, ast.In)
    if isinstance(left, str) and isinstance(right, str):
        return _in_time(_ORDERS[type(sign)], left, right)
    return _ORDERS[type(sign)](exact(left, ast.unparse(first)), exact(right, ast.unparse(second)))


def _in_time(order: Callable[[datetime, datetime], bool], left: str, right: str) -> bool:
    """Other text has no order: by the alphabet, "1000" would be less than "900"."""
    try:
        return order(datetime.fromisoformat(left), datetime.fromisoformat(right))
    except (ValueError, TypeError):
        raise Undecided(
            f"cannot order {left!r:.40} and {right!r:.40}: text must be ISO dates, "
            "both with a time zone or both without"
        ) from None


def _contains(container: Any, item: Any) -> bool:
    if isinstance(container, list):
        return some(partial(equal, item, member) for member in container)
    key = _key(item) if isinstance(container, dict) else item
    if isinstance(container, dict | str) and isinstance(key, str):
        return key in container
    raise Undecided(f"cannot look for the type {_kind(item)} in the type {_kind(container)}")
