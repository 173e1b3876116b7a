"""Trace a residue to its inputs.

A residue is the MLP's output less its features'. As a node its value is its length, which is read
along its own direction. With the slopes of the MLP's neurons frozen, as in a graph of neurons, that
is linear in the MLP's input, and so is what the active features take off it.
"""

from jaxtyping import Float, Int
from torch import Tensor
from torch.nn import functional

from circuits.model.network import Network
from circuits.model.neurons import mlp_back
from circuits.model.recording import Recording
from transcoders import Code, FeatureBank


def residue_readouts(
    network: Network, bank: FeatureBank, recording: Recording, residues: Int[Tensor, "target 2"]
) -> tuple[Float[Tensor, "target d_model"], Float[Tensor, " target"], Float[Tensor, " target"]]:
    """For each (layer, position): what it reads of the residual stream, its bias and its value.

    The recording has the hidden states, and the bank's features write to their own layer alone.
    """
    activity = recording.activity
    directions = activity.mlp_out.new_zeros(len(residues), network.d_model)
    biases, values = directions.new_zeros(2, len(residues))
    for layer in residues[:, 0].unique().tolist():
        own = residues[:, 0] == layer
        at, block = residues[own, 1], network.blocks[layer]
        read, scales = _read_by_mlp(network, recording, layer, at), activity.mlp_scale[layer, at]
        normalised = block.mlp_norm.centred(read) * scales
        mlp_in = block.mlp_norm.gained(normalised)
        x = {"residual": read, "normalised": normalised, "mlp_in": mlp_in}[bank.site]
        indices, active = activity.indices[layer, at], activity.activations[layer, at] != 0
        written = bank.output({layer: Code(activity.edited[layer, at], indices)}, layer, x)
        residue = activity.mlp_out[layer, at] - written
        unit = functional.normalize(residue, dim=-1)
        rows, constants = mlp_back(block, mlp_in, unit)
        whole, offsets = network.site_back(layer, "mlp_in", rows, scales)
        weights = (bank.decoders(layer, indices, layer) @ unit[..., None])[..., 0] * active
        each = x.repeat_interleave(indices.shape[1], 0)
        encoders, b_enc = bank.encoders(layer, indices.flatten(), each)
        taken = (weights[:, None] @ encoders.unflatten(0, indices.shape))[:, 0]
        if skip := bank.skip(layer):
            taken = taken + skip.transposed(unit)
        part, part_offsets = network.site_back(layer, bank.site, taken, scales)
        less = (weights * b_enc.view_as(weights)).sum(1) + unit @ bank.bias(layer) + part_offsets
        directions[own], biases[own] = whole - part, constants + offsets - less
        values[own] = residue.norm(dim=-1)
    return directions, biases, values


def _read_by_mlp(network: Network, recording: Recording, layer: int, at: Tensor) -> Tensor:
    activity = recording.activity
    if not network.parallel:
        return activity.hidden[layer, at] - activity.mlp_out[layer, at]
    if layer:
        return activity.hidden[layer - 1, at]
    return network.embed(at.new_tensor(recording.tokens)[at], at + len(recording.prefix))
