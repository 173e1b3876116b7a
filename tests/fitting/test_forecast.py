from dataclasses import replace

import pytest
import torch

from circuits import FitOptions
from circuits.data.prompt import Prompt
from circuits.fitting import own
from circuits.fitting.detectors import LocatorOptions
from circuits.fitting.footprint import Footprint
from circuits.fitting.forecast import forecast
from circuits.fitting.own_prompt import Trial
from circuits.fitting.own_task import OwnTask
from circuits.fitting.tuning import TuningOptions
from circuits.model.loading import load_model

SIZES = Footprint(30, 576, 1536, 9, 192, 49152, 134_479_872, 8.1e8, 256, 32, 5.3e7)
TRIAL = Trial("", None, 24, 9, 24.0, 48.0, 4.0, 0.433, 300)
COUNTS = {"corpus": 40, "error_features": 20, "detector": 40, "validation": 10}


@pytest.fixture
def expected(model):
    def make(*, rollouts=False, device="cpu", **changes):
        recipe = replace(own._recipe(model, FitOptions(features=256)), **changes)
        problems = {stage: {"own": range(count)} for stage, count in COUNTS.items()}
        task = OwnTask(Prompt("", "", "", 12, "lines"), None if rollouts else print, "", [])
        return forecast(SIZES, torch.device(device), recipe, problems, {"own": TRIAL}, task)

    return make


def test_it_agrees_with_the_run_that_its_constants_came_from(expected):
    """SmolLM2-135M on one core, with the first 54 problems of the manual's running maximum."""
    found = expected()
    assert (found.seconds, found.memory, found.disk) == pytest.approx((513, 3.6e9, 56e6), rel=0.3)


@pytest.mark.parametrize(
    "more",
    [
        {"rollouts": True},
        {"tuning": TuningOptions()},
        {"locators": {"own": LocatorOptions(width=256)}},
        {"locators": {"own": LocatorOptions(epochs=200)}},
    ],
)
def test_rollouts_tuning_and_the_locator_all_take_time(expected, more):
    assert expected(**more).seconds > 1.2 * expected().seconds


def test_each_stage_has_a_line_and_a_gpu_takes_the_model(expected):
    here, there = expected(), expected(device="cuda")
    names = [line.split("  ")[1] for line in str(there).splitlines()[2:]]
    assert names == ["transcoders", "error features", "attempts", "detector", "tuning"]
    assert "on the GPU" in str(there) and "--features" in str(there)
    assert here.device_memory == 0 and there.device_memory > SIZES.resting
    assert there.memory < here.memory - SIZES.resting
    assert "transcoders" not in str(expected(features="neurons"))


def test_a_tied_embedding_is_counted_once(save_model, tmp_path):
    def size(tied):
        network = load_model(save_model(tmp_path / str(tied), 0, tie_word_embeddings=tied)).network
        return Footprint.of(network, (8, 2)).model, network.embedding.nbytes

    (apart, embedding), (tied, _) = size(False), size(True)
    assert apart - tied == embedding
