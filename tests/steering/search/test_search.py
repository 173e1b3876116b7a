"""Searches on the tiny model, for what depends on the engine."""

from dataclasses import replace
from functools import partial
from typing import get_args

import pytest

from circuits import (
    CircuitsError,
    Edit,
    Feature,
    RepairOptions,
    SearchOptions,
    StepScorer,
)
from circuits.model.engine import Write
from circuits.scorers.familiarity import Familiarity
from circuits.steering.attempts import Scoring
from circuits.steering.search.options import Strategy
from circuits.steering.search.searcher import search
from circuits.steering.search.tree import Tree
from circuits.steering.solving import loop_for

pytestmark = pytest.mark.slow
SMALL = [SearchOptions(name, 2, True, 2, temperature=0.3) for name in get_args(Strategy)]


@pytest.fixture(scope="module")
def reasoner_with(reasoner_with, kit):
    """Solutions have three steps at most."""
    return partial(reasoner_with, prompt=replace(kit.tasks["word"].prompt, max_steps=3))


@pytest.fixture(scope="module")
def reasoner(reasoner_with):
    return reasoner_with()


def essence(found):
    steps = [(step.tokens, step.suppressed, len(step.rejected)) for step in found.trace.steps]
    return steps, found.answers, found.generated_tokens


@pytest.mark.parametrize("steer", [False, True])
def test_a_budget_of_one_is_solve(reasoner, problems, steer):
    traces = list(reasoner.solve_many(problems[:5], RepairOptions("repair" if steer else "off")))
    searched = reasoner.search(problems[:5], SearchOptions("backtrack", 1, steer))
    assert any(step.attempt for trace in traces for step in trace.steps) == steer
    for trace, found in zip(traces, searched, strict=True):
        assert found.generated_tokens == trace.generated_tokens
        for ours, theirs in zip(found.trace.steps, trace.steps, strict=True):
            assert (ours.tokens, ours.suppressed) == (theirs.tokens, theirs.suppressed)
            assert ours.risk == pytest.approx(theirs.risk, abs=1e-3)


def test_a_search_retries_at_the_repairs_threshold_as_solve_does(reasoner_with, kit, problems):
    fitted = kit.tasks["word"]
    rule = replace(fitted.retry_rule, threshold=0.0)
    reasoner = reasoner_with(detector=replace(fitted.detector, threshold=1.0), retry_rule=rule)
    (found,) = reasoner.search(problems[:1], SearchOptions("backtrack", 1, True))
    retried = [len(step.rejected) for step in reasoner.solve(problems[0]).steps]
    assert any(retried) and [len(step.rejected) for step in found.trace.steps] == retried


def test_searches_that_share_a_tree_in_one_slot_find_what_each_finds_alone(reasoner, problems):
    blank = reasoner._blank(problems[0])
    setup, fitted = reasoner._setup(blank.task), reasoner.kit.tasks[blank.task]
    scoring = Scoring(reasoner.scorer("graph"))
    parts = (setup, fitted, scoring, loop_for(fitted, scoring, RepairOptions()))

    def program(row):
        tree, results = (yield from Tree.plant(*parts, blank, (), 0, row)), []
        for options in SMALL:
            results.append((yield from search(tree, options, row)))
        return results

    for options, shared in zip(SMALL, setup.writer.engine.run_one(program), strict=True):
        (alone,) = reasoner.search(problems[:1], options)
        # Two samples may be repaired into one text. Rounding then decides whose edits are shown.
        assert alone.trace.tokens == shared.trace.tokens
        assert (alone.answers, alone.generated_tokens) == (shared.answers, shared.generated_tokens)
        assert alone.generated_tokens >= alone.trace.generated_tokens


def test_a_problem_that_the_row_has_read_is_still_judged_whole(reasoner, problems, monkeypatch):
    blank, lengths = reasoner._blank(problems[0]), []
    setup, fitted = reasoner._setup(blank.task), reasoner.kit.tasks[blank.task]

    def novelty(bank, recording):
        lengths.append(len(recording.tokens))
        return 0.0

    def program(row):
        for _ in range(2):
            setup.writer.begin(row, blank.problem_tokens)
            wary = replace(fitted.familiarity, max_novelty=0.5)
            yield from wary.objection(blank.problem, setup.bank, row)

    monkeypatch.setattr("circuits.scorers.familiarity.novelty", novelty)
    setup.writer.engine.run_one(program)
    assert lengths == [len(blank.problem_tokens) - 1] * 2  # the last is read with the first step


