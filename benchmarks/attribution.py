"""Our graph builder beside circuit-tracer's, on the same model, transcoders, text and threads.

Both are in float32 on the CPU. Each runs in a process of its own, after a small graph to warm up.
circuit-tracer leaves out the features of the start token, so here that is the shared prompt.
"""

import argparse
import json
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import torch
from bench import positive, table
from meter import Meter
from safetensors.torch import load_file, save_file
from speed import TOLERANCE, main, parser, record, run_script, worked_examples
from torch import Tensor

import circuits
from circuits.attribution.building import explain_logits
from circuits.attribution.graph import FEATURE, LOGIT, RESIDUE, TOKEN, Graph
from circuits.attribution.roots import Logits
from circuits.model.engine import Engine
from circuits.model.network import Network
from circuits.model.parts import Affine
from transcoders import Bank

_PEER = "attribution_peer.py"


def build(
    reasoner: circuits.Reasoner, tokens: list[int], nodes: int, tolerance: float
) -> tuple[Graph, Tensor]:
    """From the likeliest next tokens: at most 10, and enough to hold 95% of the probability."""
    model, bank = reasoner.model, reasoner.kit.bank
    recording = record(Engine(model.network, bank, tokens[:1]), [*tokens[1:], 0])
    chances, ids = model.network.logits(recording.final[-1:])[0].softmax(-1).topk(10)
    kept = chances.cumsum(0) - chances < 0.95
    logits = Logits(torch.full_like(ids[kept], len(recording) - 1), ids[kept], chances[kept])
    graph = explain_logits(model, bank, recording, logits, nodes, tolerance)
    return graph, recording.activity.indices


def matrix_work(network: Network, bank: Bank, graph: Graph) -> float:
    """Floating-point operations that the forward pass and the sweeps need, with no padding."""
    block, width = network.blocks[0], network.d_model
    weights = sum(part.weight.numel() for part in vars(block).values() if isinstance(part, Affine))
    length = len(graph.tokens) - 1
    forward = network.n_layers * length * (weights + width * (bank.d_sae + length))
    spans = graph.positions[graph.first_target :] + 1
    depths = (graph.layers[graph.first_target :] + 1).clamp(max=network.n_layers)
    a_position = block.out.weight.numel() + block.value.weight.numel() + width * bank.k
    return 2.0 * float(forward + (depths * spans * (a_position + width * spans / 2)).sum())


def peak_rate() -> float:
    """The best of several large float32 products, by the default routine or by oneDNN."""
    x = torch.randn(2048, 2048)
    products, seconds = [x.matmul], []
    if torch.backends.mkldnn.is_available():
        packed, weight = x.to_mkldnn(), x.to_mkldnn()
        products.append(lambda _: torch.ops.aten.mkldnn_linear(packed, weight))
    for product in products * 6:
        start = time.perf_counter()
        product(x)
        seconds.append(time.perf_counter() - start)
    return 2 * len(x) ** 3 / min(seconds)


def export(reasoner: circuits.Reasoner, folder: Path) -> None:
    """The transcoders in circuit-tracer's format, and where the model is."""
    for layer, transcoder in enumerate(reasoner.kit.bank):
        tensors = transcoder.state_dict() | {"W_enc": transcoder.W_enc.T.contiguous()}
        save_file(tensors, folder / f"layer_{layer}.safetensors")
    where = reasoner.model.source.name_or_path
    (folder / "model.json").write_text(json.dumps({"folder": where, "k": reasoner.kit.bank.k}))


def ours(
    options: argparse.Namespace, folder: Path, length: int, nodes: int, threads: int
) -> dict[str, Any]:
    torch.set_num_threads(threads)
    reasoner = circuits.load(options.kit, device="cpu", dtype="float32")
    tokens = [reasoner.model.tokenizer.bos_token_id, *worked_examples(reasoner, length - 1)]
    build(reasoner, tokens, 8, 0)
    with Meter() as meter:
        graph, indices = build(reasoner, tokens, nodes, options.tolerance)
    with Meter() as exactly:
        exact, _ = build(reasoner, tokens, nodes, 0)
    work = matrix_work(reasoner.model.network, reasoner.kit.bank, exact)
    exact.save(folder / "exact.safetensors")
    graph.save(folder / "ours.safetensors")
    save_file({"indices": indices.contiguous()}, folder / "codes.safetensors")
    case = {
        "tokens": tokens,
        "nodes": nodes,
        "logits": graph.indices[graph.kinds == LOGIT].tolist(),
    }
    (folder / "case.json").write_text(json.dumps(case))
    export(reasoner, folder)
    return {
        "ours_s": meter.seconds,
        "ours_mb": meter.peak_mb,
        "exact_s": exactly.seconds,
        "share_of_peak": work / exactly.seconds / (peak := peak_rate()),
        "peak_gflops": peak / 1e9,
    }


