"""What changed between two graphs, such as a step's before and after its repair."""

from dataclasses import dataclass
from itertools import takewhile
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

from circuits.display import draw
from circuits.trace import Feature

if TYPE_CHECKING:
    from circuits.attribution.graph import Graph


class Change(NamedTuple):
    """`None` is a node that the graph lacks: it was inactive, or it missed the node budget."""

    before: float | None
    after: float | None

    @property
    def size(self) -> float:
        return abs((self.after or 0) - (self.before or 0))


@dataclass(frozen=True, repr=False)
class Difference:
    """Two graphs, compared. Every listing has the largest change first."""

    before: "Graph"
    after: "Graph"

    def __repr__(self) -> str:
        lines = [f"{f}: {a or 0:.3f} → {b or 0:.3f}" for f, (a, b) in self.features().items()]
        return f"Difference({', '.join(lines[:3])}, ...)"

    def features(self) -> dict[Feature, Change]:
        """Each feature's influence, summed over positions."""
        return _changes(self.before.feature_influence(), self.after.feature_influence())

    def nodes(self) -> dict[str, Change]:
        """Each node's influence, as far as the two texts are the same."""
        sides = (
            {name: float(graph.influence[node]) for name, node in self._comparable(graph).items()}
            for graph in (self.before, self.after)
        )
        return _changes(*sides)

    def edges(self, count: int = 20) -> dict[tuple[str, str], Change]:
        """Direct effects, by source and target, among the nodes that both graphs have."""
        old, new = self._comparable(self.before), self._comparable(self.after)
        names = [name for name in old if name in new]
        targets = [name for name in names if old[name] >= self.before.first_target]
        before, after = (
            graph.edges[[own[t] - graph.first_target for t in targets]][:, [own[n] for n in names]]
            for graph, own in ((self.before, old), (self.after, new))
        )
        sizes = (after - before).abs().flatten()
        largest = sizes.topk(max(min(count, int(sizes.count_nonzero())), 0)).indices
        places = (divmod(place, len(names)) for place in largest.tolist())
        return {
            (names[s], targets[t]): Change(float(before[t, s]), float(after[t, s]))
            for t, s in places
        }

    def _comparable(self, graph: "Graph") -> dict[str, int]:
        """A logit also needs the token that it predicts, and its rival, to be the same."""
        pairs = zip(self.before.tokens, self.after.tokens, strict=False)
        shared = sum(takewhile(bool, (a == b for a, b in pairs)))
        reach = graph.positions + (graph.layers == graph.n_layers)
        if self.before.rival != self.after.rival:
            reach = reach.masked_fill(graph.layers == graph.n_layers, shared)
        return {graph.names[node]: node for node in torch.where(reach < shared)[0].tolist()}

    def figure(self, features: int = 15) -> Any:
        """A plotly figure of the features whose influence changed most."""
        return draw("difference_figure", self, features)

    def _repr_mimebundle_(self, **options: Any) -> Any:
        return self.figure()._repr_mimebundle_(**options)


def _changes(before: dict[Any, float], after: dict[Any, float]) -> dict[Any, Change]:
    changes = {key: Change(before.get(key), after.get(key)) for key in before | after}
    return dict(sorted(changes.items(), key=lambda item: -item[1].size))
