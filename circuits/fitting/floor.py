"""The control for a detector's AUROC: what the steps' text gives away, with no model.

Steps that only plan are always right, so a detector can score well by telling them from sums.
"""

from collections.abc import Iterable, Iterator
from dataclasses import asdict
from typing import Any

import numpy as np

from circuits.attribution.signature import Signature
from circuits.data.problem import unit_of
from circuits.errors import CircuitsError
from circuits.fitting.walks import Walk
from circuits.scorers.signatures import text_statistics
from circuits.scorers.training import train_classifier
from circuits.statistics import auroc


def text_auroc(training: Iterable[Walk], held: Iterable[Walk], seed: int) -> dict[str, Any] | None:
    """On the steps of `step_auroc`. `None` if too few are right, or too few wrong."""
    taught, tested = (list(zip(*_first_tries(own), strict=True)) for own in (training, held))
    if not (taught and tested):
        return None
    try:
        classifier = train_classifier(taught[0], taught[1], taught[2], seed)
        risks = np.array(list(map(classifier.risk, tested[0])), float)
        return asdict(auroc(risks.tolist(), tested[1], tested[2]))
    except CircuitsError:
        return None


def _first_tries(walks: Iterable[Walk]) -> Iterator[tuple[Signature, bool, str | int]]:
    for walk in walks:
        kept = [made[number].text for made, number in zip(walk.steps, walk.path, strict=False)]
        for number, (first, *_) in enumerate(walk.steps):
            if first.wrong is not None:
                counts = text_statistics(walk.problem.text, [*kept[:number], first.text])
                yield Signature(counts), first.wrong, unit_of(walk.problem)
