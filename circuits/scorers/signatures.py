"""Scorers that describe a step by a signature, and read that with a `Classifier`."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from sklearn.feature_extraction.text import HashingVectorizer

from circuits.attribution.live import LiveGraph
from circuits.attribution.signature import Signature, activation_signature, live_signature
from circuits.data.answers.declared import read_answer
from circuits.hashing import digest
from circuits.scorers.graph import Classifier
from circuits.scorers.scorer import Evidence, Example, StepScorer
from circuits.scorers.training import train_classifier, train_linear_classifier
from circuits.trace import Verdict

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
    """Character n-grams, of the last step, what is before it and their change; and counts."""
    before, step = last_two(problem, steps)
    grams = torch.tensor(_GRAMS.transform([step, before, problem]).toarray(), dtype=torch.float32)
    profile = torch.cat([grams, grams[:1] - grams[1:2]])
    return Signature(text_statistics(problem, steps), profile.sign() * profile.abs().sqrt())


def text_statistics(problem: str, steps: Sequence[str]) -> torch.Tensor:
    """Its shape, and counts of numbers and signs: in the step, before it, and their change."""
    before, step = last_two(problem, steps)
    counts = torch.tensor(
        [[len(t), *(len(re.findall(s, t)) for s in _SYMBOLS)] for t in (step, before, problem)]
    )
    new, old, given = (set(re.findall(r"\d+", text)) for text in (step, before, problem))
    numbers = torch.tensor(
        [len(new - old), len(old - new), len(new - old - given), len(given - new)]
    )
    shape = shape_signature(problem, steps).statistics
    return torch.cat([shape, counts.flatten(), counts[0] - counts[1], numbers])


def _live(step: Evidence) -> Signature:
    live = step.signals["live"]
    return live_signature(LiveGraph.from_tensors(live, "graph"), live["d_sae"])


def _features(step: Evidence) -> Signature:
    code, tokens = step.signals["features"], step.signals["tokens"]
    return activation_signature(code["indices"], code["activations"], tokens, code["d_sae"])


def _hidden(step: Evidence) -> Signature:
    """All layers' states: their mean over the step, at its closest call, and at its end."""
    states = step.signals["hidden"]["states"].flatten(1).float()
    closest = int(step.signals["tokens"]["margins"].argmin())
    return Signature(torch.zeros(0), torch.stack([states.mean(0), states[closest], states[-1]]))


def _lines(step: Evidence) -> list[str]:
    return [text.strip() + "\n" for text in step.steps[-2:]]


def _text(step: Evidence) -> Signature:
    return text_signature(step.problem, [*step.steps[:-2], *_lines(step)])


def _shape(step: Evidence) -> Signature:
    return shape_signature(step.problem, [*step.steps[:-2], *_lines(step)])


@dataclass(frozen=True)
class _Kind:
    needs: tuple[str, ...]
    describe: Callable[[Evidence], Signature]
    train: Callable[..., Classifier] = train_classifier


SIGNATURES = {
    "graph-refit": _Kind(("live",), _live),
    "transcoder-probe": _Kind(("features", "tokens"), _features),
    "linear-probe": _Kind(("hidden", "tokens"), _hidden, train_linear_classifier),
    "text": _Kind((), _text),
    "length": _Kind((), _shape),
}


class SignatureScorer(StepScorer):
    def __init__(self, kind: str, classifier: Classifier) -> None:
        self.kind = self.name = kind
        self.classifier, self.needs = classifier, frozenset(SIGNATURES[kind].needs)

    @classmethod
    def train(cls, kind: str, examples: Sequence[Example], seed: int = 0) -> "SignatureScorer":
        signatures = [SIGNATURES[kind].describe(example.evidence) for example in examples]
        wrong, problems = [e.wrong for e in examples], [e.evidence.problem for e in examples]
        return cls(kind, SIGNATURES[kind].train(signatures, wrong, problems, seed))

    def score(self, steps: Sequence[Evidence]) -> list[Verdict]:
        describe = SIGNATURES[self.kind].describe
        return [self.verdict(self.classifier.risk(describe(step))) for step in steps]

    @property
    def identity(self) -> str:
        return digest(self.kind, self.classifier.tensors())
