"""Whether a graph from a file can be one: its parts fit together, and its edges add up."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import fields
from typing import TYPE_CHECKING, Any

import torch

if TYPE_CHECKING:
    from circuits.attribution.graph import Graph

_ROUNDING, _ROUNDING_OF_ONE = 0.05, 0.25
"""What bfloat16 may leave of the sums: of all values together, and of one target's terms."""


def checksum_of(header: Mapping[str, Any], tensors: Mapping[str, torch.Tensor]) -> str:
    hasher = hashlib.sha256(json.dumps(header, sort_keys=True).encode())
    for _, tensor in sorted(tensors.items()):
        hasher.update(tensor.numpy(force=True).tobytes())
    return hasher.hexdigest()


def fault_of(graph: "Graph", logit: int) -> str:
    """Empty if there is none. `logit` is that kind of node, the last."""
    parts = {field.name: getattr(graph, field.name) for field in fields(graph)}
    for name, part in parts.items():
        if isinstance(part, torch.Tensor) and not part.isfinite().all():
            return f"its {name} hold a value that is not a finite number"
    if graph.edges.ndim != 2 or not len(graph.edges):
        return "it has no matrix of edges"
    (targets, nodes), logits = graph.edges.shape, graph.count(logit)
    lengths = {
        **dict.fromkeys(("kinds", "layers", "positions", "indices"), nodes),
        **dict.fromkeys(("values", "omitted", "biases", "logit_weights", "scales"), targets),
        **dict.fromkeys(("logprobs", "entropies"), logits),
    }
    for name, length in lengths.items():
        if parts[name] is not None and parts[name].shape != (length,):
            return f"its {name} have the shape {tuple(parts[name].shape)}, and not ({length},)"
    sloped = [parts[name] for name in ("gradients", "gradient_rows", "sites", "site_sizes")]
    if any(part is not None for part in sloped):
        shapes = [() if part is None else tuple(part.shape) for part in sloped]
        roots, sites = (*shapes[0], 0, 0)[:2]
        if shapes != [(roots, sites), (roots,), (sites, 3), (sites, 2)]:
            return "its gradients do not fit together"
    if graph.curvatures is not None and graph.curvatures.shape != getattr(sloped[0], "shape", ()):
        return "its gradients do not fit together"
    if not 0 <= graph.kinds.min() <= graph.kinds.max() <= logit or targets > nodes:
        return "it has nodes of no known kind"
    if (graph.positions + (graph.kinds == logit)).max() >= len(graph.tokens):
        return "it has nodes beyond its tokens"
    if graph.logit_weights.min() < 0 or abs(graph.logit_weights.sum() - 1) > 1e-2:
        return "its roots' weights do not sum to 1"
    return "" if _adds_up(graph) else "its edges do not sum to its nodes' values"


def _adds_up(graph: "Graph") -> bool:
    sizes = graph.values.abs()
    errors = (graph.edges.sum(1) + graph.omitted + graph.biases - graph.values).abs()
    terms = graph.edges.abs().sum(1) + graph.omitted.abs() + graph.biases.abs()
    each = errors <= _ROUNDING_OF_ONE * (terms + sizes.median())
    return bool(errors.sum() <= _ROUNDING * sizes.sum() + 1e-4 and each.all())
