from dataclasses import replace
from types import SimpleNamespace

import pytest

from circuits import Problem
from circuits.data.answers.declared import read_answer
from circuits.fitting import labellers
from circuits.fitting.labellers import Rolled, by_reference, by_rollouts
from circuits.model.writer import Writer
from circuits.trace import Step, Turn

ROW = SimpleNamespace(tokens=[], edits=(), rewind=lambda *_: None)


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

    def complete(row, length, temperature, begun, most):
        assert row.tokens[length:] == [token for step in begun for token in step.tokens]
        assert row.tokens[:length] == list(asked)
        row.tokens.append(2)
        text = f"Answer: {6 if len(begun) in finishes_from else 7}\n"
        yield from ()
        return [*begun, Step(text, tuple(model.encode(text)), 0.0, 0.0)]

    def program(row):
        row.rewind([*asked, *steps[0].tokens, *steps[1].tokens], ())
        attempts = SimpleNamespace(setup=SimpleNamespace(writer=writer), row=row, rolled=Rolled())
        return [(yield from by_rollouts(Problem("1 + 2 + 3", answer="6"), steps, attempts))]

    monkeypatch.setattr(writer, "complete", complete)
    assert writer.engine.run_one(program) == [label]


@pytest.mark.parametrize(
    ("text", "turned", "ending", "label"),
    [
        ("3 * 4 = 12", False, None, False),
        ("3 * 4 = 14", False, None, True),
        ("Answer: 12", False, None, False),
        ("Answer: 4", False, None, True),
        ("3 * 2 = 6", False, "12", False),
        ("3 * 2 = 6", False, "6", True),
        ("3 * 2 = 6", True, None, True),
        ("There are 5 boxes.", False, None, None),
        ("There are 5 boxes.", True, None, None),
    ],
)
def test_a_step_that_the_reference_or_one_rollout_settles_gets_no_more(
    model, kit, monkeypatch, text, turned, ending, label
):
    """With no `ending`, the model must not be asked to finish."""
    writer = Writer(model, None, kit.tasks["arithmetic"].prompt)
    endings = [ending] * bool(ending)

    def step(line, **more):
        return Step(f"{line}\n", tuple(model.encode(f"{line}\n")), 0.0, 0.0, **more)

    def complete(row, length, temperature, begun, most):
        yield from ()
        return [*begun, step(f"Answer: {endings.pop()}")]

    monkeypatch.setattr(writer, "complete", complete)
    problem = Problem("3 boxes of 4?", answer="12", solution=("3 * 4 = 12", "Answer: 12"))
    setting = {"setup": SimpleNamespace(writer=writer), "trace": SimpleNamespace(problem_tokens=())}
    steps = [step(text, turns=(Turn(0, "a", "b", ()),) * turned)]
    with pytest.raises(StopIteration) as done:
        next(by_reference(problem, steps, SimpleNamespace(row=ROW, rolled=Rolled(), **setting)))
    assert done.value.value is label and not endings


@pytest.mark.parametrize(
    ("reference", "text"),
    [("In base eight, 7 + 5 = 14.", "7 + 6 = 15"), ("The largest is 7.", "It is the last.")],
)
def test_a_reference_with_no_sound_sum_leaves_the_label_to_rollouts(monkeypatch, reference, text):
    monkeypatch.setattr(labellers, "by_rollouts", labellers.unlabelled)
    attempts = SimpleNamespace(setup=SimpleNamespace(writer=None))
    problem = Problem("How many?", solution=(reference,))
    with pytest.raises(StopIteration) as done:
        next(by_reference(problem, [Step(text, (), 0.0, 0.0)], attempts))
    assert done.value.value is None


