"""The shipped prompts against others, by flawless solutions to validation problems."""

import argparse
from collections.abc import Iterator
from dataclasses import asdict
from functools import partial

from bench import percent, table

from circuits.evaluation.statistics import proportion
from circuits.fitting.recipe import DEFAULT_RECIPE, read_recipe
from circuits.model.engine import Program
from circuits.model.loading import load_model
from circuits.model.prompt import Prompt
from circuits.model.row import Row
from circuits.steering.steps import Writer
from circuits.tasks import arithmetic, prompts
from circuits.tasks.catalogue import generate_problems, label_step
from circuits.tasks.problem import Problem
from circuits.tasks.prompts import expression_prompt, few_shot
from circuits.trace import Step

OTHERS = {
    "arithmetic": {
        "a shorter instruction": expression_prompt(
            prompts.INNERMOST_FIRST, prompts.ARITHMETIC_EXAMPLES
        ),
    },
    "boolean": {
        "no truth tables": expression_prompt(prompts.INNERMOST_FIRST, prompts.BOOLEAN_EXAMPLES),
    },
    "word": {
        'no "Solution:" line': Prompt(
            few_shot(prompts.ONE_EQUATION, "Problem", prompts.WORD_EXAMPLES)
        ),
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


def rows(count: int) -> Iterator[list[object]]:
    recipe = read_recipe(DEFAULT_RECIPE)
    model = load_model(recipe.model, recipe.revision)
    for task, others in OTHERS.items():
        problems = generate_problems(task, count, 0, "validation")
        if task == "arithmetic":  # with more operators, too few are solved to tell prompts apart
            problems = arithmetic.generate(count, 0, "validation", arithmetic.Shape((3, 5)))
        for name, prompt in {"shipped": prompts.PROMPTS[task], **others}.items():
            writer = Writer(model, None, prompt)
            programs = [partial(flawless, writer, problem) for problem in problems]
            share = proportion([result for _, result in writer.engine.run(programs, 64)])
            yield [task, name, count, percent(share and asdict(share))]


if __name__ == "__main__":
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--problems", type=int, default=72)
    print(table(["task", "prompt", "problems", "flawless, %"], rows(options.parse_args().problems)))
