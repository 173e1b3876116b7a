import re
from dataclasses import replace
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

import circuits
from circuits.data.tasks import planning
from circuits.evaluation.comparison import summarise
from circuits.evaluation.entries import choose_entries, fusion_members
from circuits.evaluation.labelled import split_by_problem
from circuits.evaluation.trial import Trial
from circuits.evaluation.tuning import best_threshold, threshold_of
from circuits.model.engine import Engine
from circuits.scorers.by_task import ByTask
from circuits.scorers.uncertainty import TokenUncertainty
from circuits.steering.checking.catalogue import Catalogue

pytestmark = pytest.mark.slow
SCORERS = (
    "graph",
    "graph-refit",
    "linear-probe",
    "entropy",
    "p-true",
    "z3",
    "fusion",
    "fusion-no-graph",
    "shuffled",
)


@pytest.fixture(scope="module")
def options(labelled):
    return circuits.CompareOptions(
        SCORERS, subset=12, test={"own": labelled[70:]}, train=labelled, disagreements=1
    )


def run(reasoner, options, work):
    return Trial(Catalogue(lambda: reasoner), options, work).scores()


@pytest.fixture(scope="module")
def finished(reasoner, options, tmp_path_factory):
    work = tmp_path_factory.mktemp("comparison")
    return run(reasoner, options, work), work


def test_every_scorer_has_the_same_steps_and_a_cost(finished, labelled):
    scores, _ = finished
    columns = {column.name: column for column in scores.columns}
    assert set(columns) == {*SCORERS, "length"}
    assert len(scores.steps) == sum(len(s.labelled_steps()) for s in labelled[70:])
    subset = [step.in_subset for step in scores.steps]
    assert 12 <= sum(subset) < len(subset)
    assert [risk is not None for risk in columns["p-true"].risks] == subset
    assert None not in columns["fusion"].risks
    cost = {name: sum(column.milliseconds) for name, column in columns.items()}
    assert cost["fusion"] > cost["fusion-no-graph"] > cost["linear-probe"] > 0


def test_scores_are_joined_to_their_own_steps(finished):
    scores, _ = finished
    z3 = next(column for column in scores.columns if column.name == "z3")
    judged = [(r, s.wrong) for r, s in zip(z3.risks, scores.steps, strict=True) if r is not None]
    assert {(1.0, True), (0.0, False)} == set(judged)


def test_a_step_is_flagged_just_when_its_risk_is_above_the_threshold_that_is_shown(finished):
    for column in finished[0].columns:
        pairs = zip(column.risks, column.thresholds, strict=True)
        assert [risk is not None and risk > bar for risk, bar in pairs] == column.flagged
    assert len({column.thresholds[0] for column in finished[0].columns}) > 2


def test_a_kits_detector_has_the_threshold_of_the_task_unless_it_is_given_one(reasoner):
    scorer, own = reasoner.scorer("graph"), reasoner.kit.tasks["word"].detector.threshold
    assert threshold_of(ByTask("it", {"word": scorer}, cautious=False), "word") == own != 0.5
    scorer.threshold = 0.123
    assert threshold_of(scorer, "word") == 0.123


def test_the_notes_name_only_scorers_that_were_run(finished, reasoner, options):
    scores = run(reasoner, replace(options, scorers=["graph"]), finished[1])
    notes = " ".join([*scores.cautions, *scores.method])
    assert "graph is the kit's" in notes and not {"refit", "fusion"} & set(
        re.findall(r"\w+", notes)
    )
    assert "graph-refit had" in " ".join(finished[0].cautions)


def test_the_graph_of_a_step_explains_it_to_its_last_token(finished, reasoner, options):
    solution = next(s for s in options.test["own"] if True in s.labels[1:])
    step = solution.labels.index(True)
    graph = Trial(Catalogue(lambda: reasoner), options, finished[1]).cache.graph(solution, step)
    explained = "".join(graph.tokens[at + 1] for at in graph.positions[graph.roots].tolist())
    assert explained.strip() == solution.steps[step].strip()


def test_no_test_problem_is_trained_on_or_tuned_on(reasoner, options, tmp_path):
    ((train, held),) = Trial(Catalogue(lambda: reasoner), options, tmp_path).splits.values()
    sides = [{s.problem for s in side} for side in (train, held, options.test["own"])]
    assert sum(map(len, sides)) == len(set.union(*sides)) == 90


def test_spellings_of_one_problem_stay_on_one_side_and_a_stray_task_is_left_out(labelled):
    tight = [replace(solution, problem=solution.problem.replace(" ", "")) for solution in labelled]
    stray = replace(labelled[0], problem="Ann has 3 pens.")
    with pytest.warns(UserWarning, match=r"word \(1 problems\)"):
        ((train, held),) = split_by_problem([*labelled, *tight, stray]).values()
    assert len(held) == 36 and not {s.id for s in train} & {s.id for s in held}


def test_steps_that_could_be_memorised_are_set_apart(finished, labelled):
    taught = {pair for s in labelled[:70] for pair in pairwise(s.steps[: len(s.labelled_steps())])}
    for step in finished[0].steps:
        lines = step.solution.steps[step.step - 1 : step.step + 1]
        assert step.new == (lines not in taught and "Answer" not in step.solution.steps[step.step])
    assert 0 < summarise(finished[0]).slice(new=True).steps < len(finished[0].steps)


