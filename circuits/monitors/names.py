"""Tell when a policy's name for a tool or an argument may be a slip for the agent's."""

import re
from collections.abc import Collection, Iterable
from difflib import SequenceMatcher
from typing import Any

from circuits.monitors.rules import Finding, Rule

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W_A-Z]+")
_LONGEST = 200


def words(name: str) -> list[str]:
    """`getOrders`, `get_order` and `Get-Order` have the same."""
    return [word.lower().removesuffix("s") for word in _WORD.findall(name[:_LONGEST])]


def subject(name: str) -> str:
    """`order`, `order_id` and `orderId` have the same."""
    parts = words(name)
    return "".join(parts[:-1] if parts[1:] and parts[-1] in ("id", "no", "number") else parts)


def alike(one: str, other: str) -> bool:
    """They differ by case, a plural, a typing slip, or by added words such as a server's name."""
    ours, theirs = words(one), words(other)
    rests = ("".join(w for w in a if w not in b) for a, b in ((ours, theirs), (theirs, ours)))
    short, long = sorted(rests, key=len)
    if not short or sorted(short) == sorted(long):
        return bool(ours and theirs)
    shared = sum(block.size for block in SequenceMatcher(None, short, long).get_matching_blocks())
    return shared >= max(2, len(long) - 1) or shared >= 0.4 * (len(short) + len(long))


def tools_named(verifiers: Iterable[Any]) -> set[str]:
    return {tool for one in verifiers if isinstance(one, Rule) for tool in one.tools_named}


def misnamed(verifiers: Iterable[Any], tool: str, existing: Collection[str]) -> list[Finding]:
    """The rules that may have been meant for `tool`, and name one that is not known to exist."""
    rules = [one for one in verifiers if isinstance(one, Rule)]
    listed = {name for rule in rules for name in rule.tools_listed}
    return [
        Finding(
            rule.name,
            "undecided",
            detail=f"it names the tool {name!r}, which is not known to exist, and the agent has "
            f"{tool!r}: correct the name, or list both under the policy's `tools`",
        )
        for rule in rules
        if tool not in rule.tools_named
        for name in rule.tools_named
        if name not in existing and name not in listed and alike(name, tool)
    ]
