"""The state of the explorer, as it is saved. The browser reads and writes the same JSON."""

from collections.abc import Collection
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, TypeAdapter

from circuits.errors import CircuitsError
from circuits.outputs import check_output
from circuits.storage import read_json, reading, write_json
from circuits.viz.scene import EDGES_A_NODE, USUAL_NODES

_FeatureName = Annotated[str, Field(pattern=r"^L\d+/\d+$")]


@dataclass(frozen=True)
class View:
    subject: str
    """A hash of the traces or graphs that it is a view of."""
    graph: str
    """The key of the graph that is shown."""
    nodes: Annotated[int, Field(ge=0)] = USUAL_NODES
    edges: Annotated[float, Field(ge=0, le=100)] = EDGES_A_NODE
    """For each node that is drawn."""
    zoom: Annotated[float, Field(ge=1, le=8)] = 1
    only_pinned: bool = False
    selected: str | None = None
    pins: dict[str, dict[str, str]] = field(default_factory=dict)
    """By graph and node: the name of its group, which may be empty."""
    labels: dict[_FeatureName, str] = field(default_factory=dict)


def write_view(path: Path, state: dict[str, Any], removed: Collection[str] = ()) -> None:
    """The labels of a view that it replaces are kept, but for those that the user `removed`."""
    check_output(path, "view")
    if path.exists() and path.stat().st_size:
        earlier = read_json(path, "view")
        kept = {name: x for name, x in earlier.get("labels", {}).items() if name not in removed}
        if earlier.get("subject") != state["subject"] and kept.items() - state["labels"].items():
            raise CircuitsError(f"cannot write {path}: it holds the labels of another view")
        state = state | {"labels": kept | state["labels"]}
    write_json(path, "view", state, indent=1)


def read_view(path: Path, subject: str) -> dict[str, Any]:
    stored = read_json(path, "view")
    with reading(path):
        view = TypeAdapter(View).validate_python(stored)
    if view.subject != subject:
        raise CircuitsError(f"{path} is a view of another trace or graph")
    return asdict(view)