def labels_in_turn(texts, ending, turned=False, spent=0, over=True, finishes_from=()):
    """Of a solution's steps to a problem whose reference is `(7 - 3) * 4`, and the rollouts run.

    A sampled rollout ends right if the number of steps that it begins with is in `finishes_from`.
    """
    turns, rollouts, labels = (Turn(0, "a", "b", ()),) * turned, [], []
    steps = [Step(text, (n,), 0.0, 0.0, turns=turns) for n, text in enumerate([*texts, ending])]

    def complete(row, length, temperature, begun, most):
        rollouts.append(begun)
        yield from ()
        is_right = temperature and len(begun) in finishes_from
        return [*begun, Step("Answer: 16", (), 0.0, 0.0)] if is_right else steps

    writer = SimpleNamespace(complete=complete, answer=lambda own: read_answer(own[-1].text))
    setting = {"setup": SimpleNamespace(writer=writer), "trace": SimpleNamespace(problem_tokens=())}
    writer.prompt, writer.is_over = SimpleNamespace(max_tokens=100), lambda *_: over
    attempts = SimpleNamespace(row=ROW, rolled=Rolled(tokens=spent), **setting)
    problem = Problem("How many?", answer="16", solution=("7 - 3 = 4", "4 * 4 = 16"))
    for end in range(1, len(steps)):
        with pytest.raises(StopIteration) as done:
            next(by_reference(problem, steps[:end], attempts))
        labels.append(done.value.value)
    return labels, len(rollouts)


def test_a_value_of_another_order_of_the_sums_is_not_blamed_for_a_wrong_answer():
    assert labels_in_turn(["3 * 4 = 12"], "Answer: 12") == ([None], 1)
    assert labels_in_turn(["3 * 5 = 15"], "Answer: 15") == ([True], 1)
    assert labels_in_turn(["3 * 4 = 12"], "Answer: 16", turned=True) == ([None], 0)
    assert labels_in_turn(["3 * 4 = 12", "7 * 4 = 28"], "Answer: 16") == ([False, False], 1)


@pytest.mark.parametrize(
    ("finishes_from", "label", "rollouts"), [({1}, False, 2), ({0}, True, 5), ((), None, 7)]
)
def test_a_step_is_not_blamed_for_a_slip_that_may_come_later(finishes_from, label, rollouts):
    found = labels_in_turn(["3 * 5 = 15"], "Answer: 30", finishes_from=finishes_from)
    assert found == ([label], rollouts)


def test_sampled_rollouts_stop_when_the_problems_tokens_are_spent():
    assert labels_in_turn(["3 * 5 = 15"], "Answer: 30", spent=199, finishes_from={0}) == ([None], 2)


def test_sampled_rollouts_begin_at_the_step_and_one_that_is_cut_blames_none(
    model, kit, monkeypatch
):
    writer = Writer(model, None, replace(kit.tasks["arithmetic"].prompt, max_tokens=300))
    asked, allowances = writer.encode("3 * 4"), []

    def step(text):
        return Step(text, tuple(model.encode(text)), 0.0, 0.0)

    def complete(row, length, temperature, begun, most):
        assert row.tokens == [*asked, *(token for own in begun for token in own.tokens)]
        allowances.append(most)
        ending = step("= 1\n" if temperature else "Answer: 30\n") if begun else step("Answer: 12\n")
        row.tokens += ending.tokens
        yield from ()
        return [*begun, ending]

    def program(row):
        row.rewind([*asked, *(own := step("3 * 5 = 15\n")).tokens], ())
        trace, setup = SimpleNamespace(problem_tokens=asked), SimpleNamespace(writer=writer)
        attempts = SimpleNamespace(setup=setup, trace=trace, row=row, rolled=Rolled())
        problem = Problem("3 * 4", answer="12", solution=("3 * 4 = 12",))
        return [(yield from by_reference(problem, [own], attempts))]

    monkeypatch.setattr(writer, "complete", complete)
    assert writer.engine.run_one(program) == [None] and allowances == [100] * 4


def test_a_problem_whose_rollouts_ran_away_gets_no_more_and_no_guess():
    assert labels_in_turn(["3 * 4 = 12", "4 * 4 = 16"], "Answer: 9", spent=201) == (
        [None, False],
        0,
    )


def test_a_rollout_that_was_cut_blames_no_step():
    assert labels_in_turn(["3 * 5 = 15"], "Then we go on.", over=False) == ([None], 1)


def test_a_completion_begins_no_step_past_its_allowance(model, kit):
    writer = Writer(model, None, kit.tasks["arithmetic"].prompt)

    def completed(most):
        def program(row):
            writer.begin(row, asked := writer.encode("1 + 2 + 3 + 4"))
            return (yield from writer.complete(row, len(asked), most=most))

        return [step.text for step in writer.engine.run_one(program)]

    assert len(whole := completed(0)) > 1 and completed(1) == whole[:1]
