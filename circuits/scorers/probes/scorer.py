"""A probe network as a step scorer, and the features that each kind reads."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from circuits.hashing import digest
from circuits.scorers.scorer import Evidence, StepScorer
from circuits.trace import Verdict

MOST_PARAMETERS = 10_000_000


@dataclass(frozen=True)
class Shape:
    inputs: int
    width: int
    by_token: bool
    """The head reads each token, not the mean over the step."""
    layers: int = 1
    heads: int = 4
    dropout: float = 0.1


class ProbeNetwork(nn.Module):
    mean: Tensor
    spread: Tensor

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape, width = shape, shape.width
        self.register_buffer("mean", torch.zeros(shape.inputs))
        self.register_buffer("spread", torch.ones(shape.inputs))
        self.projection = nn.Linear(shape.inputs, width)
        layer = nn.TransformerEncoderLayer(
            width, shape.heads, 2 * width, shape.dropout, "gelu", batch_first=True, norm_first=True
        )
        self.encoder = nn.TransformerEncoder(
            layer, shape.layers, nn.LayerNorm(width), enable_nested_tensor=False
        )
        self.head = nn.Sequential(
            nn.Linear(width, width), nn.GELU(), nn.Dropout(shape.dropout), nn.Linear(width, 1)
        )

    def forward(self, steps: Sequence[Float[Tensor, "token input"]]) -> list[Tensor]:
        """Each step's log-odds of being wrong, or its tokens'."""
        lengths = [len(step) for step in steps]
        projected = self.projection(
            torch.cat(list(steps)).float().sub_(self.mean).div_(self.spread)
        )
        padded = pad_sequence(list(projected.split(lengths)), batch_first=True)
        counts = torch.tensor(lengths)[:, None]
        padding = torch.arange(padded.shape[1]) >= counts
        encoded = self.encoder(padded, src_key_padding_mask=padding)
        if self.shape.by_token:
            return list(self.head(encoded[~padding])[:, 0].split(lengths))
        return list(self.head(encoded.masked_fill(padding[..., None], 0).sum(1) / counts))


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
