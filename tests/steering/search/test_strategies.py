"""The strategies on trees that are written out, so that the right choice is known."""

from functools import partial
from itertools import pairwise
from types import SimpleNamespace
from typing import get_args

import pytest
from hypothesis import given
from hypothesis import strategies as st

from circuits import SearchOptions, Step, Trace, Verdict
from circuits.model.requests import Fork
from circuits.steering.search.options import Strategy
from circuits.steering.search.searcher import search
from circuits.steering.search.tree import Place


class Scripted:
    """A node is `(risk, children)` or `(risk, answer)`. Draw n takes child n, round and round.

    Every step is one token.
    """

    def __init__(self, children):
        self.trace, self.fitted = Trace("0", "", "", ()), SimpleNamespace(sampling_temperature=1)
        self.below = {}
        self.root = self.place((), (None, children))
        writer = SimpleNamespace(
            is_over=lambda steps, _: steps[-1].text.endswith("."),
            answer=lambda steps: steps[-1].text.split(":")[1][:-1] or None,
        )
        self.setup = SimpleNamespace(writer=writer)

    def place(self, way, node):
        risk, rest = node
        verdict = Verdict(risk, flagged=(risk or 0) > 0.4)
        text = f"{way}:{rest}." if isinstance(rest, str) else str(way)
        step = Step(text, way[-1:], -float(sum(way[-1:])), 0.0, verdict=verdict)
        place = Place(step, SimpleNamespace(snapshot=SimpleNamespace(tokens=way)))
        if not isinstance(rest, str):
            self.below[place] = [self.place((*way, n), child) for n, child in enumerate(rest)]
        return place

    def has_rank(self, place, rank):
        return rank < len(self.below[place])

    def grow(self, steps, place, draws, row):
        return [self.below[place][draw.number % len(self.below[place])] for draw in draws]
        yield


def drive(start):
    program, result = start(None), None
    while True:
        try:
            request = program.send(result)
        except StopIteration as done:
            return done.value
        assert isinstance(request, Fork)
        result = [drive(own) for own in request.programs]


def run(children, *options, **more):
    return drive(partial(search, Scripted(children), SearchOptions(*options, **more)))


VOTES = [(0.9, "a"), (0.9, "a"), (0.9, "a"), (0.4, "b"), (0.4, "b"), (0.2, "c"), (0.0, "")]


@pytest.mark.parametrize(
    ("strategy", "answer"), [("majority", "a"), ("weighted", "b"), ("best-of-n", "c")]
)
def test_samples_are_chosen_by_votes_by_weight_or_by_score(strategy, answer):
    found = run(VOTES, strategy, 7)
    assert (found.trace.answer, found.generated_tokens) == (answer, 7)


def test_samples_with_no_answer_do_not_win_a_vote():
    assert run([(0.0, ""), (0.0, ""), (0.9, "a")], "majority", 3).trace.answer == "a"


def test_a_step_with_no_verdict_is_not_taken_for_a_safe_one():
    assert run([(None, "a"), (0.3, "b")], "best-of-n", 2).trace.answer == "b"
    assert run([(None, "a"), (None, "b"), (None, "b")], "best-of-n", 3).trace.answer == "b"


TRAP = [(0.1, [(0.9, [(0.0, "wrong")]), (0.8, [(0.0, "wrong")])]), (0.2, [(0.1, [(0.0, "right")])])]


@pytest.mark.parametrize("strategy", ["beam", "backtrack", "mcts"])
def test_a_tree_search_leaves_a_likely_step_whose_continuations_are_all_refuted(strategy):
    assert run(TRAP, strategy, 8).trace.answer == "right"
    assert run(TRAP, strategy, 1).trace.answer == "wrong"


def test_beams_are_pruned_under_a_chance_of_03():
    tree = [(0.71, [(0.0, "pruned")]), (0.69, [(0.69, "kept")])]
    assert run(tree, "beam").trace.answer == "kept"
    assert run(tree, "beam", prune=0.2).trace.answer == "pruned"


def test_the_default_is_five_beams_of_five_continuations():
    tree = [(0.1, [(0.1, [(0.1, "a")] * 9)] * 9)] * 9
    assert run(tree, "beam").generated_tokens == 5 + 25 + 25


def test_stopping_early_spends_nothing_after_a_refuted_step():
    tree = [(0.9, [(0.0, [(0.0, "a")])]), (0.1, [(0.0, [(0.0, "b")])])]
    whole, stopped = run(tree, "majority", 2), run(tree, "majority", 2, stop_early=True)
    assert (whole.generated_tokens, whole.trace.answer) == (6, "a")
    assert (stopped.generated_tokens, stopped.trace.answer) == (4, "b")


