import shutil

import huggingface_hub
import pytest
from transformers import AutoConfig

from circuits import CircuitsError
from circuits.model.loading import load_model


def test_no_network_on_the_first_run_is_a_clear_error(monkeypatch, tmp_path):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(CircuitsError, match=r"cannot download the model some/model.*network"):
        load_model("some/model")


@pytest.mark.parametrize(
    ("architecture", "settings", "cause"),
    [
        ("mixtral", {}, "'mixtral' architecture is a mixture of experts"),
        ("qwen3_moe", {}, "'qwen3_moe' architecture is a mixture of experts"),
        ("mamba", {}, "'mamba' architecture is not supported"),
        ("llama", {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0}}, "'dynamic' rotary"),
        ("llama", {"quantization_config": {"quant_method": "gptq"}}, "quantised"),
    ],
)
def test_what_cannot_be_traced_is_refused_by_name(tmp_path, architecture, settings, cause):
    AutoConfig.for_model(architecture, **settings).save_pretrained(tmp_path)
    with pytest.raises(CircuitsError, match=cause):
        load_model(str(tmp_path))


def test_cut_off_weights_are_a_clear_error(model, tmp_path):
    folder = shutil.copytree(model.checkpoint.name, tmp_path / "model")
    (folder / "model.safetensors").write_bytes((folder / "model.safetensors").read_bytes()[:999])
    with pytest.raises(CircuitsError, match="cannot load the model"):
        load_model(str(folder))
