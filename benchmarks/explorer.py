"""How long a large graph's page takes to write and to open, beside a page with nothing in it."""

import argparse
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any

from bench import positive, table
from playwright.sync_api import Browser, sync_playwright
from speed import main, parser

import circuits
from circuits.attribution.graph import FEATURE

_DRAWN = "new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))"


def opening(browser: Browser, path: Path, selector: str) -> float:
    page, start = browser.new_page(), time.perf_counter()
    page.goto(path.as_uri())
    page.wait_for_selector(selector)
    page.evaluate(_DRAWN)
    seconds = time.perf_counter() - start
    page.close()
    return seconds


def measure(options: argparse.Namespace) -> dict[str, Any]:
    if not (chromium := shutil.which(options.chromium)):
        raise circuits.CircuitsError(f"there is no program {options.chromium}")
    reasoner = circuits.load(options.kit)
    trace = reasoner.solve("(3 - 8) * 6", circuits.RepairOptions("off"))
    graph = reasoner.graph(trace, 0, nodes=options.nodes, residues=0)
    with tempfile.TemporaryDirectory() as name, sync_playwright() as playwright:
        page, empty, start = Path(name, "graph.html"), Path(name, "empty.html"), time.perf_counter()
        graph.export(page)
        written = time.perf_counter() - start
        empty.write_text("<p>empty")
        flags = ["--disable-background-networking", "--disable-component-update"]
        browser = playwright.chromium.launch(executable_path=chromium, args=flags)
        runs = [(opening(browser, empty, "p"), opening(browser, page, ".rc-box")) for _ in range(5)]
        return {
            "nodes": graph.count(FEATURE),
            "edges": int(graph.edges.count_nonzero()),
            "mb": page.stat().st_size / 1e6,
            "write_s": written,
            "empty_s": [seconds for seconds, _ in runs],
            "open_s": [seconds for _, seconds in runs],
        }


def report(figures: dict[str, Any]) -> Iterator[str]:
    times = (
        ", ".join(f"{pick(figures[name]):.2f}" for pick in (min, median, max))
        for name in ("open_s", "empty_s")
    )
    sizes = [
        figures["nodes"],
        figures["edges"],
        f"{figures['mb']:.1f}",
        f"{figures['write_s']:.1f}",
    ]
    yield table(
        ["features", "edges", "MB", "writing, s", "opening, s: least, median, most", "empty page"],
        [[*sizes, *times]],
    )


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--nodes", type=positive, default=4096)
    options.add_argument("--chromium", default="chromium")
    main(options, measure, report)
