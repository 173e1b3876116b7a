"""A steering vector for each layer, trained as the kit's recipe trains the error features."""

import torch

from circuits.fitting.corrections import corrected_steps
from circuits.fitting.error_features import reference_solutions
from circuits.fitting.fit import Fitting
from circuits.model.writer import Writer
from circuits.steering.attempts import TaskSetup
from circuits.steering.strengths import solution_losses
from circuits.storage import read_tensors, write_tensors
from circuits.trace import Edit, Feature
from transcoders import Code, FeatureBank


class Vectors(FeatureBank):
    """One feature a layer, which is always 1. An edit that doubles it adds the layer's vector."""

    d_sae = k = 1
    fingerprint = "vectors"
    encoders = bias = to = None

    def __init__(self, vectors):
        self.vectors, self.d_model, self.device = vectors, vectors.shape[1], vectors.device

    def __len__(self):
        return len(self.vectors)

    def code(self, layer, x):
        ones = x.new_ones(*x.shape[:-1], 1)
        return Code(ones, torch.zeros_like(ones, dtype=torch.long))

    def decoders(self, layer, indices, to):
        return self.vectors[layer].expand(*indices.shape, -1)

    def write(self, layer, code, to):
        return code.activations * self.vectors[layer]


def batches(fitting: Fitting, task: str):
    writer, recipe = Writer(fitting.model, None, fitting.prompts[task]), fitting.recipe
    solved = reference_solutions(writer, fitting.problems["error_features"][task])
    parts = [(solved, recipe.strengths.batch)]
    if recipe.corrections and task == "arithmetic":
        walks = fitting.walks("detector", task, recipe.corrected_steps)  # each gives a step or two
        corrected = corrected_steps(writer, walks, recipe.corrected_steps, recipe.seed)
        parts.append((corrected, recipe.corrections.batch))
    return [own[at : at + size] for own, size in parts for at in range(0, len(own), size)]


def train_vectors(fitting: Fitting, task: str, rate: float):
    """By one pass of Adam. `rate` is relative to the size of each layer's decoder bias."""
    network = fitting.model.network
    prefix = Writer(fitting.model, None, fitting.prompts[task]).engine.prefix
    biases = torch.stack([fitting.bank.bias(layer) for layer in range(network.n_layers)]).detach()
    sizes, own = biases.square().mean(1, keepdim=True).sqrt(), torch.zeros_like(biases)
    optimizer, every = torch.optim.Adam([own.requires_grad_()], rate), batches(fitting, task)
    for number, batch in enumerate(every, 1):
        optimizer.param_groups[0]["lr"] = rate * min(number / 8, 1.02 - number / len(every))
        optimizer.zero_grad()
        added = own.new_full((len(batch), network.n_layers, 1), -1)
        with torch.enable_grad():
            solution_losses(network, Vectors(own * sizes), prefix, batch, added).mean().backward()
        optimizer.step()
    return own.detach() * sizes


def vector_edits(fitting: Fitting, task: str, rate: float) -> tuple[TaskSetup, list[Edit]]:
    path = fitting.store.folder / "vectors" / f"{task}-{rate}.safetensors"
    if not path.exists():
        write_tensors(path, "vectors", {"vectors": train_vectors(fitting, task, rate).cpu()})
    bank = Vectors(read_tensors(path, "vectors")[0]["vectors"].to(fitting.bank.device))
    writer = Writer(fitting.model, bank, fitting.prompts[task])
    return TaskSetup(writer, bank, {}), [Edit(Feature(layer, 0), 2.0) for layer in range(len(bank))]
