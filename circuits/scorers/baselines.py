"""Signatures that never look inside the model. They get the detector's classifier and data."""

import re
from collections.abc import Sequence

import torch
from sklearn.feature_extraction.text import HashingVectorizer

from circuits.attribution.signature import Signature
from circuits.data.answers.declared import read_answer

_BUCKETS = 8192
_GRAMS = HashingVectorizer(analyzer="char", ngram_range=(1, 5), n_features=_BUCKETS, norm=None)
_SYMBOLS = (r"\d+", r"[()]", r"-\d", r" - ", r"\+", r"\*", "/", "not", "and", "or", "True", "False")


def last_two(problem: str, steps: Sequence[str]) -> tuple[str, str]:
    """The line before the last step, and the last step."""
    return (problem, *steps)[-2], steps[-1]


def shape_signature(problem: str, steps: Sequence[str]) -> Signature:
    """The last step's length and position, and whether it is the final answer."""
    facts = [len(steps[-1]), len(steps), read_answer(steps[-1]) is not None]
    return Signature(torch.tensor(facts, dtype=torch.float32))


def text_signature(problem: str, steps: Sequence[str]) -> Signature:
    """Character n-grams and counts of symbols: in the last step, before it, and their change."""
    before, step = last_two(problem, steps)
    grams = torch.tensor(_GRAMS.transform([step, before, problem]).toarray(), dtype=torch.float32)
    profile = torch.cat([grams, grams[:1] - grams[1:2]])
    counts = torch.tensor(
        [[len(t), *(len(re.findall(s, t)) for s in _SYMBOLS)] for t in (step, before, problem)]
    )
    new, old, given = (set(re.findall(r"\d+", text)) for text in (step, before, problem))
    numbers = torch.tensor(
        [len(new - old), len(old - new), len(new - old - given), len(given - new)]
    )
    shape = shape_signature(problem, steps).statistics
    statistics = torch.cat([shape, counts.flatten(), counts[0] - counts[1], numbers])
    return Signature(statistics, profile.sign() * profile.abs().sqrt())
