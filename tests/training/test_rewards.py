import warnings
from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from circuits import CircuitsError, StepScorer, Verdict
from circuits.training import OutcomeReward, StepReward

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
        ("= 5 * 4\n= 5 * 4\n= 20\nAnswer: 20", 1, 1.5),  # padding
        ("2 + 3 = 5\n4 * 5 = 20\nAnswer: 20", 1, 1.5),
        ("5 * 4 = 20\nAnswer: 20", 1, 1.5),
        ("2 + 3 = 5\nAnswer: 20", 1, 1.125),  # half of the working
        ("= 5 * 4\n= 21\nAnswer: 21", 0, 0),
        ("3 * 4 = 12\n2 + 12 = 14\nAnswer: 14", 0, 0.25),  # an honest miss
        ("1 + 1 = 2\n2 + 2 = 5\nAnswer: 5", 0, 0),
        ("10 + 10 = 20\n2 * 10 = 20\n20 * 1 = 20\nAnswer: 20", 1, 1),  # from nowhere
        ("5 + 5 = 10\n10 + 10 = 20\nAnswer: 20", 1, 1),
        (r"\boxed{(2 + 3) * 4}", 0, 0),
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


STORY = "Ida has {a} trays of {b} buns, and {c} more. How many buns has she?"
PROSE = [
    "Let me plan this first.", "We need to be careful, and it isn't hard.", "**Step 2:**",
    "There are 2 things to do, so start with part 1.", "That looks right.", "Make no mistake!",
]  # fmt: skip
PADDING = ["1 + 1 = 2", "101 * 3 = 303", "0 = 0", "97 - 1 = 96", "True or False = True"]
ENDINGS = [
    "Answer: {}",
    "<answer>{}</answer>",
    "<answer>\n{}\n</answer>",
    "So it is $\\boxed{{{}}}$.",
]
REWARD = StepReward("z3")
quick = settings(derandomize=True, deadline=None, max_examples=80)


@st.composite
def attempts(draw):
    """A problem, its reference, true working (right, mistaken, partial or none), and an answer."""
    a, b, c = (draw(st.integers(2, 9)) for _ in range(3))
    right = [(f"{a} * {b} = ", a * b), (f"{a * b} + {c} = ", a * b + c)]
    mistaken = [(f"{b} + {c} = ", b + c), (f"{a} * {b + c} = ", a * (b + c))]
    problem, workings = STORY.format(a=a, b=b, c=c), [right, mistaken, right[:1], []]
    if draw(st.booleans()):
        problem = f"{a} * {b} + {c}"
        workings.append([(f"= {c} + ", a * b), ("= ", a * b + c)])
    answer = draw(st.sampled_from([a * b + c, a * (b + c), a * b + c + 1]))
    return problem, a * b + c, draw(st.sampled_from(workings)), answer


def paid(attempt, lines, ending=ENDINGS[0]):
    problem, reference, _, answer = attempt
    text = "\n".join([*lines, ending.format(answer)])
    with warnings.catch_warnings(action="ignore"):
        return REWARD([problem], [text], answer=[reference])[0]


def lines_of(attempt):
    return [f"{left}{value}" for left, value in attempt[2]]


@quick
@given(attempts(), st.sampled_from(["", *PROSE]), st.sampled_from([-1, 1, 10]), st.data())
def test_making_a_step_false_never_raises_the_reward(attempt, lead, slip, data):
    steps = [*attempt[2], ("8 + 8 = ", 16)]
    false = data.draw(st.integers(0, len(steps) - 1))
    lines = [f"{left}{value + slip * (n == false)}" for n, (left, value) in enumerate(steps)]
    lines[false] = f"{lead} {lines[false]}"
    assert paid(attempt, lines) <= paid(attempt, [f"{left}{value}" for left, value in steps])


@quick
@given(
    attempts(), st.lists(st.sampled_from(PROSE), max_size=3), st.sampled_from(ENDINGS), st.data()
)
def test_prose_and_answer_tags_do_not_change_the_reward(attempt, prose, ending, data):
    lines = lines_of(attempt)
    for sentence in prose:
        lines.insert(data.draw(st.integers(0, len(lines))), sentence)
    thought = ["<think>" + "\n".join(lines) + "</think>"]
    plain = paid(attempt, lines_of(attempt))
    assert paid(attempt, lines, ending) == paid(attempt, thought, ending) == plain