def test_variants_get_rows_of_their_own_and_the_kits_detector_is_not_fused_with_its_refit():
    entries = choose_entries(["entropy:max", "entropy:sum", "graph", "graph-refit", "fusion", "z3"])
    (fusion,) = (entry for entry in entries if entry.name == "fusion")
    names = [entry.name for entry in fusion_members(fusion, entries)]
    assert names == ["graph-refit", "entropy:max", "entropy:sum"]
    with pytest.raises(circuits.CircuitsError, match="needs two"):
        choose_entries(["graph", "z3", "fusion"])


def test_a_scorer_or_a_solution_that_breaks_the_contract_is_refused(labelled):
    class Loud(circuits.StepScorer):
        name = "loud"

        def score(self, steps):
            return [self.verdict(3.0) for _ in steps]

    with pytest.raises(circuits.CircuitsError, match="risk of 3"):
        list(circuits.check(labelled[:1], Loud()))
    with pytest.raises(circuits.CircuitsError, match="list of steps"):
        circuits.Solution("1 + 1", "= 2")
    assert circuits.Solution("1", ["a"], labels=[1]) == circuits.Solution(
        "1", ("a",), labels=(True,)
    )


def test_a_saved_scorer_gives_the_tables_risks(finished, reasoner):
    scores, work = finished
    for name in ("fusion", "entropy", "linear-probe"):
        column = next(column for column in scores.columns if column.name == name)
        first = scores.steps[0].solution
        (result,) = circuits.check(
            [replace(first, task=None)], str(work / "scorers" / f"{name}.safetensors"), reasoner
        )
        rows = range(len(first.labelled_steps()))
        assert [result.verdicts[n].risk for n in rows] == pytest.approx(
            column.risks[: len(rows)], abs=1e-3
        )
        assert [result.verdicts[n].flagged for n in rows] == column.flagged[: len(rows)]


def test_a_finished_run_needs_the_model_for_nothing(finished, reasoner, options, monkeypatch):
    monkeypatch.delattr(Engine, "_advance")
    assert run(reasoner, options, finished[1]) == finished[0]


def test_a_stopped_run_resumes_to_the_same_risks(
    finished, reasoner, options, tmp_path, monkeypatch
):
    options, calls, score = replace(options, scorers=["entropy"]), [], TokenUncertainty.score

    def stopping(self, steps):
        calls.append(len(steps))
        if len(calls) == 3:
            raise KeyboardInterrupt
        return score(self, steps)

    monkeypatch.setattr(TokenUncertainty, "score", stopping)
    with pytest.raises(KeyboardInterrupt):
        run(reasoner, options, tmp_path)
    resumed = run(reasoner, options, tmp_path).columns[0]
    whole = next(column for column in finished[0].columns if column.name == "entropy")
    assert resumed.risks == pytest.approx(whole.risks, abs=1e-4)
    assert len(calls) == 5  # three variants, the one that was stopped, and the test set


def test_a_users_own_scorer_joins_the_table_and_the_report(finished, reasoner, options, tmp_path):
    class Sevens(circuits.StepScorer):
        name = "sevens"

        def score(self, steps):
            return [self.verdict(float("+ 77" in step.steps[-1])) for step in steps]

    options = replace(options, scorers=["graph", Sevens()])
    comparison = circuits.compare(finished[1], options, reasoner, report=tmp_path / "report.html")
    assert comparison.slice().results["sevens"].auroc.value == 1
    assert "sevens" in comparison.table() and "sevens" in (tmp_path / "report.html").read_text()


def test_a_model_that_is_always_wrong_gets_a_message(reasoner, tmp_path):
    few = circuits.CompareOptions(["random"], ["boolean"], 2, train_steps=6, validation_steps=2)
    with pytest.raises(circuits.CircuitsError, match="both right and wrong"):
        circuits.compare(tmp_path, replace(few, scorers=["entropy"]), reasoner)


@given(
    st.lists(
        st.tuples(
            st.lists(st.sampled_from([None, 0.1, 0.4, 0.7, 0.9]), min_size=1, max_size=3),
            st.booleans(),
        ),
        min_size=1,
        max_size=6,
    )
)
def test_no_threshold_has_a_better_first_error_f1(chains):
    chains = [*chains, ([0.4], True), ([0.4], False)]
    solutions = [
        circuits.Solution("", ("",) * len(risks), labels=(*[False] * (len(risks) - 1), flawed))
        for risks, flawed in chains
    ]

    def f1(threshold):
        hits = {True: [], False: []}
        for risks, flawed in chains:
            first = next((n for n, risk in enumerate(risks) if (risk or 0) > threshold), -1)
            hits[flawed].append(first == (len(risks) - 1 if flawed else -1))
        a, b = (sum(own) / len(own) for own in hits.values())
        return 2 * a * b / (a + b) if a + b else 0

    chosen = best_threshold([risk for risks, _ in chains for risk in risks], solutions)
    assert f1(chosen) == pytest.approx(max(f1(n / 20) for n in range(20)))


def test_a_planning_problem_has_one_route_and_any_other_move_is_wrong():
    for problem in planning.generate(50, 0):
        listed, _, ends = problem.text.removeprefix("The roads are ").partition(". Go from ")
        roads, route = [road.split(" to ") for road in listed.split(", ")], [ends[-2]]
        while route[0] != ends[0]:
            (source,) = (start for start, end in roads if end == route[0])
            route.insert(0, source)
        moves = [f"{a} to {b}\n" for a, b in pairwise(route)]
        assert planning.label_steps(problem, [*moves, f"Answer: {len(moves)}"]) == [False] * len(
            route
        )
        assert planning.label_steps(problem, [moves[0], "Answer: 1", moves[1]]) == [
            False,
            True,
            None,
        ]
        assert planning.label_steps(problem, [*moves, "Answer: 9"])[-1]
