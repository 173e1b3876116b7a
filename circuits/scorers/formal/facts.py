"""What earlier lines say about variables, and what a new line claims in that light."""

from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import takewhile

from circuits.scorers.formal.algebra import LinearSystem, Polynomial, degree, difference, is_linear
from circuits.scorers.formal.claims import (
    Apply,
    Claim,
    Number,
    Term,
    Variable,
    apply,
    rewrite,
    variables,
    walk,
)

_MOST_FACTS = 24


@dataclass(frozen=True)
class Fact:
    """An equation or inequality. Only linear ones are kept."""

    left: Term
    relation: str
    right: Term
    doubt: str = ""

    @property
    def term(self) -> Term:
        return apply(self.relation, self.left, self.right)

    @property
    def gap(self) -> Polynomial:
        return difference(self.left, self.right) or {}

    @property
    def is_upper(self) -> bool:
        """Of an inequality: whether it bounds its last variable from above."""
        gap = self.gap
        return (gap.get(max(gap, default=()), 0) > 0) == (self.relation in "<≤")

    @property
    def is_linear(self) -> bool:
        """Whether the back ends' linear arithmetic reads it as it stands."""
        return _is_plainly_linear(self.term, self.left, self.right)


@dataclass(frozen=True)
class Facts:
    """Where two disagree the newer holds, so a slip is not blamed on the lines after it."""

    newest_first: tuple[Fact, ...] = ()

    def including(self, fact: Fact) -> "Facts":
        if not (fact.is_linear and degree(fact.gap)):
            return self
        return Facts((fact, *self.newest_first[: _MOST_FACTS - 1]))

    def without(self, names: list[str]) -> "Facts":
        """Forget these variables, and all that was tied to them."""
        related = self._related(names)
        return Facts(tuple(fact for fact in self.newest_first if fact not in related))

    def settle(self, claim: Claim, left: Term, right: Term) -> Claim | None:
        """The claim with its premises, if the equations so far fix the gap between its sides."""
        system, used = LinearSystem(), list[Fact]()
        pending = [fact for fact in self._related(variables(left, right)) if fact.relation == "="]
        gap = difference(left, right) if _is_plainly_linear(claim.formula, left, right) else None
        while not _is_fixed(system, gap, claim):
            if not pending:
                return None
            fact = pending.pop(0)
            used += [fact] if system.add(fact.gap) else []
        doubt = claim.doubt or next((fact.doubt for fact in used if fact.doubt), "")
        if gap is not None:
            return replace(claim, premises=tuple(fact.term for fact in used), doubt=doubt)
        formula, subject = (
            _substituted(term, system) for term in (claim.formula, claim.subject or left)
        )
        return replace(claim, formula=formula, subject=subject, doubt=doubt)

    def rearranged(self, fact: Fact) -> Fact | None:
        """Of the inequalities just before, the newest that bounds the same thing.

        One that bounds it on the same side comes first, as a double inequality has both sides.
        """
        system = LinearSystem()
        system.add(fact.gap)
        recent = takewhile(lambda known: known.relation != "=", self.newest_first)
        alike = list(takewhile(lambda known: not degree(system.reduce(known.gap)), recent))
        same_side = [known for known in alike if known.is_upper == fact.is_upper]
        return next(iter(same_side or alike), None)

    def _related(self, names: list[str]) -> list[Fact]:
        held = [set(variables(fact.left, fact.right)) for fact in self.newest_first]
        reached, before = set(names), set[str]()
        while reached != before:
            before, reached = reached, reached.union(*(group for group in held if group & reached))
        return [
            fact for fact, group in zip(self.newest_first, held, strict=True) if group & reached
        ]


def _is_plainly_linear(formula: Term, left: Term, right: Term) -> bool:
    parts = [part for part in walk(formula) if isinstance(part, Apply) and variables(part)]
    curved = any(
        part.operator in ("abs", "floor", "^")
        or (part.operator == "*" and all(map(variables, part.operands)))
        or (part.operator == "/" and variables(part.operands[1]))
        for part in parts
    )
    return not curved and is_linear(left) and is_linear(right)


def _is_fixed(system: LinearSystem, gap: Polynomial | None, claim: Claim) -> bool:
    if gap is not None:
        return not degree(system.reduce(gap))
    return all(system.value(name) is not None for name in claim.variables)


def _substituted(term: Term, system: LinearSystem) -> Term:
    def rule(part: Term) -> Term:
        return (
            Number(system.value(part.name) or Fraction(0)) if isinstance(part, Variable) else part
        )

    return rewrite(term, rule)
