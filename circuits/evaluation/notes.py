"""What a comparison and its saved scorers say of how they were made."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from circuits.evaluation.cache import Result
from circuits.evaluation.entries import FUSIONS, Entry
from circuits.evaluation.labelled import TestSet
from circuits.evaluation.training import Splits
from circuits.evaluation.tuning import labels_of
from circuits.steering.checking.catalogue import Catalogue

_CAUTIONS = {
    "graph": "graph is the kit's detector, trained on its own steps and not on this run's.",
    "probe": "probe is the kit's, as in check, trained on its own steps and not on this run's.",
    "whole-graph": "whole-graph is the kit's as it is, trained on its own few steps.",
    FUSIONS[0]: "A fusion also learns from the validation steps, which chose its members' variants "
    "and epochs.",
}


def cautions(
    entries: Sequence[Entry],
    untuned: Mapping[str, Sequence[str]],
    results: Mapping[str, Sequence[Result]],
    anyway: bool,
) -> list[str]:
    """`results` are each scorer's, on all that it was tested on."""
    names = [entry.name for entry in entries]
    notes = [_CAUTIONS[name] for name in names if name in _CAUTIONS]
    if {"graph", "graph-refit"} <= set(names):
        notes.insert(
            1, "graph-refit had the same steps as the other scorers that were trained here."
        )
    notes += [
        f"{name} lacks verdicts on right or on wrong validation steps of "
        f"{', '.join(dict.fromkeys(tasks))}, so there it has its own risks and its own threshold."
        for name, tasks in untuned.items()
    ]
    notes += [
        f"{name} broke down on {count:,} steps. The same command tries those again."
        for name, own in results.items()
        if (count := sum(result.failed for result in own))
    ]
    wary = [n for n, own in results.items() if any(r.unfamiliar and r.risk is None for r in own)]
    if anyway:
        notes.append("No scorer abstained on unfamiliar text: cover is that of check --anyway.")
    elif wary:
        notes.append(
            "As in check, some text was too unlike the training problems for a verdict from "
            f"{', '.join(wary)}. --anyway scores it too."
        )
    return notes


def method(
    catalogue: Catalogue, entries: Sequence[Entry], splits: Splits, test_sets: Mapping[str, TestSet]
) -> list[str]:
    sizes = [
        f"{task}: {len(labels_of(train)):,} training steps of {len(train):,} solutions, and "
        f"{len(labels_of(held)):,} validation steps of {len(held):,}."
        for task, (train, held) in splits.items()
    ]
    tested = [solution for test_set in test_sets.values() for solution in test_set.solutions]
    labellers = dict.fromkeys(solution.labelled_by or "an unnamed source" for solution in tested)
    tuned = ", ".join(entry.name for entry in entries if entry.tuned)
    untrained = (
        "A task that nothing was trained on is judged by the scorers of word problems, or else of "
        "the first task, unless they abstain."
    )
    return [
        f"The model is {catalogue.card()['model']}. "
        f"The test steps were labelled by {', '.join(labellers)}.",
        *sizes,
        f"The validation steps chose the calibration, the threshold and any variant of: {tuned}.",
        *[untrained] * any(solution.task not in splits for solution in tested),
    ]


def describe(splits: Splits) -> dict[str, Any]:
    """For a scorer's card."""
    solutions = [solution for pair in splits.values() for side in pair for solution in side]
    return {
        "labelled_by": dict(Counter(solution.labelled_by or "unknown" for solution in solutions)),
        "steps": {
            task: {"train": len(labels_of(train)), "validation": len(labels_of(held))}
            for task, (train, held) in splits.items()
        },
    }
