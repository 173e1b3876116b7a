"""The program that `symbolic.py` runs: for each pair of formulas, `same` or `different`."""

import faulthandler
import json
import logging
import os
import sys
from dataclasses import replace
from typing import Any

from math_verify import LatexExtractionConfig, parse, verify
from sympy import Expr, I

_ORPHANED_AFTER = 60
_DIGITS = 50
# Units have been compared already, and math-verify would take the `m` of `7m` for one.
_KEEPING_UNITS = replace(LatexExtractionConfig().normalization_config, units=False)
_LATEX = [LatexExtractionConfig(normalization_config=_KEEPING_UNITS)]


def _parsed(formula: str) -> list[Any]:
    found = parse(f"\\[{formula}\\]", _LATEX, "no_fallback", "first_match", parsing_timeout=None)
    return [_with_imaginary_unit(one) if isinstance(one, Expr) else one for one in found]


def _with_imaginary_unit(formula: Any) -> Any:
    return formula.xreplace({letter: I for letter in formula.free_symbols if letter.name == "i"})


def _are_the_same(answer: str, reference: str) -> bool:
    ours, theirs = _parsed(answer), _parsed(reference)
    if not verify(theirs, ours, allow_set_relation_comp=True, timeout_seconds=None):
        return False
    if not all(isinstance(one, Expr) and one.is_number and one.is_finite for one in ours + theirs):
        return True
    # To math-verify all numbers below about 1e-16 are the same.
    a, b = (one.doit().evalf(_DIGITS) for one in ours + theirs)
    return bool(abs(a - b) <= abs(b) / 10 ** (_DIGITS - 10))


def main() -> None:
    logging.disable()
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "w", buffering=1)
    silence = os.open(os.devnull, os.O_WRONLY)
    for stream in (sys.stdout, sys.stderr):
        os.dup2(silence, stream.fileno())
    _are_the_same("x + 1", "1 + x")  # The first pair loads the grammar.
    replies.write("ready\n")
    for line in sys.stdin:
        # The caller keeps the time limit, unless it has been killed.
        faulthandler.dump_traceback_later(_ORPHANED_AFTER, exit=True)
        replies.write("same\n" if _are_the_same(*json.loads(line)) else "different\n")
        faulthandler.cancel_dump_traceback_later()


if __name__ == "__main__":
    main()
