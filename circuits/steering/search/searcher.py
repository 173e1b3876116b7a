"""One problem from its first token to the chosen solution. No reference answer comes near this."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from circuits.data.answers.declared import winners
from circuits.model.engine import Program
from circuits.model.requests import together
from circuits.model.row import Row
from circuits.steering.search.backtracking import backtrack
from circuits.steering.search.found import Found
from circuits.steering.search.mcts import mcts
from circuits.steering.search.options import SearchOptions
from circuits.steering.search.tree import Tree
from circuits.steering.search.tried import tried_paths
from circuits.steering.search.walker import Explored, Path, Walker


def sample(walker: Walker, count: int, row: Row) -> Program[Explored]:
    """The samples that were not given up. If all were, the best of them, finished greedily."""
    found = yield from _follow(walker, walker.start, range(count), row)
    paths = [found[number] for number in range(count)]
    drawn = f"it had drawn {count} sample{'s' * (count > 1)}, as its budget allows"
    if not walker.options.stop_early:
        return Explored(paths, drawn)
    if standing := [path for path in paths if path.answer is not None and not walker.refutes(path)]:
        lost = count - len(standing)
        return Explored(standing, drawn + f", and given up {lost}" * bool(lost))
    furthest = max(paths, key=lambda path: (not path.failed, len(path.steps), path.merit))
    finished = yield from walker.finish(furthest, row)
    return Explored([finished], f"{drawn}, and with none standing it went on with the furthest")


def _follow(
    walker: Walker, path: Path, numbers: Sequence[int], row: Row
) -> Program[dict[int, Path]]:
    if path.over or (walker.options.stop_early and walker.refutes(path)):
        return dict.fromkeys(numbers, path)
    crowds: dict[Path, list[int]] = {}
    for number, child in zip(numbers, (yield from walker.samples(path, numbers, row)), strict=True):
        crowds.setdefault(child, []).append(number)
    parts = yield from together(row, [partial(_follow, walker, *own) for own in crowds.items()])
    return {number: end for part in parts for number, end in part.items()}


def majority(paths: Sequence[Path]) -> Path:
    return paths[(winners([path.answer for path in paths]) or [0])[0]]


def weighted(paths: Sequence[Path]) -> Path:
    """Each votes with its chance of being right throughout."""
    if not _any_verdict(paths) or not any(path.chance for path in paths):
        return majority(paths)
    places = winners([path.answer for path in paths], [path.chance for path in paths])
    return best([paths[place] for place in places] or paths)


def best(paths: Sequence[Path]) -> Path:
    """With no verdict to go by, they vote."""
    return max(paths, key=lambda path: path.merit) if _any_verdict(paths) else majority(paths)


def _any_verdict(paths: Sequence[Path]) -> bool:
    return any(step.risk is not None for path in paths for step in path.steps)


def beam_search(walker: Walker, width: int, row: Row) -> Program[Explored]:
    """The beams that ended. Refuted steps are pruned, but the last beam never is."""
    beams, ended = [walker.start], list[Path]()
    numbers = range(walker.options.continuations)
    while beams:
        grown = yield from together(row, [partial(walker.samples, b, numbers) for b in beams])
        distinct = {path.place.saved.snapshot.tokens: path for paths in grown for path in paths}
        ranked = sorted(distinct.values(), key=lambda path: path.merit, reverse=True)
        kept = [p for p in ranked if not (p.failed or p.stalls or walker.refutes(p))][:width]
        if not kept and not ended:
            kept = ranked[:1]
        ended += [path for path in kept if path.over]
        # A path's chance only falls, so one that trails a finished answer cannot win.
        bar = max((path.chance for path in ended if path.answer is not None), default=-1.0)
        beams = [path for path in kept if not path.over and path.chance > bar]
    if any(not path.over for path in kept):
        return Explored(ended, "no open beam was as likely as a finished answer")
    return Explored(ended, "every beam had ended or been pruned")


_Explore = Callable[[Walker, int, Row], Program[Explored]]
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
    stopped = "its budget, scaled by the doubt in the greedy solution, allowed only that one"
    # The pilot is the first of the samples, and a tree search begins with its steps.
    if not paths or budget > 1:
        explored = yield from explore(walker, budget - len(paths) * (explore is sample), row)
        paths, stopped = paths + explored.paths, explored.stopped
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
        tried_paths(walker, paths, chosen),
        stopped,
    )
