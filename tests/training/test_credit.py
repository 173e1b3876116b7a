"""Rewards from a learned scorer's risks, for a completion, a step and a token."""

import math
from copy import deepcopy
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from circuits import CircuitsError, Solution, StepScorer, Verdict, check
from circuits.training import StepReward

PROBLEM = "(2 + 3) * 4"
LINES = ["= 5 * 4", "= 20", "Answer: 20"]


class Listed(StepScorer):
    """Gives each line the risk, or the note, that it was told."""

    name = "listed"

    def __init__(self, risks):
        self.risks = risks

    def score(self, steps):
        told = [self.risks[evidence.steps[-1].strip()] for evidence in steps]
        return [Verdict(None, note=r) if isinstance(r, str) else self.verdict(r) for r in told]


def credit(lines, risks, problem=PROBLEM, answer=20, **options):
    reward = StepReward(Listed(dict(zip(lines, risks, strict=True))), outcome=0, steps=1, **options)
    return reward([problem], ["\n".join(lines)], answer=[answer])[0]


@pytest.mark.parametrize(
    ("join", "expected"), [(None, 0.4), ("min", 0.4), ("mean", 0.7), ("product", 0.288)]
)
def test_the_steps_rewards_are_joined(join, expected):
    assert credit(LINES, [0.6, 0.2, 0.1], join=join) == pytest.approx(expected)
    assert credit(LINES, [0.6, 0.2, 0.1], answer=21, join=join) == pytest.approx(expected / 2)
    assert credit(LINES[-1:], [0], join=join) == credit(LINES[:2], [0, 0], join=join) == 0


def test_a_false_flag_leaves_a_sound_chain_above_wrong_steps_and_a_bare_answer():
    flagged, wrong = credit(LINES, [0.55, 0.1, 0.1]), credit(LINES, [0.9, 0.95, 0.1])
    assert credit(LINES, [0.1] * 3) > flagged > wrong > credit(LINES[-1:], [0.1])


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(st.floats(0, 1), min_size=4, max_size=4), st.sampled_from([None, "product"]))
def test_padding_never_pays(risks, join):
    padded = credit(["1 + 1 = 2", *LINES], risks, join=join)
    assert padded <= credit(LINES, risks[1:], join=join) + 1e-12


@pytest.mark.parametrize("join", [None, "mean", "product"])
@pytest.mark.parametrize("risk", [0, 0.4, "it makes no claim"])
@pytest.mark.parametrize("line", ["Let me think.", "**Step 2:**", PROBLEM])
def test_prose_and_repeats_neither_cost_nor_earn(line, risk, join):
    plain = credit(LINES, [0.1] * 3, join=join)
    assert credit([line, *LINES], [risk, 0.1, 0.1, 0.1], join=join) == plain
    assert credit([line, LINES[-1]], [risk, 0.1], join=join) == 0


def test_words_count_if_they_are_flagged_or_the_problem_is_in_words():
    assert credit(["Sums come last.", *LINES], [0.75, 0, 0, 0]) == 0.25
    lines = ["Rex is a dog.", "Answer: yes"]
    assert credit(lines, [0.25, 0], "Does Rex bark?", "yes") == 0.75


def test_no_verdict_is_not_safe():
    assert credit(LINES, [0, "it is too long", 0]) == 0
    assert credit(["Let me think.", *LINES], ["failed: it broke", 0, 0, 0]) == 0
    assert credit(LINES, [0, 0, "it only restates"]) == 1


def test_each_step_has_its_reward_and_needs_no_reference():
    text = "Let me see.\n2 + 3 = 5\n5 * 4 = 21\n"
    reward = StepReward("z3", join="mean")
    [found] = reward.per_step([PROBLEM], [text])
    assert ("".join(found.steps), found.rewards) == (text, (None, 1, 0))
    assert reward([PROBLEM], ["2 + 3 = 5\n5 * 4 = 20\nAnswer: 20"], answer=[20]) == [1.5]


def test_each_token_has_its_steps_reward_and_special_ones_have_none():
    letters = ["</s>", *pre_tokenizers.ByteLevel.alphabet()]
    backend = Tokenizer(models.BPE({letter: n for n, letter in enumerate(letters)}, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="</s>")
    steps, rewards = ["Well…\n", "5 × 4 = 20\n", "Answer: 20"], [None, 0.75, 0.5]
    reward = StepReward(Listed({"Well…": 0, "5 × 4 = 20": 0.25, "Answer: 20": 0.5}))
    pieces = [tokenizer.encode(step) for step in steps]
    ids = tokenizer.encode("".join(steps) + "</s></s>")
    expected = [own for own, piece in zip(rewards, pieces, strict=True) for _ in piece]
    found = reward.per_token([PROBLEM] * 2, [ids, []], tokenizer, completions=["", ""])
    assert found == [(*expected, None, None), ()]


def test_tokens_have_their_own_risks_in_any_tokenizer(reasoner):
    class Rising(StepScorer):
        name, needs = "rising", frozenset({"positions"})

        def score(self, steps):
            counts = [len(evidence.signals["positions"]["ends"]) for evidence in steps]
            own = [tuple(n / 100 for n in range(count)) for count in counts]
            return [replace(self.verdict(0.25), token_risks=risks) for risks in own]

    text, reward = "= 5 * 4\n= 20\n", StepReward(Rising(), reasoner, anyway=True)
    [checked] = check([Solution(PROBLEM, tuple(text.splitlines(True)))], Rising(), reasoner)
    expected = [1 - risk for verdict in checked.verdicts for risk in verdict.token_risks]
    own, other = reasoner.model.tokenizer, deepcopy(reasoner.model.tokenizer)
    other.add_tokens(["= 5 * 4\n"])
    [same], [coarse] = (
        reward.per_token([PROBLEM], [t.encode(text, add_special_tokens=False)], t)
        for t in (own, other)
    )
    first = len(checked.verdicts[0].token_risks)
    assert same == tuple(expected) and math.prod(same) < 1
    assert coarse == (min(expected[:first]), *expected[first:])


def test_a_wrong_argument_is_named(model):
    with pytest.raises(CircuitsError, match="min, mean, product"):
        StepReward("z3", join="sum")
    with pytest.raises(CircuitsError, match="token ids"):
        StepReward("z3").per_token([PROBLEM], ["= 20"], model.tokenizer)
    with pytest.raises(CircuitsError, match="fast tokenizer, not str"):
        StepReward("z3").per_token([PROBLEM], [[5]], "gpt2")
