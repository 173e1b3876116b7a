"""The report of a comparison, in a browser that fails on an error or an outside request."""

from dataclasses import replace

import numpy as np
import pytest
from playwright.sync_api import expect

from circuits.errors import CircuitsError
from circuits.evaluation.comparison import disagreements, summarise
from circuits.evaluation.scores import Column, ScoredStep, Scores
from circuits.solution import Solution
from circuits.viz.report.charts import curves
from circuits.viz.report.page import save_report

pytestmark = pytest.mark.slow
ODD = '</script><s>$x$ "&amp; %{y}'


@pytest.fixture(scope="module")
def scores():
    rng, steps = np.random.default_rng(0), []
    for n in range(60):
        task, labels = ("sums", ODD)[n % 2], (False, n % 3 == 0)
        solution = Solution(
            f"{n} {ODD}", (f"a {ODD}", f"b {ODD}", "later"), labels=(*labels, None), task=task
        )
        solution = replace(solution, correct=n % 6 > 0, labelled_by="model:tiny")
        steps += [ScoredStep(solution, *one, str(n), n < 30) for one in enumerate(labels)]

    def column(name, family, **options):
        risks = [round(0.3 * step.wrong + 0.7 * rng.random(), 1) for step in steps]
        return Column(
            name, family, risks, [r > 0.5 for r in risks], [0] * 120, [0] * 120, **options
        )

    columns = [
        column("graph", "circuit", learned=True),
        column(ODD, "probe"),
        column("judge", "judge", costly=True),
    ]
    return Scores(steps, columns, {"sums": 0.2, ODD: 0.2}, {(ODD, ODD): columns[1].risks}, [ODD])


@pytest.fixture(scope="module")
def comparison(scores):
    return summarise(scores)


def test_the_report_draws_everything_offline_and_text_stays_text(
    page, scores, comparison, drawn_graph, tmp_path
):
    first, second, _ = disagreements(scores, 3)
    graphs = {first: drawn_graph(layers=4), second: drawn_graph(layers=4, edges=False)}
    save_report(comparison, scores, graphs, tmp_path / "report.html")
    page.goto((tmp_path / "report.html").as_uri())
    for section in ("results", "paired-differences", "transfer", "whole-chains", "method"):
        expect(page.locator(f"#{section}")).to_contain_text(ODD)
    for section in ("curves", "quality-against-cost"):
        expect(page.locator(f"#{section} .legendtext").nth(1)).to_contain_text(ODD)
    expect(page.locator("#whole-chains .annotation-text").last).to_have_text(ODD)
    expect(page.locator("s")).to_have_count(0)

    page.locator("#curves summary").nth(2).click()
    expect(page.locator("#curves .legendtext", has_text="judge")).to_have_count(1)

    cases = page.locator("#disagreements details")
    expect(cases.first.locator("p").first).to_have_text(scores.steps[first].solution.problem)
    expect(cases.first.locator("li")).to_have_count(scores.steps[first].step + 1)
    expect(cases.first).to_contain_text("model-labelled")
    expect(cases.first.locator(".risks tbody tr").first).to_contain_text(
        f"{scores.columns[0].risks[first]:.2f}"
    )
    cases.nth(1).locator("summary").click()
    for case in (cases.first, cases.nth(1)):
        expect(case.frame_locator("iframe").locator(".rc-box").first).to_be_attached(timeout=30000)
    expect(cases.nth(2)).to_contain_text("This step has no graph.")


def test_the_areas_under_the_drawn_curves_are_the_figures_in_the_table(scores, comparison):
    sums = comparison.slice("sums")
    roc, pr, _ = (
        line for line in curves(scores, sums)["data"] if line.get("legendgroup") == "graph"
    )
    area = np.diff(roc["x"]) @ np.add(roc["y"][1:], roc["y"][:-1]) / 2
    assert area == pytest.approx(sums.results["graph"].auroc.value, abs=0.002)
    area = np.diff(pr["x"]) @ pr["y"][1:]
    assert area == pytest.approx(sums.results["graph"].pr_auc.value, abs=0.002)


def test_steps_of_one_class_give_a_report_with_a_message(scores, tmp_path):
    right = replace(scores, steps=[replace(step, wrong=False) for step in scores.steps])
    save_report(summarise(right), right, {}, tmp_path / "report.html")
    assert "No metrics: every step is right." in (tmp_path / "report.html").read_text("utf-8")


def test_a_graph_of_an_unknown_step_is_refused(scores, comparison, drawn_graph, tmp_path):
    with pytest.raises(CircuitsError, match="step 120"):
        save_report(comparison, scores, {120: drawn_graph(layers=4)}, tmp_path / "report.html")
    assert not list(tmp_path.iterdir())
