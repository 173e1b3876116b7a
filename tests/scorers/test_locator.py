import math

import pytest
import torch

from circuits.scorers.locator import FeatureEmbedding, feature_ids


def signal(tokens, seed=0):
    torch.manual_seed(seed)
    return {
        "indices": torch.randint(64, (tokens + 1, 3, 6)),
        "activations": torch.rand(tokens + 1, 3, 6),
        "confidence": torch.rand(tokens, 3) * torch.tensor([-1, -3, 1]),
        "ends": [2 * n + 2 for n in range(tokens)],
    }


@pytest.mark.parametrize("tokens", [1, 4, 30])
def test_a_step_is_wrong_if_any_token_is_and_the_likeliest_first_fault_is_named(locator, tokens):
    verdict = locator.verdict(signal(tokens))
    risks = verdict.token_risks
    firsts = [risks[n] * math.prod(1 - risk for risk in risks[:n]) for n in range(tokens)]
    assert verdict.risk == pytest.approx(sum(firsts))
    assert verdict.token == firsts.index(max(firsts))
    assert verdict.span == (2 * verdict.token, 2 * verdict.token + 2)
    assert verdict.flagged == (verdict.risk > locator.threshold)


def test_a_tokens_risk_depends_on_its_own_position_and_on_no_later_one(locator):
    before, changed = locator.verdict(signal(6)).token_risks, signal(6)
    changed["indices"][4] = signal(6, seed=1)["indices"][4]
    after = locator.verdict(changed).token_risks
    assert after[:3] == pytest.approx(before[:3], abs=1e-7)
    assert all(old != new for old, new in zip(before[3:], after[3:], strict=True))


def test_a_feature_that_training_never_saw_adds_nothing():
    known = feature_ids(torch.tensor([[[3], [5]]])).flatten()
    embedding = FeatureEmbedding(known, torch.tensor([1.0, 4.0]), 2)
    found = embedding(torch.tensor([[[3, 5, 0], [3, 5, 9]]]), torch.full((1, 2, 3), 4.0))
    torch.testing.assert_close(found[0], 2 * embedding.weight[0] + embedding.weight[1])


@pytest.mark.parametrize("seed", range(4))
def test_the_embeddings_gradient_is_that_of_the_plain_sum(seed):
    torch.manual_seed(seed)
    known = feature_ids(torch.arange(6).expand(1, 3, -1)).flatten()[::2]
    embedding = FeatureEmbedding(known, torch.ones(3), 5)
    indices, activations = torch.randint(9, (7, 3, 4)), torch.randn(7, 3, 4)
    matches = feature_ids(indices)[..., None] == known
    counts = (matches * (activations.sign() * activations.abs().sqrt())[..., None]).sum((1, 2))
    (found := embedding(indices, activations)).backward(slopes := torch.randn(7, 5))
    torch.testing.assert_close(found, counts @ embedding.weight)
    torch.testing.assert_close(embedding.weight.grad, counts.T @ slopes)
