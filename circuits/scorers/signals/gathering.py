"""Take the signals that a scorer needs, by name, and count what each costs.

A name may carry a setting after a colon, as in `samples:0.7`.
"""

import time
from collections.abc import Callable, Collection
from typing import Any

from circuits.errors import CircuitsError
from circuits.model.engine import Program
from circuits.model.requests import timed
from circuits.scorers.scorer import Signal
from circuits.scorers.signals import passive
from circuits.scorers.signals.passive import StepState

_PASSIVE: dict[str, Callable[[StepState], Signal]] = {
    "tokens": passive.tokens,
    "alternatives": passive.alternatives,
    "hidden": passive.hidden,
    "attention": passive.attention,
    "features": passive.features,
    "live": passive.live,
    "positions": passive.positions,
}
_ACTIVE = ("whole", "samples", "p-true")
READ_FEATURES = frozenset({"features", "live", "positions", "whole"})


def check_needs(needs: Collection[str]) -> None:
    for name in needs:
        if name not in _PASSIVE and name.partition(":")[0] not in _ACTIVE:
            known = ", ".join([*_PASSIVE, *_ACTIVE])
            raise CircuitsError(f"there is no signal {name!r}: choose from {known}")


def to_keep(needs: Collection[str]) -> dict[str, Any]:
    """What the engine must keep of a step, as settings of `Write` and `Follow`."""
    record = bool(set(needs) - {"tokens", "alternatives", "positions"})
    return {"record": record, "hidden": "hidden" in needs, "code": "positions" in needs}


def gather(
    step_state: StepState, needs: Collection[str], feature_seconds: float = 0.0
) -> Program[dict[str, Signal]]:
    """Leaves the row as it was. Each signal has the `seconds` that it took.

    `feature_seconds` is what the transcoders added to the step. The signals that read features
    carry it apart, since they share it.
    """
    signals: dict[str, Signal] = {}
    for name in sorted(needs):
        if name in _PASSIVE:
            began, shared = time.perf_counter(), feature_seconds * (name in READ_FEATURES)
            signal = _PASSIVE[name](step_state)
            signals[name] = {
                **signal,
                "seconds": time.perf_counter() - began,
                "feature_seconds": shared,
            }
            continue
        row, (kind, *setting) = step_state.row, name.split(":", 1)
        end = row.snapshot(len(row.tokens) - len(step_state.written.tokens) - 1)
        random_state = row.generator.get_state()
        before = row.feature_seconds
        signal, seconds = yield from timed(_active(kind)(step_state, *setting), row)
        for_others = 0 if kind in READ_FEATURES else row.feature_seconds - before
        signals[name] = {**signal, "seconds": seconds - for_others}
        row.restore(end)
        row.generator.set_state(random_state)
    return signals


def _active(kind: str) -> Callable[..., Program[Signal]]:
    from circuits.scorers.signals import active

    return getattr(active, kind.replace("-", "_"))
