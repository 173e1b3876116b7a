"""Traces as HTML, and streaming."""

from dataclasses import replace
from types import SimpleNamespace

import IPython
import IPython.display
import pytest

from circuits import Edit, Feature, Step, Trace, Turn, Verdict
from circuits.text import split_at_fault
from circuits.viz.terminal import Display

FEATURES = (Feature(2, 7), Feature(1, 3))
FIRST = Step("= $5 <b>\n", (1,), 0, 0, Verdict(0.9, FEATURES, "", True, 2, (4, 8)))
TURNED = {"edits": tuple(map(Edit, FEATURES)), "turns": (Turn(2, " <b>", "\n", FEATURES),)}
REPAIRED = Step("= $5\n", (2,), 0, 0, Verdict(0.1, token=0, span=(0, 1)), attempt=1, **TURNED)
DOUBTED = replace(REPAIRED, verdict=Verdict(0.6, FEATURES[:1], "", True, 3, (4, 4)))
OTHERS = tuple(replace(DOUBTED, attempt=number) for number in (2, 3))
STEPS = (
    replace(REPAIRED, rejected=(FIRST,)),
    replace(DOUBTED, rejected=(FIRST, *OTHERS)),
    replace(FIRST, verdict=Verdict(None)),
)
TRACE = Trace("0", "</script> $1", "word", (0,), STEPS)


def test_a_rejected_attempt_stands_beside_its_repair_shaded_by_risk(page):
    page.set_content(TRACE._repr_html_())
    cells = page.locator("tr").nth(1).locator("td")
    assert '" <b>" -> "\\n": suppress L2/7, L1/3' in cells.nth(1).inner_text()
    assert "= $5 <b>" in cells.nth(2).inner_text()
    assert page.locator("mark:visible").all_inner_texts() == ["<b>", "\\n", "<b>"]
    doubted = page.locator("tr").nth(2).inner_text()
    assert "still flagged" in doubted and "2 more" in doubted and "repaired" not in doubted
    shade = "cell => getComputedStyle(cell.firstChild).backgroundColor"
    low, high = (float(cells.nth(n).evaluate(shade).split(",")[-1][:-1]) for n in (1, 2))
    assert low < high
    assert "no verdict" in page.locator("tr").nth(3).inner_text()
    assert page.locator("code").first.inner_text() == "</script> $1"


def test_the_terminal_points_at_the_faulty_token_and_names_each_repair(capsys):
    Display().update(TRACE)
    assert capsys.readouterr().out.splitlines()[1:] == [
        "      flagged 0.90  = $5 <b>",
        "                         ^^^",
        '                    " <b>" -> "\\n": suppress L2/7, L1/3',
        "     repaired 0.10  = $5",
        "      flagged 0.90  = $5 <b>",
        "                         ^^^",
        '                    " <b>" -> "\\n": suppress L2/7, L1/3',
        "still flagged 0.60  = $5\\n",
        "                        ^^",
        "                    suspects: L2/7; 2 other retries were rejected",
        "                 -  = $5 <b>",
    ]


@pytest.mark.parametrize(
    ("span", "parts"),
    [
        ((1, 3), ("= ", "é", " 4")),
        ((3, 3), ("= ", "é", " 4")),
        ((3, 4), ("= é", " ", "4")),
        ((0, 0), ("", "=", " é 4")),
        (None, ("= é 4", "", "")),
    ],
)
def test_a_marked_token_is_always_visible(span, parts):
    assert split_at_fault(" = é 4\n", Verdict(0.9, flagged=True, span=span)) == parts


def test_an_earlier_releases_repair_of_hundreds_of_features_is_counted():
    step = replace(REPAIRED, turns=(), edits=tuple(Edit(Feature(2, n), 0.5) for n in range(300)))
    assert "suppress 300 features" in replace(TRACE, steps=(step,))._repr_html_()


def test_steps_stream_to_the_terminal_as_they_are_written(reasoner, repaired, capsys):
    printed = []
    trace = reasoner.solve(
        repaired[0].problem, stream=True, on_step=lambda _: printed.append(capsys.readouterr().out)
    )
    assert len(printed) == len(trace.steps) > 1
    assert all(f"{s.risk:.2f}" in out for s, out in zip(trace.steps, printed, strict=True))
    assert "No answer" in capsys.readouterr().out


def test_steps_stream_into_one_notebook_output(reasoner, repaired, monkeypatch):
    updates = []
    handle = SimpleNamespace(
        display=lambda *_, raw: None, update=lambda bundle, raw: updates.append(bundle["text/html"])
    )
    monkeypatch.setattr(IPython, "get_ipython", lambda: SimpleNamespace(kernel=True))
    monkeypatch.setattr(IPython.display, "DisplayHandle", lambda: handle)
    trace = reasoner.solve(repaired[0].problem, stream=True)
    rows = [update.count("<tr") - 1 for update in updates]
    assert rows == [*range(1, len(trace.steps) + 1), len(trace.steps)]
    assert updates[-1] == trace._repr_html_()
