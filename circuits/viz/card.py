"""A feature card as HTML, and as text."""

from html import escape

from circuits.steering.kit.feature_cards import Context, FeatureCard, Interval
from circuits.text import as_typed, code, code_element, marked_context, quoted, token_label
from circuits.viz.report.tables import text

_CELL = 'style="text-align:left;padding:0 10px 0 0;font-weight:normal"'
_CHIP = 'style="background:#8882;padding:0 4px;border-radius:3px"'
_ROWS = {
    "wrong": ("active in wrong steps, %", 100, ".0f"),
    "right": ("active in right steps, %", 100, ".0f"),
    "ablation": ("ablation, nats (first order)", 1, "+z.2f"),
    "share": ("share of the error features' gain, %", 100, "z.1f"),
}


def card_html(card: FeatureCard) -> str:
    heading = f"<b>{card.feature}</b> {code(card.label)}"
    return f"<div>{heading}{card_body(card)}{card_figures(card)}</div>"


def card_text(card: FeatureCard) -> str:
    lines = [*_provenance(card), f"{_rate(card)}."]
    lines += [f"  {max(own.activations):6.3g}  {marked_context(*own)}" for own in card.contexts]
    sides = (("Promotes", card.promotes), ("Suppresses", card.suppresses))
    lines += [f"{side} {' '.join(map(quoted, tokens))}" for side, tokens in sides if tokens]
    for task, own in card.tasks.items():
        if own.wrong and own.right:
            wrong, right = (
                f"{v:.0%} [{a:.0%}, {b:.0%}] of {n:,}" for v, a, b, n in (own.wrong, own.right)
            )
            lines.append(f"{as_typed(task)}: active in {wrong} wrong steps, and {right} right ones")
    return "\n  ".join([f"{card.feature}  {as_typed(card.label)}", *lines])


def _provenance(card: FeatureCard) -> list[str]:
    said = []
    if card.labelled_by.startswith("model:"):
        said.append(f"Model-labelled, by {as_typed(card.labelled_by.removeprefix('model:'))}.")
    if rule := card.rule:
        said.append(
            f"Best rule: {rule}. F1 {rule.f1:.2f} on unseen text ({rule.firings:,} firings)."
        )
    return said


def _rate(card: FeatureCard) -> str:
    return f"Active at {card.frequency:.2%} of {card.sample_tokens:,} tokens"


def card_body(card: FeatureCard) -> str:
    rate = _rate(card)
    if card.withheld:
        return f"<div>{rate}. Its examples quote private problems, and are left out.</div>"
    peak = max((max(context.activations) for context in card.contexts), default=0)
    promotes, suppresses = (
        " ".join(f"<span {_CHIP}>{code(token_label(token))}</span>" for token in tokens)
        for tokens in (card.promotes, card.suppresses)
    )
    return (
        "".join(f"<div>{text(line)}</div>" for line in _provenance(card))
        + f"<div>{rate}"
        + (f", up to {peak:.3g}:</div>" if peak else ".</div>")
        + "".join(f"<div>{_context(context, peak)}</div>" for context in card.contexts)
        + f"<div>Promotes {promotes}</div><div>Suppresses {suppresses}</div>"
    )


def _context(context: Context, peak: float) -> str:
    parts = []
    for token, value in zip(*context, strict=True):
        text, alpha = escape(as_typed(token)), round(11 * value / peak)
        parts.append(f'<span style="background:#e90{alpha:x}">{text}</span>' if alpha else text)
    return code_element("".join(parts))


def card_figures(card: FeatureCard) -> str:
    rows = [["", *map(escape, card.tasks)]]
    for name, (words, scale, spec) in _ROWS.items():
        found = [getattr(figures, name) for figures in card.tasks.values()]
        if any(found):
            rows.append([words, *(_interval(interval, scale, spec) for interval in found)])
    lines = ("".join(f"<td {_CELL}>{cell}</td>" for cell in row) for row in rows)
    body = "".join(f'<tr style="background:none">{line}</tr>' for line in lines)
    return f'<table style="table-layout:auto;margin:4px 0;font-size:inherit">{body}</table>'


def _interval(interval: Interval | None, scale: float, spec: str) -> str:
    if interval is None:
        return "–"
    value, low, high = (format(number * scale, spec) for number in interval[:3])
    return f"{value} <small>[{low}, {high}] n={interval.n}</small>"
