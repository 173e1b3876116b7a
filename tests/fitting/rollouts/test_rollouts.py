from dataclasses import replace

import pytest

import circuits
from circuits import CircuitsError, RolloutOptions, Solution, draft, label_rollouts, roll_out
from circuits.fitting.rollouts.values import Rollouts
from circuits.model.branching import Branch, Sampler, branch_out
from circuits.model.engine import Engine, Write
from circuits.model.writer import Writer, seed_for
from circuits.steering.checking.reading import Reader

FEW = RolloutOptions(5, temperature=0.3)


@pytest.fixture(autouse=True)
def answers_in_random_text(monkeypatch):
    """The tiny model declares no answer, so its whole text stands for one."""
    monkeypatch.setattr(Writer, "answer", lambda _, steps: str(sum(map(sum_of, steps))))


def sum_of(step):
    return sum(step.tokens)


@pytest.fixture
def solutions(reasoner, problems):
    return draft(problems[:2], reasoner)


def test_a_draft_is_what_the_unsteered_model_writes(reasoner, problems, solutions):
    trace = reasoner.solve(problems[0], circuits.RepairOptions("off"))
    assert solutions[0].tokens == tuple(step.tokens for step in trace.steps)
    assert (solutions[0].reference, solutions[0].correct) == (problems[0].answer, False)


def test_each_completion_is_what_a_sampler_alone_writes_from_its_prefix(reasoner, solutions):
    (found,) = roll_out(solutions[:1], FEW, reasoner)
    reader = Reader(reasoner.model, reasoner.kit)
    text, writer, spent = reader.tokenise(solutions[0]), reader.writer(solutions[0].task), []

    def finish(branch, row):
        return writer.draft(branch.written(row)).step
        yield

    def complete(prefix, number, row):
        steps = [circuits.Step(writer.model.decode(s), s, 0, 0) for s in text.steps[:prefix]]
        row.tokens = [*text.problem, *(token for step in steps for token in step.tokens)]
        sampler = Sampler(0.3, seed_for((seed_for(row.tokens, 0), number), 0))
        while not writer.is_over(steps, len(text.problem)):
            request = Write(writer.ends_step, writer.limit(len(row.tokens), len(text.problem)))
            steps += yield from branch_out(request, Branch([sampler], None), finish, row)
        spent.extend(len(step.tokens) for step in steps[prefix:])
        return writer.answer(steps)

    assert len(found.answers) == len(text.steps) + 1 > 2
    for prefix, answers in enumerate(found.answers):
        alone = [
            writer.engine.run_one(lambda r, n=n, p=prefix: complete(p, n, r)) for n in range(5)
        ]
        assert list(answers) == alone
    assert len(set(found.answers[0])) > 1
    assert found.computed_tokens < found.generated_tokens == sum(spent)


def test_rollouts_depend_on_the_seed_and_not_on_the_batch_or_their_number(reasoner, solutions):
    both = list(roll_out(solutions, FEW, reasoner))
    (alone,) = roll_out(solutions[1:], replace(FEW, count=3, batch=2), reasoner)
    (other,) = roll_out(solutions[1:], replace(FEW, seed=1), reasoner)
    assert alone.answers == tuple(answers[:3] for answers in both[1].answers)
    assert other.answers != both[1].answers


def test_a_stopped_run_resumes_and_a_finished_one_runs_no_model(
    reasoner, solutions, tmp_path, monkeypatch
):
    stopped = roll_out(solutions, replace(FEW, batch=1, count=2), reasoner, work=tmp_path)
    next(stopped)
    assert len(list(tmp_path.glob("rollouts/*.json"))) == 1
    options = replace(FEW, count=2)
    resumed = list(roll_out(solutions, options, reasoner, work=tmp_path))
    assert resumed == list(roll_out(solutions, options, reasoner))
    monkeypatch.setattr(Engine, "run", None)
    assert list(roll_out(solutions, options, reasoner, work=tmp_path)) == resumed
    with pytest.raises(TypeError):  # other settings are not served from these files
        list(roll_out(solutions, replace(options, seed=1), reasoner, work=tmp_path))


def test_typed_solutions_end_at_their_own_answer_and_an_unreadable_one_loses_no_other(reasoner):
    typed = Solution("2 + 3", ("2 + 3 = 5", "The answer is 5."), reference="5")
    long = Solution("2 + 3 " * 400, ("5",), reference="5")
    refused, found = roll_out([long, typed], replace(FEW, count=2), reasoner)
    assert refused.answers == () and "too long" in refused.note
    assert len(found.answers) == 3 and found.values("correct")[-1] == 1


def valued(*counts, steps=None):
    solution = Solution("1 + 1", ("a",) * (steps or len(counts) - 1), reference="2", answer="3")
    return Rollouts(solution, tuple(("2.0",) * n + ("3",) * (40 - n) for n in counts), 0.6)


def test_labels_are_right_above_08_wrong_below_01_and_absent_between_and_after():
    labelled = label_rollouts(valued(0, 33, 32, 12, 3, 40, 0))
    assert labelled.labels == (False, None, None, True, None, None)
    assert labelled.labelled_by == "model:rollouts"
    assert label_rollouts(valued(40, 40, steps=3)).labels == (False, None, None)


@pytest.mark.parametrize("counts", [(0, 0, 0, 40), (3, 0, 0, 40), (5, 3, 0, 40)])
def test_a_step_is_not_blamed_if_the_model_could_not_finish_before_it_or_chance_explains(counts):
    assert label_rollouts(valued(*counts)).labels == (None, None, False)


def test_no_step_is_wrong_from_which_the_solution_itself_reaches_the_right_answer():
    found = valued(40, 0, 40)
    found = replace(found, solution=replace(found.solution, answer="2"))
    assert label_rollouts(found).labels == (None, None)


def test_a_false_sum_from_which_the_model_recovers_is_not_right():
    found = valued(40, 40, 40, 40)
    steps = ("1 * 1 = 1", "1 + 1 = 5", "So it is 2.")
    found = replace(found, solution=replace(found.solution, steps=steps))
    assert label_rollouts(found).labels == (False, None, None)


def test_the_rewards_compare_with_the_reference_and_with_the_own_answer():
    found = valued(10, 30)
    assert (found.values("correct"), found.values("self")) == ((0.25, 0.75), (0.75, 0.25))
    with pytest.raises(CircuitsError, match="no reference answer"):
        label_rollouts(replace(found, solution=replace(found.solution, reference=None)))


@pytest.mark.parametrize("bad", [{"count": 0}, {"temperature": 0}, {"temperature": float("nan")}])
def test_bad_options_are_refused(bad):
    with pytest.raises(CircuitsError):
        RolloutOptions(**bad)


def test_rollouts_that_are_filed_under_the_weights_alone_are_found(
    model, kit, solutions, tmp_path, monkeypatch
):
    unrecorded = replace(kit, checkpoint=replace(kit.checkpoint, settings={}))
    reasoner = circuits.Reasoner(model, unrecorded)
    with monkeypatch.context() as patch:
        patch.setattr(type(model.checkpoint), "identity", model.checkpoint.fingerprint)
        then = list(roll_out(solutions, FEW, reasoner, work=tmp_path))
    monkeypatch.setattr(Engine, "run", None)
    assert list(roll_out(solutions, FEW, reasoner, work=tmp_path)) == then
