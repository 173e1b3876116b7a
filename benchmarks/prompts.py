"""The shipped prompts against others, by flawless solutions to validation problems."""

import argparse
from collections.abc import Iterator
from dataclasses import asdict
from functools import partial

from bench import percent, table

from circuits.data.problem import Problem
from circuits.data.prompt import Prompt
from circuits.data.tasks import arithmetic, boolean, word_problems
from circuits.data.tasks.catalogue import TASKS, generate_problems, label_step
from circuits.data.tasks.simplification import INNERMOST_FIRST, expression_prompt
from circuits.data.tasks.task import few_shot
from circuits.fitting.recipe import DEFAULT_RECIPE, read_recipe
from circuits.model.engine import Program
from circuits.model.loading import load_model
from circuits.model.row import Row
from circuits.model.writer import Writer
from circuits.statistics import proportion
from circuits.trace import Step

SENTENCES = (
    ("She made 24 + 18 = 42 muffins.", "She has 42 - 30 = 12 muffins left."),
    ("Raj has 15 - 6 = 9 shells.",),
    ("He fills 56 / 8 = 7 boxes.", "He gets 7 * 3 = 21 dollars."),
    ("At first there were 14 + 9 = 23 ducks.",),
    ("She bought 4 * 6 = 24 pens.", "She has 24 - 5 = 19 pens now."),
)


def in_sentences(heading: str, *opening: str) -> Prompt:
    pairs = zip(word_problems.WORD_EXAMPLES, SENTENCES, strict=True)
    examples = [(example[0], *opening, *steps, example[-1]) for example, steps in pairs]
    close = "\n".join(["", *opening, ""])
    return Prompt(few_shot(word_problems.ONE_EQUATION, heading, examples), close=close)


PROBLEMS = {"arithmetic": 72, "boolean": 64, "word": 60}
OTHERS = {
    "arithmetic": {
        "a shorter instruction, four examples": expression_prompt(
            INNERMOST_FIRST, (*arithmetic.ARITHMETIC_EXAMPLES, "((3 + 5) * 2) - (1 - 9)")
        ),
    },
    "boolean": {
        "no truth tables": expression_prompt(INNERMOST_FIRST, boolean.BOOLEAN_EXAMPLES),
    },
    "word": {
        "steps as sentences": in_sentences("Problem", "Solution:"),
        'sentences, no "Solution:" line': in_sentences("Question"),
    },
}


def flawless(writer: Writer, problem: Problem, row: Row) -> Program[bool]:
    """Stops at the first wrong step, which saves most of the tokens."""
    writer.begin(row, writer.encode(problem.text))
    length, steps = len(row.tokens), list[Step]()
    while not writer.is_over(steps, length):
        steps.append((yield from writer.write(row, length)).step)
        if label_step(problem, steps[-1].text):
            return False
    return writer.answer(steps) is not None


def rows(problems_each: int | None) -> Iterator[list[object]]:
    recipe = read_recipe(DEFAULT_RECIPE)
    model = load_model(recipe.model, recipe.revision, dtype="float32")
    for task, others in OTHERS.items():
        count = problems_each or PROBLEMS[task]
        problems = generate_problems(task, count, 0, "validation")
        if task == "arithmetic":  # with more operators, too few are solved to tell prompts apart
            problems = arithmetic.generate(count, 0, "validation", arithmetic.Shape((3, 5)))
        for name, prompt in {"shipped": TASKS[task].prompt, **others}.items():
            writer = Writer(model, None, prompt)
            programs = [partial(flawless, writer, problem) for problem in problems]
            share = proportion([result for _, result in writer.engine.run(programs, 64)])
            yield [task, name, count, percent(share and asdict(share))]


if __name__ == "__main__":
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--problems", type=int)
    print(table(["task", "prompt", "problems", "flawless, %"], rows(options.parse_args().problems)))
