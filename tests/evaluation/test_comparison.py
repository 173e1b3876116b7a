"""What is made of the scorers' risks: slices, differences, tables and chosen steps."""

import json
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import brier_score_loss, roc_auc_score

from circuits.errors import CircuitsError
from circuits.evaluation.comparison import disagreements, summarise
from circuits.evaluation.scores import Column, ScoredStep, Scores
from circuits.solution import Solution

NEUTRAL = {"sums": 0.3, "logic": 0.1}


def chain(task, number, length, flawed, correct, subset=False):
    """A flawed one is wrong at its last step."""
    labels = (False,) * (length - 1) + (flawed,)
    solution = Solution(f"{task} {number}", ("x",) * length, labels=labels, task=task)
    solution = replace(solution, correct=correct)
    return [ScoredStep(solution, n, wrong, str(number), subset) for n, wrong in enumerate(labels)]


def column(name, family, risks, **options):
    flagged = [risk is not None and risk > 0.5 for risk in risks]
    return Column(
        name, family, list(risks), flagged, [2.0] * len(risks), [3] * len(risks), **options
    )


@pytest.fixture(scope="module")
def scores():
    rng, steps = np.random.default_rng(0), []
    for task, share in NEUTRAL.items():
        for number in range(120):
            flawed = bool(rng.random() < 2 * share)
            correct = not flawed or bool(rng.random() < 0.2)
            steps += chain(task, number, 1 + number % 3, flawed, correct, number < 40)
    wrong, sums = np.array([[s.wrong, s.task == "sums"] for s in steps]).T

    def risks(skill):
        return expit(rng.normal(skill * (wrong - 0.5))).tolist()

    graph = risks(1.5)
    whole = [risk if step.in_subset else None for risk, step in zip(risks(2), steps, strict=True)]
    columns = [
        column("graph", "circuit", graph, learned=True),
        column("twin", "text", graph),
        column("whole", "circuit", whole, learned=True, costly=True),
        column("sums-probe", "probe", risks(3 * sums), learned=True),
        column("logic-probe", "probe", risks(3 * ~sums), learned=True),
        column("z3", "formal", [float(s.wrong) if s.task == "sums" else None for s in steps]),
        column("fusion", "fusion", risks(6), learned=True),
        column("silent", "judge", [None] * len(steps)),
        column("random", "floor", risks(0)),
    ]
    transfer = {("graph", "sums"): risks(4 * sums), ("whole", "sums"): whole}
    return Scores(steps, columns, NEUTRAL, transfer)


@pytest.fixture(scope="module")
def comparison(scores):
    return summarise(scores)


@pytest.mark.parametrize(
    ("which", "holds"),
    [
        ({}, lambda step: True),
        ({"task": "logic"}, lambda step: step.task == "logic"),
        ({"correct": True}, lambda step: step.solution.correct),
        ({"correct": False}, lambda step: not step.solution.correct),
        ({"task": "sums", "subset": True}, lambda step: step.task == "sums" and step.in_subset),
    ],
)
def test_all_scorers_are_measured_on_all_of_a_slice(scores, comparison, which, holds):
    found = comparison.slice(**which)
    rows = {row: step for row, step in enumerate(scores.steps) if holds(step)}
    wrong = [step.wrong for step in rows.values()]
    assert (found.steps, found.base_rate) == (len(rows), pytest.approx(np.mean(wrong)))
    assert ("whole" in found.results) == ("subset" in which)
    for one in (
        c
        for c in scores.columns
        if c.name in found.results and any(c.risks[r] is not None for r in rows)
    ):
        given = [one.risks[row] for row in rows]
        risks = [
            NEUTRAL[s.task] if r is None else r for r, s in zip(given, rows.values(), strict=True)
        ]
        result = found.results[one.name]
        assert result.auroc.value == pytest.approx(roc_auc_score(wrong, risks))
        assert result.brier.value == pytest.approx(brier_score_loss(wrong, risks))
        assert result.coverage.value == pytest.approx(1 - given.count(None) / len(rows))
        assert (result.milliseconds.value, result.generated_tokens.value) == (2, 3)


def test_a_scorer_that_says_nothing_has_no_figure_and_is_no_rival(comparison):
    for result in (comparison.slice().results["silent"], comparison.slice("logic").results["z3"]):
        figures = (result.auroc, result.pr_auc, result.fpr_at_95, result.ece, result.brier)
        assert {*figures, result.first_error_f1} == {None} and result.coverage.value == 0
    assert "silent" not in {one.scorer for one in comparison.slice().against_detector}
    row = next(line for line in comparison.table().splitlines() if "silent" in line)
    assert [cell.strip() for cell in row.split("|")[2:10]] == [*"-------", "0%"]


def test_the_tables_warn_that_pooling_flatters(comparison):
    tables = comparison.markdown()
    for table in (comparison.table(), tables["metrics: all steps"], tables["against graph"]):
        assert "can inflate" in " ".join(table.split())


def test_random_risks_give_chance(comparison):
    auroc = comparison.slice().results["random"].auroc
    assert auroc.low < 0.5 < auroc.high


