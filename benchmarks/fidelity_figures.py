"""How faithfully the transcoders stand in for the MLPs, on unseen solutions.

The shared prompt, and with it the first token, keeps the real MLPs and is in no figure.
"""

import re
from collections.abc import Sequence
from dataclasses import asdict
from difflib import SequenceMatcher
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor
from tqdm.auto import tqdm

from circuits.model.cache import Cache, Chunk
from circuits.model.network import LayerState, Tap
from circuits.model.neurons import read_code
from circuits.model.writer import Writer
from circuits.statistics import bootstrap, mean
from circuits.trace import Trace
from transcoders import Code, FeatureBank

_SYMBOL = re.compile(r"-?\d+(?:\.\d+)?|\w+|\S")
_VALUE = re.compile(r"-?\d.*|True|False")
_RESULT = re.compile(r"= ?\$?(-?\d+(?:[.,]\d+)*)(?![^=]*=)")


def computed_spans(before: str, step: str, task: str) -> list[tuple[int, int]]:
    """Where the step has a value that the model had to work out.

    In a word problem that is an equation's result. In an expression it is a value that does not
    line up with the same value in the line before.
    """
    if task == "word":
        return [match.span(1) for match in _RESULT.finditer(step)]
    symbols = list(_SYMBOL.finditer(step))
    matcher = SequenceMatcher(None, _SYMBOL.findall(before), [s[0] for s in symbols], False)
    copied = {b + n for _, b, size in matcher.get_matching_blocks() for n in range(size)}
    return [s.span() for n, s in enumerate(symbols) if n not in copied and _VALUE.fullmatch(s[0])]


def _computed_tokens(writer: Writer, trace: Trace) -> list[bool]:
    marks, before = [], trace.problem
    for step in trace.steps:
        spans = computed_spans(before, step.text, trace.task)
        ends = accumulate((len(writer.model.decode([token])) for token in step.tokens), initial=0)
        marks += [any(a < stop and start < b for start, stop in spans) for a, b in pairwise(ends)]
        before = step.text
    return marks


class _Replacing:
    def __init__(self, bank: FeatureBank) -> None:
        self._bank, self.codes = bank, dict[int, Code]()

    def __call__(self, layer: int, state: LayerState) -> Tensor:
        self.codes[layer] = read_code(self._bank, layer, state)
        return self._bank.output(self.codes, layer, state.at(self._bank.site))


class _Reconstruction:
    """Sums over one text, from which unexplained variance follows for any set of texts."""

    def __init__(self, bank: FeatureBank, fired: Bool[Tensor, "layer d_sae"]) -> None:
        self._fired = fired
        self._replacing = _Replacing(bank)
        self.layers: list[Tensor] = []

    def __call__(self, layer: int, state: LayerState) -> Tensor:
        real, replaced = state.mlp_out.double(), self._replacing(layer, state)
        code = self._replacing.codes[layer]
        self._fired[layer, code.indices[code.activations != 0].cpu()] = True
        residue = (real - replaced).square().sum()
        squares = real.new_tensor([len(real), residue, real.square().sum()])
        self.layers.append(torch.cat([squares, real.sum(0)]).cpu())
        return state.mlp_out


def _unexplained(sums: Float[Tensor, "layer sum"]) -> Float[Tensor, " layer"]:
    return sums[:, 1] / (sums[:, 2] - sums[:, 3:].square().sum(1) / sums[:, 0])


def replacing(bank: FeatureBank) -> Tap:
    """Every MLP's output is its transcoder's, with no residue."""
    return _Replacing(bank)


@torch.no_grad()
def fidelity_figures(
    writer: Writer, bank: FeatureBank, traces: Sequence[Trace], fired: Bool[Tensor, "layer d_sae"]
) -> dict[str, Any]:
    """Variance is over problems and solutions; KL and agreement are over the solutions' tokens.

    The features that fire are marked in `fired`.
    """
    network, texts, rows = writer.model.network, [], []
    cache = Cache(network, writer.engine.prefix, 1)
    for trace in tqdm(traces, "fidelity", mininterval=2):
        chunks, tap = [Chunk(0, 0, trace.tokens[:-1])], _Reconstruction(bank, fired)
        real, replaced = (
            network.logits(cache.forward(chunks, t)[len(trace.problem_tokens) - 1 :]).log_softmax(
                -1
            )
            for t in (tap, replacing(bank))
        )
        divergence = (real.exp() * (real - replaced)).sum(-1).tolist()
        agrees = (real.argmax(-1) == replaced.argmax(-1)).tolist()
        marks = _computed_tokens(writer, trace)
        rows += [(trace.id, *row) for row in zip(marks, divergence, agrees, strict=True)]
        texts.append(torch.stack(tap.layers))
    sums = torch.stack(texts)

    def mean_unexplained(chosen: Any) -> float:
        counts = torch.tensor(np.bincount(chosen, minlength=len(sums)), dtype=sums.dtype)
        return float(_unexplained(torch.tensordot(counts, sums, 1)).mean())

    figures: dict[str, Any] = {
        "problems": len(traces),
        "tokens": int(sums[:, 0, 0].sum()),
        "unexplained_variance": asdict(bootstrap(mean_unexplained, range(len(sums)))),
        "by_layer": _unexplained(sums.sum(0)).tolist(),
    }
    for name, kinds in (("all", (True, False)), ("computed", (True,)), ("copied", (False,))):
        if chosen := [row for row in rows if row[1] in kinds]:
            problems, _, divergences, agreements = zip(*chosen, strict=True)
            figures[name] = {
                "kl": asdict(mean(divergences, problems)),
                "top_1": asdict(mean(agreements, problems)),
            }
    return figures