def agreement(graph: Graph, codes: Tensor, peer: dict[str, Tensor]) -> dict[str, Any]:
    """`edge_error` is the largest difference, as a share of its target's largest shared edge."""
    length, grid = codes.shape[1] + 1, range(codes.shape[0] * (codes.shape[1] + 1))
    active = peer["active"].tolist()
    # Where rounding lets another feature into the top k, the two residues are different nodes.
    unlike = {(n, p - 1) for n, p, index in active if index not in codes[n, p - 1]}
    theirs = [(FEATURE, n, p - 1, index) for n, p, index in peer["active"][peer["chosen"]].tolist()]
    theirs += [(RESIDUE, place // length, place % length - 1, -1) for place in grid]
    theirs += [(TOKEN, -1, p - 1, token) for p, token in enumerate(peer["tokens"].tolist())]
    theirs += [(LOGIT, len(codes), length - 2, token) for token in peer["logits"].tolist()]
    nodes = torch.stack([graph.kinds, graph.layers, graph.positions, graph.indices], 1).tolist()
    own = {tuple(node): number for number, node in enumerate(nodes)}
    pairs = [
        (own[node], number)
        for number, node in enumerate(theirs)
        if node in own and not (node[0] == RESIDUE and node[1:3] in unlike)
    ]
    here, there = torch.tensor(pairs).T
    targets = here >= graph.first_target
    expected = peer["edges"][there[targets]][:, there]
    errors = (graph.edges[here[targets] - graph.first_target][:, here] - expected).abs().amax(1)
    influence = peer["influence"][: len(peer["chosen"])]
    return {
        "edge_error": float((errors / expected.abs().amax(1)).max()),
        "node_overlap": float(influence[there[there < len(influence)]].sum() / influence.sum()),
        "shared_edges": int(expected.count_nonzero()),
        "unlike_residues": len(unlike),
    }


def measure_case(options: argparse.Namespace, length: int, nodes: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as scratch:
        folder, threads = Path(scratch), torch.get_num_threads()
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            figures = process.submit(ours, options, folder, length, nodes, threads).result()
        if len(sizes := options.peer_batches) > 1:
            run_script(options.peer_python, _PEER, folder, ",".join(map(str, sizes)))
            projected = figures["peer_projected_s"] = json.loads(
                (folder / "batches.json").read_text()
            )
            sizes = [min(projected, key=projected.get)]
        run_script(options.peer_python, _PEER, folder, *sizes)
        figures |= json.loads((folder / "peer.json").read_text())
        codes = load_file(folder / "codes.safetensors")["indices"]
        graph, peer = (
            Graph.load(folder / "ours.safetensors"),
            load_file(folder / "peer.safetensors"),
        )
        figures = {"tokens": length, "nodes": nodes} | figures | agreement(graph, codes, peer)
        exact = agreement(Graph.load(folder / "exact.safetensors"), codes, peer)
        figures |= {f"exact_{name}": exact[name] for name in ("edge_error", "node_overlap")}
    print(figures, file=sys.stderr)
    return figures


def measure(options: argparse.Namespace) -> dict[str, Any]:
    run_script(options.peer_python, _PEER, "--check")
    return {"cases": [measure_case(options, *case) for case in options.cases]}


def report(figures: dict[str, Any]) -> Iterator[str]:
    yield table(
        ["tokens", "nodes", "ours, s", "peer, s (its batch)", "times as fast", "ours, MB"]
        + ["peer, MB", "edge error", "node overlap", "exact: share of peak"]
        + ["times as fast", "edge error", "node overlap"],
        (
            [
                c["tokens"],
                c["nodes"],
                f"{c['ours_s']:.1f}",
                f"{c['peer_s']:.1f} ({c['peer_batch']})",
            ]
            + [f"{c['peer_s'] / c['ours_s']:.1f}", f"{c['ours_mb']:.0f}", f"{c['peer_mb']:.0f}"]
            + [f"{c['edge_error']:.1e}", f"{c['node_overlap']:.3f}", f"{c['share_of_peak']:.2f}"]
            + [f"{c['peer_s'] / c['exact_s']:.1f}", f"{c['exact_edge_error']:.1e}"]
            + [f"{c['exact_node_overlap']:.3f}"]
            for c in figures["cases"]
        ),
    )


def tokens_and_nodes(text: str) -> tuple[int, int]:
    tokens, nodes = map(int, text.split("x"))
    if tokens < 2 or nodes < 1:
        raise ValueError(text)
    return tokens, nodes


if __name__ == "__main__":
    options = parser(__doc__)
    add = options.add_argument
    add("--peer-python", type=Path, required=True, help="of an environment with circuit-tracer")
    add("--tolerance", type=float, default=TOLERANCE, help="the exact graph is timed beside it")
    add(
        "--cases",
        nargs="+",
        type=tokens_and_nodes,
        default=[(40, 1024), (120, 2048)],
        metavar="TOKENSxNODES",
    )
    add(
        "--peer-batches",
        nargs="+",
        type=positive,
        default=[2, 4, 8, 16, 32, 64],
        help="tried in order",
    )
    main(options, measure, report)