def test_differences_are_paired(comparison):
    leads = {one.scorer: one.auroc for one in comparison.slice().against_detector}
    assert (leads["twin"].low, leads["twin"].high) == (0, 0)
    assert leads["random"].high < 0 < leads["fusion"].low


def test_the_best_rival_is_chosen_for_each_task_among_its_kind(comparison):
    for task in NEUTRAL:
        [probe], [learned] = (
            comparison.slice(task).against_best_probe,
            comparison.slice(task).against_best_learned,
        )
        assert (probe.scorer, probe.rival) == ("graph", f"{task}-probe")
        assert (learned.scorer, learned.rival) == ("fusion", f"{task}-probe")
    subset = comparison.slice("sums", subset=True)
    assert [one.scorer for one in subset.against_best_probe] == ["graph", "whole"]
    assert "behind" in comparison.markdown()["circuit against probe"]


def test_transfer_is_measured_on_each_task_and_a_costly_scorer_on_the_subset(comparison):
    cells = {(one.scorer, one.tested_on.task): one for one in comparison.transfer}
    assert cells["graph", "sums"].auroc.low > 0.9 > 0.7 > cells["graph", "logic"].auroc.high
    assert cells["whole", "sums"].coverage == 1
    assert (
        cells["whole", "sums"].auroc == comparison.slice("sums", subset=True).results["whole"].auroc
    )


def test_chains_are_counted_once_each():
    shapes = [
        (2, False, True),
        (2, True, True),
        (2, True, False),
        (3, False, True),
        (1, True, None),
    ]
    steps = [step for n, shape in enumerate(shapes) for step in chain("sums", n, *shape)]
    refuted = [float(step.unit in "012") for step in steps]
    found = summarise(Scores(steps, [column("z3", "formal", refuted)], NEUTRAL))
    flawless = [(one.length, one.share.value, one.share.n) for one in found.flawless]
    assert flawless == [(1, 0, 1), (2, 1 / 3, 3), (3, 1, 1)]
    unsound = {one.refuted_by: (one.share.value, one.share.n) for one in found.unsound}
    assert unsound == {None: (1 / 3, 3), "z3": (2 / 3, 3)}


def test_answers_that_a_checker_could_not_read_do_not_pass_for_sound(comparison):
    coverage = {one.part.task: one.coverage for one in comparison.unsound if one.refuted_by}
    assert (coverage["sums"], coverage["logic"]) == (1, 0)
    assert "†0.0%" in comparison.markdown()["right answers on faulty steps"]


def test_a_slice_of_one_class_gives_a_message_and_the_record_has_no_nan():
    steps = [step for n in range(4) for step in chain("logic", n, 2, False, True)]
    steps += [step for n in range(4) for step in chain("sums", n, 2, True, False)]
    risks = [float("nan"), *np.linspace(0, 1, 15)]
    columns = [column("graph", "circuit", risks), column("costly", "prm", risks, costly=True)]
    found = summarise(Scores(steps, columns, NEUTRAL, {("graph", "sums"): risks}))
    assert not found.slice("logic").results
    assert "No metrics for logic: every step is right." in found.table()
    assert "No metrics for subset: there are no steps." in found.table()
    assert "every step is right" in found.markdown()["transfer"]
    assert found.slice("sums").results["graph"].first_error_f1 is None
    assert found.slice().results["graph"].coverage.value == 15 / 16
    assert (
        json.loads(json.dumps(found.to_record(), allow_nan=False))["slices"][0]["base_rate"] == 0.25
    )


def test_one_problem_gives_no_interval():
    scores = Scores(chain("sums", 0, 2, True, False), [column("a", "prm", [0, 1])], NEUTRAL)
    assert "no interval" in summarise(scores).slice().message


def test_the_table_is_aligned_and_has_the_costly_scorers_under_the_subset(comparison):
    lines = [line for line in str(comparison).splitlines() if line.startswith("|")]
    assert len({tuple(n for n, c in enumerate(line) if c == "|") for line in lines}) == 1
    names = [line.split("|")[1].strip() for line in lines]
    subset = names.index("**subset**")
    assert set(names[subset + 1 :]) - set(names[:subset]) == {"whole"}
    cells = dict(
        zip(*(map(str.strip, lines[n].split("|")) for n in (0, names.index("graph"))), strict=True)
    )
    assert cells["logic"] == f"{comparison.slice('logic').results['graph'].auroc.value:.3f}"
    assert cells["FPR95"] == f"{comparison.slice().results['graph'].fpr_at_95.value:.3f}"


def test_names_stay_text(scores):
    found = summarise(replace(scores, columns=[replace(scores.columns[0], name="<s>|$a$\n")]))
    assert r"\<s>\|\$a\$\\n" in found.table()
    assert "&lt;s&gt;|$a$\\n</code>" in found._repr_html_()


def test_disagreements_vary_and_hold_the_detectors_mistakes(scores):
    rows = disagreements(scores, 8)
    steps = [scores.steps[row] for row in rows]
    assert len({step.solution.problem for step in steps}) == 8
    assert [step.task for step in steps].count("sums") == 4
    assert sum(scores.columns[0].flagged[row] != scores.steps[row].wrong for row in rows) == 4
    assert disagreements(scores, 3) == rows[:3]


