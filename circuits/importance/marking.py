"""Read solutions through the model once, for all the methods of a study."""

import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import astuple, dataclass, replace
from itertools import islice
from pathlib import Path
from statistics import fmean

from circuits.errors import CircuitsError
from circuits.evaluation.cache import SignalCache
from circuits.evaluation.trial import locked_cache
from circuits.hashing import digest
from circuits.importance.baselines import BASELINES
from circuits.importance.critics import CRITICS, Critic, describe_prefixes, prefix_kernel
from circuits.importance.findings import ROLLOUTS, Cost
from circuits.scorers.judge.endpoint import EndpointBackend
from circuits.scorers.judge.local import LocalBackend
from circuits.scorers.judge.questions import Backend, Question, Wording
from circuits.scorers.own import check_columns
from circuits.scorers.registry import SCORERS, TRAINABLE
from circuits.scorers.scorer import Evidence, Scorer, StepScorer
from circuits.solution import Solution
from circuits.statistics import Floats
from circuits.steering.checking.catalogue import Catalogue
from circuits.steering.checking.checker import prepared
from circuits.steering.kit.contents import Kit
from circuits.trace import Verdict

_WORDING = Wording(
    "You read a solution one step at a time. A step is decisive if it changes which final answer "
    "the solution is likely to reach. Reply with one word, Yes or No.",
    "Is step {number} decisive? Yes or No?",
)


class ImportanceJudge(StepScorer):
    """Like every scorer it sees no later step. Its risk is the probability of Yes."""

    name = "importance-judge"

    def __init__(self, backend: Backend) -> None:
        self.backend = backend

    def score(self, steps: Sequence[Evidence]) -> list[Verdict]:
        replies = self.backend.ask([Question(_WORDING, step.problem, step.steps) for step in steps])
        return [self.verdict(reply.yes, reply.note) for reply in replies]

    @property
    def identity(self) -> str:
        return digest(self.name, self.backend.identity, astuple(_WORDING))

    def close(self) -> None:
        self.backend.close()


Risks = Sequence[Sequence[float | None]]
"""By solution and step."""


@dataclass(frozen=True)
class Marks:
    """All that the methods need of the model. It is the same under either reward."""

    risks: Mapping[str, Risks]
    """By scorer."""
    kernels: Mapping[str, Floats]
    """By critic: how alike all the prefixes are."""
    costs: Mapping[str, Cost]
    text_only: Collection[str]


def usual_methods(kit: Kit) -> list[str]:
    fitted = [name for name in TRAINABLE if name in kit.scorers]
    measures = [name for name, kind in SCORERS.items() if kind.variants and not kind.costly]
    return ["graph", *fitted, *measures, "z3", "random", ImportanceJudge.name, *CRITICS]


def check_methods(methods: Sequence[str], catalogue: Catalogue) -> None:
    """Refuses now the names that would be refused once the rollouts were paid for."""
    with ExitStack() as stack:
        _scorers(methods, catalogue, stack)


def mark(
    solutions: Sequence[Solution],
    methods: Sequence[Scorer],
    catalogue: Catalogue,
    work: str | Path | None,
) -> Marks:
    """Each solution has a step."""
    # The cache works on labelled steps, up to the first wrong one.
    solutions = [replace(prepared(s), labels=(False,) * len(s.steps)) for s in solutions]
    critics = {name: critic for name, critic in CRITICS.items() if name in methods}
    with ExitStack() as stack:
        scorers = _scorers(methods, catalogue, stack)
        for scorer in scorers.values():
            check_columns(scorer, solutions)
        needs = {name: scorer.needs for name, scorer in scorers.items()}
        needs |= {name: critic.needs for name, critic in critics.items()}
        cache = stack.enter_context(locked_cache(catalogue, work))
        cache.read(solutions, frozenset[str]().union(*needs.values()), "solutions")
        risks, kernels, costs = dict[str, Risks](), dict[str, Floats](), dict[str, Cost]()
        for name, scorer in scorers.items():
            risks[name], costs[name] = _risks(cache, scorer, solutions)
        for name, critic in critics.items():
            kernels[name], costs[name] = _kernel(cache, critic, solutions)
    text_only = {name for name, own in needs.items() if not own} - {"random"}
    return Marks(risks, kernels, costs, text_only)


def _scorers(
    methods: Sequence[Scorer], catalogue: Catalogue, stack: ExitStack
) -> dict[str, StepScorer]:
    """Of the methods that are scorers, by name. A variant or a checkpoint stays in the name, so
    that two can be ranked together.
    """
    scorers: dict[str, StepScorer] = {}
    for method in methods:
        if method in (*CRITICS, *BASELINES):
            continue
        scorer = _scorer(method, catalogue, stack)
        name = method if isinstance(method, str) else scorer.name
        if name in (*scorers, *CRITICS, *BASELINES, ROLLOUTS):
            raise CircuitsError(f"two methods are named {name!r}")
        scorers[name] = scorer
    return scorers


def _scorer(method: Scorer, catalogue: Catalogue, stack: ExitStack) -> StepScorer:
    """One that is made here is closed here."""
    if isinstance(method, StepScorer):
        return method
    name, _, model = str(method).partition(":")
    if name != ImportanceJudge.name:
        return stack.enter_context(catalogue.scorer(method))
    return stack.enter_context(ImportanceJudge(_backend(model, catalogue)))


def _backend(model: str, catalogue: Catalogue) -> Backend:
    """With no name it is the kit's model, even beside another judge at an endpoint."""
    options = catalogue.options
    if model and options.endpoint:
        return EndpointBackend(options.endpoint, model, max_tokens=options.endpoint_tokens)
    local = model or catalogue.reasoner().model
    return LocalBackend(local, device=options.device, dtype=options.dtype)


def _risks(
    cache: SignalCache, scorer: StepScorer, solutions: Sequence[Solution]
) -> tuple[Risks, Cost]:
    results = cache.results(scorer, solutions)
    risks = (result.risk for result in results)
    seconds = fmean(sum(result.seconds.values()) for result in results)
    cost = Cost(1000 * seconds, fmean(result.generated_tokens for result in results))
    return [list(islice(risks, len(solution.steps))) for solution in solutions], cost


def _kernel(
    cache: SignalCache, critic: Critic, solutions: Sequence[Solution]
) -> tuple[Floats, Cost]:
    described, seconds = [], 0.0
    for solution in solutions:
        steps = [step for step in cache.evidence(solution, critic.needs) if step]
        if len(steps) < len(solution.steps):
            raise CircuitsError(f"a critic cannot read all of the solution {solution.id!r}")
        began = time.perf_counter()
        described.append(describe_prefixes(critic, steps))
        seconds += time.perf_counter() - began
        signals = [signal for step in steps for signal in step.signals.values()]
        seconds += sum(signal["seconds"] + signal["feature_seconds"] for signal in signals)
    count = sum(len(solution.steps) for solution in solutions)
    return prefix_kernel(described), Cost(1000 * seconds / count, 0)
