"""What goes around a report's sections: its style, its script and its ban on the network."""

import json
from collections.abc import Mapping
from html import escape
from typing import Any

from plotly.offline import get_plotlyjs

from circuits.viz.report.tables import TABLE_STYLE, text

_POLICY = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:"
_STYLE = """
body {
  max-width: 1180px; margin: 0 auto; padding: 16px 24px 60px; background: #fff; color: #1c1e21;
  font: 14px/1.5 system-ui, sans-serif; color-scheme: light;
}
h1 { font-size: 24px; margin-bottom: 4px; }
h2 { font-size: 19px; margin: 36px 0 8px; padding-top: 12px; border-top: 1px solid #c3c7cd; }
h3 { font-size: 15px; margin: 20px 0 6px; }
a { color: #005a8d; }
nav, .families { display: flex; flex-wrap: wrap; gap: 2px 18px; margin: 8px 0; }
code { font: 13px "DejaVu Sans Mono", Menlo, Consolas, monospace; overflow-wrap: anywhere; }
details { border: 1px solid #e1e3e6; border-radius: 5px; margin: 6px 0; padding: 6px 12px; }
summary { cursor: pointer; overflow-wrap: anywhere; }
dl { display: grid; grid-template-columns: max-content 1fr; gap: 3px 16px; margin: 8px 0; }
dt { font-weight: 600; }
dd { margin: 0; overflow-wrap: anywhere; }
details[open] > summary { margin-bottom: 8px; }
iframe { display: block; width: 100%; height: 600px; border: 0; margin-top: 8px; }
.chart { min-width: 720px; }
.scroll { overflow: auto hidden; }
.quiet { color: #555b63; }
.wrong { color: #a32000; }
.right { color: #00694d; }
.judged { background: #fff3cd; }
.risks { display: flex; flex-wrap: wrap; gap: 0 24px; align-items: flex-start; }
.risks .rc-table :is(td, th) { padding: 2px 7px; font-size: 12px; }
.bar { display: inline-block; width: 50px; margin-right: 6px; height: 8px; background: #eceef0; }
.bar i { display: block; height: 100%; }
"""
_SCRIPT = """
// Charts and graphs are drawn when they are first unfolded.
function reveal() {
  for (const element of document.querySelectorAll("[data-chart], [data-page]")) {
    if (element.closest("details:not([open])")) continue;
    const { chart, page } = element.dataset;
    delete element.dataset.chart;
    delete element.dataset.page;
    if (chart) {
      const { data, layout } = JSON.parse(chart);
      Plotly.newPlot(element, data, layout, { displayModeBar: false, responsive: true });
    } else {
      element.onload = () => {
        const root = element.contentDocument.documentElement;
        const fit = () => { element.style.height = `${root.offsetHeight + 2}px`; };
        new ResizeObserver(() => requestAnimationFrame(fit)).observe(root);
      };
      element.srcdoc = page;
    }
  }
}
document.addEventListener("toggle", reveal, true);
reveal();
"""


def chart(figure: Mapping[str, Any]) -> str:
    data = escape(json.dumps(figure, separators=(",", ":"), allow_nan=False))
    style = f"height:{figure['layout']['height']}px"
    return (
        f'<div class="scroll"><div class="chart" style="{style}" data-chart="{data}"></div></div>'
    )


def folded(title: str, body: str, *, unfolded: bool = False) -> str:
    return f"<details{' open' * unfolded}><summary>{title}</summary>{body}</details>"


def glossary(words: Mapping[str, str]) -> str:
    entries = (f"<dt>{text(word)}</dt><dd>{text(meaning)}</dd>" for word, meaning in words.items())
    return folded("What the words on this page mean", f"<dl>{''.join(entries)}</dl>")


def document(title: str, body: str) -> str:
    plotly = get_plotlyjs() if 'data-chart="' in body else ""
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        '<meta name="viewport" content="width=device-width">'
        '<meta name="format" content="report"><meta name="format_version" content="1">'
        f'<link rel="icon" href="data:,"><title>{title}</title>'
        f"<style>{_STYLE}{TABLE_STYLE}</style><body><h1>{title}</h1>{body}"
        f"<script>{plotly}</script><script>{_SCRIPT}</script></html>"
    )
