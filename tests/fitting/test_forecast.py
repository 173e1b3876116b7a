from dataclasses import replace
from types import SimpleNamespace

import pytest

from circuits import FitOptions
from circuits.fitting import own
from circuits.fitting.detectors import LocatorOptions
from circuits.fitting.forecast import forecast
from circuits.fitting.own_prompt import Trial
from circuits.fitting.tuning import TuningOptions

NETWORK = SimpleNamespace(n_layers=30, d_model=576, n_weights=134_479_872)
TRIAL = Trial("", None, 24, 9, 24.0, 48.0, 4.0, 0.433)
COUNTS = {"corpus": 40, "error_features": 20, "detector": 40, "validation": 10}


@pytest.fixture
def expected(model):
    def make(*, rollouts=False, **changes):
        recipe = replace(own._recipe(model, FitOptions(features=256)), **changes)
        problems = {stage: range(count) for stage, count in COUNTS.items()}
        return forecast(NETWORK, recipe, None, problems, TRIAL, rollouts=rollouts)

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
        {"locators": {"own": LocatorOptions(width=128)}},
        {"locators": {"own": LocatorOptions(epochs=200)}},
    ],
)
def test_rollouts_tuning_and_the_locator_all_take_time(expected, more):
    assert expected(**more).seconds > 1.2 * expected().seconds
