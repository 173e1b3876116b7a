"""What a scorer's risks depend on, so that nothing saved outlives it."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

from circuits.hashing import digest, source_digest
from circuits.model.pretrained import locate
from circuits.scorers.scorer import StepScorer

_BLOCKS, _BLOCK = 1024, 256


def scorers_code() -> str:
    return source_digest(
        "scorers/**/*.py",
        "steering/kit/scorers.py",
        "attribution/signature.py",
        "data/answers/declared.py",
    )


def filed_under(scorer: StepScorer) -> str | None:
    """The name for its saved verdicts. `None` if nothing would show that it had changed.

    A user's class has a name only if it gives an `identity` of its own. Its code is not enough,
    since it may read anything.
    """
    author = next(kind for kind in type(scorer).__mro__ if "identity" in vars(kind))
    if _is_ours(author) and not (
        _is_ours(type(scorer)) and (author is not StepScorer or scorer.spec)
    ):
        return None
    members = getattr(scorer, "members", ()) if _is_ours(author) else ()
    parts = list(map(filed_under, members.values() if isinstance(members, Mapping) else members))
    if None in parts:
        return None
    return digest(scorer.identity, scorer.threshold, parts, scorers_code(), _nli_behind(scorer))


def _is_ours(kind: type) -> bool:
    return kind.__module__.startswith("circuits.")


def learned_behind(scorer: StepScorer) -> str:
    """Of a scorer that is stored by name, what was learned elsewhere and may be learned again.

    Unlike its `identity`, this is the same in every number type.
    """
    name, _, variant = scorer.spec.partition(":")
    if name in ("graph", "whole-graph"):
        return scorer.identity
    if name in ("prm", "judge") and (checkpoint := variant.partition("#")[0]):
        return _weights_in(locate(checkpoint))
    return _nli_behind(scorer)


def _nli_behind(scorer: StepScorer) -> str:
    model = str(getattr(getattr(scorer, "meaning", None), "model", ""))
    return _weights_in(Path(model)) if model and Path(model).is_dir() else model


def _weights_in(folder: Path) -> str:
    """A hash of blocks from all over its files."""
    hasher = hashlib.sha256()
    for path in sorted(folder.glob("*.safetensors")):
        size = path.stat().st_size
        with path.open("rb") as file:
            for start in range(0, size, max(size // _BLOCKS, _BLOCK)):
                file.seek(start)
                hasher.update(file.read(_BLOCK))
    return hasher.hexdigest()[:24]
