"""The user's and the model's text, and a step's fault, made safe to show. It is never markup."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from html import escape

from rich.cells import cell_len

from circuits.trace import Feature, Step, Trace, Turn, Verdict


def as_typed(text: str) -> str:
    """With line breaks and control characters spelt out."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def token_label(token: str) -> str:
    """Without its leading space, unless that is all there is."""
    return as_typed(token.lstrip(" ")) or "␣"


_KINDS = {
    "a line break": r"\n|^$",
    "an opening bracket": r"[(\[]",
    "a closing bracket": r"[)\]]",
    "a digit": r"\d",
    "a truth value": r"^ ?(?:True|False)$",
    "a minus sign": r"^ ?-$",
    "an operator": r"^ ?(?:[-+*/^×÷]|and|or|not)$",
    "an equals sign": r"^ ?=$",
    "a word": r"[^\W\d]",
    "a space": r"^\s+$",
}


def token_kind(token: str) -> str:
    return next((kind for kind, sign in _KINDS.items() if re.search(sign, token)), "a mark")


def quoted(token: str) -> str:
    blanks = {"": "the end", " ": "a space", "\n": "a line break"}
    return blanks.get(token) or f"“{as_typed(token.lstrip(' ') or token)}”"


def code(text: str) -> str:
    return code_element(escape(as_typed(text)))


def code_element(markup: str) -> str:
    """Notebooks look for formulas between dollar signs everywhere but in such an element."""
    return f'<code style="background:none;color:inherit;white-space:pre-wrap">{markup}</code>'


def marked_context(tokens: Sequence[str], activations: Sequence[float]) -> str:
    """With brackets round the token at which a feature peaks."""
    peak = activations.index(max(activations))
    return as_typed("".join(f"[[{own}]]" if n == peak else own for n, own in enumerate(tokens)))


def outcome(trace: Trace) -> str:
    grade = {True: " (right)", False: " (wrong)", None: ""}[trace.correct]
    return ("No answer" if trace.answer is None else f"Answer {as_typed(trace.answer)}") + grade


_MOST_NAMED = 16


def split_at_fault(text: str, verdict: Verdict) -> tuple[str, str, str]:
    """The stripped step: before its faulty token, the token, and after it.

    The token is empty unless the step is flagged, and its scorer named one. If the fault is that
    the step ends where it does, the token is a line break.
    """
    text = text.strip()
    if not verdict.flagged or verdict.span is None:
        return text, "", ""
    start, stop = verdict.span
    if start >= len(text):
        return text, "\n", ""
    if start == stop:  # white space before the step, or a later byte of a character
        start, stop = max(start - 1, 0), max(stop, 1)
    if word := text[start:stop].lstrip():
        start = stop - len(word)
    return text[:start], text[start:stop], text[stop:]


def pointer(before: str, token: str) -> str:
    """Carets, for the line below."""
    indent = "\t".join(" " * cell_len(part) for part in before.split("\t"))
    return indent + "^" * max(cell_len(token), 1)


def pointed_at(text: str, verdict: Verdict) -> str:
    """The stripped step, which may have several lines, with carets below its faulty token."""
    before, token, _ = split_at_fault(text, verdict)
    lines = text.strip().split("\n")
    if token:
        carets = pointer(before.rpartition("\n")[2], token.partition("\n")[0])
        lines.insert(before.count("\n") + 1, carets)
    return "\n".join(lines)


def repair_lines(step: Step) -> list[str]:
    """What made a retry differ: each token that it turned at, with the features that did it."""
    if step.edits and not step.turns:  # written by an intervention, or by an earlier release
        return [f"suppress {_named(list(dict.fromkeys(step.suppressed)))}"]
    return [_turn(turn) for turn in step.turns]


def suspects_line(step: Step) -> str:
    """Of a step that is kept though it is flagged."""
    named = step.verdict.flagged and step.verdict.suspects
    return f"suspects: {_named(step.verdict.suspects)}" if named else ""


def labelled(feature: Feature, label: str | None) -> str:
    return str(Feature(*feature)) + (f" ({as_typed(label)})" if label else "")


def cause_sentence(
    token: str, instead: str, labels: Mapping[Feature, str | None], mode: str, how: str = "without"
) -> str:
    """`labels` has the features that chose the token, the strongest first."""
    first, *others = labels
    more = f" and {len(others)} more feature{'s' * (len(others) > 1)}" * bool(others)
    said = f"The model wrote {quoted(token)}, and {how} {labelled(first, labels[first])}{more}"
    return f"{said} it writes {quoted(instead)}" + f": a case of “{mode}”" * bool(mode) + "."


def tally(statuses: Iterable[str]) -> str:
    """From each kept step's `status`: what became of those whose first try was flagged."""
    counts = Counter(statuses)
    total, flagged = counts.total(), counts.total() - counts[""]
    words = {"flagged": "left as first written"}
    order = ("repaired", "rewritten", "still flagged", "flagged")
    fates = ", ".join(f"{counts[s]:,} {words.get(s, s)}" for s in order if counts[s])
    return f"Flagged: {flagged:,} of {total:,} steps" + f" ({fates})" * bool(fates)


def _turn(turn: Turn) -> str:
    old, new = (f'"{as_typed(token)}"' if token else "the end" for token in (turn.old, turn.new))
    change = f"{old} stays" if turn.old == turn.new else f"{old} -> {new}"
    if not turn.features:
        return f"{change}: forced"
    return f"{change}: suppress {_named(turn.features)}" + f" [{turn.mode}]" * bool(turn.mode)


def _named(features: Sequence[Feature]) -> str:
    if len(features) > _MOST_NAMED:
        return f"{len(features):,} features"
    return ", ".join(str(Feature(*feature)) for feature in features)
