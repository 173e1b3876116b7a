"""A colour for each family of scorers, the same in tables and charts."""

_COLOURS = {
    "circuit": "#d55e00",
    "probe": "#0072b2",
    "prm": "#cc79a7",
    "text": "#56b4e9",
    "uncertainty": "#009e73",
    "formal": "#6a3d9a",
    "judge": "#e6ab02",
    "fusion": "#1c1e21",
    "floor": "#9aa0a8",
}


def colour(family: str) -> str:
    return _COLOURS.get(family, "#8c613c")
