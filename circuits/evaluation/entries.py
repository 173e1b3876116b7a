"""The rows of a comparison."""

import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from circuits.errors import CircuitsError
from circuits.scorers.registry import PROBE, SCORERS, Kind
from circuits.scorers.scorer import Scorer, StepScorer
from circuits.steering.checking.catalogue import catalogue_for, is_users


@dataclass(frozen=True, eq=False)
class Entry(Kind):
    given: StepScorer | str | None = None
    """A scorer of the user's, or what to ask the catalogue for in place of the name."""


ENTRIES = {name: Entry(**vars(kind)) for name, kind in SCORERS.items()}
FUSIONS = tuple(name for name, kind in SCORERS.items() if kind.family == "fusion")


def choose_entries(scorers: Sequence[Scorer]) -> list[Entry]:
    """In the table's order. The floor of length and position is always there."""
    chosen = {"length": ENTRIES["length"]}
    for entry in (entry for scorer in scorers for entry in _entries(scorer)):
        if chosen.setdefault(entry.name, entry).given != entry.given:
            raise CircuitsError(f"two scorers are named {entry.name!r}")
    order = {name: place for place, name in enumerate(ENTRIES)}
    order[PROBE] = order["hidden-probe"]
    entries = sorted(chosen.values(), key=lambda entry: order.get(entry.name.partition(":")[0], -1))
    for entry in entries:
        if entry.name in FUSIONS and len(fusion_members(entry, entries)) < 2:
            raise CircuitsError(
                f"{entry.name} needs two scorers that are not costly, formal or floors. "
                "In Python, circuits.fuse takes any"
            )
    return entries


def fusion_members(fusion: Entry, entries: Sequence[Entry]) -> list[Entry]:
    """Formal checks stay out, since on these tasks they nearly are the labels. So does the kit's
    detector where it is refitted, or its further training data would pass for the graph's worth.
    """
    families = ("formal", "floor", "fusion", *["circuit"] * (fusion.name != FUSIONS[0]))
    refitted = ["graph"] * any(entry.name == "graph-refit" for entry in entries)
    return [e for e in entries if not (e.costly or e.family in families or e.name in refitted)]


def _entries(scorer: Scorer) -> list[Entry]:
    if not isinstance(scorer, str | Path) or is_users(str(scorer)):
        scorer = catalogue_for(None).scorer(scorer)
    if isinstance(scorer, StepScorer):
        name = f"own-{scorer.name}" if scorer.name in ENTRIES else scorer.name
        return [Entry(name, "own", given=scorer)]
    if (scorer := str(scorer)) in ("all", "cheap"):
        has_lean = shutil.which(os.environ.get("LEAN") or "lean")
        usable = [entry for entry in ENTRIES.values() if has_lean or entry.name != "lean"]
        cheap = [
            entry for entry in usable if not entry.costly and entry.name not in ("prm", "lean")
        ]
        return usable if scorer == "all" else cheap
    if scorer == "probes":
        return [entry for entry in ENTRIES.values() if entry.family == "probe"]
    name, _, variant = scorer.partition(":")
    if scorer == PROBE:
        return [Entry(PROBE, "probe", learned=True, given=PROBE)]
    if variant and (name == PROBE or (name in ENTRIES and not ENTRIES[name].maker)):
        scorer = variant
    if (entry := ENTRIES.get(name)) and not (variant and (entry.trains or name in FUSIONS)):
        return [
            replace(entry, name=f"{name}:{Path(variant).name}", given=scorer) if variant else entry
        ]
    if Path(scorer).is_file():
        return [Entry(f"own-{Path(scorer).stem}", "own", given=scorer)]
    choices = ", ".join(["all", "cheap", PROBE, "probes", *ENTRIES, "column:NAME", "FILE.py:NAME"])
    raise CircuitsError(f"there is no scorer or file {scorer!r}: choose from {choices}")