@pytest.mark.parametrize(("risk", "budget"), [(0.05, 1), (0.5, 8), (1.0, 16)])
def test_an_adaptive_budget_follows_the_doubt_in_the_greedy_solution(risk, budget):
    found = run([(risk, "a"), (0.1, "b")], "weighted", 16, adaptive=True)
    assert found.budget == found.generated_tokens == budget


def outline(found):
    return [(p.fate, p.shared, [step.risk for step in p.steps]) for p in found.paths]


def test_every_path_is_given_with_its_fate_and_the_chosen_one_is_first():
    found = run(TRAP, "backtrack", 8)
    assert outline(found) == [
        ("chosen", 0, [0.2, 0.1, 0.0]),
        ("refuted", 0, [0.1, 0.9]),
        ("refuted", 1, [0.1, 0.8]),
    ]
    assert [path.chance for path in found.paths] == pytest.approx([0.72, 0.09, 0.18])
    assert "step 1 (risk 0.80): (0, 1)" in found.path_lines()[-1]


def test_samples_that_took_one_path_are_its_votes():
    found = run([(None, "a"), (None, "b"), (None, "")], "majority", 4)
    assert [(p.fate, p.answer, p.votes, p.chance) for p in found.paths] == [
        ("chosen", "a", 2, None),
        ("finished", "b", 1, None),
        ("no answer", None, 1, None),
    ]


def test_only_the_best_of_many_paths_are_printed():
    found = run([(n / 20, str(n)) for n in reversed(range(14))], "best-of-n", 14)
    _, *lines, more = found.path_lines()
    assert sorted(int(line.split()[4]) for line in lines) == list(range(10)) and "4 more" in more


@pytest.mark.parametrize(
    ("tree", "options", "why"),
    [
        (TRAP, ("backtrack", 8), "no step flagged"),
        (TRAP, ("backtrack", 1), "keeping 1 flagged step: its budget was spent"),
        ([(0.5, "a"), (0.6, "b")], ("backtrack", 8), "no better step left"),
        ([(None, "a")], ("backtrack", 8), "1 of 1 had no verdict"),
        ([(0.1, "a"), (0.5, [(0.0, "b")])], ("beam", 2), "no open beam"),
        ([(0.1, "a"), (0.2, "b")], ("beam", 2), "every beam had ended"),
        (TRAP, ("mcts", 1), "would not fit its budget"),
        ([(0.0, "a")], ("mcts", 3), "12 visits"),
        (VOTES, ("majority", 7), "7 samples"),
    ],
)
def test_a_search_says_why_it_stopped(tree, options, why):
    assert why in run(tree, *options).stopped


RISKS = st.sampled_from([None, 0.0, 0.2, 0.5, 0.8, 1.0])
LEAVES = st.tuples(RISKS, st.sampled_from(["a", "b", ""]))
NODES = st.recursive(LEAVES, lambda n: st.tuples(RISKS, st.lists(n, min_size=1, max_size=3)))


@pytest.mark.parametrize("strategy", get_args(Strategy))
@given(st.lists(NODES, min_size=1, max_size=3), st.integers(1, 6), st.booleans(), st.booleans())
def test_every_search_ends_with_a_whole_solution(strategy, tree, samples, stop_early, adaptive):
    found = run(tree, strategy, samples, stop_early=stop_early, adaptive=adaptive)
    assert found.trace.steps[-1].text.endswith(".")
    assert found.trace.answer in found.answers
    assert found.generated_tokens >= len(found.trace.steps)
    texts = [[step.text for step in path.steps] for path in found.paths]
    assert texts[0] == [step.text for step in found.trace.steps]
    assert sum(path.votes for path in found.paths) == len(found.answers)
    for path, (above, own) in zip(found.paths[1:], pairwise(texts), strict=True):
        assert own[: path.shared] == above[: path.shared] and own[path.shared] != above[path.shared]


def full(depth):
    below = st.lists(full(depth - 1), min_size=2, max_size=2) if depth else st.just("a")
    return st.tuples(RISKS, below)


@pytest.mark.parametrize("strategy", ["backtrack", "mcts"])
@given(full(4), st.integers(1, 4))
def test_a_tree_search_keeps_to_its_budget(strategy, tree, samples):
    assert run(tree[1], strategy, samples).generated_tokens <= samples * 4
