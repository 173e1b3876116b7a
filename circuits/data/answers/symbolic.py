"""Ask math-verify whether two formulas are the same, under a time limit.

It runs in a process of its own. Its limit works only in a main thread, and cannot stop a long
computation in C. This way the caller never imports SymPy either.
"""

import json
import os
import re
import sys
import threading
import warnings
from functools import lru_cache
from pathlib import Path

from circuits.data.answers.markup import without_repeating_decimals
from circuits.errors import CircuitsError
from circuits.line_process import LineProcess

TIME_LIMIT = 5.0
"""In seconds, for one pair."""

_START_LIMIT = 120.0
_TOWER = re.compile(
    r"(?:\^[{(]?\d+\}?){3}|\^[{(]?(?:\d\d+|[5-9])\}?\^[{(]?(?:\d\d|[89])|\^[{(]?\d{7}|\d{6}!"
)
_AS_LATEX = tuple(
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"(?<![\\a-zA-Z])(pi|sqrt|(?:arc)?(?:sin|cos|tan)|cot|sec|csc|log|ln)(?![a-z])", r"\\\1"),
        (r"√ ?(\d+|[a-z])", r"\\sqrt{\1}"),
        (r"\\sqrt (\d+)", r"\\sqrt{\1}"),
        (r"(?<![\\a-z])(?:infinity|inf|oo)\b", r"\\infty"),
        (r"(?<=[)\]]) ?U ?(?=[(\[])", r"\\cup"),
        (r"\*\*", "^"),
        (r"\^(-?\d+)(?![\d.])", r"^{\1}"),
        (r"<=", r"\\le "),
        (r">=", r"\\ge "),
        (r"\+/-", r"\\pm "),
        (r"\\langle", "("),
        (r"\\rangle", ")"),
        (r"\{array\}\{[lcr]+\}", "{pmatrix}"),
        (r"\{(?:array|bmatrix|matrix)\}", "{pmatrix}"),
        (r"°", ""),
        (r"\\varnothing", r"\\emptyset"),
        # math-verify reads 3(4) and `3 4` as mixed numbers, and so as 7.
        (r"(?<![_^\d])(\d+) (\d+)/(\d+)", r"\1\\frac{\2}{\3}"),
        (r"(?<![_^\d])(\d+) ?(?=\()", r"\1\\cdot "),
    )
)
_SIGNS = str.maketrans(
    {"π": r"\pi ", "√": r"\sqrt", "∞": r"\infty ", "∪": r"\cup ", "±": r"\pm ", "≤": r"\le "}
    | {"≥": r"\ge ", "×": r"\cdot ", "·": r"\cdot ", "÷": "/", "²": "^{2}", "³": "^{3}"}
    | {"∈": r"\in ", "∅": r"\emptyset ", "θ": r"\theta ", "\n": " "}
)


class _Verifier:
    """One process serves all the threads. A forked child starts its own."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: LineProcess | None = None

    def forget(self) -> None:
        if self._process is not None:
            self._process.close.detach()
        self._lock, self._process = threading.Lock(), None

    def ask(self, answer: str, reference: str) -> str | None:
        with self._lock:
            if self._process is None or not self._process.alive:
                self._process = _started()
            return self._process.ask(json.dumps([answer, reference]), TIME_LIMIT)


_verifier = _Verifier()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_verifier.forget)


@lru_cache(maxsize=4096)
def same_formula(answer: str, reference: str) -> bool:
    """Of undressed answers. What cannot be shown to be the same in time is not."""
    ours, theirs = _latex(answer), _latex(reference)
    if ("matrix" in ours) != ("matrix" in theirs):
        ours, theirs = _as_tuple(ours), _as_tuple(theirs)
    if any(_TOWER.search(text) or re.search(r"(?<![_\d])\d+ \d", text) for text in (ours, theirs)):
        return False
    reply = _verifier.ask(ours, theirs)
    if reply not in ("same", "different"):
        why = f"took over {TIME_LIMIT:g} s" if reply is None else "crashed"
        message = f"comparing {answer!r} with {reference!r} {why}, so they count as different"
        warnings.warn(message, stacklevel=2)
    return reply == "same"


def _latex(text: str) -> str:
    text = without_repeating_decimals(text)
    for pattern, replacement in _AS_LATEX:
        text = pattern.sub(replacement, text)
    text = _with_braces(text.translate(_SIGNS))
    # As floats they would be compared to six places only.
    return re.sub(
        r"(\d*)\.(\d+)", lambda m: rf"\frac{{{int(m[1] + m[2])}}}{{{10 ** len(m[2])}}}", text
    )


def _as_tuple(text: str) -> str:
    """A vector may be written either way, and a matrix as a list of its rows."""
    if rows := re.fullmatch(r"\[ ?\[(.*)\] ?\]", text):
        cells = re.sub(r"\] ?, ?\[", r"\\\\", rows[1]).replace(",", "&")
        return rf"\begin{{pmatrix}}{cells}\end{{pmatrix}}"
    column = re.fullmatch(r"\\begin\{pmatrix\}([^&]*)\\end\{pmatrix\}", text)
    return "(" + ", ".join(filter(str.strip, column[1].split("\\\\"))) + ")" if column else text


def _with_braces(text: str) -> str:
    """`sqrt(2(x + 1))` and `2^(1/2)` are plain text for what LaTeX puts in braces."""
    characters, opened = list(text), list[int]()
    for place, character in enumerate(text):
        if character == "(":
            opened.append(place)
        elif character == ")" and opened and text.endswith(("sqrt", "^"), 0, start := opened.pop()):
            characters[start], characters[place] = "{", "}"
    return "".join(characters)


def _started() -> LineProcess:
    program = Path(__file__).with_name("symbolic_worker.py")
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    process = LineProcess([sys.executable, "-P", "-W", "ignore", str(program)], environment)
    last = "it said nothing"
    while (line := process.reply(_START_LIMIT)) and line != "ready":
        last = line
    if line != "ready":
        process.close()
        raise CircuitsError(f"math-verify, which compares formulas, did not start: {last}")
    return process
