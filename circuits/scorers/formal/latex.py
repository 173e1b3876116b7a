"""Turn LaTeX, Markdown and Unicode mathematics into plain text.

What was in maths mode is left between `OPEN` and `CLOSE`. An unknown command stays as it is, so
that nothing next to it is mistaken for a whole expression.
"""

import re

from circuits.data.answers.markup import without_repeating_decimals

OPEN, CLOSE = "\x02", "\x03"
_DEEPEST = 12

_GROUP = r"\s*\{([^{}]*)\}"
_ARGUMENT = r"\s*(?:\{([^{}]*)\}|(\w))"
_DISPLAY = re.compile(r"(?<!\\)\\\[(.*?)\\\]|\$\$(.+?)\$\$", re.DOTALL)
_INLINE = re.compile(r"\\\((.*?)\\\)|(?<!\\)\$(?![\s$])((?:[^$\n\\]|\\.)+?)(?<![\s(])\$(?!\.?\d)")
_TAG = re.compile(r"</?(?:think|thinking|reasoning|answer|solution|output)>", re.IGNORECASE)
_SUPERSCRIPTS = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻", "0123456789-")
_FULL_WIDTH = str.maketrans("０１２３４５６７８９＋－＊／＝（）", "0123456789+-*/=()")
_FRACTIONS = {"½": "1/2", "⅓": "1/3", "⅔": "2/3", "¼": "1/4", "¾": "3/4", "⅕": "1/5", "⅛": "1/8"}
_COMMANDS = {
    "times": "*", "cdot": "*", "ast": "∗", "div": "÷", "approx": "≈", "ne": "≠", "neq": "≠",
    "le": "≤", "leq": "≤", "leqslant": "≤", "ge": "≥", "geq": "≥", "geqslant": "≥",
    "lt": "<", "gt": ">", "land": "∧", "wedge": "∧", "lor": "∨", "vee": "∨", "neg": "¬",
    "lnot": "¬", "lfloor": "⌊", "rfloor": "⌋", "lceil": "⌈", "rceil": "⌉", "bmod": " mod ",
    "left": "", "right": "", "big": "", "Big": "", "bigl": "", "bigr": "", "displaystyle": "",
    "quad": " ; ", "qquad": " ; ", "implies": "⇒", "Rightarrow": "⇒", "Longrightarrow": "⇒",
    "iff": "⇒", "rightarrow": "→", "therefore": ";",
}  # fmt: skip
_SPELLINGS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"\\(?:begin|end)\{(?:align|aligned|equation|gather|split|eqnarray)\*?\}", "\n"),
        (r"\\\\(?:\[\w+\])?", "\n"),
        (r"\{,\}|,\\!\s*", ","),
        (r"(?<=\d)(?:\\,|[\u2009\u202f])(?=\d{3}(?!\d))", ""),
        (r"\\!|`|(?<!&)&(?=\s*(?:=|\\approx))|(?<==)\s*&", ""),
        (r"\\[,;: ]|~(?!\s?[\d$])", " "),
        (r"\\(?=[$%])", ""),
        (r"\^\s*(?:\\circ|\{\\circ\})|°[CF]?", " degrees "),
        (r"(?<![\w)*] )(?<![\w)*])\*\*(?=\S)([^\n]{1,200}?)\*\*", r"\1"),
        (r"(?<= )\*\*(?=\S)([^\n]{1,200}?)(?<=\S)\*\*", r"\1"),
        (r"\*\*", "^"),
        (r"(\.\d+) ?(?:…|\\[lc]?dots\b|\(?(?:repeating|recurring)\b\)?)", r"\1..."),
        (r"(\d ?/ ?\d+ ?= ?-?\d+\.\d*)\((\d+)\)", r"\1\2..."),
        (r"[−–]", "-"),
        (r"[×·⋅✕]", "*"),
        (r"(?m)^[ \t]*(?:[-*•+] +|#+ +|\d{1,2}[.)] +(?=[^-+*/=\s]|-\d))", ""),
    )
]
_STRUCTURES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"\\(?:under|over)brace" + _GROUP + r"[_^](?:\{(?:[^{}]|\{[^{}]*\})*\}|\w)", r"(\1)"),
        (r"\\(?:text|textbf|textit|textrm|mathrm|mbox)" + _GROUP, f" {CLOSE}\\1{OPEN} "),
        (r"\\(?:boxed|fbox|mathbf|boldsymbol|underline|(?:text)?color\{\w+\})" + _GROUP, r" \1 "),
        (r"(?<![\w.^])(\d+)\s*\\[dt]?frac\{(\d+)\}\{(\d+)\}", r"\1 \2/\3"),
        (r"\\[dt]?frac" + _ARGUMENT * 2, r"((\1\2)/(\3\4))"),
        (r"\\[dt]?binom" + _ARGUMENT * 2, r" choose(\1\2, \3\4)"),
        (r"\\sqrt" + _ARGUMENT, r"√(\1\2)"),
        (r"\^" + _GROUP, r"^(\1)"),
        (r"_\{(\w+)\}", r"_\1"),
    )
]


def plain_text(text: str) -> str:
    text = text.replace(OPEN, " ").replace(CLOSE, " ").replace("\r", "").translate(_FULL_WIDTH)
    text = _TAG.sub("\n", without_repeating_decimals(text))
    text = _DISPLAY.sub(lambda m: f"\n{OPEN}{(m[1] or m[2] or '').strip()}{CLOSE}\n", text)
    text = _INLINE.sub(lambda m: f" {OPEN}{m[1] or m[2] or ''}{CLOSE} ", text)
    for pattern, replacement in _SPELLINGS:
        text = pattern.sub(replacement, text)
    text = re.sub(r"\\([A-Za-z]+)", lambda m: _COMMANDS.get(m[1], m[0]), text)
    text = re.sub("[⁰¹²³⁴⁵⁶⁷⁸⁹⁻]+", lambda m: f"^({m[0].translate(_SUPERSCRIPTS)})", text)
    text = re.sub(f"[{''.join(_FRACTIONS)}]", lambda m: f" {_FRACTIONS[m[0]]}", text)
    return _without_structures(text)


def _without_structures(text: str) -> str:
    """Each pass rewrites the innermost braces."""
    for _ in range(_DEEPEST):
        before = text
        for pattern, replacement in _STRUCTURES:
            text = pattern.sub(replacement, text)
        if text == before:
            break
    return text
