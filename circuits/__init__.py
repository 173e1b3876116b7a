"""Find where a language model's reasoning goes wrong, and suppress the features behind it.

    import circuits
    reasoner = circuits.load()
    print(reasoner.solve("7 + 8 * (6 + 2)"))

Names that need torch are imported when they are first used.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from circuits.errors import CircuitsError
from circuits.scorers.scorer import Evidence, StepScorer
from circuits.solution import Solution
from circuits.data.problem import Problem
from circuits.trace import Edit, Feature, Step, Trace, Turn, Verdict

if TYPE_CHECKING:
    from circuits.attribution.graph import Graph
    from circuits.steering.checking.catalogue import ScorerOptions, load_scorer
    from circuits.steering.checking.checker import check
    from circuits.evaluation.comparer import compare, fuse, train_scorer
    from circuits.evaluation.options import CompareOptions
    from circuits.fitting.own import FitOptions, fit_kit
    from circuits.steering.kit.files import load_feature_cards
    from circuits.steering.reasoner import Reasoner, load
    from circuits.fitting.rollouts.labels import label_rollouts
    from circuits.fitting.rollouts.sampler import draft, roll_out
    from circuits.fitting.rollouts.values import RolloutOptions
    from circuits.scorers.prm.options import PRMOptions
    from circuits.scorers.prm.training import train_prm
    from circuits.scorers.probes.selection import diverse_problems
    from circuits.steering.search.options import SearchOptions
    from circuits.data.readers.solutions import read_solutions, write_solutions
    from circuits.model.ray.cluster import on_ray
    from circuits.steering.options import RepairOptions
    from circuits.data.readers.bad_records import skipping_bad_records
    from circuits.data.tasks.catalogue import generate_problems, label_steps
    from circuits.data.readers.problems import read_problems
    from circuits.viz.explorer import explore

__all__ = [
    "CircuitsError",
    "CompareOptions",
    "Edit",
    "Evidence",
    "Feature",
    "FitOptions",
    "Graph",
    "PRMOptions",
    "Problem",
    "Reasoner",
    "RepairOptions",
    "RolloutOptions",
    "ScorerOptions",
    "SearchOptions",
    "Solution",
    "Step",
    "StepScorer",
    "Trace",
    "Turn",
    "Verdict",
    "check",
    "compare",
    "diverse_problems",
    "draft",
    "explore",
    "fit_kit",
    "fuse",
    "generate_problems",
    "label_rollouts",
    "label_steps",
    "load",
    "load_feature_cards",
    "load_scorer",
    "on_ray",
    "read_problems",
    "read_solutions",
    "roll_out",
    "skipping_bad_records",
    "train_prm",
    "train_scorer",
    "write_solutions",
]

_HOMES = {
    "CompareOptions": "comparing.options",
    "FitOptions": "fitting.own",
    "Graph": "attribution.graph",
    "PRMOptions": "scorers.prm.options",
    "Reasoner": "reasoner",
    "RepairOptions": "steering.options",
    "RolloutOptions": "rollouts.values",
    "ScorerOptions": "checking.catalogue",
    "SearchOptions": "searching.options",
    "check": "checking.checker",
    "compare": "comparing.comparer",
    "diverse_problems": "scorers.probes.selection",
    "draft": "rollouts.sampler",
    "explore": "viewing.explorer",
    "fit_kit": "fitting.own",
    "fuse": "comparing.comparer",
    "generate_problems": "tasks.catalogue",
    "label_rollouts": "rollouts.labels",
    "label_steps": "tasks.catalogue",
    "load": "reasoner",
    "load_feature_cards": "kit.files",
    "load_scorer": "checking.catalogue",
    "on_ray": "spreading.cluster",
    "read_problems": "tasks.files",
    "read_solutions": "solutions.files",
    "roll_out": "rollouts.sampler",
    "skipping_bad_records": "tasks.bad_records",
    "train_prm": "scorers.prm.training",
    "train_scorer": "comparing.comparer",
    "write_solutions": "solutions.files",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'circuits' has no attribute {name!r}")
    return getattr(import_module(f"circuits.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
