import pytest
from hypothesis import given
from hypothesis import strategies as st

from circuits import CircuitsError, Solution, StepScorer, Verdict
from circuits.training import OutcomeReward, StepReward
from circuits.training.credit import step_credit

PROBLEM = "(2 + 3) * 4"
SOUND = "= 5 * 4\n= 20\nAnswer: 20"


def reward_of(reward, *completions, **columns):
    count = len(completions)
    return reward([PROBLEM] * count, list(completions), **({"answer": ["20"] * count} | columns))


@pytest.mark.parametrize(
    ("completion", "outcome", "shaped"),
    [
        (SOUND, 1, 1.5),
        ("Answer: 20", 1, 1),  # no working
        ("= 5 * 4\n= 5 * 4\n= 20\nAnswer: 20", 1, 1.25),  # padding
        ("= 5 * 4\n= 21\nAnswer: 21", 0, 0.25),
        ("1 + 1 = 2\nAnswer: 2", 0, 0),  # true, and beside the point
        ("= ((2 + 3) * 4)\nAnswer: 20", 1, 1),  # the problem again
        ("= 5 * 4\n= 20", 0, 0),  # no answer
        ("", 0, 0),
    ],
)
def test_the_reward_is_shaped_by_step_and_by_outcome(completion, outcome, shaped):
    assert reward_of(OutcomeReward(), completion) == [outcome]
    assert reward_of(StepReward("z3"), completion) == [pytest.approx(shaped)]


def test_a_right_answer_by_luck_earns_less_than_a_sound_one():
    sound, lucky = reward_of(StepReward("z3"), SOUND, "= 6 * 4\n= 20\nAnswer: 20")
    assert sound > lucky == 1


@given(st.lists(st.sampled_from([True, False, None]), min_size=1, max_size=6), st.data())
def test_no_further_step_raises_the_credit_of_a_solution_with_sound_working(labels, data):
    def credit(labels):
        steps = [*(f"= {n} + 1" for n in range(len(labels))), "Answer: 20"]
        return step_credit(Solution(PROBLEM, steps, answer="20"), [*labels, False])

    more = data.draw(st.sampled_from([True, False, None]))
    assert 0 < credit([False, *labels, more]) <= credit([False, *labels]) <= 1


def test_conversations_and_gsm8ks_worked_answers_are_read():
    prompt = [{"role": "system", "content": "Work."}, {"role": "user", "content": PROBLEM}]
    reply = [{"role": "assistant", "content": SOUND}]
    assert StepReward("z3")([prompt], [reply], answer=["5 * 4 = 20\n#### 20"]) == [1.5]


def test_a_row_with_no_reference_gets_no_reward_and_a_data_set_with_none_is_refused():
    assert reward_of(StepReward("z3"), SOUND, SOUND, answer=[None, 20]) == [None, 1.5]
    with pytest.raises(CircuitsError, match="no right answers"):
        OutcomeReward()([PROBLEM], [SOUND])
    assert StepReward("z3", outcome=0, steps=1)([PROBLEM], [SOUND]) == [1]


def test_no_verdict_earns_no_credit():
    class Silent(StepScorer):
        name, needs = "silent", frozenset()

        def score(self, steps):
            return [Verdict(None, note="cannot tell")] * len(steps)

    with pytest.warns(UserWarning, match="cannot tell"):
        assert reward_of(StepReward(Silent()), SOUND) == [1]


def test_a_scorer_that_reads_the_model_gives_a_reward(reasoner):
    (found,) = reward_of(StepReward("graph", reasoner, anyway=True), SOUND)
    assert 1 <= found <= 1.5
