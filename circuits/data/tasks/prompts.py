"""The instructions and worked examples for each task. `benchmarks/prompts.py` compares them."""

from collections.abc import Sequence

from circuits.data.prompt import Prompt
from circuits.data.tasks.expressions import parse
from circuits.data.tasks.simplification import worked_solution


def few_shot(instructions: str, heading: str, examples: Sequence[Sequence[str]]) -> str:
    """Each example is a problem followed by its steps."""
    worked = "".join(f"{heading}: " + "\n".join(lines) + "\n\n" for lines in examples)
    return f"{instructions}\n\n{worked}{heading}:"


def expression_prompt(instructions: str, expressions: Sequence[str]) -> Prompt:
    examples = [(text, *worked_solution(parse(text))) for text in expressions]
    return Prompt(few_shot(instructions, "Expression", examples))


ARITHMETIC_EXAMPLES = (
    "(6 - (2 * 5)) * (-3 + 1)",
    "((4 - 9) * 3) - ((2 + 6) - -7)",
    "8 - (((-2 * 3) + 1) * (7 - 4))",
)
BOOLEAN_EXAMPLES = (
    "((False or False) or True) or (False and True)",
    "not (((True or True) or True) and (True and True))",
    "(True and (not (True and True))) and False",
    "True or (True and (not (False or True)))",
)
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
INNERMOST_FIRST = "Evaluate each expression step by step, innermost brackets first."
ONE_OPERATION = (
    "Evaluate each expression. On each line work out only one operation, "
    "in the innermost brackets, and copy the rest unchanged."
)
ONE_EQUATION = "Solve each problem step by step, with one equation on each line."
TRUTH_TABLES = (
    "\nnot True = False, not False = True"
    "\nTrue and True = True, True and False = False, "
    "False and True = False, False and False = False"
    "\nTrue or True = True, True or False = True, False or True = True, False or False = False"
)

PROMPTS = {
    "arithmetic": expression_prompt(ONE_OPERATION, ARITHMETIC_EXAMPLES),
    "boolean": expression_prompt(INNERMOST_FIRST + TRUTH_TABLES, BOOLEAN_EXAMPLES),
    # Without the "Solution:" line the model often goes straight to an answer.
    "word": Prompt(
        few_shot(ONE_EQUATION, "Problem", [(e[0], "Solution:", *e[1:]) for e in WORD_EXAMPLES]),
        close="\nSolution:\n",
        max_steps=8,
    ),
}
