"""A kit for a fine-tuned model, from the kit of its base."""

import shutil
import zlib
from dataclasses import replace

import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM
from typer.testing import CliRunner

import circuits
from circuits import CircuitsError, RepairOptions
from circuits.cli.main import app
from circuits.fitting import adapting, walks
from circuits.fitting.walks import Branches
from circuits.steering.kit.files import save_kit

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("brief_fitting")]


@pytest.fixture(autouse=True)
def brief(monkeypatch):
    """A random model writes no right step, and a detector needs both kinds."""
    monkeypatch.setattr(walks, "label_step", lambda _, text: zlib.crc32(text.encode()) % 2 == 0)
    monkeypatch.setattr(adapting, "BRANCHES", Branches(1, 1))
    monkeypatch.setattr(adapting, "_REPAIRED", 2)


@pytest.fixture(scope="module")
def tuned(model, tmp_path_factory):
    torch.manual_seed(0)
    lora = LoraConfig(r=2, lora_alpha=1, target_modules=["v_proj"], init_lora_weights=False)
    adapted = get_peft_model(AutoModelForCausalLM.from_pretrained(model.checkpoint.name), lora)
    adapted.save_pretrained(folder := tmp_path_factory.mktemp("adapter"))
    return adapted.eval(), folder


def test_an_adapters_folder_gets_a_kit_with_the_same_features(kit, kit_folder, tuned, tmp_path):
    theirs, folder = tuned
    given = ["--from", kit_folder, "--model", folder, "--out", tmp_path / "kit", "--limit", 40]
    result = CliRunner().invoke(app, ["fit", *map(str, given), "--task", "boolean"])
    assert result.exit_code == 0, result.exception
    reasoner = circuits.load(tmp_path / "kit")
    old, (new,) = kit.tasks["boolean"], reasoner.kit.tasks.values()
    assert reasoner.kit.bank.fingerprint == kit.bank.fingerprint
    assert new.error_features == old.error_features and reasoner.kit.feature_cards
    before, after = (own.detector.stored["embedding"].flatten().float() for own in (old, new))
    assert torch.cosine_similarity(before, after, 0) > 0.9 and not before.equal(after)
    assert reasoner.kit.card["adapted_from"]["fingerprint"] == kit.checkpoint.fingerprint
    inputs = reasoner.model.tokenizer(reasoner.prompt("not True"), return_tensors="pt")
    with reasoner.attach(theirs) as watch:
        theirs.generate(**inputs, max_new_tokens=20, do_sample=False)
    (trace,), solved = watch.traces, reasoner.solve("not True", RepairOptions("off"))
    looped = theirs.generate(**inputs, max_new_tokens=2, custom_generate=reasoner.decoding_loop())
    assert looped.shape[1] == inputs["input_ids"].shape[1] + 2
    assert trace.steps and trace.tokens == solved.tokens[: len(trace.tokens)]


def test_a_detector_of_an_older_kit_is_recalibrated(kit, detector, bank_folder, tuned, tmp_path):
    older = replace(kit, tasks={"boolean": replace(kit.tasks["boolean"], detector=detector)})
    save_kit(older, tmp_path / "older", bank_folder)
    circuits.adapt_kit(tmp_path / "older", tuned[1], tmp_path / "kit", limit=60)
    new = circuits.load(tmp_path / "kit").kit.tasks["boolean"].detector.classifier
    assert new.weights.equal(detector.classifier.weights)
    assert not new.calibration.equal(detector.classifier.calibration)


def test_transcoders_that_no_longer_fit_are_not_carried_over(kit, bank_folder, tuned, tmp_path):
    save_kit(replace(kit, sample_novelty=kit.sample_novelty - 0.2), tmp_path / "old", bank_folder)
    with pytest.raises(CircuitsError, match="no longer describe this model"):
        circuits.adapt_kit(tmp_path / "old", tuned[1], tmp_path / "kit")
    assert not (tmp_path / "kit").exists()


def test_an_adapter_in_a_pickle_is_refused(tuned, tmp_path):
    shutil.copy(tuned[1] / "adapter_config.json", tmp_path)
    (tmp_path / "adapter_model.bin").touch()
    with pytest.raises(CircuitsError, match="no pickle is read"):
        circuits.load(model=tmp_path, transcoders="neurons")
