"""What a formal step claims, so that two can be compared exactly."""

from functools import lru_cache

from circuits.data.tasks.expressions import ExpressionError, evaluate, parse, render


@lru_cache(maxsize=4096)
def formal_value(step: str) -> tuple[str, ...] | None:
    """The values on each side of its equals signs. `None` if the step holds anything else."""
    sides = step.strip().removeprefix("Answer:").removeprefix("=").removesuffix(".").split("=")
    try:
        return tuple(render(evaluate(parse(side))) for side in sides)
    except ExpressionError:
        return None
