"""A command imports only what it uses."""

import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow
PROGRAM = """
import sys
from circuits.cli.main import main
try:
    main()
finally:
    print(*sys.modules, file=sys.stderr)
"""


def imported(*arguments, status=0):
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM, *arguments], capture_output=True, text=True
    )
    assert done.returncode == status, done.stderr
    return set(done.stderr.splitlines()[-1].split())


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        (["--help"], 0),
        (["solve", "--help"], 0),
        (["solve", ""], 2),
        (["graph", "1 + 2", "--out", "graph.png"], 2),
    ],
)
def test_help_and_bad_input_need_no_heavy_library(arguments, status):
    assert not imported(*arguments, status=status) & {"torch", "numpy", "transformers", "plotly"}


def test_solving_imports_no_graph_building_drawing_or_fitting(kit_folder):
    modules = imported("solve", "1 + 2", "--kit", str(kit_folder))
    unused = {"attribution.building", "attribution.export", "fitting", "scorers.training"}
    assert "circuits.steering.repair" in modules
    assert not modules & {
        "rustworkx",
        "sae_lens",
        "transformer_lens",
        *(f"circuits.{name}" for name in unused),
    }
