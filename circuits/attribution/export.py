"""A graph for other programs: GraphML, and JSON for Neuronpedia's viewer."""

import json
import re
from pathlib import Path
from typing import Any

import networkx as nx

from circuits.attribution.graph import FEATURE, LOGIT, PROMPT, RESIDUE, Graph
from circuits.errors import CircuitsError
from circuits.outputs import GRAPHML, NEURONPEDIA, write_bytes
from circuits.text import as_typed

_PROMPT_TOKEN = "[shared prompt]"
_MODEL_IDS = {
    "gpt2": "gpt2-small",
    "llama-3.1-8b": "llama3.1-8b",
    "llama-3.1-8b-instruct": "llama3.1-8b-it",
}
"""Neuronpedia's, where it is not the model's own name in lower case."""
_SOURCE_SETS = {
    "mntss/gemma-scope-transcoders": "gemmascope-transcoder-16k",
    "mwhanna/gemma-scope-transcoders": "gemmascope-transcoder-16k",
    "mwhanna/qwen3-4b-transcoders": "transcoder-hp",
}
"""Its names for published sets, by which its viewer finds each feature's details."""


def save_graphml(graph: Graph, path: Path) -> None:
    digraph = graph.to_networkx()
    digraph.graph["format_version"] = 1
    for _, node in digraph.nodes(data=True):
        node["token"] = as_typed(node["token"])  # XML cannot hold control characters
    write_bytes(path, "\n".join(nx.generate_graphml(digraph)).encode(), GRAPHML)


def save_neuronpedia(
    graph: Graph, path: Path, model_id: str | None = None, source_set: str | None = None
) -> None:
    """The shared prompt stands as the first token, so every position is one higher there."""
    name = Path(graph.model).name.lower().removeprefix("meta-") or "unknown"
    source_set = source_set or _SOURCE_SETS.get(graph.published.removeprefix("hf://").split("@")[0])
    for given in filter(None, (model_id, source_set)):
        if not isinstance(given, str) or not re.fullmatch(r"[\w.-]+", given):
            raise CircuitsError(f"{given!r} is no name on Neuronpedia, as gpt2-small is")
    nodes, present = _viewer_nodes(graph), graph.edges != 0
    ids = [node["node_id"] for node in nodes]
    links = zip(present.nonzero().tolist(), graph.edges[present].tolist(), strict=True)
    tokens = [_PROMPT_TOKEN, *graph.tokens[:-1]]
    description = f"{graph.residue_share:.0%} of the influence starts in residues."
    if graph.tolerance:
        description += f" The edges are approximate, with a tolerance of {graph.tolerance:g}."
    metadata = {
        "slug": re.sub(r"[^a-z0-9_]+", "-", path.stem.lower()).strip("-") or "graph",
        "scan": model_id or _MODEL_IDS.get(name, name),
        "prompt_tokens": tokens,
        "prompt": "".join(tokens),
        "node_threshold": 1,
        "schema_version": 1,
        "format_version": 1,
        "info": {"description": description, "generator": {"name": "reasoning-circuits"}},
    }
    if source_set:
        metadata["feature_details"] = {"neuronpedia_source_set": source_set}
    document = {
        "metadata": metadata,
        "qParams": {"pinnedIds": [], "supernodes": [], "linkType": "both", "clickedId": ""},
        "nodes": nodes,
        "links": [
            {"source": ids[source], "target": ids[graph.first_target + row], "weight": weight}
            for (row, source), weight in links
        ],
    }
    write_bytes(path, json.dumps(document).encode(), NEURONPEDIA)


def _viewer_nodes(graph: Graph) -> list[dict[str, Any]]:
    """The viewer's `influence` is cumulative: the share held by this node and all stronger ones."""
    own = graph.influence.double() * (graph.kinds != LOGIT)
    ordered, order = own.sort(descending=True)
    cumulative = own.scatter(0, order, ordered.cumsum(0) / own.sum().clamp(min=1e-30)).clamp(max=1)
    nodes = [_viewer_node(graph, node) for node in range(len(graph))]
    for node, share in zip(nodes, cumulative.tolist(), strict=True):
        node["influence"] = None if node["feature_type"] == "logit" else share
    return nodes


def _viewer_node(graph: Graph, node: int) -> dict[str, Any]:
    kind, layer, index = (int(c[node]) for c in (graph.kinds, graph.layers, graph.indices))
    at, row = int(graph.positions[node]) + 1, node - graph.first_target

    def entry(kind: str, layer: object, feature: int, js: str, clerp: str = "") -> dict[str, Any]:
        # A residue's index is -1, which keeps its id apart from every feature's.
        names = {"node_id": f"{layer}_{index}_{at}", "jsNodeId": js, "clerp": clerp}
        return names | {
            "feature_type": kind,
            "layer": str(layer),
            "feature": feature,
            "ctx_idx": at,
        }

    if kind == FEATURE:
        cantor = (layer + index) * (layer + index + 1) // 2 + index
        found = entry("cross layer transcoder", layer, cantor, f"{layer}_{index}-0")
        return found | {"activation": float(graph.values[row])}
    if kind == RESIDUE:
        return entry("mlp reconstruction error", layer, -1, f"{layer}_{at}-0")
    if kind == LOGIT:
        chance = float(graph.logprobs[node - len(graph)].exp())
        against = f' rather than "{graph.rival[1]}"' if graph.rival else ""
        clerp = f'Output "{graph.text_of(node)}"{against} (p={chance:.3f})'
        found = entry("logit", layer + 1, index, f"L_{index}-{at}", clerp)
        is_chief = row == int(graph.logit_weights.argmax())
        return found | {"token_prob": chance, "is_target_logit": is_chief}
    return entry("embedding", "E", at, f"E_{index}-{at}", _PROMPT_TOKEN * (kind == PROMPT))
