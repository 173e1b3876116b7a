"""Arithmetic and Boolean expressions: parse, print and evaluate exactly, without `eval`."""

import operator
import re
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction

from circuits.errors import CircuitsError

MAX_TOKENS = 400
MAX_DEPTH = 60
MAX_DIGITS = 100
MAX_BITS = 4096

Value = Fraction | bool


class ExpressionError(CircuitsError):
    """The text is not an expression, or the expression has no value."""


class ExpressionTooLargeError(ExpressionError):
    """An expression beyond the limits on size."""


@dataclass(frozen=True)
class Operation:
    """An operator with its one or two operands."""

    operator: str
    operands: tuple["Node", ...]


Node = Operation | Value

_TOKEN = re.compile(
    r"\s*([0-9]{1,3}(?:,[0-9]{3})+(?![0-9])(?:\.[0-9]+)?|[0-9]+(?:\.[0-9]+)?|\.[0-9]+"
    r"|true|false|and|xor|or|not|\*\*|&&?|\|\|?|[-+*/^()\[\]{}x×·⋅∗÷−–—¬∧∨]|!(?=\s*[(!tf])"
    r"|plus|minus|\\?times|divided by|\\cdot|\\div)"
)
_SPELLINGS = {
    **dict.fromkeys([*"x×·⋅∗", "times", r"\times", r"\cdot"], "*"),
    **dict.fromkeys([*"−–—", "minus"], "-"),
    **dict.fromkeys("[{", "("),
    **dict.fromkeys("]}", ")"),
    **dict.fromkeys("!¬", "not"),
    **dict.fromkeys(["&&", "&", "∧"], "and"),
    **dict.fromkeys(["||", "|", "∨"], "or"),
    **dict.fromkeys(["÷", "divided by", r"\div"], "/"),
    "plus": "+",
    "**": "^",
}
_BINDING = {"or": 1, "xor": 2, "and": 3, "+": 5, "-": 5, "*": 6, "/": 6, "^": 8}
_PREFIX_BINDING = {"not": 4, "-": 7, "+": 7}
_MIXED = "the expression mixes numbers and truth values"
_LOGIC = {"and": operator.and_, "or": operator.or_, "xor": operator.xor, "not": operator.not_}


def parse(text: str) -> Node:
    """Read an expression with the usual precedence. Nothing is computed."""
    parser = _Parser(_tokenise(text))
    node = parser.expression(0, 0)
    if parser.tokens:
        raise ExpressionError(f"unexpected {parser.tokens[-1]!r} in the expression")
    return node


def _tokenise(text: str) -> list[str]:
    text, tokens, position = text.strip().lower(), list[str](), 0
    while position < len(text):
        match = _TOKEN.match(text, position)
        if match is None:
            raise ExpressionError(f"cannot read {text[position : position + 20].strip()!r}")
        if len(tokens) == MAX_TOKENS or len(match[1]) > MAX_DIGITS:
            raise ExpressionTooLargeError(
                f"the expression is too long: the limits are {MAX_TOKENS} symbols "
                f"and {MAX_DIGITS} digits a number"
            )
        tokens.append(_SPELLINGS.get(match[1], match[1]))
        position = match.end()
    return tokens


