import random
from dataclasses import replace

from circuits import Problem
from circuits.fitting.floor import text_auroc
from circuits.fitting.walks import Tried, Walk


def walks(numbers, plans):
    """Some steps that only plan, and then a sum that is wrong by the toss of a coin."""
    for number in numbers:
        rng = random.Random(number)
        steps = [("We add them up.", False)] * rng.choice(plans)
        steps.append((f"{rng.randrange(200)} + 7 = {rng.randrange(200)}", rng.random() < 0.5))
        made = [[Tried(text, [], wrong, [], None)] for text, wrong in steps]
        yield Walk(Problem("How many?", number), 0, 0.0, made, [0] * (len(made) - 1), None, None)


def test_steps_that_only_plan_raise_the_floor():
    planning = text_auroc(walks(range(60), (3, 5)), walks(range(60, 160), (3, 5)), 0)
    bare = text_auroc(walks(range(60), (0,)), walks(range(60, 160), (0,)), 0)
    assert planning["low"] > 0.9 and planning["n"] > 400
    assert bare["low"] < 0.5 < bare["high"] and bare["n"] == 100


def test_too_few_wrong_steps_give_no_floor():
    assert text_auroc(walks(range(4), (3,)), walks(range(60, 160), (3,)), 0) is None


def test_only_first_tries_with_labels_are_measured():
    def with_branches(walk, wrong):
        *plans, (last,) = walk.steps
        made = [replace(last, wrong=wrong), replace(last, wrong=not last.wrong)]
        return replace(walk, steps=[*plans, made])

    training, held = list(walks(range(60), (0, 1))), list(walks(range(60, 90), (0,)))
    branched = [with_branches(walk, walk.steps[-1][0].wrong) for walk in held]
    unlabelled = [with_branches(walk, None) for walk in held]
    assert text_auroc(training, branched + unlabelled, 0) == text_auroc(training, held, 0)
    assert text_auroc(training, unlabelled, 0) is None
