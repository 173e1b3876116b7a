"""Logistic regression over other scorers' risks. With one member it is a calibration."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV

from circuits.errors import CircuitsError
from circuits.hashing import digest
from circuits.scorers.scorer import Evidence, Example, StepScorer
from circuits.scorers.training import split_folds
from circuits.trace import Verdict

Trainer = Callable[[Sequence[Example]], StepScorer]
Risks = Sequence[Sequence[float | None]]
"""For each step, each member's."""
_SUREST = 1e-6
_PENALTIES = (0.01, 0.03, 0.1, 0.3, 1.0)
_LEAST_SLOPE = 1e-3


def _log_odds(risks: Risks) -> NDArray[np.float64]:
    """NaN for no verdict. The ends are drawn in, not clipped, so that no two risks merge."""
    return logit(_SUREST + (1 - 2 * _SUREST) * np.array(risks, dtype=float))


@dataclass(frozen=True)
class Regression:
    """On the members' log-odds. One with no verdict counts as its usual value, never as safe."""

    usual: tuple[float, ...]
    weights: tuple[float, ...]
    bias: float

    @classmethod
    def fit(
        cls, risks: Risks, wrong: Sequence[bool], problems: Sequence[str], seed: int = 0
    ) -> "Regression":
        """The risks must be of steps that no member was trained on."""
        if len(set(wrong)) < 2:
            raise CircuitsError("calibration needs both right and wrong steps")
        odds = np.ma.masked_invalid(_log_odds(risks))
        usual, spread = odds.mean(0).filled(0), odds.std(0).filled(0)
        spread[spread < 1e-9] = 1
        inputs = ((odds - usual) / spread).filled(0)
        model = LogisticRegression(C=10)
        if inputs.shape[1] > 1:
            folds = split_folds(wrong, problems, seed)
            search = GridSearchCV(model, {"C": _PENALTIES}, cv=folds, scoring="neg_log_loss")
            model = search.fit(inputs, wrong).best_estimator_
        slopes = model.fit(inputs, wrong).coef_[0]
        if len(slopes) == 1:  # a few unlucky steps must not turn a scorer upside down
            slopes = slopes.clip(min=_LEAST_SLOPE)
        weights = tuple((slopes / spread).tolist())
        return cls(tuple(usual.tolist()), weights, float(model.intercept_[0]))

    def risks(self, risks: Risks) -> list[float | None]:
        """`None` where no member has a verdict."""
        if self == IDENTITY:
            return [own for (own,) in risks]
        odds = _log_odds(risks).reshape(-1, len(self.weights))
        fused = expit(np.nan_to_num(odds - self.usual) @ self.weights + self.bias)
        return [None if np.isnan(o).all() else float(r) for o, r in zip(odds, fused, strict=True)]


IDENTITY = Regression((0.0,), (1.0,), 0.0)


class Fusion(StepScorer):
    """Its suspects and its faulty token are those of its first member that names any."""

    def __init__(
        self, members: Sequence[StepScorer], regression: Regression, name: str = "fusion"
    ) -> None:
        self.members, self.regression, self.name = tuple(members), regression, name
        self.needs = frozenset[str]().union(*(member.needs for member in members))

    @classmethod
    def fit(
        cls, members: Sequence[StepScorer | Trainer], examples: Sequence[Example], seed: int = 0
    ) -> "Fusion":
        """Fits the regression on out-of-fold scores.

        A member that is a function is trained anew in each of five folds by problem, and last on
        all examples. One that is a scorer already must not have been trained on these problems.
        """
        if not members:
            raise CircuitsError("a fusion needs at least one scorer")
        wrong, problems = [e.wrong for e in examples], [e.evidence.problem for e in examples]
        columns = [_out_of_fold(member, examples, seed) for member in members]
        regression = Regression.fit(list(zip(*columns, strict=True)), wrong, problems, seed)
        return cls([m if isinstance(m, StepScorer) else m(examples) for m in members], regression)

    def score(self, steps: Sequence[Evidence]) -> list[Verdict]:
        rows = list(zip(*(member.score(steps) for member in self.members), strict=True))
        risks = self.regression.risks([[verdict.risk for verdict in row] for row in rows])
        return [self._joined(risk, row) for risk, row in zip(risks, rows, strict=True)]

    def _joined(self, risk: float | None, row: Sequence[Verdict]) -> Verdict:
        suspects = next((verdict.suspects for verdict in row if verdict.suspects), ())
        joined = self.verdict(risk, _notes(row), suspects)
        own = next((verdict for verdict in row if verdict.token is not None), joined)
        return replace(joined, token=own.token, span=own.span, token_risks=own.token_risks)

    @property
    def identity(self) -> str:
        return digest([member.identity for member in self.members], asdict(self.regression))

    def close(self) -> None:
        for member in self.members:
            member.close()


def _out_of_fold(
    member: StepScorer | Trainer, examples: Sequence[Example], seed: int
) -> list[float | None]:
    steps = [example.evidence for example in examples]
    if isinstance(member, StepScorer):
        return [verdict.risk for verdict in member.score(steps)]
    risks: list[float | None] = [None] * len(examples)
    for train, held in split_folds([e.wrong for e in examples], [s.problem for s in steps], seed):
        verdicts = member([examples[row] for row in train]).score([steps[row] for row in held])
        for row, verdict in zip(held, verdicts, strict=True):
            risks[row] = verdict.risk
    return risks


def _notes(verdicts: Sequence[Verdict]) -> str:
    """A failure comes first, where `Verdict.failed` finds it."""
    ordered = sorted(verdicts, key=lambda verdict: not verdict.failed)
    return "; ".join(dict.fromkeys(verdict.note for verdict in ordered if verdict.note))
