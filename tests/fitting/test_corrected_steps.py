from circuits import Problem
from circuits.fitting.corrections import corrected_steps
from circuits.fitting.walks import Tried, Walk
from circuits.model.prompt import Prompt
from circuits.steering.steps import Writer


def test_a_wrong_step_is_corrected_where_the_retry_was_working(model):
    def tried(kind, text, wrong):
        return Tried(kind, text, model.encode(text), wrong, None)

    first = "= 3 * (4 - 6) + (5 + 5)\n"
    steps = [
        [tried("first", first, False)],
        [tried("first", "= 9\n", True), tried("repair", "= 3 * (4 - 6) + 11\n", True)],
    ]
    walk = Walk(Problem("(1 + 2) * (4 - 6) + (5 + 5)"), 0, 0.0, steps, [first])
    (example,) = corrected_steps(Writer(model, None, Prompt("<s>")), [walk], seed=0)
    assert model.decode(example.problem) == f" {walk.problem.text}\n{first}"
    assert model.decode(example.solution) == "= 3 * (4 - 6) + 10\n"
    assert "= 3 * -2 + (5 + 5)\n" in map(model.decode, example.alternatives)
