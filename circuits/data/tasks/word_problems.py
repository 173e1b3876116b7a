"""Generate short word problems, with reference solutions, from templates."""

import operator
import random
from collections.abc import Iterator

from circuits.data.problem import Problem
from circuits.data.prompt import Prompt
from circuits.data.tasks.equations import label_word_step
from circuits.data.tasks.quantities import quantities_of
from circuits.data.tasks.task import Split, Task, few_shot
from circuits.data.tasks.word_templates import TEMPLATES, Template
from circuits.errors import CircuitsError

_WOMEN = "Amy Anna Chloe Emma Grace Hana Julia Kate Lily Maria Maya Nina Priya Rosa Sara Zoe"
_MEN = "Adam Ali Ben Carlos David Eric Henry Ivan Jack Ken Leo Mark Omar Paul Raj Tom"
_PRONOUNS = {
    **dict.fromkeys(_WOMEN.split(), ("she", "her", "her")),
    **dict.fromkeys(_MEN.split(), ("he", "him", "his")),
}
_OPERATIONS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.floordiv}
_NUMBERS, _RESULTS = "abcd", "xyz"
# A result of 1 would need singular nouns; one of three digits costs tokens and tests no reasoning.
_ALLOWED_RESULTS = range(2, 100)
_MOST_REPEATS = 1000


def generate(count: int, seed: int, split: Split) -> list[Problem]:
    """Distinct problems from the split's templates. A longer list starts with the shorter one."""
    if split not in TEMPLATES:
        raise CircuitsError(f"unknown split {split!r}: choose from {', '.join(TEMPLATES)}")
    if count < 0:
        raise CircuitsError(f"the number of problems cannot be negative, but it is {count}")
    rng = random.Random(f"word-{split}-{seed}")
    templates = _shuffled_rounds(TEMPLATES[split], rng)
    problems: dict[str, Problem] = {}
    repeats = 0
    while len(problems) < count:
        problem = _fill(next(templates), rng, f"word-{split}-{seed}-{len(problems)}")
        repeats = repeats + 1 if problem.text in problems else 0
        if repeats > _MOST_REPEATS:
            raise CircuitsError(f"the {split} templates ran out after {len(problems)} problems")
        problems.setdefault(problem.text, problem)
    return list(problems.values())


def _shuffled_rounds(templates: tuple[Template, ...], rng: random.Random) -> Iterator[Template]:
    """Each template once before any comes again, so that a small sample is balanced too."""
    while True:
        yield from rng.sample(templates, len(templates))


def _fill(template: Template, rng: random.Random, problem_id: str) -> Problem:
    words = _draw_words(template, rng)
    values = _draw_values(template, rng)
    lines = []
    formulas = {name: str(value) for name, value in values.items() if name in _NUMBERS}
    for result, step in zip(_RESULTS, template.steps, strict=False):
        label, left, symbol, right = _parts(step)
        equation = f"{values[left]} {symbol} {values[right]} = {values[result]}"
        lines.append(f"{label.format_map(words)}: {equation}")
        formulas[result] = f"({formulas[left]} {symbol} {formulas[right]})"
    last = _RESULTS[len(lines) - 1]
    return Problem(
        text=template.text.format(**words, **values),
        id=problem_id,
        answer=str(values[last]),
        task="word",
        solution=(*lines, f"Answer: {values[last]}"),
        quantities=quantities_of(formulas[last]),
        source=f"template:{template.name}",
    )


def _parts(step: str) -> list[str]:
    """`Left: a - b` as its label, first operand, operator and second operand."""
    label, formula = step.split(": ")
    return [label, *formula.split()]


def _draw_words(template: Template, rng: random.Random) -> dict[str, str]:
    first, second = rng.sample(list(_PRONOUNS), 2)
    words = dict(zip(("he", "him", "his"), _PRONOUNS[first], strict=True))
    words["things"] = rng.choice(template.things.split(", "))
    capitalised = {key.capitalize(): word.capitalize() for key, word in words.items()}
    return {"A": first, "B": second, **words, **capitalised}


def _draw_values(template: Template, rng: random.Random) -> dict[str, int]:
    """Numbers and results that all differ, so that using the wrong one shows in a step's value."""
    while True:
        numbers = [rng.randint(least, greatest) for least, greatest in template.ranges]
        values = _work_out(template, dict(zip(_NUMBERS, numbers, strict=False)))
        if values is not None and len(set(values.values())) == len(values):
            return values


def _work_out(template: Template, numbers: dict[str, int]) -> dict[str, int] | None:
    values = dict(numbers)
    for result, step in zip(_RESULTS, template.steps, strict=False):
        _, left, symbol, right = _parts(step)
        values[result] = _OPERATIONS[symbol](values[left], values[right])
        has_remainder = symbol == "/" and values[left] % values[right]
        if has_remainder or values[result] not in _ALLOWED_RESULTS:
            return None
    return values


WORD_EXAMPLES = (
    (
        "A baker made 24 muffins in the morning and 18 in the afternoon. She sold 30 of them. "
        "How many muffins are left?",
        "Muffins made: 24 + 18 = 42",
        "Muffins left: 42 - 30 = 12",
        "Answer: 12",
    ),
    (
        "Nina has 15 shells. She has 6 more shells than Raj. How many shells does Raj have?",
        "Shells for Raj: 15 - 6 = 9",
        "Answer: 9",
    ),
    (
        "A farmer packs 56 eggs into boxes of 8. He sells each box for $3. "
        "How much money does he get?",
        "Boxes filled: 56 / 8 = 7",
        "Money earned: 7 * 3 = 21",
        "Answer: 21",
    ),
    (
        "Some ducks were on a pond. After 9 flew away, 14 were still there. "
        "How many ducks were on the pond at first?",
        "Ducks at first: 14 + 9 = 23",
        "Answer: 23",
    ),
    (
        "Ivy bought 4 packs of 6 pens and 2 rulers. She gave 5 pens to her brother. "
        "How many pens does she have now?",
        "Pens bought: 4 * 6 = 24",
        "Pens now: 24 - 5 = 19",
        "Answer: 19",
    ),
)
ONE_EQUATION = "Solve each problem step by step, with one equation on each line."
TASK = Task(
    "word",
    # Without the "Solution:" line the model often goes straight to an answer.
    Prompt(
        few_shot(ONE_EQUATION, "Problem", [(e[0], "Solution:", *e[1:]) for e in WORD_EXAMPLES]),
        close="\nSolution:\n",
        max_steps=8,
    ),
    generate,
    label_word_step,
)