def test_floors_costly_scorers_and_missing_verdicts_make_no_disagreement():
    steps = [step for n in range(4) for step in chain("sums", n, 1, False, True, True)]
    columns = [
        column("a", "probe", [0.1, 0.4, 0.1, 0.9]),
        column("b", "prm", [0.1, 0.5, 0.9, None]),
        column("c", "floor", [1, 0, 0, 0]),
        column("d", "judge", [1, 0, 0, 0], costly=True),
    ]
    assert disagreements(Scores(steps, columns, NEUTRAL), 9) == [2, 1]
    assert disagreements(Scores(steps, columns[2:], NEUTRAL), 9) == []


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda s: {"steps": []}, "at least one"),
        (lambda s: {"steps": s.steps[1:]}, "risks of graph number"),
        (lambda s: {"columns": s.columns[:1] * 2}, "named 'graph'"),
        (lambda s: {"neutral": {"sums": 0.2}}, "'logic' has no neutral"),
        (lambda s: {"columns": [column("raw", "prm", [2] * len(s.steps))]}, "raw has a risk"),
        (lambda s: {"transfer": {("graph", "sums"): [0.5]}}, "trained on sums"),
    ],
)
def test_scores_that_do_not_fit_together_are_refused(scores, change, message):
    with pytest.raises(CircuitsError, match=message):
        summarise(replace(scores, **change(scores)))


def only(scores, *names):
    return replace(scores, columns=[c for c in scores.columns if c.name in names], transfer={})


def test_the_first_sentence_has_the_best_scorer_its_lead_and_its_cost(comparison):
    leader, on_subset = comparison.leaders
    means = {
        name: np.mean([comparison.slice(task).results[name].standing for task in NEUTRAL])
        for name in comparison.slice().results
    }
    best, second = sorted(means, key=means.get, reverse=True)[:2]
    assert (leader.scorer, leader.next, leader.not_clear_of) == ("fusion", second, ())
    assert leader.lead.value == pytest.approx(means[best] - means[second])
    first, picked, *_ = comparison.headline
    assert first.startswith("fusion is best at finding wrong steps, with")
    assert f"{leader.lead:+.3f} over {second}, at a cost of 2.0 ms and 3.0 generated" in first
    assert "picked on these same test steps" in picked
    assert comparison.table().startswith("- fusion is best") and on_subset.part.subset


def test_a_lead_that_could_be_luck_is_not_called_clear(scores):
    found = summarise(only(scores, "graph", "twin", "random"))
    assert found.leaders[0].not_clear_of == ("twin",)
    assert "though not clearly" in found.headline[0] and "luck against twin." in found.headline[1]


def test_a_scorer_that_knows_only_the_task_is_at_chance_and_not_best(scores):
    knowing = column("knowing", "probe", [NEUTRAL[step.task] for step in scores.steps])
    backwards = column("backwards", "probe", [1 - risk for risk in scores.columns[0].risks])
    found = summarise(replace(scores, columns=[knowing, backwards], transfer={}))
    assert found.slice().results["knowing"].auroc.low > 0.5
    assert found.headline[0].startswith("No scorer clearly beats chance")
    assert found.headline[-1].endswith("knowing (sums, logic); backwards (sums, logic).")
    assert "↓0.500" in found.table() and "↓ At or below chance" in found.table()


def test_a_lone_task_is_shown_once():
    steps = [step for n in range(12) for step in chain("sums", n, 2, n % 2 == 0, True)]
    risks = np.linspace(0, 1, 24)
    columns = [column("graph", "circuit", risks), column("it", "probe", risks[::-1])]
    found = summarise(Scores(steps, columns, NEUTRAL, {("graph", "sums"): risks}))
    tables = {"main": found.table(), **found.markdown()}
    assert not {"metrics: sums", "auroc by task", "transfer"} & set(tables)
    assert not [name for name, table in tables.items() if "pool" in table.lower()]
    auroc = f"{found.slice('sums').results['it'].auroc.value:.3f}"
    (row,) = (line for line in tables["main"].splitlines() if line.startswith("| it "))
    assert row.split("|")[2].strip(" ↓").startswith(auroc) and len(row.split("|")) == 11
    assert tables["circuit against probe"].count("| graph") == 1


def test_an_empty_f1_has_its_true_reason_and_no_note_is_about_what_is_not_there(scores):
    steps = [replace(step, new=step.step != 1) for step in scores.steps]
    found = summarise(replace(only(scores, "graph"), steps=steps))
    tables = {name: " ".join(table.split()) for name, table in found.markdown().items()}
    assert "steps are left out" in tables["metrics: new steps"]
    assert "needs flawless" not in tables["metrics: new steps"]
    assert "needs flawless" in tables["metrics: wrong answers"]
    assert "no verdict" not in tables["metrics: all steps"]
    assert "checker" not in tables["right answers on faulty steps"]
