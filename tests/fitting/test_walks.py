import zlib
from dataclasses import replace

import pytest
import torch

from circuits.fitting.labellers import unlabelled
from circuits.fitting.walks import Branches, as_written, walk_problems
from circuits.model.engine import Follow
from circuits.store import Store


def arbitrary(problem, steps, attempts):
    yield from ()
    return zlib.crc32(repr([step.tokens for step in steps]).encode()) % 2 == 0


@pytest.fixture(scope="module")
def setup(reasoner):
    return reasoner._setup("arithmetic")


@pytest.fixture(scope="module")
def walks(setup, problems, tmp_path_factory):
    store = Store(tmp_path_factory.mktemp("walks"))
    return list(walk_problems(store, "walks", setup, problems[:2], 0, arbitrary))


def test_a_walk_goes_on_from_its_first_right_attempt(walks):
    assert any(any(walk.path) for walk in walks)
    for walk in walks:
        assert len(walk.steps) - len(walk.path) in (0, 1)
        for made, kept in zip(walk.steps, walk.path, strict=False):
            assert [tried.wrong for tried in made].index(False) == kept
            assert len({tuple(tried.tokens) for tried in made}) == len(made) > 1


def test_a_walk_as_written_has_the_models_own_steps_up_to_the_first_wrong_one(walks):
    for walk in walks:
        own = [made[0] for made in walk.steps]
        kept = [tried for (tried,) in as_written(walk).steps]
        assert all(a is b for a, b in zip(kept, own, strict=False))
        assert [tried.wrong for tried in kept[:-1]] == [False] * (len(kept) - 1)
        assert kept[-1].wrong or len(kept) == len(own)


def test_in_prose_a_branch_changes_a_digit_or_a_sign(setup, problems, tmp_path):
    turns = []

    def noting(problem, steps, attempts):
        turns.extend(steps[-1].turns)
        return arbitrary(problem, steps, attempts)

    list(walk_problems(Store(tmp_path), "", setup, problems[:6], 0, noting, Branches(3, 3, True)))
    assert turns and {t.old for t in turns} | {t.new for t in turns} <= {*"0123456789+-*/=x", "x\n"}


@pytest.mark.parametrize(("values", "goes_on"), [(set(), True), ({7}, False)])
def test_in_prose_no_step_follows_a_sum_that_has_no_label(
    setup, problems, tmp_path, monkeypatch, values, goes_on
):
    monkeypatch.setattr("circuits.fitting.walks.values_in", lambda _: values)
    setting = (Store(tmp_path), "", setup, problems[:3], 0, unlabelled, Branches(0, 0, True, True))
    walks = list(walk_problems(*setting))
    assert [bool(walk.path) for walk in walks] == [goes_on] * 3
    assert {len(made) for walk in walks for made in walk.steps} == {1}


def test_a_walks_own_steps_end_where_it_turns_from_one_that_has_no_label(walks):
    (first, *others), *later = (walk := next(w for w in walks if len(w.steps) > 1)).steps
    turned = replace(walk, steps=[[replace(first, wrong=None), *others], *later], path=[1])
    assert turned.solution().steps == (first.text,) and not as_written(turned).steps


def test_each_attempt_is_stored_as_the_unedited_model_reads_it(walks, setup):
    def reading(tokens, count):
        def program(row):
            row.tokens = tokens
            return (yield Follow(count, code=True))

        return program

    def dense(indices, activations):
        return torch.zeros(*indices.shape[:2], 64).scatter(2, indices.long(), activations.float())

    stored, programs = [], []
    for walk in walks:
        context = list(setup.writer.encode(walk.problem.text))
        for made, kept in zip(walk.steps, [*walk.path, 0], strict=False):
            stored += [(walk, tried) for tried in made]
            programs += [reading(context + tried.tokens, len(tried.tokens)) for tried in made]
            context = context + made[kept].tokens
    for number, read in setup.writer.engine.run(programs):
        walk, tried = stored[number]
        ours = dense(walk.indices[tried.rows], walk.activations[tried.rows])
        theirs = dense(read.code.indices, read.code.activations).transpose(0, 1)
        torch.testing.assert_close(ours, theirs, atol=1e-2, rtol=1e-3)
        assert tried.confidence[:, 0].tolist() == pytest.approx(read.logprobs, abs=1e-3)
