"""A real headless Chromium, which fails a test on a console error or an outside request."""

import os
import shutil
from dataclasses import replace

import pytest
import torch
from playwright.sync_api import sync_playwright

from circuits import Graph
from circuits.attribution.graph import FEATURE, LOGIT, PROMPT, RESIDUE, TOKEN

ODD_TOKENS = ("<s>", "</script>", "$", "x", "$", "\n", "<b>", "&amp;")
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


@pytest.fixture(scope="session")
def browser():
    names = (os.environ.get("CHROMIUM", "chromium"), "chromium-browser", "google-chrome")
    if not (path := next(filter(None, map(shutil.which, names)), None)):
        if "CHROMIUM" in os.environ:
            pytest.fail(f"CHROMIUM is {names[0]}, which is not a program")
        pytest.skip("there is no Chromium on the PATH or in CHROMIUM")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


@pytest.fixture
def page(browser):
    context, faults = browser.new_context(viewport={"width": 1400, "height": 1600}), []

    def route(one):
        if one.request.url.startswith(("file:", "http://127.0.0.1:")):
            return one.continue_()
        faults.append(f"outside request: {one.request.url}")
        return one.abort()

    context.route("**/*", route)
    opened = context.new_page()
    opened.on("console", lambda m: m.type == "error" and faults.append(f"{m.text} {m.location}"))
    opened.on("pageerror", lambda error: faults.append(str(error)))
    yield opened
    context.close()
    assert faults == []


@pytest.fixture(scope="session")
def drawn_graph():
    """Makes a graph with random edges, any tokens and as many features as is wished."""

    def make(tokens=ODD_TOKENS, features=60, layers=32, seed=0, edges=True):
        generator, length = torch.Generator().manual_seed(seed), len(tokens) - 1
        cells = torch.randint(layers * length, (features,), generator=generator).sort().values
        nodes = [(PROMPT, -1, -1, -1), *((TOKEN, -1, at, at) for at in range(length))]
        nodes += [(RESIDUE, layer, at, -1) for layer in range(layers) for at in range(length)]
        first = len(nodes)
        nodes += [(FEATURE, *divmod(cell, length), n) for n, cell in enumerate(cells.tolist())]
        nodes += [(LOGIT, layers, at, 0) for at in range(max(length - 6, 0), length)]
        kinds, heights, places, indices = torch.tensor(nodes).T
        causal = (heights < heights[first:, None]) & (places <= places[first:, None])
        weights = torch.randn(causal.shape, generator=generator) ** 3 * causal
        weights[:, kinds == RESIDUE] *= 0.1
        is_logit = (kinds[first:] == LOGIT).float()
        ones, logprobs = torch.ones_like(is_logit), -torch.ones(int(is_logit.sum()))
        numbers = (
            ones,
            weights,
            0 * ones,
            0 * ones,
            is_logit / is_logit.sum(),
            logprobs,
            -logprobs,
        )
        graph = Graph(tuple(tokens), layers, features, kinds, heights, places, indices, *numbers)
        return graph if edges else replace(graph, edges=0 * weights)

    return make
