"""The user's and the model's text, made safe to show. It is never markup."""

from html import escape

from circuits.trace import Trace


def as_typed(text: str) -> str:
    """With line breaks and control characters spelt out."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def token_label(token: str) -> str:
    """Without its leading space, unless that is all there is."""
    return as_typed(token.lstrip(" ")) or "␣"


def code(text: str) -> str:
    return code_element(escape(as_typed(text)))


def code_element(markup: str) -> str:
    """Notebooks look for formulas between dollar signs everywhere but in such an element."""
    return f'<code style="background:none;color:inherit;white-space:pre-wrap">{markup}</code>'


def outcome(trace: Trace) -> str:
    grade = {True: " (right)", False: " (wrong)", None: ""}[trace.correct]
    return ("No answer" if trace.answer is None else f"Answer {as_typed(trace.answer)}") + grade
