"""Train one TopK transcoder on an MLP's inputs and outputs.

1. Partly whiten the inputs and scale the outputs, so that one learning rate suits every layer.
2. Start each feature as one token: its input is the encoder and its output the decoder.
3. Run Adam. Only the encoder's forward product is dense; the gradients are written by hand and
   touch the k active features of each token.
4. Now and then, restart dead features on tokens that are badly reconstructed.
5. Fold the scaling into the weights.
"""

from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn import functional

from transcoders.codes import Code, combine, top_k
from transcoders.errors import TranscoderError
from transcoders.topk import TopKTranscoder, TopKTranscoderConfig

_OUTPUT_LENGTH = 4.0
"""With inputs of length 1, this gives encoder and decoder rows about the same length."""


@dataclass(frozen=True)
class TrainingOptions:
    d_sae: int = 1024
    """Features in a layer."""
    k: int = 32
    """Features active at a token."""
    updates: int = 1000
    batch: int = 256
    """Tokens in an update."""
    learning_rate: float = 6e-3
    whitening: float = 0.5
    """0 only centres and scales the inputs; 1 gives every direction the same variance."""
    revive_every: int = 50
    """A feature that has not fired in this many updates is dead, and is restarted."""
    seed: int = 0


@dataclass
class Weights:
    """The parameters while they are trained, in the scaled spaces. A feature is a row."""

    encoder: Float[Tensor, "d_sae d_model"]
    b_enc: Float[Tensor, " d_sae"]
    decoder: Float[Tensor, "d_sae d_model"]
    b_dec: Float[Tensor, " d_model"]

    def set_gradients(self, x: Tensor, y: Tensor, k: int) -> tuple[Code, Tensor]:
        """Of half the mean squared residue. Returns the code and the residues."""
        code = top_k(torch.addmm(self.b_enc, x, self.encoder.T), k)
        activations = code.activations.requires_grad_()
        with torch.enable_grad():
            output = combine(code, self.decoder)
        residue = y - output.detach() - self.b_dec
        d_output = residue / -len(x)
        (d_code,) = torch.autograd.grad(output, activations, d_output)
        activations = activations.detach()
        d_code = d_code * (activations > 0)

        # The transposed products: for each feature, a weighted sum over the tokens it fired on.
        features, order = code.indices.flatten().sort()
        starts = torch.searchsorted(features, torch.arange(len(self.b_enc), device=x.device))

        def by_feature(weights: Tensor, rows: Tensor) -> Tensor:
            return functional.embedding_bag(
                order // k, rows, starts, mode="sum", per_sample_weights=weights.flatten()[order]
            )

        self.encoder.grad = by_feature(d_code, x)
        self.decoder.grad = by_feature(activations, d_output)
        self.b_enc.grad = by_feature(d_code, x.new_ones(len(x), 1))[:, 0]
        self.b_dec.grad = d_output.sum(0)
        return Code(activations, code.indices), residue

    def start_from(self, features: Tensor, x: Tensor, y: Tensor, size: float) -> None:
        """Make each of `features` fire by `size` on one row of `x`, and write that row of `y`."""
        self.encoder[features] = size * x / x.square().sum(-1, keepdim=True).clamp(min=1e-6)
        self.decoder[features] = functional.normalize(y, dim=-1)
        self.b_enc[features] = 0


@torch.no_grad()
def train(
    inputs: Float[Tensor, "token d_model"],
    outputs: Float[Tensor, "token d_model"],
    layer: int,
    options: TrainingOptions = TrainingOptions(),
) -> TopKTranscoder:
    """A frozen transcoder for `layer`, with decoder rows of length 1."""
    if len(inputs) < 2 or inputs.shape != outputs.shape:
        raise TranscoderError("training needs inputs and outputs of one shape, for several tokens")
    if not 0 < options.k <= options.d_sae:
        raise TranscoderError(f"k is {options.k}, and must be between 1 and {options.d_sae}")
    x_mean, y_mean = inputs.mean(0), outputs.mean(0)
    x, y = inputs - x_mean, outputs - y_mean
    whiten = _whitening(x, options.whitening)
    y_scale = y.square().sum(-1).mean().sqrt().clamp(min=1e-12) / _OUTPUT_LENGTH
    weights = _optimise(x @ whiten, y.div_(y_scale), options)

    lengths = weights.decoder.norm(dim=-1, keepdim=True).clamp(min=1e-12)
    config = TopKTranscoderConfig.for_layer(layer, x.shape[1], options.d_sae, options.k)
    transcoder = TopKTranscoder(config)
    transcoder.to(x.device).requires_grad_(False)
    transcoder.W_enc.copy_(whiten @ weights.encoder.T * y_scale)
    transcoder.b_enc.copy_(weights.b_enc * y_scale - x_mean @ transcoder.W_enc)
    transcoder.W_dec.copy_(weights.decoder / lengths)
    transcoder.b_dec.copy_(weights.b_dec * y_scale + y_mean)
    return transcoder


def _whitening(x: Float[Tensor, "token d_model"], power: float) -> Tensor:
    sample = x[:: len(x) // 16384 + 1]
    variances, directions = torch.linalg.eigh(sample.T @ sample / len(sample))
    gains = (variances.clamp(min=0) + 0.01 * variances.mean() + 1e-12) ** (-power / 2)
    gains /= (variances * gains**2).sum().sqrt().clamp(min=1e-12)
    whiten: Tensor = directions * gains @ directions.T
    return whiten


def _optimise(x: Tensor, y: Tensor, options: TrainingOptions) -> Weights:
    generator = torch.Generator().manual_seed(options.seed)
    d_sae, d_model = options.d_sae, x.shape[1]
    size = _OUTPUT_LENGTH**2 / options.k
    shapes = ((d_sae, d_model), (d_sae,), (d_sae, d_model), (d_model,))
    weights = Weights(*(x.new_zeros(shape) for shape in shapes))
    seeds = torch.randint(len(x), (d_sae,), generator=generator)
    weights.start_from(torch.arange(d_sae), x[seeds], y[seeds], size)
    adam = torch.optim.Adam(vars(weights).values(), betas=(0.9, 0.99), fused=True)
    epochs = options.updates * options.batch // len(x) + 1
    order = torch.cat([torch.randperm(len(x), generator=generator) for _ in range(epochs)])
    fired = torch.zeros(d_sae, dtype=torch.bool, device=x.device)
    for update, batch in enumerate(order.split(options.batch)[: options.updates], start=1):
        inputs = x.index_select(0, batch.to(x.device))
        code, residue = weights.set_gradients(inputs, y[batch], options.k)
        left = 1 - (update - 1) / options.updates
        adam.param_groups[0]["lr"] = options.learning_rate * min(update / 20, 1, left / 0.7)
        adam.step()
        weights.decoder /= weights.decoder.norm(dim=-1, keepdim=True).clamp(min=1e-12)
        fired[code.indices[code.activations > 0]] = True
        if update % options.revive_every == 0 and left > 0.25:
            dead = (~fired).nonzero()[: len(batch), 0]
            worst = residue.norm(dim=-1).topk(len(dead)).indices
            weights.start_from(dead, inputs[worst], residue[worst], 2 * size)
            fired.zero_()
    return weights
