import shutil

import huggingface_hub
import pytest
from transformers import GPT2Config

from circuits import CircuitsError
from circuits.model.loading import load_model


def test_no_network_on_the_first_run_is_a_clear_error(monkeypatch, tmp_path):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(CircuitsError, match=r"cannot download the model some/model.*network"):
        load_model("some/model")


def test_another_architecture_is_refused_by_name(tmp_path):
    GPT2Config().save_pretrained(tmp_path)
    with pytest.raises(CircuitsError, match="'gpt2' architecture"):
        load_model(str(tmp_path))


def test_cut_off_weights_are_a_clear_error(model, tmp_path):
    folder = shutil.copytree(model.checkpoint.name, tmp_path / "model")
    (folder / "model.safetensors").write_bytes((folder / "model.safetensors").read_bytes()[:999])
    with pytest.raises(CircuitsError, match="cannot load the model"):
        load_model(str(folder))
