"""Decide claims with Lean 4, as HERMES does: try to prove the claim, and then its negation.

A claim without variables is computed by Lean's kernel, and one with variables goes to `grind`.
Lean cannot search for a counterexample, so one is proposed to it and it checks that.
"""

import random
import time
from collections.abc import Iterator, Mapping
from fractions import Fraction
from pathlib import Path

from circuits.scorers.formal.algebra import LinearSystem, difference, evaluate
from circuits.scorers.formal.checker import Decision, FormalScorer
from circuits.scorers.formal.claims import (
    RELATIONS,
    Apply,
    Claim,
    Number,
    Refusal,
    Term,
    Truth,
    Variable,
    apply,
    is_boolean,
    rewrite,
    variables,
    walk,
)
from circuits.scorers.formal.lean_process import Interrupted, LeanProcess, find_lean

_TRIALS = 20
_PREFIXES = {"neg": "-", "not": "¬", "abs": "Rat.abs "}
_INFIXES = {"and": "∧", "or": "∨", "iff": "↔"}
# Lean reads these faster than the signs, which it must resolve. `grind` needs the signs.
_FUNCTIONS = {"+": "Rat.add", "-": "Rat.sub", "*": "Rat.mul", "/": "Rat.div", "neg": "Rat.neg"}
_OPTIONS = "set_option maxRecDepth 8192 in set_option synthInstance.maxSize 8192 in"


class LeanScorer(FormalScorer):
    """Checks the claims in a step's text with Lean 4. Close it, or use it in a `with` block."""

    name = "lean"

    def __init__(self, time_limit: float = 10.0, executable: str | Path | None = None) -> None:
        """`time_limit` is in seconds, for each claim. Lean starts at the first claim."""
        super().__init__(time_limit)
        self.executable = find_lean(executable)
        self._process: LeanProcess | None = None

    def decide(self, claim: Claim) -> Decision:
        if self._process is None or not self._process.alive:
            self.close()
            self._process = LeanProcess(self.executable)
        deadline = time.monotonic() + self.time_limit
        try:
            for theorem, decision in _attempts(claim):
                if self._process.accepts(f"{_OPTIONS} {theorem}", deadline - time.monotonic()):
                    return decision
        except Interrupted as interruption:
            return Decision(None, reason=str(interruption), failed=True)
        return Decision(None, reason="Lean proved neither the claim nor its negation")

    def close(self) -> None:
        if self._process is not None:
            self._process.close()
        self._process = None


def _attempts(claim: Claim) -> Iterator[tuple[str, Decision]]:
    """Theorems, each with what it would show."""
    names = claim.variables
    statement = " → ".join(_source(term, names) for term in (*claim.premises, claim.formula))
    if names:
        yield f"theorem claim {_binders(names)} : {statement} := by grind", Decision(True)
    else:
        yield f"theorem claim : {statement} := by decide +kernel", Decision(True)
    values = _counterexample(claim) if names else {}
    if values is not None:
        yield _refutation(claim, values)
    else:
        yield _in_two_parts(claim), Decision(True)


def _in_two_parts(claim: Claim) -> str:
    """`grind` is weak on powers and fractions of constants, so the kernel checks those apart."""
    names, constants = claim.variables, list[Term]([Truth(True)])

    def fold(term: Term) -> Term:
        if not isinstance(term, Apply) or is_boolean(term) or variables(term):
            return term
        value = Number(evaluate(term))
        constants.append(apply("=", term, value))
        return value

    parts = [_source(rewrite(term, fold), names) for term in (*claim.premises, claim.formula)]
    general = f"∀ {_binders(names)}, {' → '.join(parts)}"
    proof = "⟨by decide +kernel, by first | grind | (intros; subst_vars; decide +kernel)⟩"
    return f"theorem claim : {_source(apply('and', *constants), [])} ∧ {general} := {proof}"


def _binders(names: list[str]) -> str:
    return f"({' '.join(f'v{n}' for n in range(len(names)))} : Rat)"


def _refutation(claim: Claim, values: Mapping[str, Fraction]) -> tuple[str, Decision]:
    """At these values the premises hold, the formula fails, and the subject is as reported."""
    parts, value = [*claim.premises, apply("not", claim.formula)], None
    if claim.subject is not None:
        value = evaluate(claim.subject, values)
        boolean = is_boolean(claim.subject)
        sign, result = ("iff", Truth(value)) if boolean else ("=", Number(value))
        parts.append(apply(sign, claim.subject, result))
    instance = rewrite(
        apply("and", *parts), lambda t: Number(values[t.name]) if isinstance(t, Variable) else t
    )
    theorem = f"theorem negation : {_source(instance, [])} := by decide +kernel"
    return theorem, Decision(False, value, values)


def _counterexample(claim: Claim) -> dict[str, Fraction] | None:
    for values in _candidates(claim):
        try:
            if evaluate(apply("and", *claim.premises, apply("not", claim.formula)), values):
                return values
        except Refusal:
            continue
    return None


def _candidates(claim: Claim) -> Iterator[dict[str, Fraction]]:
    """Points that satisfy the equations: on and beside each inequality's edge, then anywhere."""
    equations = [gap for premise in claim.premises for gap in _gaps(premise, ("=",))]
    bounds = apply("and", *claim.premises, claim.formula)
    edges = _gaps(bounds, RELATIONS[2:]) if claim.premises else []
    shifts = (Fraction(0), Fraction(1), Fraction(-1), Fraction(1, 10**9), Fraction(-1, 10**9))
    near = [[{**edge, (): edge.get((), 0) + shift}] for shift in shifts for edge in edges]
    rng = random.Random(0)
    for trial, extra in enumerate(near + [[]] * _TRIALS):
        system = LinearSystem()
        reach = 1 + max(trial - len(near), 0) ** 2
        free = [
            {(name,): Fraction(1), (): Fraction(-rng.randint(1, reach))} for name in claim.variables
        ]
        for equation in equations + extra + free:
            system.add({monomial: value for monomial, value in equation.items() if value})
        yield {name: system.value(name) or Fraction(0) for name in claim.variables}


def _gaps(term: Term, relations: tuple[str, ...]) -> list[dict[tuple[str, ...], Fraction]]:
    found = [part for part in walk(term) if isinstance(part, Apply) and part.operator in relations]
    return [gap for part in found if (gap := difference(*part.operands))]


def _source(term: Term, names: list[str]) -> str:
    """Lean's text for a term. It is built of digits and fixed words: no name reaches it."""
    match term:
        case Number(value) if not names:
            sign = "Int.negOfNat" if value < 0 else "Int.ofNat"
            return (
                f"(mkRat ({sign} (nat_lit {abs(value.numerator)})) (nat_lit {value.denominator}))"
            )
        case Apply(sign, operands) if not names and sign in _FUNCTIONS:
            return f"({_FUNCTIONS[sign]} {' '.join([_source(part, names) for part in operands])})"
        case Number(value):
            return f"({value} : Rat)"
        case Truth(truth):
            return str(truth)
        case Variable(name):
            return f"v{names.index(name)}"
        case Apply("^", (base, Number(exponent))):
            return f"({_source(base, names)} ^ ({exponent} : Nat))"
        case Apply("floor", (inner,)):
            return f"((Rat.floor {_source(inner, names)} : Int) : Rat)"
        case Apply(sign, (inner,)):
            return f"({_PREFIXES.get(sign, '')}{_source(inner, names)})"
        case Apply(sign, operands):
            parts = [_source(part, names) for part in operands]
            return "(" + f" {_INFIXES.get(sign, sign)} ".join(parts) + ")"
    raise TypeError(f"a claim cannot hold {term}")
