"""Decide claims with Z3: a claim holds if its premises and its negation have no model."""

import operator
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import z3

from circuits.scorers.formal.checker import Decision, FormalScorer
from circuits.scorers.formal.claims import Apply, Claim, Number, Term, Truth, Variable

_LONGEST_WAIT_MS = 2**31

_OPERATORS: dict[str, Callable[..., Any]] = {
    "+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv,
    "neg": operator.neg, "abs": z3.Abs, "floor": lambda a: z3.ToReal(z3.ToInt(a)),
    "=": operator.eq, "≠": operator.ne, "<": operator.lt, "≤": operator.le,
    ">": operator.gt, "≥": operator.ge,
    "and": z3.And, "or": z3.Or, "not": z3.Not, "iff": operator.eq,
}  # fmt: skip


class Z3Scorer(FormalScorer):
    """Checks the claims in a step's text with the Z3 solver."""

    name = "z3"

    def decide(self, claim: Claim) -> Decision:
        names = claim.variables
        solver = z3.SimpleSolver()
        solver.set(timeout=min(max(round(self.time_limit * 1000), 1), _LONGEST_WAIT_MS))
        solver.add(*(_translate(premise, names) for premise in claim.premises))
        solver.add(z3.simplify(z3.Not(_translate(claim.formula, names)), som=True))
        outcome = solver.check()
        if outcome == z3.unknown:
            return Decision(None, reason=f"Z3 gave up ({solver.reason_unknown()})", failed=True)
        if outcome == z3.unsat:
            return Decision(True)
        model = solver.model()
        values = {name: Fraction(_value(model, Variable(name), names)) for name in names}
        value = None if claim.subject is None else _value(model, claim.subject, names)
        return Decision(False, value, values)


def _translate(term: Term, names: list[str]) -> Any:
    match term:
        case Number(value):
            return z3.RealVal(str(value))
        case Truth(truth):
            return z3.BoolVal(truth)
        case Variable(name):
            return z3.Real(f"v{names.index(name)}")
        case Apply("^", (base, Number(exponent))):
            # Z3's own power leaves 0^0 open, and gives up on large exponents.
            return z3.Product(z3.RealVal(1), *[_translate(base, names)] * int(exponent))
        case Apply(sign, operands):
            return _OPERATORS[sign](*[_translate(part, names) for part in operands])
    raise TypeError(f"a claim cannot hold {term}")


def _value(model: Any, term: Term, names: list[str]) -> Fraction | bool:
    value = model.eval(_translate(term, names), model_completion=True)
    if z3.is_bool(value):
        return z3.is_true(value)
    return (value.approx(20) if z3.is_algebraic_value(value) else value).as_fraction()
