"""The widget inside a running JupyterLab."""

import json
import os
import subprocess
import sys
import time

import nbformat
import pytest
from playwright.sync_api import expect

from circuits import Edit

pytestmark = pytest.mark.slow
PATIENCE = 180_000
SETTINGS = {
    "ServerApp": {"ip": "127.0.0.1", "port": 0, "open_browser": False, "allow_root": True},
    "LabApp": {
        "expose_app_in_browser": True,
        "extension_manager": "readonly",
        "news_url": None,
        "check_for_updates_class": "jupyterlab.NeverCheckForUpdate",
    },
}


@pytest.fixture
def lab(tmp_path):
    """Gives the address at which a notebook of these cells is open."""
    (tmp_path / "settings.json").write_text(json.dumps(SETTINGS))
    names = ("JUPYTER_CONFIG_DIR", "JUPYTER_RUNTIME_DIR", "JUPYTER_DATA_DIR", "IPYTHONDIR")
    environment = os.environ | {name: str(tmp_path / name.lower()) for name in names}
    command = [sys.executable, "-m", "jupyterlab", f"--config={tmp_path / 'settings.json'}"]
    server = subprocess.Popen(command, cwd=tmp_path, env=environment)

    def address(*sources):
        notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, sources)))
        notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3"}
        nbformat.write(notebook, tmp_path / "test.ipynb")
        for _ in range(PATIENCE // 200):
            if list(tmp_path.glob("jupyter_runtime_dir/jpserver-*-open.html")):
                (found,) = tmp_path.glob("jupyter_runtime_dir/jpserver-*.json")
                about = json.loads(found.read_text())
                return f"{about['url']}lab/tree/test.ipynb?token={about['token']}"
            assert server.poll() is None, "JupyterLab stopped"
            time.sleep(0.2)
        raise TimeoutError("JupyterLab did not start")

    yield address
    server.terminate()
    server.wait(60)


def run_all(page, address):
    page.set_default_timeout(PATIENCE)
    page.goto(address)
    page.wait_for_function(
        "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status === 'idle'"
    )
    page.evaluate("void jupyterapp.commands.execute('notebook:run-all-cells')")


def test_a_feature_is_ablated_from_the_picture_and_the_text_changes(
    lab, page, kit_folder, reasoner, problems
):
    def changing():
        for trace in reasoner.solve_many(problems):
            graph = reasoner.graph(trace, 0, attempt=0)
            for name in next(graph.figure().select_traces({"name": "feature"})).hovertext:
                feature = next(f for f in graph.feature_influence() if f":{f}@" in name)
                made = reasoner.intervene(trace, 0, Edit(feature), attempt=0, graph=graph)
                if made.after.steps[0].text.strip() != made.before.steps[0].text.strip():
                    yield trace, name.split("<")[0], made

    trace, node, made = next(changing())
    cells = [
        f"import circuits\nreasoner = circuits.load({str(kit_folder)!r})",
        f"trace = reasoner.solve({trace.problem!r}, stream=True)",
        "explorer = circuits.explore(trace)\nasked = []\n"
        "explorer.on_msg(lambda *_: asked.append(1))\nexplorer",
        "reasoner.graph(trace, 0)",
    ]
    page.set_viewport_size({"width": 1500, "height": 3000})
    run_all(page, lab(*cells))
    page.wait_for_selector(".js-plotly-plot .textpoint")
    expect(page.locator(".jp-RenderedHTML").first).to_contain_text("risk and text")
    page.get_by_label("in boxes").uncheck()
    page.locator('[data-graph="0.0.0"]').click()
    page.locator(f'div:not(.rc-stale) > .rc-plot [data-node="{node}"]').click()
    expect(page.locator(".rc-card")).to_contain_text("Promotes")
    page.get_by_text("Regenerate from this step").dblclick()
    cells = page.locator(".rc-result tr").nth(1).locator("td")
    for cell, side in ((1, made.before), (2, made.after)):
        expect(cells.nth(cell)).to_have_text(side.steps[0].text.strip(), timeout=PATIENCE)
    chief = max(made.logits, key=lambda logit: logit.weight)
    expect(page.locator(".rc-result")).to_contain_text(
        f"{chief.predicted:+.2f}{chief.measured:+.2f}"
    )
    page.locator(f'[data-graph="0.{len(trace.steps) - 1}.0"]').click()
    expect(page.locator(".rc-stale")).to_have_count(0, timeout=PATIENCE)
    page.locator('[data-graph="0.0.0"]').click()
    expect(page.locator(".rc-result")).to_contain_text("predicted change")
    kernel = "jupyterapp.shell.currentWidget.sessionContext.session.kernel"
    reply = f"{kernel}.requestExecute({{code: 'assert asked == [1]'}}).done"
    assert page.evaluate(reply)["content"]["status"] == "ok"
    page.evaluate(f"void {kernel}.requestExecute({{code: 'import time; time.sleep(6)'}})")
    page.locator(f'[data-graph="0.{len(trace.steps) - 1}.0"]').click()
    expect(page.locator(".rc-side > .rc-status")).to_contain_text("busy with another cell")
    expect(page.locator(".rc-side > .rc-status")).to_have_text("", timeout=PATIENCE)
