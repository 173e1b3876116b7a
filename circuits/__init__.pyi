from .attribution.graph import Graph
from .data.problem import Problem
from .data.readers.bad_records import skipping_bad_records
from .data.readers.problems import read_problems
from .data.readers.solutions import read_solutions, write_solutions
from .data.tasks.catalogue import generate_problems, label_steps
from .errors import CircuitsError
from .evaluation.comparer import compare, fuse, train_scorer
from .evaluation.edit_trials import try_edits
from .evaluation.frames import to_frame
from .evaluation.modes import find_modes
from .evaluation.options import CompareOptions
from .fitting.adapting import adapt_kit
from .fitting.own import FitOptions, fit_kit
from .fitting.rollouts.labels import label_rollouts
from .fitting.rollouts.sampler import draft, roll_out
from .fitting.rollouts.values import RolloutOptions
from .model.ray.cluster import on_ray
from .scorers.prm.trainer import PRMOptions
from .scorers.prm.training import train_prm
from .scorers.probes.training import diverse_problems
from .scorers.scorer import Evidence, StepScorer
from .solution import Solution
from .steering.checking.catalogue import ScorerOptions, load_scorer
from .steering.checking.checker import check
from .steering.diagnosis import Diagnosis
from .steering.kit.describing import label_features
from .steering.kit.files import load_feature_cards
from .steering.options import RepairOptions
from .steering.reasoner import Reasoner, load
from .steering.search.options import SearchOptions
from .trace import Edit, Feature, Step, Trace, Turn, Verdict
from .viz.explorer import explore

__all__ = [
    "CircuitsError",
    "CompareOptions",
    "Diagnosis",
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
    "adapt_kit",
    "check",
    "compare",
    "diverse_problems",
    "draft",
    "explore",
    "find_modes",
    "fit_kit",
    "fuse",
    "generate_problems",
    "label_features",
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
    "to_frame",
    "train_prm",
    "train_scorer",
    "try_edits",
    "write_solutions",
]
