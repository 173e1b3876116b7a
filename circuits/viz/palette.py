"""Shapes, and Okabe and Ito's colours, which colour-blind readers can tell apart."""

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


MARKERS = {
    "prompt": ("hexagon", "#000000"),
    "token": ("square", "#000000"),
    "feature": ("circle", "#009e73"),
    "suspect": ("star", "#cc79a7"),
    "residue": ("diamond", "#8c8c8c"),
    "logit": ("triangle-up", "#e69f00"),
}
EDGES = {"raises": "#0072b2", "lowers": "#d55e00"}
