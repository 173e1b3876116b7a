"""Training a locator, on attempts in which the fault was planted."""

from types import SimpleNamespace

import pytest
import torch

from circuits import CircuitsError, Problem
from circuits.fitting import detectors
from circuits.fitting.cases import Cases, figures
from circuits.fitting.detectors import LocatorOptions, judged, measure, token_logits, train_locator
from circuits.fitting.walks import Tried, Walk
from circuits.scorers.locator import TokenJudge

OPTIONS = LocatorOptions(8, 16, batch=8, learning_rate=0.02, feature_dropout=0.1)
TOKENS, FAULT = 5, 15


def walk(number):
    """A right attempt and a wrong one, at one of whose tokens the feature `FAULT` is active."""
    torch.manual_seed(number)
    place, indices = number % TOKENS, torch.randint(FAULT, (2 * TOKENS + 2, 2, 3))
    shared, indices[TOKENS + 2 + place, 1, 0] = range(place + 1), FAULT
    rows = [*shared, *range(TOKENS + 2 + place, 2 * TOKENS + 2)]
    confidence = torch.tensor([-0.5, -2.0, 1.0]).expand(TOKENS, 3)
    right = Tried("", [0] * TOKENS, False, list(range(TOKENS + 1)), confidence)
    wrong = Tried("", [0] * place + [1] * (TOKENS - place), True, rows, confidence)
    made = [right, wrong] if number % 2 else [wrong, right]
    return Walk(Problem("", number), 0, 0.0, [made], [], indices, torch.ones(indices.shape))


@pytest.fixture(scope="module", autouse=True)
def few_rounds():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(detectors, "_ROUNDS", 4)
        yield


@pytest.fixture(scope="module")
def data():
    return Cases.of(map(walk, range(80))), Cases.of(map(walk, range(80, 110)))


@pytest.fixture(scope="module")
def trained(data):
    return train_locator(*data, OPTIONS, 0)


def test_labels_on_whole_steps_teach_it_the_token(trained):
    found = measure(trained[1], Cases.of(map(walk, range(200, 240))))
    assert min(found[name]["value"] for name in found if name != "prefixes") > 0.9


def test_the_stored_locator_gives_the_risks_of_the_one_that_was_trained(trained, data):
    (locator, reader), cases = trained, data[1]
    for attempt, logits in enumerate(token_logits(reader, cases)[:6]):
        rows, confidence = cases.rows[attempt], cases.confidence[attempt]
        code = {"indices": cases.indices[rows], "activations": cases.activations[rows]}
        verdict = locator.verdict(code | {"confidence": confidence, "ends": range(TOKENS)})
        assert verdict.token_risks == pytest.approx(logits[:TOKENS].sigmoid().tolist(), abs=0.02)
        assert verdict.flagged == cases.wrong[attempt]


def test_training_that_is_stopped_goes_on_to_the_same_weights(trained, data, tmp_path, monkeypatch):
    rounds, measured = [], detectors.validation_loss

    def stopping(*arguments):
        rounds.append(None)
        if len(rounds) == 3:
            raise KeyboardInterrupt
        return measured(*arguments)

    monkeypatch.setattr(detectors, "validation_loss", stopping)
    with pytest.raises(KeyboardInterrupt):
        train_locator(*data, OPTIONS, 0, tmp_path / "state")
    resumed, _ = train_locator(*data, OPTIONS, 0, tmp_path / "state")
    assert len(rounds) == 4 + 1
    torch.testing.assert_close(resumed.tensors(), trained[0].tensors())


def test_knowing_only_how_hard_a_prefix_is_orders_no_pair(data):
    cases = data[0]
    hard = cases.wrong[cases.own].float().repeat_interleave(2).tolist()
    found = figures(cases, hard, [0] * len(hard))
    assert (found["step_auroc"]["value"], found["pairs_in_order"]["value"]) == (1, 0.5)
    assert (found["token_found"]["value"], found["token_found"]["n"]) == (1 / TOKENS, 40)


def test_steps_of_one_class_are_refused():
    right = walk(1)
    right.steps[0].pop()
    with pytest.raises(CircuitsError, match="one class"):
        Cases.of([right])


@pytest.mark.parametrize("count", [1, 3, 11])
def test_attempts_in_groups_of_like_lengths_get_the_logits_that_each_gets_alone(count):
    torch.manual_seed(count)
    judge, vectors = TokenJudge(8, 16).eval(), torch.randn(20, 8)
    cases = SimpleNamespace(lengths=torch.randint(1, 7, (12,)), confidence=-torch.rand(12, 6, 3))
    attempts, places = torch.randperm(12)[:count], torch.randint(20, (count, 7))
    found = judged(judge, vectors, places, cases, attempts)
    for logits, own, attempt in zip(found, places, attempts, strict=True):
        length = int(cases.lengths[attempt])
        alone = judge(vectors[own[None, : length + 1]], cases.confidence[None, attempt, :length])
        torch.testing.assert_close(logits[:length], alone[0])
