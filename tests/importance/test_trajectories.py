import json

import pytest

from circuits.errors import CircuitsError
from circuits.importance.kinds import kinds_of
from circuits.importance.measuring import advantage
from circuits.importance.summary import summary_tables
from circuits.solution import Solution


def test_a_steps_advantage_is_the_value_after_it_less_the_value_before(measured):
    result = measured([40, 42, 5, 3, 0])
    assert result.start == 0.8
    assert [step.value for step in result.steps] == [0.84, 0.1, 0.06, 0]
    assert [step.advantage for step in result.steps] == [0.04, -0.74, -0.04, -0.06]
    assert [step.consequential for step in result.steps] == [False, True, False, False]
    assert result.steps[1].interval == pytest.approx((0.0435, 0.2136), abs=1e-4)


@pytest.mark.parametrize(
    ("wins", "reward", "step"),
    [
        ([0, 50, 30, 30, 0, 0], "correct", 3),
        ([50, 0, 0, 30, 30], "correct", 2),
        ([50, 50, 0, 0], "self", 1),
        ([2, 1, 0, 0], "correct", None),
    ],
)
def test_the_deciding_step_moves_the_value_most_towards_the_outcome(measured, wins, reward, step):
    assert measured(wins, reward=reward).to_record()["deciding_step"] == step


def test_a_sure_boundary_with_a_small_jump_is_not_consequential(measured):
    step = measured([500, 500, 460, 460], 500).steps[1]
    assert 0 < step.jump_chance < 0.5
    assert step.consequential is False


def test_the_reward_is_the_right_answer_if_there_is_one_and_else_the_solutions_own(measured):
    assert (measured([40, 0]).reward, measured([40, 0]).start) == ("correct", 0.8)
    for own in (measured([40, 0], reference=None), measured([40, 0], reward="self")):
        assert (own.reward, own.start, own.steps[0].value) == ("self", 0.2, 1)
    assert "gives no answer" in measured([40, 0], reward="self", answer=None).note


@pytest.mark.parametrize("wins", [[], [10], [10, 50]])
def test_steps_that_were_not_read_have_no_value_and_say_why(measured, wins):
    result = measured(wins, steps=("a", "b"), note="too long")
    last = json.loads(json.dumps(result.to_record(), allow_nan=False))["steps"][-1]
    assert [last[key] for key in ("value", "advantage", "consequential")] == [None] * 3
    assert last["note"] == "too long"
    assert (result.shape == "unknown") == (len(wins) < 2)
    assert "[too long]" in str(result)
    assert "could not read" in summary_tables([result])[1].markdown()


@pytest.mark.parametrize(
    ("wins", "shape"),
    [
        ([45, 47, 44, 50, 50], "high throughout"),
        ([3, 1, 2, 0], "never high"),
        ([18, 20, 0, 0], "never high"),
        ([30, 31, 29, 30], "never high"),
        ([10, 12, 49, 50], "sudden climb"),
        ([25, 30, 35, 40, 45, 50], "gradual climb"),
        ([45, 46, 0, 0], "sudden drop"),
        ([35, 0, 0], "sudden drop"),
        ([48, 38, 26, 14, 5, 0], "gradual drop"),
        ([45, 5, 4, 50], "fall and rise"),
        ([5, 48, 47, 0], "rise and fall"),
    ],
)
def test_shapes_are_named(measured, wins, shape):
    assert measured(wins).shape == shape


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("We need the number of pears that are left.", "set-up"),
        ("Let x = the price of a hat.", "set-up"),
        ("She pays with a check for $40.", "set-up"),
        ("= not False", "computation"),
        ("Pears left: 12 - 5 = 7", "computation"),
        (r"That is $3 \times 4$ boxes.", "computation"),
        ("So (True or False) is True.", "computation"),
        ("Let me double-check: 7 + 5 = 12.", "checking"),
        ("Wait, that counts one twice.", "checking"),
        ("Answer: -7", "final answer"),
        (r"To verify, we get \boxed{7}.", "final answer"),
    ],
)
def test_kinds_are_told_from_the_text(text, kind):
    assert kinds_of(Solution("?", (text, "Answer: 7"))) == [kind, "final answer"]


def test_a_closing_sentence_is_the_final_answer_only_if_none_is_declared():
    steps = ("12 - 5 = 7", "Therefore, she has 7 pears.")
    assert kinds_of(Solution("How many?", steps))[1] == "final answer"
    assert kinds_of(Solution("How many?", (*steps, "Answer: 7")))[1] != "final answer"


def test_the_summary_counts_each_reward_apart(measured):
    results = [measured([45, 0, 0]), measured([45, 46, 0]), measured([45, 50, 50], reward="self")]
    shapes, kinds, other_shapes, _ = (
        {row.cells[0]: row.cells[1:] for row in table.rows} for table in summary_tables(results)
    )
    assert (list(shapes), list(other_shapes)) == (["sudden drop"], ["high throughout"])
    assert kinds["computation"][:2] == kinds["final answer"][:2] == ["2", "1"]


def test_a_reward_that_cannot_be_given_is_refused_before_any_rollout():
    solution = Solution("2 + 2", ("Answer: 4",), "first")
    with pytest.raises(CircuitsError, match="'first' has no reference"):
        advantage([solution], reward="correct")
    with pytest.raises(CircuitsError, match="no reward 'best'"):
        advantage([solution], reward="best")
    with pytest.raises(CircuitsError, match="a list of solutions"):
        advantage(solution)
