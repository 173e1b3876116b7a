import pytest

from circuits import Problem
from circuits.data.prompt import Prompt
from circuits.fitting.corrections import corrected_steps
from circuits.fitting.walks import Tried, Walk
from circuits.model.writer import Writer

FIRST = "= 3 * (4 - 6) + (5 + 5)\n"


@pytest.mark.parametrize(
    ("slip", "corrected"),
    [
        ("= 3 * (4 - 6) + 11\n", "= 3 * (4 - 6) + 10\n"),
        ("= 3 * 2 + (5 + 5)\n", "= 3 * -2 + (5 + 5)\n"),
        ("= -6 + 11\n", "= -6 + 10\n"),
    ],
)
def test_a_wrong_step_is_corrected_where_the_model_was_working(model, slip, corrected):
    def tried(text, wrong):
        return Tried(text, model.encode(text), wrong, [], None)

    others = [tried("= -6 + 10\n", False), tried(FIRST, False), tried("= 9\n", True)]
    steps = [[tried("= 7\n", True), tried(FIRST, False)], [tried(slip, True), *others]]
    walk = Walk(Problem("(1 + 2) * (4 - 6) + (5 + 5)"), 0, 0.0, steps, [1], None, None)
    examples = corrected_steps(Writer(model, None, Prompt("<s>")), [walk], 9, seed=0)
    example = max(examples, key=lambda example: len(example.problem))
    assert model.decode(example.problem) == f" {walk.problem.text}\n{FIRST}"
    assert model.decode(example.solution) == corrected
    forms = set(map(model.decode, example.alternatives))
    assert "= 3 * -2 + (5 + 5)\n" in forms and not forms & {FIRST, "= 9\n", slip}
