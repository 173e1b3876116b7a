"""Traces as HTML. Styles are inline and colours translucent, to suit any notebook's theme."""

import math
import re
from collections.abc import Mapping, Sequence
from html import escape
from itertools import zip_longest
from typing import TYPE_CHECKING

from circuits.text import (
    as_typed,
    code,
    code_element,
    outcome,
    repair_lines,
    split_at_fault,
    suspects_line,
    token_label,
)
from circuits.trace import Step, Trace

if TYPE_CHECKING:
    from circuits.steering.intervening import Intervention

_NAMED_FEATURES = 3
_SHOWN_LOGITS = 3
_CELL = "text-align:left;vertical-align:top;padding:2px 6px;border:0"
_QUIET = "opacity:.75;font-size:.9em"
_ATTEMPT = "padding:2px 6px;margin-bottom:2px;border-radius:3px"
_FAULT = "background:#f0e442;color:#000;border-bottom:2px solid #000;font-weight:bold"
_FEATURE = re.compile(r"L\d+/\d+")
_LINK = r'<span data-feature="\g<0>" role="link" tabindex="0">\g<0></span>'
_CHECK = ' <b class="rc-checked" title="by an exact check, which the detector does not see">{}</b>'
_CHECKED = {True: _CHECK.format("✗ wrong"), False: _CHECK.format("✓ right"), None: ""}
_UNSCORED = "repeating-linear-gradient(45deg,#8882 0 4px,#0000 4px 8px)"


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    head = "".join(f'<th style="{_CELL};{_QUIET}">{cell}</th>' for cell in header)
    body = "".join(
        '<tr style="background:none">'
        + "".join(f'<td style="{_CELL}">{cell}</td>' for cell in row)
        + "</tr>"
        for row in rows
    )
    style = "border-collapse:collapse;table-layout:auto;margin:2px 0;font-size:inherit"
    return f'<table style="{style}"><tr style="background:none">{head}</tr>{body}</table>'


def trace_html(
    trace: Trace,
    graphs: Mapping[tuple[int, int], str] | None = None,
    wrong: Mapping[tuple[int, int], bool | None] | None = None,
    *,
    end: str | None = None,
) -> str:
    """By step and attempt, `graphs` has the explorer's keys, and `wrong` an exact check's word.

    `end` is markup to stand in the answer's place.
    """
    keys, any_rejected = graphs or {}, any(step.rejected for step in trace.steps)
    rows = []
    for number, step in enumerate(trace.steps):
        kept, *rejected = (
            _attempt(made, keys.get(at), (wrong or {}).get(at), kept=made is step)
            for made in (step, *step.rejected)
            for at in [(number, made.attempt)]
        )
        rows.append([str(number), kept, *[_folded(rejected)] * any_rejected])
    note = f"<div>Note: {escape(trace.note)}.</div>" if trace.note else ""
    header = ["step", "risk and text", *["rejected attempts"] * any_rejected]
    end = f"<b>{code(outcome(trace))}</b>" if end is None else end
    problem = code(" ".join(trace.problem.split()))
    return f"<div><b>{problem}</b>{note}{table(header, rows)}{end}</div>"


def _folded(attempts: Sequence[str]) -> str:
    """A step may have many retries, so all but its first rejected attempt are folded away."""
    if len(attempts) < 3:
        return "".join(attempts)
    summary = f'<summary style="{_QUIET};display:list-item">{len(attempts) - 1} more</summary>'
    return f"{attempts[0]}<details>{summary}{''.join(attempts[1:])}</details>"


def _attempt(step: Step, key: str | None, wrong: bool | None, *, kept: bool) -> str:
    shade = _UNSCORED if step.risk is None else f"rgba(213,94,0,{0.6 * step.risk:.2f})"
    risk = "no verdict" if step.risk is None else f"{step.risk:.2f}"
    mark, lines = step.status * (step.risk is not None), repair_lines(step)
    if not kept:
        mark = f"retry {step.attempt}" if step.attempt else "first try"
        mark += ", flagged" * step.verdict.flagged
    elif suspects := suspects_line(step):
        lines.append(suspects)
    choosable = f' data-graph="{key}" role="button" tabindex="0"' if key else ""
    said = (linked(code(line)) if key else code(line) for line in lines)
    below = "".join(f'<div style="{_QUIET};max-width:40em">{line}</div>' for line in said)
    return (
        f'<div class="rc-attempt"{choosable} style="background:{shade};{_ATTEMPT}">'
        f'<span style="{_QUIET}">{risk}</span> &nbsp;{marked(step)} '
        f'&nbsp;<span style="{_QUIET}">{mark}</span>{_CHECKED[wrong]}</div>{below}'
    )


def linked(markup: str) -> str:
    """In the explorer, each feature's name leads to its node."""
    return _FEATURE.sub(_LINK, markup)


def marked(step: Step) -> str:
    before, token, after = (escape(as_typed(s)) for s in split_at_fault(step.text, step.verdict))
    fault = token and f'<mark style="{_FAULT}" title="the faulty token">{token}</mark>'
    return code_element(before + fault + after)


def _change(size: float) -> str:
    if not math.isfinite(size):
        return "too large to compute"
    return f"{size:+.2f}" if abs(size) < 1e4 else f"{size:+.1e}"


def intervention_html(result: "Intervention") -> str:
    """The two texts side by side, and the logits that matter most."""
    sides = (result.before, result.after)
    rows = []
    for number, pair in enumerate(zip_longest(*(side.steps for side in sides))):
        if number >= result.step:
            old, new = (code(step.text.strip()) if step else "" for step in pair)
            changed = f'<b style="background:#0072b233">{new}</b>'
            rows.append([str(number), old, new if new == old else changed])
    rows.append(["", *(f"<b>{code(outcome(side))}</b>" for side in sides)])
    edits = ", ".join(map(str, result.edits[:_NAMED_FEATURES]))
    more = len(result.edits) - _NAMED_FEATURES
    texts = table(["step", "before", f"with {edits or 'no edit'}{' and more' * (more > 0)}"], rows)
    chief, *others = sorted(result.logits, key=lambda logit: -logit.weight)
    others.sort(key=lambda logit: -abs(logit.measured))
    logits = table(
        ["logit of", "position", "predicted change", "measured change"],
        [
            [
                code(token_label(one.token)),
                str(one.position),
                _change(one.predicted),
                _change(one.measured),
            ]
            for one in (chief, *others)[:_SHOWN_LOGITS]
        ],
    )
    same = result.before.tokens == result.after.tokens
    remark = "The text did not change. " * same + "Neither side is repaired after this step."
    remark += " Earlier steps stay as written; under editing, they are written again too." * bool(
        result.step
    )
    if result.untraced:
        names = ", ".join(map(str, result.untraced[:_NAMED_FEATURES]))
        remark += f" Not in the graph, so not in the prediction: {names}"
        remark += " and more." if result.untraced[_NAMED_FEATURES:] else "."
    return f'<div>{texts}{logits}<div style="{_QUIET}">{remark}</div></div>'
