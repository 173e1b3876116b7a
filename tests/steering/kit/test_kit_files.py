import json
import shutil
from dataclasses import replace

import pytest
import torch

import circuits
from circuits import CircuitsError
from circuits.steering.kit.files import DEFAULT_KIT, load_kit, save_kit
from circuits.steering.options import RetryRule
from transcoders import Bank


@pytest.fixture
def copy(kit_folder, tmp_path):
    return shutil.copytree(kit_folder, tmp_path / "kit")


def test_a_saved_kit_gives_the_same_traces(kit_folder, reasoner, problems):
    loaded = circuits.load(kit_folder).solve_many(problems[3:7])
    for ours, theirs in zip(loaded, reasoner.solve_many(problems[3:7]), strict=True):
        assert ours.tokens == theirs.tokens
        for step, original in zip(ours.steps, theirs.steps, strict=True):
            assert (step.edits, step.risk) == (
                original.edits,
                pytest.approx(original.risk, abs=1e-4),
            )


@pytest.mark.parametrize(
    "name",
    [
        "kit.json",
        "card.json",
        "transcoders/layer_01.safetensors",
        "detectors/word.tokens.safetensors",
    ],
)
@pytest.mark.parametrize("damage", ["missing", "empty", "cut"])
def test_a_damaged_file_is_named(copy, name, damage):
    content = (copy / name).read_bytes()
    (copy / name).unlink()
    if damage != "missing":
        (copy / name).write_bytes(content[: len(content) // 2 if damage == "cut" else 0])
    with pytest.raises(CircuitsError, match=name.split("/")[-1]):
        load_kit(copy)


def test_one_changed_weight_is_caught(copy):
    path = copy / "transcoders/layer_02.safetensors"
    content = bytearray(path.read_bytes())
    content[-5] ^= 1
    path.write_bytes(content)
    with pytest.raises(CircuitsError, match="checksum"):
        load_kit(copy)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 5}, "format version 5"),
        ({"tasks": [1]}, "damaged"),
        ({"files": 3}, "damaged"),
    ],
)
def test_a_later_version_or_a_malformed_manifest_is_refused(copy, change, message):
    manifest = json.loads((copy / "kit.json").read_text())
    (copy / "kit.json").write_text(json.dumps(manifest | change))
    with pytest.raises(CircuitsError, match=message):
        load_kit(copy)


def test_a_kit_for_another_checkpoint_is_refused_and_both_are_named(kit, model, other_model):
    with pytest.raises(CircuitsError) as refusal:
        circuits.Reasoner(other_model, kit)
    assert model.checkpoint.name in str(refusal.value)
    assert other_model.checkpoint.name in str(refusal.value)


def test_fidelity_is_checked_on_load(kit, model):
    with pytest.raises(CircuitsError, match="do not fit"):
        circuits.Reasoner(model, replace(kit, sample_novelty=0.1))
    with pytest.raises(CircuitsError, match="not the shape"):
        circuits.Reasoner(model, replace(kit, bank=Bank([kit.bank[0]])))


def test_the_default_kit_is_within_its_size_limit():
    sizes = [path.stat().st_size for path in DEFAULT_KIT.rglob("*") if path.is_file()]
    assert 50e6 < sum(sizes) < 90e6
    assert max(sizes) < 10e6


@pytest.mark.parametrize("kind", ["locator", "detector"])
def test_every_setting_of_a_task_is_saved(kit, bank_folder, tmp_path, kind, request):
    task = replace(
        kit.tasks["word"],
        error_features=tuple(
            replace(entry, common=number % 3 == 0)
            for number, entry in enumerate(kit.tasks["word"].error_features)
        ),
        detector=request.getfixturevalue(kind),
        retry_rule=RetryRule(0.2, 6.0),
        controls={"token": RetryRule(0.1, 2.0, 0.7)},
        voting_temperature=0.5,
        repairs=False,
    )
    save_kit(replace(kit, tasks={"word": task}), tmp_path, bank_folder)
    loaded = load_kit(tmp_path).tasks["word"]
    assert replace(loaded, detector=None) == replace(task, detector=None)
    assert loaded.detector.threshold == task.detector.threshold
    torch.testing.assert_close(loaded.detector.tensors(), task.detector.tensors(), atol=0, rtol=0)
