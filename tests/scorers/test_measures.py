"""The uncertainty measures against their formulas, worked by hand."""

import math
from itertools import combinations

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import circuits
from circuits.scorers.meaning import Meaning, Relation
from circuits.scorers.resampling import (
    ClaimConditioned,
    DegreeMatrix,
    LexicalSimilarity,
    SemanticEntropy,
    rouge_l,
)
from circuits.scorers.uncertainty import PTrue, TokenUncertainty
from circuits.steering.checking.catalogue import formal_value

EXACT = Meaning(formal_value, "no such model")
TEXTS, CHANCES = ["= 2 * 7", "= 14", "= 2 * 8", "= 14"], [0.4, 0.2, 0.1, 0.2]
SAMPLES = {"samples:1": {"texts": TEXTS, "logprobs": list(map(math.log, CHANCES))}}


def risk(scorer, signals):
    return scorer.score([circuits.Evidence("2 * (3 + 4)", ("= 2 * 7",), signals=signals)])[0].risk


def nats(scorer, signals):
    return (found := risk(scorer, signals)) / (1 - found)


@pytest.mark.parametrize(
    ("name", "variant", "expected"),
    [
        ("max-probability", "step", -math.log(0.5 * 0.25)),
        ("max-probability", "token", -math.log(0.25)),
        ("perplexity", "log", -math.log(0.5 * 0.25) / 2),
        ("entropy", "mean", 2),
        ("self-certainty", "mean", 1 / 15),
    ],
)
def test_token_measures(name, variant, expected):
    tokens = {
        "logprobs": torch.tensor([0.5, 0.25]).log(),
        "entropies": torch.tensor([1.0, 3.0]),
        "divergences": torch.tensor([10.0, 20.0]),
    }
    assert nats(TokenUncertainty(name, variant), {"tokens": tokens}) == pytest.approx(expected)


def test_p_true_and_a_failed_one():
    asked = {"p-true:plain": {"logprobs": torch.tensor([0.3, 0.1]).log()}}
    assert nats(PTrue("plain", against_false=False), asked) == pytest.approx(-math.log(0.3))
    assert nats(PTrue("plain", against_false=True), asked) == pytest.approx(-math.log(0.75))
    failed = {"p-true:plain": {"logprobs": torch.full((2,), torch.nan)}}
    assert risk(PTrue("plain", against_false=False), failed) is None


@given(*[st.lists(st.sampled_from("ab+1"), min_size=1, max_size=6)] * 2)
def test_rouge_l_equals_brute_force(first, second):
    subsequences = [
        {c for n in range(7) for c in combinations(words, n)} for words in (first, second)
    ]
    longest = max(map(len, subsequences[0] & subsequences[1]))
    expected = 2 * longest / (len(first) + len(second))
    assert rouge_l(" ".join(first), " ".join(second)) == pytest.approx(expected)


def test_lexical_similarity_is_the_mean_over_pairs():
    mean = (4 * (2 / 6) + 6 / 8 + 1) / 6
    assert risk(LexicalSimilarity(EXACT, 1), SAMPLES) == pytest.approx(1 - mean)


def test_the_degree_matrix_is_its_trace():
    degrees = [3, 3, 1, 3]
    assert risk(DegreeMatrix(EXACT, 1), SAMPLES) == pytest.approx(sum(4 - d for d in degrees) / 16)


def test_semantic_entropy_sums_each_class():
    entropy = -(3 * math.log(0.8) + math.log(0.1)) / 4
    assert math.sinh(math.log(nats(SemanticEntropy(EXACT, 1), SAMPLES))) == pytest.approx(entropy)


def conditioned(pieces, others, meaning):
    listed = [[], [(text, math.log(chance)) for text, chance in others.items()]]
    signals = {
        "alternatives": {"pieces": pieces, "others": listed},
        "tokens": {"logprobs": torch.tensor([0.9, 0.4]).log()},
    }
    return nats(ClaimConditioned(meaning), signals)


def test_claim_conditioned_probability_leaves_out_what_is_neutral():
    others = {" (7)": 0.1, " 8": 0.25, " and": 0.2}
    assert conditioned(["=", " 7"], others, EXACT) == pytest.approx(-math.log(0.5 / 0.75))


def test_claim_conditioned_probability_asks_both_ways_for_prose(monkeypatch):
    said = {("big", "large"): "entailment", ("small", "big"): "contradiction"}
    said |= {("big", "odd"): "entailment", ("odd", "big"): "contradiction"}
    meaning = Meaning(formal_value)
    monkeypatch.setattr(
        meaning, "_infer", lambda ps: [Relation(said.get(p, "neutral"), 0) for p in ps]
    )
    others = {" large": 0.1, " small.": 0.25, " odd": 0.1, " red": 0.1}
    assert conditioned(["It is", " big"], others, meaning) == pytest.approx(-math.log(0.5 / 0.75))


def test_true_is_not_one_and_prose_is_not_formal():
    assert formal_value("= not False") == formal_value("Answer: True") != formal_value("= 1")
    assert formal_value("Muffins made: 24 + 18 = 42") is None


def test_a_missing_or_unfit_nli_model_is_named(model, tmp_path):
    for folder, message in ((tmp_path, "cannot load"), (model.checkpoint.name, "no NLI model")):
        with pytest.raises(circuits.CircuitsError, match=message):
            Meaning(formal_value, str(folder)).relate([("a", "b")])


@pytest.mark.real
def test_the_default_nli_model_reads_a_pair():
    pairs = [("Tom has three dogs.", "Tom has pets."), ("Tom has 3 dogs.", "Tom has 5 dogs.")]
    assert [r.label for r in Meaning(formal_value).relate(pairs)] == ["entailment", "contradiction"]
