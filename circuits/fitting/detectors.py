"""Train a task's live detector on training walks, and choose its settings on validation walks."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from circuits.attribution.signature import Signature, live_signature
from circuits.evaluation.statistics import auroc, paired
from circuits.fitting.walks import TEMPERATURES, Tried, Walk
from circuits.scorers.classifier import Classifier
from circuits.scorers.familiarity import Familiarity
from circuits.scorers.training import train_classifier
from circuits.steering.options import RetryRule
from circuits.steering.repair import is_new
from circuits.storage import read_tensors, write_tensors

_THRESHOLDS = (0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
_RETRY_COST = 0.03
_NOVELTY_MARGIN = 0.06


@dataclass(frozen=True)
class Labelled:
    """An attempt with a label, and the walk and step that it belongs to."""

    walk: Walk
    step: int
    tried: Tried


def labelled_attempts(walks: Iterable[Walk]) -> Iterator[Labelled]:
    """A retry that only repeats the first attempt is left out, as the repair loop ignores it."""
    for walk in walks:
        for step, (first, *retries) in enumerate(walk.steps):
            for tried in (first, *(retry for retry in retries if retry.tokens != first.tokens)):
                if tried.wrong is not None:
                    yield Labelled(walk, step, tried)


def train_on(
    walks: Iterable[Walk], describe: Callable[[Labelled], Signature], path: Path, seed: int
) -> Classifier:
    """The classifier in `path`, trained first if it is not there."""
    if not path.exists():
        rows = [
            (describe(a), bool(a.tried.wrong), a.walk.problem.id) for a in labelled_attempts(walks)
        ]
        signatures, wrong, problems = ([row[n] for row in rows] for n in range(3))
        classifier = train_classifier(signatures, wrong, problems, seed)  # type: ignore[arg-type]
        write_tensors(path, "classifier", classifier.tensors())
    return Classifier.from_tensors(read_tensors(path, "classifier")[0])


def describe_live(d_sae: int) -> Callable[[Labelled], Signature]:
    return lambda attempt: live_signature(attempt.tried.graph, d_sae)


@dataclass(frozen=True)
class _Outcome:
    """One validation step: its first attempt, and what each kind of retry would have done."""

    problem: str | int
    risk: float
    wrong: bool
    right: dict[str | float, bool]
    """Whether the retry is new and right."""
    change: dict[str | float, int]
    """1 if the loop would keep it and so fix the step, -1 if it would break it, else 0."""


@dataclass(frozen=True)
class Settings:
    threshold: float
    temperature: float
    familiarity: Familiarity
    figures: dict[str, Any]


def choose_settings(
    classifier: Classifier, walks: Sequence[Walk], d_sae: int, rule: RetryRule
) -> Settings:
    """The threshold at which repair gains most, the temperature at which resampling fixes most,
    and limits on novelty and length with a margin beyond the validation problems'."""
    outcomes = [
        _outcome(walk, number, classifier, d_sae, rule)
        for walk in walks
        for number, step in enumerate(walk.steps)
        if step[0].wrong is not None
    ]
    wrong = [outcome for outcome in outcomes if outcome.wrong]
    flawed = {outcome.problem for outcome in wrong}

    def gain(threshold: float) -> float:
        """A step that is broken in a solution that goes wrong anyway loses no answer."""
        flagged = [(o.change["repair"], o.problem) for o in outcomes if o.risk > threshold]
        broken = sum(change < 0 and problem not in flawed for change, problem in flagged)
        fixed = sum(change > 0 for change, _ in flagged)
        return fixed - broken - _RETRY_COST * len(flagged)

    threshold = max(reversed(_THRESHOLDS), key=gain)
    fixed = {t: sum(o.change[t] for o in wrong if o.risk > threshold) for t in TEMPERATURES}
    familiarity = Familiarity(
        max(walk.novelty for walk in walks) + _NOVELTY_MARGIN,
        3 * max(walk.problem_length for walk in walks),
    )
    risks, labels, problems = (
        [getattr(o, n) for o in outcomes] for n in ("risk", "wrong", "problem")
    )
    figures = {
        "problems": len(walks),
        "step_auroc": asdict(auroc(risks, labels, problems)),
        "wrong_steps": len(wrong),
        "right_after_one_retry": {str(k): sum(o.right[k] for o in wrong) for k in wrong[0].right},
        "repair_against_random": asdict(
            paired([o.right["repair"] for o in wrong], [o.right["random"] for o in wrong])
        ),
        "gain_by_threshold": {str(t): gain(t) for t in _THRESHOLDS},
        "fixed_by_temperature": {str(t): count for t, count in fixed.items()},
    }
    return Settings(
        threshold, max(reversed(TEMPERATURES), key=fixed.__getitem__), familiarity, figures
    )


def _outcome(
    walk: Walk, step: int, classifier: Classifier, d_sae: int, rule: RetryRule
) -> _Outcome:
    first, *retries = walk.steps[step]
    # A score that fails counts as the highest risk, never as safe.
    risks = [classifier.risk(live_signature(tried.graph, d_sae)) for tried in (first, *retries)]
    risk, *others = (1.0 if risk is None else risk for risk in risks)
    old_lines = (first.text, [walk.problem.text, *walk.path][step])
    right, change = {}, {}
    for retry, other in zip(retries, others, strict=True):
        new = is_new(retry.text, old_lines)
        right[retry.kind] = new and retry.wrong is False
        kept = new and other < risk - rule.margin_for(resampling=retry.kind in TEMPERATURES)
        change[retry.kind] = right[retry.kind] - (not first.wrong) if kept else 0
    return _Outcome(walk.problem.id, risk, bool(first.wrong), right, change)
