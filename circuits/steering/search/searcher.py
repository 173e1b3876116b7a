"""One problem from its first token to the chosen solution. No reference answer comes near this."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from circuits.model.engine import Program
from circuits.model.row import Row
from circuits.steering.search.backtracking import backtrack
from circuits.steering.search.beam import beam_search
from circuits.steering.search.found import Found
from circuits.steering.search.mcts import mcts
from circuits.steering.search.options import SearchOptions
from circuits.steering.search.sampling import best, majority, sample, weighted
from circuits.steering.search.tree import Tree
from circuits.steering.search.walker import Path, Walker

_Explore = Callable[[Walker, int, Row], Program[list[Path]]]
_STRATEGIES: dict[str, tuple[_Explore, Callable[[Sequence[Path]], Path]]] = {
    "best-of-n": (sample, best),
    "majority": (sample, majority),
    "weighted": (sample, weighted),
    "beam": (beam_search, best),
    "backtrack": (backtrack, best),
    "mcts": (mcts, best),
}
"""How each finds solutions, and how it chooses among them."""


def search(tree: Tree, options: SearchOptions, row: Row) -> Program[Found]:
    options = options.resolved()
    walker, budget, paths = Walker(tree, options), options.budget, list[Path]()
    explore, choose = _STRATEGIES[str(options.strategy)]
    if options.adaptive:
        pilot = yield from walker.finish(walker.start, row)
        difficulty = 1.0 if pilot.failed else 1 - pilot.chance
        budget, paths = max(math.ceil(budget * difficulty), 1), [pilot]
    # The pilot is the first of the samples, and a tree search begins with its steps.
    if not paths or budget > 1:
        paths += yield from explore(walker, budget - len(paths) * (explore is sample), row)
    chosen = choose(paths)
    unscored = all(step.risk is None for step in chosen.steps)
    reason = tree.trace.note or next((step.verdict.note for step in chosen.steps), "")
    note = reason if unscored and options.scores else ""
    return Found(
        replace(tree.trace, steps=chosen.steps, answer=chosen.answer, note=note),
        str(options.strategy),
        tuple(path.answer for path in paths),
        budget,
        *(walker.generated_tokens, walker.computed_tokens),
        *(walker.seconds, walker.scoring_seconds),
    )
