"""What is true of each position of a solution, as phrases from which a feature's label is built.

A fact is a template and a value. Each position has at most one value for a template, so where it
has both a token and that token's kind, the second template ends in a space.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import takewhile
from operator import eq

from circuits.data.tasks.next_lines import operations_in
from circuits.text import quoted, token_kind

Fact = tuple[str, str]

_VALUE = re.compile(r"(?<![\d)])-?\d+|True|False")
_OPERATOR = re.compile(r"(?<= )[-+*/](?= )|\b(?:and|or|not)\b")
_SYMBOL = re.compile(r"-?\d+|\w+|\S")


def facts_of(task: str, tokens: Sequence[str], problem: int) -> Iterator[dict[str, str]]:
    """By template, for each token but the last. The first `problem` tokens are the problem's."""
    above, line, steps = "", "", -1
    for at, token in enumerate(tokens[:-1]):
        line += token
        if "\n" in token and at >= problem - 1:
            above, line, steps = line.strip().removeprefix("=").strip(), "", steps + 1
        part = (
            "the problem"
            if steps < 0
            else "the answer line"
            if line.startswith("Answer")
            else "a step"
        )
        facts = {"in {}": part, "in the {} task": task}
        if steps >= 0:
            facts["in the {} step"] = ("first", "second", "third or a later")[min(steps, 2)]
        for name, near in (("on {}", 0), ("before {}", 1), ("after {}", -1)):
            if at + near >= 0:
                facts |= {
                    name: quoted(tokens[at + near]),
                    f"{name} ": token_kind(tokens[at + near]),
                }
        facts["at bracket depth {}"] = str(max(line.count("(") - line.count(")"), 0))
        if operators := _OPERATOR.findall(line):
            facts["with {} as the last operator"] = quoted(operators[-1])
        if values := _VALUE.findall(line):
            facts["with {} as the last value"] = values[-1]
            facts["when the last value is {}"] = _size(values[-1])
        if steps >= 0:
            facts |= _against(above, line) if task != "word" and line[:1] in "=A" else _within(line)
        yield facts


def _against(above: str, line: str) -> dict[str, str]:
    """For a step that copies the line above, and works out one of its operations."""
    written = line.removeprefix("=").removeprefix("Answer").removeprefix(":").lstrip()
    shared, count = sum(takewhile(bool, map(eq, above, written))), len(_OPERATOR.findall(above))
    facts = {"{} the line above": "while copying" if shared == len(written) else "after leaving"}
    facts["with {} in the line above"] = (
        "no operator",
        "one operator",
        "two operators",
        "many operators",
    )[min(count, 3)]
    if shared == len(written):
        rest = _SYMBOL.search(above, shared)
        facts["where the line above goes on with {}"] = quoted(rest[0] if rest else "")
        facts["where the line above goes on with {} "] = token_kind(rest[0] if rest else "")
    for start, operation, result in operations_in(above):
        if start + len(operation) > shared:
            place = (
                "just before"
                if len(written) <= start
                else "in"
                if len(written) < start + len(result)
                else "past"
            )
            near = {"{} the result": "well before" if len(written) < start - 1 else place}
            return facts | near | _operation(operation, result)
    return facts


def _within(line: str) -> dict[str, str]:
    """For a step that holds its own equation."""
    found = list(operations_in(line.replace("$", "")))
    place = "result" if "=" in line else "calculation" if ":" in line else "words"
    return {"in a step's {}": place} | (_operation(*found[-1][1:]) if found else {})


def _operation(operation: str, result: str) -> dict[str, str]:
    values = _VALUE.findall(operation)
    facts = {
        "when the operation is {}": quoted(_OPERATOR.findall(operation)[-1]),
        "when the result is {}": result,
        "when the result is {} ": _size(result),
        "when the first operand is {}": values[0],
        "when the first operand is {} ": _size(values[0]),
        "when the last operand is {}": values[-1],
        "when the last operand is {} ": _size(values[-1]),
    }
    return facts | ({"when the result ends in {}": result[-1]} if result[-1].isdigit() else {})


def _size(value: str) -> str:
    if not value[-1].isdigit():
        return "a truth value"
    return "negative" if value[0] == "-" else "one digit" if len(value) == 1 else "10 or more"
