"""A fitted scorer on disk: one safetensors file, with the tree of its parts in the header."""

import json
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from circuits.errors import CircuitsError, DamagedError
from circuits.hashing import digest
from circuits.scorers.by_task import ByTask
from circuits.scorers.filing import learned_behind
from circuits.scorers.fusion import Fusion, Regression
from circuits.scorers.graph import Classifier
from circuits.scorers.probes.scorer import ProbeNetwork, ProbeScorer, Shape
from circuits.scorers.scorer import StepScorer
from circuits.scorers.signatures import SignatureScorer
from circuits.storage import read_tensors, reading, write_tensors

Named = Callable[[str], StepScorer]


@dataclass(frozen=True)
class Stored:
    scorer: StepScorer
    card: Mapping[str, Any]
    """What it was fitted on."""


def can_save(scorer: StepScorer) -> bool:
    try:
        _describe(scorer, "", {})
    except CircuitsError:
        return False
    return True


def write_scorer(path: Path, scorer: StepScorer, card: Mapping[str, Any]) -> None:
    tensors: dict[str, Tensor] = {}
    header = json.loads(json.dumps({"scorer": _describe(scorer, "", tensors), "card": card}))
    write_tensors(path, "scorer", tensors, header | {"checksum": digest(header, tensors)})


def _describe(scorer: StepScorer, place: str, tensors: dict[str, Tensor]) -> dict[str, Any]:
    own: Mapping[str, Tensor] = {}
    node: dict[str, Any]
    if isinstance(scorer, ByTask):
        members = {t: _describe(m, f"{place}{t}/", tensors) for t, m in scorer.members.items()}
        node = {"type": "by_task", "members": members, "cautious": scorer.cautious}
    elif isinstance(scorer, Fusion):
        parts = [_describe(m, f"{place}{n}/", tensors) for n, m in enumerate(scorer.members)]
        node = {"type": "fusion", "members": parts, "regression": asdict(scorer.regression)}
    elif isinstance(scorer, SignatureScorer):
        node, own = {"type": "signature", "kind": scorer.kind}, scorer.classifier.tensors()
    elif isinstance(scorer, ProbeScorer):
        node = {"type": "probe", "kind": scorer.kind, "shape": asdict(scorer.network.shape)}
        own = scorer.network.state_dict()
        own = {**own, "projection.weight": own["projection.weight"].half()}
    elif scorer.spec:
        node = {"type": "named", "spec": scorer.spec, "learned": learned_behind(scorer)}
    else:
        raise CircuitsError(f"cannot save the scorer {scorer.name}: it is not one of the toolkit's")
    tensors.update({place + name: tensor for name, tensor in own.items()})
    return node | {"name": scorer.name, "threshold": vars(scorer).get("threshold")}


def read_scorer(path: Path, named: Named) -> Stored:
    """`named` makes the parts that were stored by name, such as `entropy:mean`."""
    tensors, header = read_tensors(path, "scorer")
    with reading(path):
        if header.pop("checksum") != digest(header, tensors):
            raise DamagedError(f"{path} is damaged: it does not match its checksum")
        try:
            return Stored(_build(header["scorer"], "", tensors, named), header["card"])
        except _OtherMemberError as error:
            raise CircuitsError(
                f"{path} was fitted on the risks of another {error} than the one here: use the "
                "kit or the checkpoint that it was made with, or fit it again"
            ) from None


class _OtherMemberError(Exception):
    """A part that is stored by name is not the one that was there."""


def _has_changed(scorer: StepScorer, node: Mapping[str, Any]) -> bool:
    """A file with no record of its detector is from when all of them read the live graph alone."""
    if "learned" not in node:
        return scorer.spec == "graph" and scorer.needs != {"live"}
    return bool(node["learned"] != learned_behind(scorer))


def _build(
    node: Mapping[str, Any], place: str, tensors: Mapping[str, Tensor], named: Named
) -> StepScorer:
    own = {name.removeprefix(place): t for name, t in tensors.items() if name.startswith(place)}
    scorer: StepScorer
    match node["type"]:
        case "by_task":
            members = {t: _build(m, f"{t}/", own, named) for t, m in node["members"].items()}
            scorer = ByTask(node["name"], members, cautious=node["cautious"])
        case "fusion":
            parts = [_build(m, f"{n}/", own, named) for n, m in enumerate(node["members"])]
            fit = node["regression"]
            scorer = Fusion(
                parts, Regression(tuple(fit["usual"]), tuple(fit["weights"]), fit["bias"])
            )
        case "signature":
            scorer = SignatureScorer(node["kind"], Classifier.from_tensors(own))
        case "probe":
            with torch.random.fork_rng(devices=[]):
                network = ProbeNetwork(Shape(**node["shape"]))
            network.load_state_dict(own)
            scorer = ProbeScorer(node["kind"], network.requires_grad_(False))
        case _:
            scorer = named(node["spec"])
            if _has_changed(scorer, node):
                raise _OtherMemberError(node["spec"])
    scorer.name = node["name"]
    if node["threshold"] is not None:
        scorer.threshold = node["threshold"]
    return scorer