class _Parser:
    """Precedence climbing over a stack of tokens."""

    def __init__(self, tokens: list[str]) -> None:
        self.tokens = tokens[::-1]

    def expression(self, floor: int, depth: int) -> Node:
        if depth > MAX_DEPTH:
            raise ExpressionTooLargeError(f"the expression is nested more than {MAX_DEPTH} deep")
        left = self.operand(depth)
        while self.tokens:
            implied = self.tokens[-1] == "("  # 2(3 + 4)
            symbol = "*" if implied else self.tokens[-1]
            if _BINDING.get(symbol, 0) <= floor:
                break
            if not implied:
                self.tokens.pop()
            right = self.expression(_BINDING[symbol] - (symbol == "^"), depth + 1)
            if symbol == "^" and _has_power(right):
                raise ExpressionTooLargeError("a tower of powers is too large to work out")
            left = Operation(symbol, (left, right))
        return left

    def operand(self, depth: int) -> Node:
        if not self.tokens:
            raise ExpressionError("the expression ends too early")
        token = self.tokens.pop()
        if token == "(":
            inner = self.expression(0, depth + 1)
            if not self.tokens or self.tokens.pop() != ")":
                raise ExpressionError("a bracket is not closed")
            return inner
        if token in _PREFIX_BINDING:
            return _prefixed(token, self.expression(_PREFIX_BINDING[token], depth + 1))
        if token in ("true", "false"):
            return token == "true"
        if token[-1].isdigit():
            return Fraction(token.replace(",", ""))
        raise ExpressionError(f"unexpected {token!r} in the expression")


def _prefixed(symbol: str, operand: Node) -> Node:
    if symbol == "+":
        return operand
    if symbol == "-" and isinstance(operand, Fraction) and operand >= 0:
        return -operand
    return Operation(symbol, (operand,))


def operations(node: Node) -> list[Operation]:
    """Every operation, in the order that a person works them: innermost and leftmost first."""
    if not isinstance(node, Operation):
        return []
    return [*(inner for operand in node.operands for inner in operations(operand)), node]


def _has_power(node: Node) -> bool:
    return any(inner.operator == "^" for inner in operations(node))


def is_boolean(node: Node) -> bool:
    """Whether the expression stands for a truth value."""
    return node.operator in _LOGIC if isinstance(node, Operation) else isinstance(node, bool)


def check_types(node: Node) -> None:
    """Refuse a mixture of numbers and truth values. Nothing is computed."""
    for operation in operations(node):
        if any(is_boolean(operand) != is_boolean(operation) for operand in operation.operands):
            raise ExpressionError(_MIXED)


def render(node: Node) -> str:
    """Print with single spaces and with brackets round every inner operation."""
    if isinstance(node, bool):
        return str(node)
    if isinstance(node, Fraction):
        return _render_number(node)
    parts = [f"({render(x)})" if _needs_brackets(x, node) else render(x) for x in node.operands]
    if len(parts) == 2:
        return f"{parts[0]} {node.operator} {parts[1]}"
    return f"not {parts[0]}" if node.operator == "not" else f"-{parts[0]}"


def _needs_brackets(operand: Node, parent: Operation) -> bool:
    if isinstance(operand, Operation):
        return True
    if "/" in render(operand):
        return True
    return operand < 0 and (parent.operator == "^" or len(parent.operands) == 1)


def _render_number(number: Fraction) -> str:
    for places in range(MAX_DIGITS):
        scaled = number * 10**places
        if scaled.denominator == 1:
            return format(Decimal(f"{scaled.numerator}e-{places}"), "f")
    return str(number)


def evaluate(node: Node) -> Value:
    """The exact value."""
    if not isinstance(node, Operation):
        return node
    values = [evaluate(operand) for operand in node.operands]
    if any(isinstance(value, bool) != (node.operator in _LOGIC) for value in values):
        raise ExpressionError(_MIXED)
    apply: Callable[..., Value] = _LOGIC.get(node.operator) or _ARITHMETIC[node.operator]  # type: ignore[assignment]
    try:
        return -values[0] if node.operator == "-" and len(values) == 1 else apply(*values)  # type: ignore[return-value]
    except ZeroDivisionError:
        raise ExpressionError("the expression divides by zero") from None


def _power(base: Fraction, exponent: Fraction) -> Fraction:
    if exponent.denominator != 1:
        raise ExpressionError("only whole powers have an exact value")
    if max(abs(base.numerator), base.denominator).bit_length() * abs(exponent) > MAX_BITS:
        raise ExpressionTooLargeError("the power is too large to work out")
    return base**exponent.numerator


_ARITHMETIC: dict[str, Callable[..., Value]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "^": _power,
}
