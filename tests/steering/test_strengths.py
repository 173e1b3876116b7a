import pytest
import torch

from circuits import Edit, Feature
from circuits.steering.strengths import (
    Example,
    StrengthLearner,
    StrengthOptions,
    attribute_gain,
    solution_losses,
)

EXAMPLES = [Example((5, 17, 40), (8, 31, 77, 4)), Example((9, 3), (12,)), Example((7,) * 5, (3, 4))]


@pytest.fixture(scope="module")
def setting(model, bank, engine):
    return model.network, bank, engine.prefix


@pytest.fixture
def strengths():
    return torch.rand(3, 64, generator=torch.Generator().manual_seed(0))


def test_the_loss_is_that_of_generating_under_the_same_edits(setting, write, strengths):
    edits = [
        Edit(Feature(layer, index), 1 - float(strengths[layer, index]), start=2)
        for layer in range(3)
        for index in range(64)
    ]
    written = write([5, 17, 40], 6, edits)
    examples = [EXAMPLES[1], Example((5, 17, 40), written.tokens)]
    losses = solution_losses(*setting, examples, strengths.expand(2, -1, -1))
    assert losses[1] == pytest.approx(-sum(written.logprobs), abs=1e-3)


def test_the_features_shares_sum_to_the_sets_gain(setting, strengths):
    weak = 0.002 * strengths  # so weak that no other feature enters the top k
    before, after = (
        solution_losses(*setting, EXAMPLES, s.expand(3, -1, -1)) for s in (0 * weak, weak)
    )
    with torch.no_grad():
        parts = attribute_gain(*setting, EXAMPLES, weak)
    torch.testing.assert_close(parts.sum((1, 2)), before - after, atol=2e-5, rtol=0.02)


def test_learning_lowers_the_loss_within_its_bounds_and_its_budget(setting):
    learner = StrengthLearner(*setting, StrengthOptions(candidates=((0.3, 40), (0.6, 12))))
    with torch.no_grad():
        losses = [learner.update(EXAMPLES, number, 30) for number in range(1, 31)]
    learned = learner.state["strengths"]
    assert losses[-1] < losses[0] - 1
    assert 0 < learned.count_nonzero() <= 12
    assert learned.min() >= 0
    assert learned.max() <= 1


def test_where_another_right_solution_parts_its_token_counts_as_right(setting, strengths):
    def loss(solution, *others):
        example = Example((5, 17), solution, others)
        return solution_losses(*setting, [example], strengths[None]).double()

    either = (-loss((8, 31))).logaddexp(-loss((8, 40)))
    torch.testing.assert_close(loss((8, 31), (8, 40), (8, 40, 2)), -either, atol=1e-4, rtol=0)
    later = loss((8, 31)) - loss((8,))  # a solution that parted earlier no longer counts
    first = -(-loss((8,))).logaddexp(-loss((9,)))
    torch.testing.assert_close(loss((8, 31), (9, 40)), first + later, atol=1e-4, rtol=0)
