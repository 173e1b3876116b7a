"""The peer's half of training.py. It may run in sparsify's environment.

sparsify's own trainer runs the model for every batch, so this gives its coder, optimisers and
starting biases the harvested activations instead.
"""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

_RATES = {"adam": (1e-3, 3e-3, 1e-2), "signum": (2e-3, 6e-3, 2e-2)}
"""Where the search starts. It goes on past either end while that helps."""


@torch.no_grad()
def unexplained(predict: Callable[[Tensor], Tensor], pair: Tensor) -> float:
    x, y = pair
    return float((y - predict(x)).square().sum() / (y - y.mean(0)).square().sum())


class Dense(nn.Module):
    """The plain TopK transcoder, with dense products throughout."""

    def __init__(self, d_model: int, d_sae: int, k: int) -> None:
        super().__init__()
        self.encoder, self.k = nn.Linear(d_model, d_sae), k
        self.W_dec = nn.Parameter(torch.zeros(d_sae, d_model))
        self.b_dec = nn.Parameter(torch.zeros(d_model))

    def forward(self, x: Tensor) -> Tensor:
        before = self.encoder(x).relu()
        values, indices = before.topk(self.k, sorted=False)
        return torch.zeros_like(before).scatter(1, indices, values) @ self.W_dec + self.b_dec


def start(task: dict[str, Any], x: Tensor, y: Tensor) -> tuple[Any, Callable[[Tensor], Tensor]]:
    torch.manual_seed(0)
    if task["sparsify"]:
        from sparsify import SparseCoder, TranscoderConfig

        coder = SparseCoder(x.shape[1], TranscoderConfig(num_latents=task["d_sae"], k=task["k"]))
    else:
        coder = Dense(x.shape[1], task["d_sae"], task["k"])
    coder.encoder.bias.data = -x.mean(0) @ coder.encoder.weight.data.T
    coder.b_dec.data = y.mean(0)
    return coder, (lambda x: coder.decode(*coder.encode(x)[:2])) if task["sparsify"] else coder


def optimiser(kind: str, rate: float, coder: nn.Module) -> Any:
    if kind == "adam":
        return torch.optim.Adam(coder.parameters(), rate, fused=True)
    from schedulefree import ScheduleFreeWrapper
    from sparsify.sign_sgd import SignSGD

    wrapped = ScheduleFreeWrapper(SignSGD(coder.parameters(), rate), momentum=0.95)
    wrapped.train()
    return wrapped


def run(
    task: dict[str, Any], data: dict[str, Tensor], kind: str, rate: float, updates: int
) -> dict[str, Any]:
    began, (x, y) = time.perf_counter(), data["train"]
    coder, predict = start(task, x, y)
    stepper, variance = optimiser(kind, rate, coder), y.var(0).sum() * task["batch"]
    order = torch.cat(
        [torch.randperm(len(x)) for _ in range(updates * task["batch"] // len(x) + 1)]
    )
    for update, rows in enumerate(order.split(task["batch"])[:updates]):
        if kind == "adam":
            stepper.param_groups[0]["lr"] = rate * min((update + 1) / 20, 1 - update / updates)
        ((y[rows] - predict(x[rows])).square().sum() / variance).backward()
        stepper.step()
        stepper.zero_grad()
    if kind == "signum":
        stepper.eval()
    return {
        "name": f"{'sparsify' if task['sparsify'] else 'dense PyTorch'}, {kind} at {rate:.2g}",
        "updates": updates,
        "seconds": time.perf_counter() - began,
        **{split: unexplained(predict, data[split]) for split in ("validation", "test")},
    }


def best_run(task: dict[str, Any], data: dict[str, Tensor], kind: str) -> dict[str, Any]:
    """Over learning rates, at the middle length."""
    tried = {rate: run(task, data, kind, rate, task["updates"][1]) for rate in _RATES[kind]}
    while True:
        best = min(tried, key=lambda rate: tried[rate]["validation"])
        if best not in (min(tried), max(tried)) or len(tried) == 7:
            return tried[best] | {"kind": kind, "rate": best}
        rate = best * 3 if best == max(tried) else best / 3
        tried[rate] = run(task, data, kind, rate, task["updates"][1])


def main(folder: Path) -> None:
    task = json.loads((folder / "task.json").read_text())
    data = load_file(folder / "data.safetensors")
    tuned = [best_run(task, data, kind) for kind in (_RATES if task["sparsify"] else ["adam"])]
    print(tuned)
    best = min(tuned, key=lambda found: found["validation"])
    short, long = (run(task, data, best["kind"], best["rate"], n) for n in task["updates"][::2])
    (folder / "peer.json").write_text(json.dumps([short, best, long]))


if __name__ == "__main__":
    torch.set_num_threads(int(sys.argv[2]))
    main(Path(sys.argv[1]))
