"""Cards against the activations that TransformerLens gives, and against real ablations."""

from dataclasses import replace

import pytest
import torch

import circuits
from circuits import CircuitsError, Feature
from circuits.statistics import proportion
from circuits.steering.kit.files import load_kit, save_kit
from circuits.steering.strengths import solution_losses

FEATURES = [Feature(layer, index) for layer in range(3) for index in range(0, 64, 9)]


@pytest.fixture(scope="module")
def cards(kit_folder):
    return circuits.load_feature_cards(kit_folder)


@pytest.fixture(scope="module")
def passages(model, bank, task_examples):
    """Each walk's tokens, and its activations by layer, position and feature."""
    shared, found = task_examples.writer.engine.prefix.tokens, []
    for walk in task_examples.walks:
        ids = [*task_examples.writer.encode(walk.problem.text)]
        ids += [token for step in walk.steps for token in step[0].tokens]
        _, cache = model.bridge.run_with_cache(torch.tensor([[*shared, *ids]]))
        dense = [bank[n].encode(cache[f"blocks.{n}.mlp.hook_in"][0]) for n in range(3)]
        found.append((ids, torch.stack(dense).detach()[:, len(shared) :]))
    return found


def test_contexts_are_the_strongest_of_the_generated_problems(cards, passages, model):
    quoted = passages[1:6]  # the first is GSM8K's, and five are asked for
    for layer, index in FEATURES:
        card, every = cards[layer, index], [(ids, a[layer, :, index]) for ids, a in quoted]
        fired = sum(int((values > 0).sum()) for _, values in every)
        assert card.frequency * card.sample_tokens == pytest.approx(fired)
        ranked = sorted((pair for pair in every if pair[1].any()), key=lambda p: -p[1].max())
        assert len(card.contexts) == len(ranked)
        peaks = [max(context.activations) for context in card.contexts]
        tolerance = 0.01 * max(peaks, default=0)
        assert peaks == pytest.approx([float(v.max()) for _, v in ranked], abs=tolerance)
        for context, (ids, values) in zip(card.contexts[:1], ranked, strict=False):
            window = slice(max(int(values.argmax()) - 12, 0), int(values.argmax()) + 4)
            assert "".join(context.tokens) == model.tokenizer.decode(ids[window])
            assert context.activations == pytest.approx(values[window].tolist(), abs=tolerance)
    assert sum(bool(cards[feature].contexts) for feature in FEATURES) > 10


def test_rates_count_the_steps_in_which_the_feature_is_active(cards, passages):
    for layer, index in FEATURES:
        fired = [activations[layer, -11:-1, index] > 0 for _, activations in passages]
        wrong = [bool(row[5:].any()) for row in fired[1::2]]
        right = [bool(r[:5].any()) for r in fired] + [bool(r[5:].any()) for r in fired[::2]]
        figures = cards[layer, index].tasks["arithmetic"]
        for found, outcomes in ((figures.wrong, wrong), (figures.right, right)):
            assert found == pytest.approx(tuple(vars(proportion(outcomes)).values()), abs=1e-6)


def test_promoted_tokens_are_those_whose_logits_the_decoder_raises(cards, passages, model, bank):
    ids = torch.tensor(sorted({token for own, _ in passages[1:6] for token in own}))
    logits = model.network.logits(bank[2].W_dec[7:8])[0, ids]
    ends = [model.tokenizer.decode([ids[pick]]) for pick in (logits.argmax(), logits.argmin())]
    assert [cards[2, 7].promotes[0], cards[2, 7].suppresses[0]] == ends


def test_the_ablation_figure_is_the_slope_of_a_real_suppression(cards, task_examples, model, bank):
    feature = max(FEATURES, key=lambda f: abs(cards[f].tasks["arithmetic"].ablation.value))
    strengths, losses = torch.zeros(3, 3, 64), []
    for strength in (-0.02, 0.02):
        strengths[:, *feature] = strength
        prefix, examples = task_examples.writer.engine.prefix, task_examples.validation
        losses.append(solution_losses(model.network, bank, prefix, examples, strengths).mean())
    slope = float(losses[0] - losses[1]) / 0.04
    assert cards[feature].tasks["arithmetic"].ablation.value == pytest.approx(slope, rel=0.1)


def test_only_error_features_have_a_share(cards):
    assert cards[1, 4].tasks["arithmetic"].share == (0.02, 0.0, 0.04, 3)
    assert cards[1, 5].tasks["arithmetic"].share is None


def test_labels_are_saved_for_their_own_transcoders_and_stay_text(kit_folder, tmp_path):
    first, second = (circuits.load_feature_cards(kit_folder) for _ in range(2))
    first.label(Feature(1, 4), "<b>carries</b>")
    first.save_labels(tmp_path / "labels.json")
    second.load_labels(tmp_path / "labels.json")
    assert "&lt;b&gt;carries" in second[1, 4]._repr_html_()
    with pytest.raises(CircuitsError, match="other transcoders"):
        circuits.load_feature_cards().load_labels(tmp_path / "labels.json")


@pytest.mark.parametrize("feature", [(3, 0), (0, -1), (0.5, 1), "L1/4"])
def test_a_feature_out_of_range_is_refused(cards, feature):
    with pytest.raises(CircuitsError, match=r"no feature|expected Feature"):
        cards[feature]


def test_a_kit_without_cards_loads(kit, bank_folder, tmp_path):
    save_kit(replace(kit, feature_cards=None), tmp_path, bank_folder)
    assert load_kit(tmp_path).feature_cards is None


def test_the_default_kits_cards_are_its_own():
    kit = load_kit()
    chief = kit.tasks["arithmetic"].error_features[0]
    assert kit.feature_cards.bank == kit.bank.fingerprint
    assert kit.feature_cards[chief.feature].tasks["arithmetic"].share[:3] == chief.share