def test_the_reference_answer_changes_nothing_but_the_grade(reasoner, problems):
    told, blind = reasoner.search([problems[1], replace(problems[1], answer=None)], SMALL[-1])
    assert essence(told) == essence(blind)
    assert (told.trace.correct, blind.trace.correct) == (False, None)


def test_a_scorer_that_names_no_suspects_still_gets_circuit_repair(reasoner, problems):
    scorer = reasoner.scorer("random")
    scorer.threshold = 0
    (found,) = reasoner.search(problems[:1], SearchOptions("backtrack", 1, True), scorer=scorer)
    assert any(a.suppressed for step in found.trace.steps for a in (step, *step.rejected))


def test_no_feature_is_blamed_for_a_token_that_was_only_drawn(reasoner_with, kit, problems):
    reasoner = reasoner_with(prompt=replace(kit.tasks["word"].prompt, max_steps=1))
    options, engine = SearchOptions("best-of-n", 1, True), reasoner._setup("word").writer.engine
    turns = []

    def likeliest(tokens, edits, row):
        row.rewind(tokens, edits)
        return (yield Write(lambda _: True, 1)).tokens[0]

    for found in reasoner.search(problems[:4], options, scorer=Constant(0.9)):
        for retry in found.trace.steps[0].rejected:
            turns.append(turn := retry.turns[-1])
            before = found.trace.problem_tokens + retry.tokens[: turn.token]
            earlier = tuple(edit for edit in retry.edits if edit.stop < len(before))
            unaided = engine.run_one(partial(likeliest, before, earlier))
            assert bool(turn.features) == (unaided != retry.tokens[turn.token])
    assert {bool(turn.features) for turn in turns} == {False, True}


def test_edits_by_hand_act_on_a_search_as_on_solve(reasoner, problems):
    with reasoner.editing(*(Edit(Feature(0, index), 8) for index in range(20))):
        trace = reasoner.solve(problems[0], RepairOptions("off"))
        (found,) = reasoner.search(problems[:1], SearchOptions("backtrack", 1))
    assert found.trace.tokens == trace.tokens
    assert trace.tokens != reasoner.solve(problems[0], RepairOptions("off")).tokens


@pytest.mark.parametrize(
    "bad",
    [{"strategy": "dfs"}, {"samples": 0}, {"samples": 1.5}, {"prune": 2}, {"temperature": 0}],
)
def test_bad_options_are_refused(bad):
    with pytest.raises(CircuitsError):
        SearchOptions(**bad)


class Constant(StepScorer):
    name = "constant"

    def __init__(self, risk):
        self.risk = risk

    def score(self, steps):
        return [self.verdict(self.risk)] * len(steps)


def test_a_search_with_no_verdicts_says_why(reasoner):
    (found,) = reasoner.search(["(3 - 8) * 6"], scorer=Constant(float("nan")))
    assert "not a number" in found.trace.note


def test_another_scorer_repairs_text_that_is_unfamiliar_to_the_kit(reasoner_with):
    reasoner = reasoner_with(familiarity=Familiarity(1.0, 1), repairs=False)
    (found,) = reasoner.search(["(3 - 8) * 6"], SearchOptions(samples=1), scorer=Constant(0.9))
    assert found.trace.steps[0].rejected[0].suppressed


def test_the_default_search_leaves_steps_alone_where_the_kit_does(
    reasoner, reasoner_with, problems
):
    def searched(by, *options, **more):
        return [essence(f) for f in by.search(problems[:2], SearchOptions(*options, **more))]

    cautious, repaired = reasoner_with(repairs=False), searched(reasoner, samples=2)
    assert searched(cautious, samples=2) == searched(reasoner, "backtrack", 2) != repaired
    assert searched(cautious, samples=2, steer=True) == repaired
