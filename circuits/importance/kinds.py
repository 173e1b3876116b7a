"""What a step does, told by rule from its text. The words looked for are English."""

import re

from circuits.data.answers.conclusions import solution_answer
from circuits.data.answers.declared import read_answer, strip_markup
from circuits.solution import Solution

KINDS = SET_UP, COMPUTATION, CHECKING, FINAL_ANSWER = (
    "set-up",
    "computation",
    "checking",
    "final answer",
)
_READ = 2000
"""Characters of a step."""
_CHECKS = re.compile(
    r"\b(?:(?:re|double[- ])check\w*|verif(?:y|ying|ied|ication)|confirm(?:s|ed|ing)?|make sure"
    r"|(?:to|let me|let['’]?s|let us|we|i|can|sanity) check|checks out|as expected"
    r"|(?:plug|substitut)\w* (?:\w+ ){0,2}back)\b"
    r"|(?:^\W*|[.!?] |\bbut )(?:check(?:ing)?\b|(?:wait|hmm+|actually)[,.!:])",
    re.IGNORECASE,
)
_CALCULATES = re.compile(
    r"^\s*=|[\d)%] ?(?:[-+*/×÷·^]|x |plus|minus|times|divided by|multiplied by) ?[-(]*\.?\d"
    r"|\b(?:true|false)\)* (?:and|or)\b|\bnot \(*(?:true|false)\b",
    re.IGNORECASE,
)
_EQUATES = re.compile(r"=|\b(?:equals|gives|gets?|leaves|makes) -?\d", re.IGNORECASE)
_DEFINES = re.compile(r"\b(?:let|suppose|define|denote|given|assume|we know)\b", re.IGNORECASE)


def kinds_of(solution: Solution) -> list[str]:
    """One for each step."""
    kinds = [_kind(step) for step in solution.steps]
    if kinds and FINAL_ANSWER not in kinds and solution_answer(solution.steps, solution.problem):
        last = max(number for number, step in enumerate(solution.steps) if step.strip())
        kinds[last] = FINAL_ANSWER
    return kinds


def _kind(step: str) -> str:
    if step.lstrip().startswith("Answer:") or read_answer(step) is not None:
        return FINAL_ANSWER
    text = strip_markup(step[:_READ])
    if _CHECKS.search(text):
        return CHECKING
    if _CALCULATES.search(text) or (_EQUATES.search(text) and not _DEFINES.search(text)):
        return COMPUTATION
    return SET_UP
