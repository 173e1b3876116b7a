"""The explorer as one HTML file that needs no network, server or model."""

import base64
import gzip
import json
from collections.abc import Collection, Mapping
from dataclasses import replace
from html import escape
from pathlib import Path
from typing import Any

from circuits.attribution.graph import Graph
from circuits.outputs import PAGE, write_bytes
from circuits.steering.kit.feature_cards import FeatureCards
from circuits.viz.contents import Contents, of_graphs

_BROWSER = Path(__file__).with_name("browser")
_POLICY = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:"


def assets(*names: str) -> str:
    return "\n".join((_BROWSER / name).read_text("utf-8") for name in names)


SCRIPTS = (
    "elements.js",
    "drawing.js",
    "overview.js",
    "panels.js",
    "tools.js",
    "views.js",
    "explorer.js",
)
"""They are joined into one module, so each sees the others' functions."""


def save_page(
    contents: Contents,
    path: Path,
    keys: Collection[str],
    view: Mapping[str, Any] | None = None,
    *,
    examples: bool = False,
) -> None:
    """With the graphs of `keys`. The data is packed, so only the title is in the markup.

    Cards quote the user's own training problems only with `examples`.
    """
    if contents.cards and not examples:
        contents = replace(contents, cards=contents.cards.for_sharing())
    data = {
        "format_version": 1,
        "outline": contents.outline(keys, live=False),
        "view": view or contents.first_view(),
        "scenes": {key: contents.scene(key) for key in keys},
    }
    packed = base64.b64encode(gzip.compress(json.dumps(data).encode(), 6, mtime=0)).decode()
    name = contents.entries[0]["title"]
    page = (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        '<meta name="viewport" content="width=device-width">'
        f'<link rel="icon" href="data:,"><title>{escape(name[:60])} · reasoning-circuits</title>'
        f"<style>{assets('explorer.css')}</style><body><main></main>"
        f'<script type="text/plain" id="data">{packed}</script>'
        f'<script type="module">{assets(*SCRIPTS, "page.js")}</script></html>'
    )
    write_bytes(path, page.encode(), PAGE)


def save_graph_page(graph: Graph, path: Path, cards: FeatureCards | None = None) -> None:
    save_page(of_graphs([graph], cards), path, ["0"])
