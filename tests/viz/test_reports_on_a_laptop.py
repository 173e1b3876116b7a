"""The reports at 1280 by 720, with several tasks, 20 scorers and long steps."""

from dataclasses import replace

import numpy as np
import pytest
from playwright.sync_api import expect
from scipy.special import expit

from circuits import Step, Trace
from circuits.evaluation.comparison import disagreements, summarise
from circuits.evaluation.entries import ENTRIES
from circuits.evaluation.scores import Column, ScoredStep, Scores
from circuits.fitting.rollouts.values import Rollouts
from circuits.importance.summary import summary_tables
from circuits.importance.trajectory import Importance
from circuits.solution import Solution
from circuits.steering.search.found import Found, TriedPath, TriedStep
from circuits.viz.report.page import save_report
from circuits.viz.searches import save_search_page
from circuits.viz.values import save_values_page

pytestmark = pytest.mark.slow
TASKS = ("arithmetic", "boolean", "word", "planning")
LONG = "She then counts the pens in each of the boxes again, " * 6 + "9" * 200 + " so 4 + 3 = 99"
ODD = '</script><s>$x$ "&amp; %{y}'
SIDEWAYS = """() => [document.documentElement, ...document.querySelectorAll(".rc-table")]
    .filter((one) => one.checkVisibility() && one.scrollWidth > one.clientWidth + 1)
    .map((one) => one.textContent.slice(0, 80))"""


def show(page, path):
    """The answer must be on the first screen, and nothing may need scrolling sideways."""
    page.set_viewport_size({"width": 1280, "height": 720})
    page.goto(path.as_uri())
    expect(page.locator(".rc-answer")).to_be_in_viewport(ratio=1)
    assert page.evaluate(SIDEWAYS) == []
    return page.locator(".rc-answer p").first


@pytest.fixture(scope="module")
def scores():
    rng, steps = np.random.default_rng(0), []
    for n in range(120):
        labels = (False, n % 3 == 0)
        solution = Solution(f"{n}. {LONG}", (LONG, LONG), labels=labels, task=TASKS[n % 4])
        steps += [ScoredStep(solution, *one, str(n), n < 60) for one in enumerate(labels)]
    wrong = np.array([step.wrong for step in steps])
    thresholds = [0.3 + 0.1 * TASKS.index(step.task) for step in steps]

    def column(kind):
        skill = {"hidden-probe": 5, "judge": -2, "random": -1}.get(kind.name, 1.2)
        risks = expit(rng.normal(skill * (wrong - 0.5)))
        costs = ([12.0] * len(steps), [0] * len(steps))
        flagged = (risks > thresholds).tolist()
        rest = {"costly": kind.costly, "learned": kind.learned, "thresholds": thresholds}
        return Column(kind.name, kind.family, risks.tolist(), flagged, *costs, **rest)

    left_out = ("whole-graph", "lean", "ccp", "degree-matrix", "shuffled", "fusion", "text")
    columns = [column(kind) for name, kind in ENTRIES.items() if name not in left_out]
    assert len(columns) == 20
    return Scores(steps, columns, dict.fromkeys(TASKS, 0.2))


