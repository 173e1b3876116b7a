"""Monte Carlo tree search over steps.

1. Select: from the root, follow the child with the best upper confidence bound.
2. Expand: stop at a node that is due another child. It is due one when its visits, times the doubt
   in its best child, reach the number of its children, so the tree widens where steps look wrong.
3. Simulate: go on greedily to the end. Those steps stay in the tree.
4. Back up: each node on the way gets the chance that all steps from it on are right.
"""

import math
from dataclasses import dataclass, field

from circuits.model.engine import Program
from circuits.model.row import Row
from circuits.steering.search.walker import Explored, Path, Walker, chance_of

_EXPLORATION = 0.25
_VISITS = 4
"""The most for each sample of the budget. A visit that adds no step costs nothing."""


@dataclass
class _Node:
    path: Path
    children: list["_Node"] = field(default_factory=list)
    tried: int = 0
    exhausted: bool = False
    visits: int = 0
    total: float = 0.0

    def bound(self, parent_visits: int) -> float:
        bonus = math.sqrt(math.log(parent_visits + 1) / self.visits)
        return self.total / self.visits + _EXPLORATION * bonus

    @property
    def chance(self) -> float:
        """Of its own step."""
        return 0.0 if self.path.failed else chance_of(self.path.steps[-1])

    @property
    def due(self) -> bool:
        doubt = 1 - max((child.chance for child in self.children), default=0.0)
        return not self.exhausted and self.visits * doubt >= self.tried


def mcts(walker: Walker, budget: int, row: Row) -> Program[Explored]:
    """The solutions that it finished. A visit begins only if a further solution fits the budget."""
    root, leaves = _Node(walker.start), dict[Path, None]()
    stopped = f"it had made the {_VISITS * budget} visits that its budget allows"
    for _ in range(_VISITS * budget):
        longest = max((path.length for path in leaves), default=0)
        if leaves and walker.generated_tokens > (budget - 1) * longest:
            stopped = "a further solution would not fit its budget of tokens"
            break
        leaves[(yield from _visit(walker, root, row))] = None
    if ended := [path for path in leaves if path.over]:
        return Explored(ended, stopped)
    furthest = max(leaves, key=lambda path: (len(path.steps), path.merit))
    finished = yield from walker.finish(furthest, row)
    return Explored([finished], f"{stopped}, and it finished its furthest path greedily")


def _visit(walker: Walker, node: _Node, row: Row) -> Program[Path]:
    way = [node]
    while not node.path.over and not (walker.options.stop_early and walker.refutes(node.path)):
        child = (yield from _expand(walker, node, row)) if node.due else None
        visits = node.visits
        way.append(node := child or max(node.children, key=lambda own: own.bound(visits)))
    value = float(node.path.over)
    for passed in reversed(way):
        value *= passed.chance if passed.path.steps else 1
        passed.visits, passed.total = passed.visits + 1, passed.total + value
    return node.path


def _expand(walker: Walker, node: _Node, row: Row) -> Program[_Node | None]:
    path = yield from walker.ranked(node.path, node.tried, row)
    node.tried, node.exhausted = node.tried + 1, path is None
    if path is None or (node.children and (path.failed or path.stalls)):
        return None
    node.children.append(_Node(path))
    return node.children[-1]
