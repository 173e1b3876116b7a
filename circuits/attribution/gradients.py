"""The real model's gradient of a graph's chief roots, at the graph's features.

Edges hold attention and the other MLPs still, and so predict an edit's effect poorly. The gradient
misses only the effect's curvature. For the chief features a second gradient gives that, with all
of them halved at once.
"""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from circuits.attribution.graph import FEATURE, LOGIT, Graph
from circuits.model.cache import Cache, Chunk
from circuits.model.editing import FeatureTap, Schedule, Setting
from circuits.model.network import Network
from circuits.model.recording import Recording
from circuits.trace import Feature
from transcoders import FeatureBank

_ROOTS, _LEAST_WEIGHT = 3, 0.25
"""Each takes a backward pass. A root that weighs less than this share of the chief gets none."""
_CHIEF = 8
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
    activity, named = recording.activity, torch.zeros(len(bank), bank.d_sae, dtype=torch.bool)
    named[graph.layers[graph.kinds == FEATURE], graph.indices[graph.kinds == FEATURE]] = True
    indices, before, after = (
        part.cpu() for part in (activity.indices, activity.activations, activity.edited)
    )
    wanted = named.gather(1, indices.flatten(1)).view_as(indices) & ((before != 0) | (after != 0))
    sites = torch.cat([wanted.nonzero()[:, :2], indices[wanted][:, None]], 1)
    chief = list(graph.feature_influence())[:_CHIEF]
    rivals = graph.rival and [graph.rival[0]] * len(rows)

    def under(settings: Sequence[Setting | None]) -> Tensor:
        tap = FeatureTap(bank, settings, differentiate=True)
        with torch.enable_grad():
            final = Cache(network, recording.prefix, 1).forward(
                [Chunk(0, 0, recording.tokens)], tap
            )
            leads = network.leads(final[positions.tolist()], tokens.tolist(), rivals)
            each = (torch.autograd.grad(own, tap.outputs, retain_graph=True) for own in leads)
            return torch.stack([_at_sites(bank, own, sites) for own in each])

    gradients, halved = under(settings), {own: _halved(own, chief) for own in set(settings)}
    is_chief = torch.tensor([(layer, index) in chief for layer, _, index in sites.tolist()])
    return replace(
        graph,
        gradients=gradients,
        curvatures=(under([halved[own] for own in settings]) - gradients) * is_chief,
        gradient_rows=rows,
        sites=sites,
        site_sizes=torch.stack([before[wanted], after[wanted]], 1),
    )


def _halved(setting: Setting | None, features: Sequence[Feature]) -> Setting:
    own = setting or Setting({})
    scales = {feature: own.scales.get(feature, 1) / 2 for feature in features}
    values = {feature: own.values[feature] / 2 for feature in features if feature in own.values}
    return Setting({**own.scales, **scales}, {**own.values, **values})


@torch.no_grad()
def _at_sites(bank: FeatureBank, at_outputs: Sequence[Tensor], sites: Tensor) -> Tensor:
    found = torch.zeros(len(sites))
    for layer in sites[:, 0].unique().tolist():
        _, places, own = sites[here := sites[:, 0] == layer].to(bank.device).T
        for to in bank.targets(layer):
            decoders = bank.decoders(layer, own, to)
            found[here] += torch.linalg.vecdot(at_outputs[to][places], decoders).cpu()
    return found
