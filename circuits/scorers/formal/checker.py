"""What the two back ends share: from decisions on claims to a verdict on the step."""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Context
from fractions import Fraction

from circuits.errors import CircuitsError
from circuits.hashing import source_digest
from circuits.scorers.formal.claims import Claim, Variable
from circuits.scorers.formal.parser import Reading, StepParser, readings
from circuits.scorers.scorer import Evidence, StepScorer
from circuits.trace import Verdict

_REMEMBERED = 50_000
_LONGEST_QUOTE = 160
_READERS = ("amounts", "declared", "markup", "measures", "sameness")


@dataclass(frozen=True)
class Decision:
    """A back end's word on one claim."""

    holds: bool | None
    """`None` if it could not tell."""
    value: Fraction | bool | None = None
    """Of a false claim's subject."""
    counterexample: Mapping[str, Fraction] = field(default_factory=dict)
    reason: str = ""
    """Why it could not tell."""
    failed: bool = False
    """Whether that is a crash or the time limit."""


class FormalScorer(StepScorer):
    """A step is refuted (risk 1), its arithmetic holds (risk 0), or it has no verdict."""

    def __init__(self, time_limit: float = 10.0) -> None:
        """`time_limit` is in seconds, for each claim."""
        if not (math.isfinite(time_limit) and time_limit > 0):
            raise CircuitsError(f"the time limit must be a positive number, not {time_limit}")
        self.time_limit = time_limit
        self._decided: dict[Claim, Decision] = {}
        self._parser = StepParser()

    @abstractmethod
    def decide(self, claim: Claim) -> Decision:
        """Prove the claim or its negation."""

    @property
    def identity(self) -> str:
        readers = (f"data/answers/{name}.py" for name in _READERS)
        return f"{self.name}-{source_digest('scorers/formal/*.py', *readers)}-{self.time_limit:g}s"

    def score(self, steps: Sequence[Evidence]) -> list[Verdict]:
        return [self._judge(self._parser.last(step.problem, step.steps)) for step in steps]

    def score_solution(self, problem: str, steps: Sequence[str]) -> tuple[Verdict, ...]:
        """What `score` gives each step, in one pass."""
        return tuple(map(self._judge, readings(problem, steps)))

    def holds(self, claim: Claim) -> bool | None:
        """`None` if the solver could not tell."""
        return self._remembered(claim).holds

    def _judge(self, reading: Reading) -> Verdict:
        proved, obstacle, doubt, failure = [], reading.refusal, "", ""
        for claim in reading.claims:
            decision = self._remembered(claim)
            if decision.holds:
                proved.append(_quote(claim))
            elif decision.failed:
                failure = decision.reason
            elif decision.holds is None:
                obstacle = obstacle or decision.reason
            elif claim.doubt:
                doubt = doubt or f"{_quote(claim)} fails as written, but {claim.doubt}"
            else:
                return self.verdict(
                    1.0, f"refuted: {_quote(claim)}; {_correction(claim, decision)}"
                )
        if failure:
            return self.verdict(None, f"failed: {failure}")
        if obstacle or doubt or not proved:
            return self.verdict(None, f"not checkable: {obstacle or doubt or reading.reason}")
        more = f" and {len(proved) - 1} more" if len(proved) > 1 else ""
        return self.verdict(0.0, f"arithmetic holds: {proved[0]}{more}")

    def _remembered(self, claim: Claim) -> Decision:
        decision = self._decided.get(claim) or self.decide(claim)
        if len(self._decided) >= _REMEMBERED:
            self._decided.clear()
        if decision.holds is not None:
            self._decided[claim] = decision
        return decision


def _quote(claim: Claim) -> str:
    text = claim.text
    half = _LONGEST_QUOTE // 2
    return text if len(text) <= _LONGEST_QUOTE else f"{text[:half]} ... {text[-half:]}"


def _correction(claim: Claim, decision: Decision) -> str:
    values = ", ".join(f"{name} = {_spell(v)}" for name, v in decision.counterexample.items())
    if decision.value is None or isinstance(claim.subject, Variable):
        return f"counterexample: {values}" if values else "it is false"
    return f"the {claim.side} side is {_spell(decision.value)}" + (values and f" with {values}")


def _spell(value: Fraction | bool) -> str:
    """As a decimal where that is exact and short."""
    if isinstance(value, bool) or value.denominator == 1:
        return str(value)
    decimal = Context(prec=12).divide(value.numerator, value.denominator)
    return f"{decimal:f}" if Fraction(decimal) == value else f"{value} (about {decimal:.6g})"
