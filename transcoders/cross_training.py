"""Train a cross-layer transcoder, from one transcoder for each layer.

1. Scale each layer's inputs and outputs, so that one learning rate suits all.
2. Give every feature a decoder of zeros for each later layer, so that it starts as good as they.
3. Run Adam on all the weights, against the sum of the layers' squared residues.
4. Fold the scaling back in.
"""

from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor
from tqdm.auto import trange

from transcoders.bank import Bank
from transcoders.codes import combine, top_k
from transcoders.errors import TranscoderError
from transcoders.lazy import Lazy
from transcoders.published import Layer, LazyBank

_OUTPUT_LENGTH = 4.0


@dataclass(frozen=True)
class CrossLayerOptions:
    updates: int = 300
    batch: int = 256
    """Tokens in an update."""
    learning_rate: float = 1e-3
    seed: int = 0


def train_cross_layer(
    start: Bank,
    inputs: Float[Tensor, "layer token d_model"],
    outputs: Float[Tensor, "layer token d_model"],
    options: CrossLayerOptions = CrossLayerOptions(),
) -> LazyBank:
    """`inputs` and `outputs` are those of every MLP, at the same tokens."""
    if inputs.shape != outputs.shape or inputs.shape[::2] != (len(start), start.d_model):
        raise TranscoderError("training needs every layer's inputs and outputs, in one shape")
    means, x_scales, y_scales = inputs.mean(1), _spread(inputs), _spread(outputs) / _OUTPUT_LENGTH
    layers = []
    for number, own in enumerate(start):
        decoder = own.W_dec.new_zeros(start.d_sae, len(start) - number, start.d_model)
        decoder[:, 0] = own.W_dec
        b_enc, scale = own.b_enc + means[number] @ own.W_enc, y_scales[number]
        weights = [own.W_enc * x_scales[number] / scale, b_enc / scale, decoder, own.b_dec / scale]
        layers.append([weight.detach().contiguous().requires_grad_() for weight in weights])
    adam = torch.optim.Adam([w for own in layers for w in own], betas=(0.9, 0.99), fused=True)
    generator = torch.Generator().manual_seed(options.seed)
    for update in trange(options.updates, desc="cross-layer", mininterval=2):
        batch = torch.randint(inputs.shape[1], (options.batch,), generator=generator)
        x = (inputs[:, batch] - means[:, None]) / x_scales[:, None, None]
        with torch.enable_grad():
            residues = outputs[:, batch] / y_scales[:, None, None] - _outputs(layers, x, start.k)
            adam.zero_grad()
            residues.square().sum(-1).mean().backward()
        rate = min((update + 1) / 20, 1, (1 - update / options.updates) / 0.7)
        adam.param_groups[0]["lr"] = options.learning_rate * rate
        adam.step()
    folded = []
    for number, weights in enumerate(layers):
        encoder, b_enc, decoder, b_dec = (weight.detach() for weight in weights)
        scale = y_scales[number]
        encoder = encoder * scale / x_scales[number]
        matrices = Lazy.of(encoder.T), Lazy.of(decoder * (y_scales[number:, None] / scale))
        biases = (b_enc * scale - means[number] @ encoder).cpu(), (b_dec * scale).cpu()
        folded.append(Layer(*matrices, *biases, "top_k", start.k))
    return LazyBank(folded)


def _spread(values: Float[Tensor, "layer token d_model"]) -> Float[Tensor, " layer"]:
    return torch.stack([layer.var(0).sum().sqrt() for layer in values]).clamp(min=1e-12)


def _outputs(layers: list[list[Tensor]], x: Tensor, k: int) -> Float[Tensor, "layer token d_model"]:
    total = torch.stack([b_dec for *_, b_dec in layers]).repeat(x.shape[1], 1, 1)
    for number, (encoder, b_enc, decoder, _) in enumerate(layers):
        written = combine(top_k(x[number] @ encoder + b_enc, k), decoder.flatten(1))
        total[:, number:] += written.unflatten(1, decoder.shape[1:])
    return total.transpose(0, 1)
