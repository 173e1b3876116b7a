"""Solving on Ray's workers against one process with one thread. Run it on an idle machine."""

import argparse
import time

import torch
from bench import positive, table

import circuits


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--workers", type=positive, nargs="+", default=[1, 2])
    options.add_argument("--problems", type=positive, default=16)
    options.add_argument("--batch", type=positive, default=4)
    chosen = options.parse_args()
    torch.set_num_threads(1)
    reasoner, problems = circuits.load(), circuits.generate_problems("boolean", chosen.problems)

    def timed(workers: int) -> tuple[float, float, list[tuple[int, ...]]]:
        """The first round has the workers load the model."""
        began = time.perf_counter()
        list(reasoner.solve_many(["not True"] * workers, batch=1))
        ready = time.perf_counter()
        traces = list(reasoner.solve_many(problems, batch=chosen.batch))
        return ready - began, time.perf_counter() - ready, [trace.tokens for trace in traces]

    runs = {"in-process": timed(1)}
    for count in chosen.workers:
        with circuits.on_ray(f"local:{count}"):
            runs[f"local:{count}"] = timed(count)
    _, alone, tokens = runs["in-process"]
    rows = [
        [
            name,
            f"{start:.0f}",
            f"{seconds:.0f}",
            f"{alone / seconds:.2f}",
            sum(map(tuple.__eq__, own, tokens)),
        ]
        for name, (start, seconds, own) in runs.items()
    ]
    print(table(["", "start, s", "solving, s", "speed", f"same traces, of {len(tokens)}"], rows))


if __name__ == "__main__":
    main()
