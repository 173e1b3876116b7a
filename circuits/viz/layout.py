"""Places in pixels for a graph's nodes and labels: tokens across, layers up.

1. Each token gets a column that is wide enough for its labels and its drawn nodes.
2. While that is too wide, runs of tokens with no drawn node are folded, the earliest first.
3. The room that is left goes to the busy columns, and their nodes are spread over it.
4. Layers with drawn nodes get most of the height.
5. A feature's name goes beside it where it covers nothing, or is left out.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby
from typing import NamedTuple

FONT, CHARACTER = 12, 7.3
"""The size of the monospaced labels, and the width of one of their characters."""
_WIDTH, _SPARE, _LEFT, _TOP, _BOTTOM = 940, 220, 34, 34, 26
_SLOT, _HEIGHT, _GAP = 16, 400, 26
_EMPTY_ROW, _ROWS = 6, (16, 44)
"""The height of a layer with no drawn node, and the least and most of any other."""
_FOLDED = 9
"""Characters that are shown of a folded run."""
_GOLDEN = 0.618034


class Spot(NamedTuple):
    """A node to be placed. The prompt is at position -1."""

    layer: int
    position: int
    influence: float
    label: str


class Label(NamedTuple):
    """Centred on its place, with `y` counted from the top."""

    text: str
    x: float
    y: float
    node: int | None = None

    def overlaps(self, x: float, y: float, half_width: float, half_height: float) -> bool:
        own = len(self.text) * CHARACTER / 2
        return abs(self.x - x) < own + half_width and abs(self.y - y) < FONT / 2 + 1 + half_height


@dataclass(frozen=True)
class Layout:
    width: int
    height: int
    places: list[tuple[float, float, float]]
    """Each node's `x`, `y` and radius."""
    labels: list[Label]
    bands: list[tuple[float, float]]
    """The left and right ends of the columns that are shaded, to lead the eye to their tokens."""


@dataclass
class _Column:
    text: str
    positions: list[int]
    width: float
    busy: int = 0


def lay_out(spots: Sequence[Spot], drawn: int, tokens: Sequence[str], n_layers: int) -> Layout:
    """The first `drawn` spots keep clear of each other and of the labels."""
    columns = _columns(spots[:drawn], tokens, n_layers)
    lefts = list(accumulate((column.width for column in columns), initial=float(_LEFT)))
    spans = {
        position: (
            left + n * column.width / len(column.positions),
            column.width / len(column.positions),
        )
        for column, left in zip(columns, lefts, strict=False)
        for n, position in enumerate(column.positions)
    }
    used = {spot.layer for spot in spots[:drawn] if 0 <= spot.layer < n_layers}
    heights = _heights(used, n_layers)
    places = _places(spots, spans, heights, n_layers)
    width, height = round(lefts[-1]) + 10, round(heights[-1]) + _BOTTOM + 8
    labels = [
        Label(column.text, left + column.width / 2, heights[-1] + 18)
        for column, left in zip(columns, lefts, strict=False)
    ]
    labels += [Label(f"L{n}", 15, heights[n]) for n in sorted(used)]
    labels += _names(spots[:drawn], places[:drawn], n_layers, width)
    busy = [(left, left + c.width) for c, left in zip(columns, lefts, strict=False) if c.busy > 1]
    return Layout(width, height, places, labels, busy)


def _heights(used: set[int], n_layers: int) -> dict[int, float]:
    room = (_HEIGHT - _EMPTY_ROW * (n_layers - len(used))) / max(len(used), 1)
    row = min(max(room, _ROWS[0]), _ROWS[1])
    heights, y = {n_layers: float(_TOP)}, float(_TOP + _GAP)
    for layer in reversed(range(n_layers)):
        own = row if layer in used else _EMPTY_ROW
        heights[layer], y = round(y + own / 2, 1), y + own
    return heights | {-1: y + _GAP / 2}


def _columns(spots: Sequence[Spot], tokens: Sequence[str], n_layers: int) -> list[_Column]:
    columns = [_column(text, [n]) for n, text in enumerate(["prompt ", *tokens], -1)]
    cells = Counter((spot.layer, spot.position) for spot in spots)
    needed = {spot.position for spot in spots}
    for spot in spots:
        column = columns[spot.position + 1]
        column.busy += 0 <= spot.layer < n_layers
        above = len(spot.label) * CHARACTER + 4 if spot.layer == n_layers else 0
        column.width = max(column.width, cells[spot.layer, spot.position] * max(above, _SLOT))
    excess, folded = sum(column.width for column in columns) - (_WIDTH - _SPARE), []
    for is_needed, group in groupby(columns, lambda column: column.positions[0] in needed):
        run = list(group)
        text = " ".join(column.text for column in run)
        short = _column(f"{text[: _FOLDED - 1]}…", [column.positions[0] for column in run])
        saved = sum(column.width for column in run) - short.width
        if not is_needed and excess > 0 and saved > 0:
            run, excess = [short], excess - saved
        folded += run
    spare = max(_WIDTH - _LEFT - sum(column.width for column in folded), 0)
    weights = [max(column.busy - 1, 0) for column in folded]
    for column, weight in zip(folded, weights, strict=True):
        column.width += min(spare * weight / max(sum(weights), 1), 2 * _SLOT * weight)
    return folded


def _column(text: str, positions: list[int]) -> _Column:
    return _Column(text, positions, len(text) * CHARACTER + 4)


def _places(
    spots: Sequence[Spot],
    spans: dict[int, tuple[float, float]],
    heights: dict[int, float],
    top: int,
) -> list[tuple[float, float, float]]:
    """A column's nodes take slots that are far apart, so that their edges do not coincide."""
    most = max((s.influence for s in spots if -1 < s.layer < top and s.influence < 1), default=1)
    taken: dict[tuple[int, int], set[int]] = {}
    seen, places = Counter[int](), []
    logits, placed = Counter(s.position for s in spots if s.layer == top), Counter[int]()
    for layer, position, influence, _ in spots:
        (left, width), share = spans[position], 0.5
        if layer == top:
            share = (placed[position] + 0.5) / logits[position]
            placed[position] += 1
        elif layer > -1:
            slots, used = max(int(width // _SLOT), 1), taken.setdefault((layer, position), set())
            share = (0.5 + seen[position] * _GOLDEN) % 1
            seen[position] += 1
            if free := [slot for slot in range(slots) if slot not in used]:
                slot = min(free, key=lambda slot: abs(slot + 0.5 - share * slots))
                used.add(slot)
                share = (slot + 0.5) / slots
        radius = 2.5 + 5 * min(influence / (1 if layer == top else most or 1), 1) ** 0.5
        places.append((round(left + share * width, 1), heights[layer], round(radius, 1)))
    return places


def _names(
    spots: Sequence[Spot], places: Sequence[tuple[float, float, float]], top: int, width: int
) -> list[Label]:
    labels: list[Label] = []
    for node, (spot, (x, y, radius)) in enumerate(zip(spots, places, strict=True)):
        half = len(spot.label) * CHARACTER / 2
        sides = [(x + side * (half + radius + 6), y) for side in (1, -1)]
        for at in ([(x, y - 18)] if spot.layer == top else sides) if spot.label else []:
            label = Label(spot.label, *at, node)
            hits = any(label.overlaps(px, py, r, r - 1) for px, py, r in places) or any(
                label.overlaps(o.x, o.y, len(o.text) * CHARACTER / 2, FONT / 2) for o in labels
            )
            if not hits and _LEFT < at[0] - half < width - 2 * half:
                labels.append(label)
                break
    return labels