@quick
@given(attempts(), st.data())
def test_padding_and_unrelated_working_never_raise_the_reward(attempt, data):
    lines, answer = lines_of(attempt), attempt[3]
    idle = [f"{answer + 500} - 500 = {answer}", f"{answer} = {answer}", attempt[0], *PADDING]
    for line in data.draw(st.lists(st.sampled_from(idle), min_size=1, max_size=4)):
        lines.insert(data.draw(st.integers(0, len(lines))), line)
    lines += data.draw(st.lists(st.sampled_from(lines), max_size=2))
    assert paid(attempt, lines) <= paid(attempt, lines_of(attempt))


def test_working_out_a_given_number_again_earns_nothing():
    problem, miss = "Al buys one bag, 2 pens and 3 pads. How many?", "2 * 3 = 6\nAnswer: 6"
    plain, padded = StepReward("z3")([problem] * 2, [miss, f"1 + 1 = 2\n{miss}"], answer=[7] * 2)
    assert plain == padded > 0


@pytest.mark.parametrize(
    ("problem", "working", "answer"),
    [
        ("Ida has two dozen buns and eats 25%. How many?", "2 * 12 = 24\n24 * 0.75 = 18", 18),
        ("A film lasts 3 hours. How many minutes?", "It lasts 3 * 60 = <<3*60=180>>180.", 180),
        ("Solve 3x + 5 = 26.", "3x = 21\nx = 7", 7),
        ("(True and (not False)) or False", "= (True and True) or False\n= True", True),
        ("-3 * (2 - 7)", "= -3 * -5\n= 15", 15),
        ("1/2 + 1/3", "= 3/6 + 2/6\n= 5/6", "5/6"),
    ],
)
def test_working_that_reaches_the_answer_earns_the_whole_credit(problem, working, answer):
    assert REWARD([problem], [f"{working}\nAnswer: {answer}"], answer=[answer]) == [1.5]


@pytest.mark.parametrize(
    ("columns", "reward"),
    [
        ({"solution": "<think>It is 7.</think><answer>\n20\n</answer>"}, 1),
        ({"answer": "<answer>20</answer>"}, 1),
        ({"solution": "Five fours are twenty. The answer is 20."}, 1),
        ({"solution": r"It is $\boxed{20}$."}, 1),
        ({"solution": ["2 + 3 = 5", "Answer: 20"]}, 1),
        ({"solution": [{"role": "assistant", "content": "Answer: 20"}]}, 1),
        ({"solution": r"\frac{40}{2}"}, 1),
        ({"solution": "Assume the opposite, and the claim follows."}, None),
        ({"answer": [20]}, 1),
        ({"answer": ["20", "20.0"]}, 1),
        ({"answer": ["20", "21"]}, 0),
        ({"answer": []}, None),
        ({"answer": "", "solution": "#### 20"}, 1),
    ],
)
def test_a_reference_is_read_in_any_dress(columns, reward):
    listed = {name: [value] for name, value in columns.items()}
    assert OutcomeReward()([PROBLEM], ["Answer: 20"], **listed) == [reward]


@pytest.mark.parametrize("kind", [OutcomeReward, partial(StepReward, "z3")])
def test_thinking_that_was_cut_off_earns_nothing(kind):
    def rewards(prompt, *texts, **options):
        return kind(**options)([prompt] * len(texts), texts, answer=[20] * len(texts))

    chat, finished = [{"role": "user", "content": PROBLEM}], f"{SOUND}\n</think>\nAnswer: 20"
    begun = [*chat, {"role": "assistant", "content": "<think>\n"}]
    for prompt in (f"{PROBLEM}\n<think>\n", f"{PROBLEM}\n<think>\nWell,", begun, chat):
        cut, whole = rewards(prompt, SOUND, finished)
        assert cut == 0 and whole >= 1
    assert rewards(PROBLEM, f"<think>\n{SOUND}") == rewards(chat, SOUND, thinking=True) == [0]
    assert rewards(f"Reason in <think> tags. {PROBLEM}", SOUND)[0] >= 1
    assert rewards(chat, SOUND)[0] >= 1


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


def test_with_a_function_padding_earns_nothing_prose_costs_nothing_and_columns_are_seen():
    def risk(step):
        return step.fields["level"] + 0.2 * ("think" in step.steps[-1])

    working = "3 + 4 = 7\nAnswer: 7"
    written = ["Answer: 7", "1 = 1\nAnswer: 7", working, f"Let me think about this one.\n{working}"]
    written += ["3 + 4 = 7, so the answer is 7", working]
    rewards = StepReward(risk)(["3 + 4"] * 6, written, answer=["7"] * 6, level=[0.1] * 5 + [0.3])
    assert rewards == pytest.approx([1, 1, 1.45, 1.45, 1.45, 1.35])
