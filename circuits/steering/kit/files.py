"""A kit on disk.

kit.json                         the model, each task's settings, and every file's checksum
card.json                        the recipe and the figures
feature_cards.safetensors        if the kit has them
transcoders/*.safetensors        unless its features are neurons, or published transcoders
detectors/TASK.tokens.safetensors, TASK.whole.safetensors; before version 4, TASK.live.safetensors
scorers/NAME.safetensors         any that were put there; each has its own checksum
modes.json                       its error modes, if `circuits modes --save` put them there
"""

import hashlib
import json
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from os import PathLike
from pathlib import Path
from typing import Any

from circuits.data.prompt import Prompt
from circuits.errors import CircuitsError, expect
from circuits.model.checkpoint import Checkpoint
from circuits.model.editing import check_edits
from circuits.model.loading import Model
from circuits.model.matching import check_weights
from circuits.scorers.familiarity import Familiarity
from circuits.scorers.graph import Classifier, Detector
from circuits.scorers.locator import Locator
from circuits.steering.kit.contents import ErrorFeature, Kit, TaskKit
from circuits.steering.kit.feature_cards import FeatureCards
from circuits.steering.kit.features import describe_features, reopen_features
from circuits.steering.modes import read_modes, write_modes
from circuits.steering.options import RetryRule
from circuits.storage import (
    read_json,
    read_tensors,
    reading,
    write_bytes,
    write_json,
    write_tensors,
)
from circuits.trace import Edit, Feature
from transcoders import FeatureBank, TranscoderError, load
from transcoders.hub import fetch_folder

SHIPPED = {name: Path(__file__).parent / name for name in ("default", "chat")}
DEFAULT_KIT = SHIPPED["default"]
FEATURE_CARDS, MODES = "feature_cards.safetensors", "modes.json"


def _checksum(path: Path) -> str:
    with reading(path), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _digest(manifest: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(manifest, sort_keys=True).encode()).hexdigest()


def check_vacant(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise CircuitsError(f"{folder} is not an empty folder, and a kit never overwrites anything")


def save_kit(kit: Kit, folder: Path, transcoders: Path | None = None) -> None:
    """The folder appears whole or not at all.

    `transcoders` is the folder that `kit.bank` was loaded from. Its files are copied, since
    rounding to int8 a second time would change them. With none, the kit names its features.
    """
    check_vacant(folder)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".partial-") as scratch:
        draft = Path(scratch) / "kit"
        for path in sorted(transcoders.glob("*.safetensors")) if transcoders else ():
            write_bytes(draft / "transcoders" / path.name, path.read_bytes())
        tasks = {name: _save_task(task, name, draft) for name, task in kit.tasks.items()}
        if kit.feature_cards:
            kit.feature_cards.save_in_kit(draft / FEATURE_CARDS, folder)
        paths = sorted(draft.rglob("*.safetensors"))
        manifest = {
            "checkpoint": asdict(kit.checkpoint),
            "graph_nodes": kit.graph_nodes,
            "sample_novelty": kit.sample_novelty,
            "files": {path.relative_to(draft).as_posix(): _checksum(path) for path in paths},
            "tasks": tasks,
        } | ({} if transcoders else {"features": describe_features(kit.bank)})
        write_json(draft / "kit.json", "kit", manifest | {"checksum": _digest(manifest)})
        if kit.modes:
            write_modes(draft / MODES, kit.modes, kit.bank.fingerprint)
        write_json(draft / "card.json", "card", kit.card, indent=1)
        if folder.exists():
            folder.rmdir()
        shutil.move(draft, folder)


def _save_task(task: TaskKit, name: str, folder: Path) -> dict[str, Any]:
    thresholds = {}
    own = "tokens" if isinstance(task.detector, Locator) else "live"
    for kind, detector in ((own, task.detector), ("whole", task.whole_graph_detector)):
        if detector is not None:
            path = folder / "detectors" / f"{name}.{kind}.safetensors"
            write_tensors(path, "locator" if kind == "tokens" else "classifier", detector.tensors())
            thresholds[kind] = detector.threshold
    return {
        "prompt": task.prompt.settings(),
        "familiarity": asdict(task.familiarity),
        "temperature": task.temperature,
        "voting_temperature": task.voting_temperature,
        "thresholds": thresholds,
        "retry_rule": asdict(task.retry_rule),
        "controls": {name: asdict(rule) for name, rule in task.controls.items()},
        "repairs": task.repairs,
        "error_features": [asdict(entry) for entry in task.error_features],
    }


