"""The user's own file, with their own scores."""

import json
import random
import re

import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score
from typer.testing import CliRunner

import circuits
from circuits import CircuitsError, CompareOptions
from circuits.cli.main import app
from circuits.evaluation.folds import folds_of
from circuits.evaluation.labelled import SolutionMaker, own_test_set

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def records(labelled):
    """Each problem has two solutions. `mine` is a noisy copy of the labels."""
    rng = random.Random(0)
    return [
        {"id": f"{s.id}-{copy}", "problem": s.problem, "steps": list(s.steps), "answer": s.answer}
        | {"label": s.labels.index(True) if True in s.labels else -1, "Level": copy}
        | {"mine": [0.7 * rng.random() + 0.3 * bool(wrong) for wrong in s.labels]}
        for s in labelled[:30]
        for copy in range(2)
    ]


def labelled_steps(records):
    return [
        (risk, step == record["label"])
        for record in records
        for step, risk in enumerate(record["mine"])
        if record["label"] < 0 or step <= record["label"]
    ]


def test_one_file_is_cross_validated_and_nothing_is_generated(
    records, reasoner, tmp_path, monkeypatch
):
    def planted(step):
        assert set(step.fields) == {"Level", "mine"} and step.id.endswith(str(step.fields["Level"]))
        return float("77" in step.steps[-1])

    def run(records):
        scorers = ["graph", "text", "z3", "column:mine", planted]
        options = CompareOptions(scorers, test={"mine": circuits.read_solutions(records)})
        return circuits.compare(tmp_path, options, reasoner)

    monkeypatch.delattr(SolutionMaker, "_solve")
    comparison, (risks, wrong) = run(records), zip(*labelled_steps(records), strict=True)
    results, frame = comparison.slice().results, comparison.to_frame()
    assert results["column:mine"].auroc.value == pytest.approx(roc_auc_score(wrong, risks))
    assert results["planted"].auroc.value == results["planted"].first_error_f1.value == 1
    checked = circuits.to_frame(circuits.check(circuits.read_solutions(records), "graph", reasoner))
    both = frame.merge(checked, on=["id", "step"])
    assert len(both) == len(risks) and both["graph"].tolist() == pytest.approx(
        both["risk"], abs=1e-3
    )
    assert pd.read_parquet(tmp_path / "scores.parquet")["text"].equals(frame["text"])
    assert frame["own-text"].notna().all() and "scores" not in comparison.to_record()
    turned = run([r | {"mine": [1 - risk for risk in r["mine"]]} for r in records]).slice()
    assert turned.results["column:mine"].auroc.value == pytest.approx(
        1 - roc_auc_score(wrong, risks)
    )


def test_no_fold_is_fitted_on_a_problem_that_it_is_tested_on(records):
    folds = list(folds_of({"a": own_test_set(circuits.read_solutions(records), 9, 0)}, 0))
    assert sum(len(tested["a"].solutions) for tested, _ in folds) == len(records)
    for tested, others in folds:
        assert not {s.problem for s in tested["a"].solutions} & {s.problem for s in others}


def test_check_takes_a_column_or_a_function_and_measures_it_against_the_labels(records, tmp_path):
    pd.DataFrame(records).to_csv(path := tmp_path / "mine.csv", index=False)
    (tmp_path / "own.py").write_text(
        "import json\ndef same(step):\n"
        "    return json.loads(step.fields['mine'])[len(step.steps) - 1]"
    )
    flawed, flawless = (
        [
            next((n for n, risk in enumerate(r["mine"]) if risk > 0.6), -1) == r["label"]
            for r in records
            if (r["label"] >= 0) == kind
        ]
        for kind in (True, False)
    )
    found, cleared = (sum(own) / len(own) for own in (flawed, flawless))
    risks, wrong = zip(*labelled_steps(records), strict=True)
    expected = [
        100 * found,
        100 * cleared,
        2 / (1 / found + 1 / cleared),
        roc_auc_score(wrong, risks),
    ]
    for name in ("column:mine", f"{tmp_path}/own.py:same"):
        arguments = ["check", str(path), "--scorer", name, "--threshold", "0.6", "--json"]
        result = CliRunner().invoke(app, arguments)
        first = json.loads(result.stdout.splitlines()[0])
        assert [step["risk"] for step in first["steps"]] == records[0]["mine"]
        figures = list(map(float, re.findall(r"([\d.]+)%? \[", result.stderr)))
        assert figures == pytest.approx(expected, rel=3e-3)


@pytest.mark.parametrize(
    ("scorer", "change", "cause"),
    [
        ("column:label", {}, "no record has scores in `label`.*Level, mine"),
        ("column:mine", {"mine": [0.5]}, "steps and 1 scores"),
        ("column:mine", {"mine": [3, 4]}, "numbers from 0 to 1"),
        (lambda problem, steps: 0.5, {}, "must take one argument"),
        (lambda step: "high", {}, "and not a risk"),
        (lambda step: step.fields["answer"], {}, "failed on step 0 of '0-0': KeyError"),
    ],
)
def test_scores_that_cannot_be_used_are_refused(records, scorer, change, cause):
    with pytest.raises(CircuitsError, match=cause):
        list(circuits.check(circuits.read_solutions([records[0] | change]), scorer))


def test_a_function_drives_the_repair_loop_and_sees_the_record(reasoner):
    (problem,) = circuits.read_problems(
        [{"id": "a", "problem": "2 + 2", "answer": 4, "risk": 0.25}]
    )
    trace = reasoner.solve(problem, scorer=lambda step: step.fields["risk"] * (step.id == "a"))
    assert {step.risk for step in trace.steps} == {0.25}
