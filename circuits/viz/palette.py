"""Shapes, and Okabe and Ito's colours, which colour-blind readers can tell apart."""

MARKERS = {
    "prompt": ("hexagon", "#000000"),
    "token": ("square", "#000000"),
    "feature": ("circle", "#009e73"),
    "suspect": ("star", "#cc79a7"),
    "residue": ("diamond", "#8c8c8c"),
    "logit": ("triangle-up", "#e69f00"),
}
EDGES = {"raises": "#0072b2", "lowers": "#d55e00"}
