"""Traces as HTML, and streaming."""

from dataclasses import replace
from types import SimpleNamespace

import IPython
import IPython.display

from circuits import Edit, Feature, Step, Trace, Verdict


def test_a_rejected_attempt_stands_beside_its_repair_shaded_by_risk(page):
    first = Step("= $5 <b>\n", (1,), 0, 0, Verdict(0.9, flagged=True))
    edits = tuple(Edit(Feature(2, n)) for n in range(9))
    kept = Step("= $6\n", (2,), 0, 0, Verdict(0.1), edits, 1, rejected=(first,))
    trace = Trace("0", "</script> $1", "word", (0,), (kept, replace(first, verdict=Verdict(None))))
    page.set_content(trace._repr_html_())
    cells = page.locator("tr").nth(1).locator("td")
    assert "= $6" in cells.nth(1).inner_text()
    assert "suppressed L2/0, L2/1, L2/2 and 6 more" in cells.nth(1).inner_text()
    assert "L2/8" in cells.nth(1).text_content()
    assert "= $5 <b>" in cells.nth(2).inner_text()
    shade = "cell => getComputedStyle(cell.firstChild).backgroundColor"
    low, high = (float(cells.nth(n).evaluate(shade).split(",")[-1][:-1]) for n in (1, 2))
    assert low < high
    assert "no verdict" in page.locator("tr").nth(2).inner_text()
    assert page.locator("code").first.inner_text() == "</script> $1"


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
