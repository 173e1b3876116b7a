"""The live graph of a step: two sweeps over the step's own positions.

It has every active feature and residue at those positions, and the edges from them to the step's
tokens. It leaves out the edges between features, and counts earlier positions as one source for
each layer, so it costs a fraction of generating the step.
"""

from collections.abc import Mapping
from dataclasses import dataclass, fields

import torch
from jaxtyping import Float, Int
from torch import Tensor

from circuits.attribution.sweep import Targets, sweep
from circuits.model.engine import Written
from circuits.model.network import Network
from transcoders import FeatureBank


@dataclass(frozen=True)
class LiveGraph:
    """On the CPU. It has two targets:

    0. the sum of the step's logits, each less the mean logit;
    1. the closest call: where the token written led its rival least, its logit less the rival's.
    """

    indices: Int[Tensor, "layer position k"]
    activations: Float[Tensor, "layer position k"]
    """Their sizes, before any edits."""
    features: Float[Tensor, "2 layer position k"]
    residues: Float[Tensor, "2 layer position"]
    tokens: Float[Tensor, "2 position"]
    prompt: Float[Tensor, "2 layer"]
    context: Float[Tensor, "2 layer"]
    logprobs: Float[Tensor, " position"]
    entropies: Float[Tensor, " position"]
    margins: Float[Tensor, " position"]
    """Each token's logit less its rival's."""

    def tensors(self, name: str) -> dict[str, Tensor]:
        """For saving beside other graphs."""
        return {f"{name}.{field.name}": getattr(self, field.name) for field in fields(self)}

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor], name: str) -> "LiveGraph":
        return cls(*(tensors[f"{name}.{field.name}"] for field in fields(cls)))


def by_feature(
    indices: Int[Tensor, "layer position k"], values: Tensor, d_sae: int, reduce: str
) -> Float[Tensor, "channel entry"]:
    """Reduce each channel of values, shaped like `indices`, over the positions.

    It is sparse, and a feature's entry is `layer * d_sae + index`.
    """
    layers = torch.arange(len(indices), device=indices.device)[:, None, None]
    used, places = (layers * d_sae + indices).flatten().unique(return_inverse=True)
    table = values.new_zeros(len(values), len(used))
    table.scatter_reduce_(1, places.expand(len(values), -1), values.flatten(1), reduce)
    channels, columns = table.nonzero().T
    return torch.sparse_coo_tensor(
        torch.stack([channels, used[columns]]),
        table[channels, columns],
        (len(values), len(indices) * d_sae),
        check_invariants=False,
        is_coalesced=True,
    )


def live_graph(network: Network, bank: FeatureBank, written: Written) -> LiveGraph:
    recording = written.recording
    if recording is None:
        raise ValueError("a live graph needs a step that was written with record=True")
    logprobs = torch.tensor(written.logprobs)
    margins = logprobs - torch.tensor(written.rival_logprobs)
    closest = int(margins.argmin())
    said = network.logit_directions(written.tokens, recording.final)
    call = torch.zeros_like(said)
    call[closest] = (said - network.logit_directions(written.rivals, recording.final))[closest]
    targets = Targets(torch.stack([said, call]), torch.full((2,), network.n_layers))
    effects = sweep(network, bank, recording, targets)
    sources = (effects.features, effects.residues, effects.tokens, effects.prompt, effects.context)
    indices = recording.activity.indices.to(torch.short if bank.d_sae <= 2**15 else torch.int)
    code = (indices, recording.activity.activations.abs())
    on_cpu = [tensor.cpu() for tensor in (*code, *sources)]
    return LiveGraph(*on_cpu, logprobs, torch.tensor(written.entropies), margins)  # type: ignore[call-arg]
