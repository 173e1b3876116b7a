"""A probe network as a step scorer, and the features that each kind reads."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass

import torch
from jaxtyping import Float
from torch import Tensor

from circuits.hashing import digest
from circuits.scorers.probes.network import ProbeNetwork
from circuits.scorers.scorer import Evidence, StepScorer
from circuits.trace import Verdict

_BATCH = 16


def _hidden(step: Evidence) -> Tensor:
    return step.signals["hidden"]["states"].flatten(1)


def _attention(step: Evidence) -> Tensor:
    """With the top logits, as they are and normalised, and the token's own log-probability."""
    tokens, weights = step.signals["tokens"], step.signals["attention"]["weights"].flatten(1)
    logits = [tokens["top_logits"], tokens["top_logprobs"], tokens["logprobs"][:, None]]
    return torch.cat([weights.float(), *logits], 1)


@dataclass(frozen=True)
class _Kind:
    needs: tuple[str, ...]
    features: Callable[[Evidence], Float[Tensor, "token input"]]
    by_token: bool = False


PROBES = {
    "hidden-probe": _Kind(("hidden",), _hidden),
    "attention-probe": _Kind(("attention", "tokens"), _attention),
    "token-probe": _Kind(("hidden",), _hidden, by_token=True),
}


def step_risk(log_odds: Tensor) -> float:
    """From the step's one output, or the mean over its tokens'."""
    return float(log_odds.double().sigmoid().mean())


class ProbeScorer(StepScorer):
    def __init__(self, kind: str, network: ProbeNetwork) -> None:
        self.kind = self.name = kind
        self.network, self.needs = network.eval(), frozenset(PROBES[kind].needs)

    @torch.no_grad()
    def score(self, steps: Sequence[Evidence]) -> list[Verdict]:
        features, verdicts = PROBES[self.kind].features, []
        for start in range(0, len(steps), _BATCH):
            batch = [features(s) for s in steps[start : start + _BATCH]]
            verdicts += [self.verdict(step_risk(odds)) for odds in self.network(batch)]
        return verdicts

    @property
    def identity(self) -> str:
        return digest(self.kind, asdict(self.network.shape), self.network.state_dict())
