from types import SimpleNamespace

import pytest

from circuits import Problem
from circuits.fitting.labellers import by_rollouts
from circuits.model.writer import Writer
from circuits.trace import Step


@pytest.mark.parametrize(
    ("finishes_from", "label"),
    [({1, 2}, False), ({2}, False), ({1}, True), ({0}, None), ((), None)],
)
def test_a_step_is_wrong_only_if_the_model_could_finish_before_it(
    model, kit, monkeypatch, finishes_from, label
):
    writer = Writer(model, None, kit.tasks["arithmetic"].prompt)
    steps = [Step(text, tuple(model.encode(text)), 0.0, 0.0) for text in ("= 1 + 5\n", "= 6\n")]
    asked = writer.encode("1 + 2 + 3")

    def complete(row, length, temperature, begun):
        assert row.tokens[length:] == [token for step in begun for token in step.tokens]
        assert row.tokens[:length] == list(asked)
        row.tokens.append(2)
        text = f"Answer: {6 if len(begun) in finishes_from else 7}\n"
        yield from ()
        return [*begun, Step(text, tuple(model.encode(text)), 0.0, 0.0)]

    def program(row):
        row.rewind([*asked, *steps[0].tokens, *steps[1].tokens], ())
        attempts = SimpleNamespace(setup=SimpleNamespace(writer=writer), row=row)
        return [(yield from by_rollouts(Problem("1 + 2 + 3", answer="6"), steps, attempts))]

    monkeypatch.setattr(writer, "complete", complete)
    assert writer.engine.run_one(program) == [label]
