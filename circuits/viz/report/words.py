"""What the comparison's words mean. A report explains only those that it uses."""

from circuits.evaluation.comparison import Comparison
from circuits.evaluation.scores import Column, Scores

AUROC = (
    "AUROC is the chance that a wrong step gets a higher risk than a right one: 1 is perfect, and "
    "0.5 is guessing. Brackets hold 95% intervals."
)
_WORDS = {
    "step": "One line of a solution. Steps are numbered from 0.",
    "scorer, risk": "A way of judging steps; its chance that a step is wrong.",
    "threshold": "A scorer flags a step whose risk is above this, and passes the others. Most "
    "thresholds are tuned for each task, so one risk can be flagged here and passed there.",
    "verdict, cover": "A scorer may decline to judge a step. Cover is the share that it judged.",
    "paired lead": "One scorer's AUROC less another's, on the same steps and the same resamples. "
    "If its interval holds 0, it could be luck.",
    "bootstrap": "The problems are drawn again and again at random, to see how much a figure "
    "moves. Each draw is a resample.",
    "base rate": "The share of the steps that are wrong.",
    "PR-AUC": "Precision, the share of flagged steps that are wrong, averaged over thresholds. "
    "Guessing gets the base rate.",
    "FPR95": "The share of right steps that are flagged when 95% of the wrong ones are. Lower is "
    "better.",
    "ECE, Brier": "How far the risks are from the shares of steps that are in fact wrong; their "
    "mean squared error. Lower is better.",
    "F1": "The harmonic mean of two shares: flawed solutions whose first wrong step is the first "
    "to be flagged, and flawless solutions with no flag.",
    "cost": "The milliseconds (ms) and the generated tokens that judging a step takes.",
}
_FAMILIES = {
    "circuit": "Reads the model's features, the sparse units that stand in for its MLP layers.",
    "probe": "A small classifier that is trained on the model's inner states.",
    "prm": "A process reward model: another language model, trained to judge steps from the text.",
    "text": "A classifier that sees only the text.",
    "uncertainty": "Measures how unsure the model was of the step.",
    "formal": "Checks the arithmetic that the step writes down, with a solver.",
    "judge": "Asks a language model whether the step is right.",
    "fusion": "A logistic regression over other scorers' risks.",
    "floor": "A control that does not judge the reasoning. A useful scorer beats it.",
}


def words_of(comparison: Comparison, scores: Scores) -> dict[str, str]:
    words = dict(_WORDS)
    if len(comparison.tasks) > 1:
        words["pooled"] = "With the steps of all tasks thrown together."
    if costly := [column.name for column in scores.columns if column.costly]:
        words["subset"] = f"The steps that the costly scorers saw too: {', '.join(costly)}."
    families: dict[str, list[Column]] = {}
    for column in scores.columns:
        families.setdefault(column.family, []).append(column)
    for family, columns in families.items():
        meaning = _FAMILIES.get(family, "A scorer that was supplied for this run.")
        words[f"family: {family}"] = f"{meaning} Here: {', '.join(c.name for c in columns)}."
    return words
