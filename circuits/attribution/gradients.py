"""The real model's gradient of a graph's chief roots, at the graph's features.

Edges hold attention and the other MLPs still, and so predict an edit's effect poorly. The gradient
misses only the effect's curvature.
"""

from dataclasses import replace

import torch

from circuits.attribution.graph import FEATURE, LOGIT, Graph
from circuits.model.cache import Cache, Chunk
from circuits.model.editing import FeatureTap, Schedule
from circuits.model.network import Network
from circuits.model.recording import Recording
from transcoders import FeatureBank

_ROOTS, _LEAST_WEIGHT = 3, 0.25
"""Each takes a backward pass. A root that weighs less than this share of the chief gets none."""
_LONGEST = 512
"""Positions. Autograd holds every layer's attention pattern, so a longer text gets no gradient."""


@torch.inference_mode(False)
def with_gradients(
    graph: Graph,
    network: Network,
    bank: FeatureBank,
    recording: Recording,
    schedule: Schedule | None,
) -> Graph:
    """`recording` is the one that the graph was built from, under the edits of `schedule`."""
    if not graph.count(LOGIT) or not graph.count(FEATURE) or len(recording) > _LONGEST:
        return graph
    top = graph.logit_weights.topk(min(_ROOTS, graph.count(LOGIT)))
    rows = top.indices[top.values >= _LEAST_WEIGHT * top.values[0]]
    positions, tokens = (c[graph.first_target + rows] for c in (graph.positions, graph.indices))
    settings = [schedule.at(at) if schedule else None for at in range(len(recording))]
    tap = FeatureTap(bank, settings, differentiate=True)
    activity, named = recording.activity, torch.zeros(len(bank), bank.d_sae, dtype=torch.bool)
    named[graph.layers[graph.kinds == FEATURE], graph.indices[graph.kinds == FEATURE]] = True
    indices, before, after = (
        part.cpu() for part in (activity.indices, activity.activations, activity.edited)
    )
    wanted = named.gather(1, indices.flatten(1)).view_as(indices) & ((before != 0) | (after != 0))
    sites = torch.cat([wanted.nonzero()[:, :2], indices[wanted][:, None]], 1)
    gradients = torch.zeros(len(rows), len(sites))
    with torch.enable_grad():
        final = Cache(network, recording.prefix, 1).forward([Chunk(0, 0, recording.tokens)], tap)
        rivals = graph.rival and [graph.rival[0]] * len(rows)
        leads = network.leads(final[positions.tolist()], tokens.tolist(), rivals)
        for number, lead in enumerate(leads):
            at_outputs = torch.autograd.grad(lead, tap.outputs, retain_graph=True)
            for layer in sites[:, 0].unique().tolist():
                _, places, own = sites[sites[:, 0] == layer].to(network.device).T
                gradients[number, sites[:, 0] == layer] = (
                    sum(  # type: ignore[union-attr]
                        torch.linalg.vecdot(at_outputs[to][places], bank.decoders(layer, own, to))
                        for to in bank.targets(layer)
                    )
                    .detach()
                    .cpu()
                )
    sizes = torch.stack([before[wanted], after[wanted]], 1)
    return replace(graph, gradients=gradients, gradient_rows=rows, sites=sites, site_sizes=sizes)