def test_the_comparison_answers_first_and_shows_each_verdict(page, scores, drawn_graph, tmp_path):
    (row,) = disagreements(scores, 1)
    first = scores.columns[0]
    close = [*first.risks[:row], first.thresholds[row] + 0.0004, *first.risks[row + 1 :]]
    flagged = [risk > bar for risk, bar in zip(close, first.thresholds, strict=True)]
    scores = replace(
        scores, columns=[replace(first, risks=close, flagged=flagged), *scores.columns[1:]]
    )
    graph = drawn_graph(("So", " 4", " +", " 3", " =", " ", "9", "9", "\n"), layers=4)
    save_report(summarise(scores), scores, {row: graph}, tmp_path / "report.html")
    answer = show(page, tmp_path / "report.html")
    expect(answer).to_contain_text("hidden-probe is best")
    expect(answer).to_contain_text("12 ms a step")
    expect(page.locator(".rc-answer")).to_contain_text("judge (arithmetic, boolean")
    expect(page.locator("dt", has_text="family: probe")).to_have_count(1)
    expect(page.locator("dt", has_text="family: text")).to_have_count(0)

    step, case = scores.steps[row], page.locator("#disagreements details:has(iframe)")
    case.evaluate("one => one.open = true")
    expect(case.locator("summary")).to_contain_text(f"step {step.step} is")
    expect(case.locator("summary")).to_contain_text("4 + 3 = 99")
    assert case.locator("ol").evaluate("list => list.start") == 0
    shown = [line.split("\t") for line in case.locator(".risks tbody tr").all_inner_texts()]
    assert float(shown[0][1]) > float(shown[0][2])
    for column, (name, _, threshold, verdict, outcome) in zip(scores.columns, shown, strict=True):
        assert name == column.name
        if step.in_subset or not column.costly:
            assert float(threshold) == pytest.approx(column.thresholds[row])
            assert verdict == ("flags" if column.flagged[row] else "passes")
            assert (outcome == "right") == (column.flagged[row] == step.wrong)

    expect(case.frame_locator("iframe").locator(".rc-box").first).to_be_attached(timeout=30000)
    frame = case.locator("iframe").element_handle().content_frame()
    hidden = "document.documentElement.scrollHeight - innerHeight"
    assert frame.evaluate(f"new Promise((done) => setTimeout(() => done({hidden}), 500))") <= 0
    assert frame.evaluate("innerWidth >= Math.max(document.documentElement.scrollWidth, 1100)")


def test_the_importance_page_names_each_deciding_step_and_the_reference(page, tmp_path):
    def result(name, wins):
        known = {"reference": "412", "answer": "99", "correct": False}
        solution = Solution(LONG, (LONG, f"Next, {LONG}", "Answer: 99"), name, **known)
        answers = tuple(("412",) * won + ("99",) * (50 - won) for won in wins)
        return Importance.of(Rollouts(solution, answers, 0.8))

    results = [result("slip", [45, 44, 0, 0]), result("lost", [1, 0, 0, 0])]
    save_values_page(results, summary_tables(results), tmp_path / "page.html")
    answer = show(page, tmp_path / "page.html")
    expect(answer).to_contain_text("One step decides the answer in 1 of the 2 solutions")
    slip, lost = (page.locator("details", has_text=f"{name}: ") for name in ("slip", "lost"))
    expect(slip.locator("summary")).to_contain_text("Step 1 decides")
    expect(slip).to_contain_text("Reference: 412.")
    expect(slip.locator(".rc-group td").first).to_have_text("1")
    expect(slip.locator(".rc-group")).to_contain_text(f"Next, {LONG}")
    expect(lost.locator("summary")).to_contain_text("No single step decides")


def test_the_page_of_a_search_has_every_path_and_text_stays_text(page, tmp_path):
    start, end = TriedStep(LONG, 0.1, "repaired"), TriedStep("Answer: 7", 0.2, "")
    paths = (
        TriedPath((start, end), 0, 0.72, ODD, 3, "chosen"),
        TriedPath((start, TriedStep(ODD, 0.95, "flagged")), 1, 0.045, None, 0, "refuted"),
    )
    trace = Trace(ODD, ODD, "word", (), (Step(ODD, (1,), 0, 0),), ODD, True, note=ODD)
    found = Found(trace, "beam", (ODD,), 5, 40, 30, 0, 0, paths, "every beam had ended")
    save_search_page([found, found], tmp_path / "page.html")
    expect(show(page, tmp_path / "page.html")).to_contain_text("got 2 right of the 2")
    section = page.locator("details:has(table)").first
    expect(section).to_contain_text("stopped because every beam had ended")
    rows = [line.split("\t") for line in section.locator("tbody tr").all_inner_texts()]
    assert [row[0] for row in rows] == ["path 0", "step 0", "step 1", "path 1", "step 1"]
    assert rows[-1] == ["step 1", ODD, "flagged", "0.95"]
    assert rows[0][1] == f"chosen · answer {ODD} · chance 0.72 · 3 votes"
    expect(page.locator("s")).to_have_count(0)
    page.set_content(found._repr_html_())
    expect(page.locator("td", has_text="refuted")).to_have_count(1)
    expect(page.locator("s")).to_have_count(0)