def find_kit(name: str | Path | None) -> Path:
    """A folder, a shipped kit, or a hub repository. The user's own kit of that name comes first."""
    expect(name, str | PathLike | None, "the kit's folder or name")
    if name is None or (str(name) in SHIPPED and not (Path(name) / "kit.json").exists()):
        return SHIPPED[str(name or "default")]
    try:
        folder = fetch_folder(name, ("*.json", "*.safetensors"))
    except TranscoderError as error:
        raise CircuitsError(f"{name} is not a kit: {error}") from error
    if not (folder / "kit.json").is_file():
        raise CircuitsError(f"{name} is not a kit: there is no kit.json in it")
    return folder


def kit_checkpoint(folder: Path = DEFAULT_KIT) -> Checkpoint:
    with reading(folder / "kit.json"):
        return Checkpoint(**read_json(folder / "kit.json", "kit")["checkpoint"])


def _manifest(folder: Path) -> dict[str, Any]:
    """Every file is checked against its checksum."""
    with _remedy(), reading(folder / "kit.json"):
        manifest = read_json(folder / "kit.json", "kit")
        if manifest.pop("checksum") != _digest(manifest):
            raise CircuitsError(f"{folder / 'kit.json'} is damaged: it does not match its checksum")
        for name, checksum in manifest["files"].items():
            if _checksum(folder / name) != checksum:
                raise CircuitsError(f"{folder / name} is damaged: its checksum is not the kit's")
    return manifest


@contextmanager
def _remedy() -> Iterator[None]:
    try:
        yield
    except CircuitsError as error:
        if "upgrade" in str(error):
            raise
        raise CircuitsError(f"{error}. Copy, download or fit the kit again") from error


def load_kit(
    name: str | Path | None = None,
    model_of: Callable[[Checkpoint], Model] | None = None,
    *,
    to_adapt: bool = False,
) -> Kit:
    """A kit whose features are neurons needs `model_of`, to load the model that it names.

    With `to_adapt` that may be another model, and the modes, which hold for one, are left out.
    """
    manifest = _manifest(folder := find_kit(name))
    checkpoint = Checkpoint(**manifest["checkpoint"])

    def model() -> Model:
        if model_of is None:
            raise CircuitsError(f"the kit {folder} needs its model: open it with circuits.load")
        loaded = model_of(checkpoint)
        if not to_adapt:
            check_weights(checkpoint, loaded)
        return loaded

    has_modes = (folder / MODES).exists() and not to_adapt
    named = reopen_features(manifest["features"], model) if "features" in manifest else None
    with _remedy(), reading(folder / "kit.json"):
        try:
            bank = named or load(folder / "transcoders")
        except TranscoderError as error:
            raise CircuitsError(f"the kit {folder} is damaged: {error}") from error
        return Kit(
            checkpoint,
            bank,
            {
                name: _load_task(task, name, folder, bank)
                for name, task in manifest["tasks"].items()
            },
            int(manifest["graph_nodes"]),
            float(manifest["sample_novelty"]),
            read_json(folder / "card.json", "card"),
            FeatureCards.load(folder / FEATURE_CARDS)
            if FEATURE_CARDS in manifest["files"]
            else None,
            {path.stem: path for path in sorted((folder / "scorers").glob("*.safetensors"))},
            read_modes(folder / MODES, bank.fingerprint) if has_modes else (),
        )


def load_feature_cards(folder: str | Path | None = None) -> FeatureCards:
    """Only the cards of the kit in `folder`, or of the default one."""
    return FeatureCards.load(find_kit(folder) / FEATURE_CARDS)


def _load_task(stored: dict[str, Any], name: str, folder: Path, bank: FeatureBank) -> TaskKit:
    detectors, locator = {}, None
    for kind, threshold in stored["thresholds"].items():
        path = folder / "detectors" / f"{name}.{kind}.safetensors"
        if kind == "tokens":
            locator = Locator(read_tensors(path, "locator")[0], float(threshold))
        else:
            classifier = Classifier.from_tensors(read_tensors(path, "classifier")[0])
            detectors[kind] = Detector(classifier, float(threshold))
    features = tuple(
        ErrorFeature(
            Feature(*entry["feature"]),
            float(entry["strength"]),
            tuple(entry["share"]),
            bool(entry.get("common")),
        )
        for entry in stored["error_features"]
    )
    # Version 1 has no rule. Those of versions 2 and 3 also scale a second retry's whole mask.
    rule = {key: value for key, value in stored.get("retry_rule", {}).items() if key != "second"}
    check_edits((Edit(entry.feature, entry.strength) for entry in features), bank)
    return TaskKit(
        Prompt(**stored["prompt"]),
        features,
        locator or detectors.get("live"),
        Familiarity(**stored["familiarity"]),
        float(stored["temperature"]),
        detectors.get("whole"),
        RetryRule(**rule),
        float(stored.get("voting_temperature") or 0) or None,  # version 2 has none
        {name: RetryRule(**own) for name, own in stored.get("controls", {}).items()},
        bool(stored.get("repairs", True)),
    )
