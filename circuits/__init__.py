"""Find a language model's faulty reasoning step from its attribution graph, and repair it.

    import circuits
    reasoner = circuits.load()
    print(reasoner.solve("7 + 8 * (6 + 2)"))

Names that need torch are imported when they are first used.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from circuits.errors import CircuitsError
from circuits.tasks.problem import Problem
from circuits.trace import Edit, Feature, Step, Trace, Verdict

if TYPE_CHECKING:
    from circuits.attribution.graph import Graph
    from circuits.kit.files import load_feature_cards
    from circuits.reasoner import Reasoner, load
    from circuits.steering.options import RepairOptions
    from circuits.tasks.catalogue import generate_problems, label_steps
    from circuits.tasks.files import read_problems
    from circuits.viewing.explorer import explore

__all__ = [
    "CircuitsError",
    "Edit",
    "Feature",
    "Graph",
    "Problem",
    "Reasoner",
    "RepairOptions",
    "Step",
    "Trace",
    "Verdict",
    "explore",
    "generate_problems",
    "label_steps",
    "load",
    "load_feature_cards",
    "read_problems",
]

_HOMES = {
    "Graph": "attribution.graph",
    "Reasoner": "reasoner",
    "RepairOptions": "steering.options",
    "explore": "viewing.explorer",
    "generate_problems": "tasks.catalogue",
    "label_steps": "tasks.catalogue",
    "load": "reasoner",
    "load_feature_cards": "kit.files",
    "read_problems": "tasks.files",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'circuits' has no attribute {name!r}")
    return getattr(import_module(f"circuits.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
