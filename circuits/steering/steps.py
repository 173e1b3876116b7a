"""Write one step at a time, and know when a solution is over."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

from circuits.errors import CircuitsError
from circuits.model.engine import Engine, Program, Write, Written
from circuits.model.loading import Model
from circuits.model.prompt import Prompt
from circuits.model.row import Row
from circuits.tasks.answers import read_answer
from circuits.trace import Step
from transcoders import Bank

_ORDINARY_PROBLEM = 48
"""Tokens. Longer problems are allowed longer steps, and more of them."""


@dataclass(frozen=True)
class Draft:
    """A step, with what the engine saw while it wrote it."""

    step: Step
    written: Written


def seed_for(tokens: Sequence[int], seed: int) -> int:
    return int.from_bytes(hashlib.sha256(repr((seed, tuple(tokens))).encode()).digest()[:7], "big")


class Writer:
    """The engine for one prompt. A step is a line: it ends with the token that breaks it."""

    def __init__(self, model: Model, bank: Bank | None, prompt: Prompt) -> None:
        self.model, self.prompt = model, prompt
        self.engine = Engine(model.network, bank, model.encode(prompt.shared, markup=True))

    def encode(self, text: str) -> tuple[int, ...]:
        """The problem's tokens. This is the only time that its text is tokenised."""
        room = self.engine.room
        # No token is anywhere near this long, so a huge text is refused without tokenising it.
        clipped = self.prompt.lead + text[: 100 * self.model.network.context]
        tokens = self.model.encode(clipped) + self.model.encode(self.prompt.close, markup=True)
        if len(tokens) + _ORDINARY_PROBLEM > room:
            raise CircuitsError(
                f"the problem is too long: it has at least {len(tokens):,} tokens, and the model's "
                f"context has room for {max(room - _ORDINARY_PROBLEM, 0):,} beside the prompt "
                "and a solution"
            )
        return tuple(tokens)

    def encode_solution(self, lines: Sequence[str]) -> tuple[int, ...]:
        return tuple(self.model.encode("\n".join(lines) + "\n"))

    def begin(self, row: Row, problem_tokens: Sequence[int], seed: int = 0) -> None:
        """The row's random numbers depend on its problem and the seed, never on its batch."""
        row.rewind(problem_tokens, ())
        row.generator.manual_seed(seed_for(problem_tokens, seed))

    def write(
        self,
        row: Row,
        problem_length: int,
        *,
        temperature: float = 0.0,
        record: bool = False,
        hidden: bool = False,
    ) -> Program[Draft]:
        limit = self.limit(row, problem_length)
        return self.draft((yield Write(self.ends_line, limit, temperature, record, hidden)))

    def limit(self, row: Row, problem_length: int) -> int:
        """The most tokens for the row's next step."""
        return min(max(problem_length, _ORDINARY_PROBLEM), self.engine.room - len(row.tokens))

    def draft(self, written: Written) -> Draft:
        text = self.model.decode(written.tokens)
        step = Step(text, written.tokens, sum(written.logprobs), sum(written.entropies))
        return Draft(step, written)

    def ends_line(self, tokens: Sequence[int]) -> bool:
        return tokens[-1] == self.model.end_token or "\n" in self.model.decode(tokens[-1:])

    def answer(self, steps: Sequence[Step]) -> str | None:
        """What the last step declares. A line that was cut off at a limit declares nothing."""
        return read_answer(steps[-1].text) if steps and self.ends_line(steps[-1].tokens) else None

    def is_over(self, steps: Sequence[Step], problem_length: int) -> bool:
        """After an answer, a blank line, the end token, a loop or a limit."""
        if not steps:
            return False
        last, texts = steps[-1], [step.text for step in steps]
        allowed = self.prompt.max_steps + max(problem_length - _ORDINARY_PROBLEM, 0) // 4
        return (
            "\n" not in last.text
            or not last.text.strip()
            or last.text.startswith("Answer:")
            or read_answer(last.text) is not None
            or texts.count(last.text) > 2
            or len(steps) >= allowed
            or problem_length + sum(len(step.tokens) for step in steps) >= self.engine.room
        )

    def complete(
        self, row: Row, problem_length: int, temperature: float = 0.0
    ) -> Program[list[Step]]:
        """A whole solution, with no scoring."""
        steps: list[Step] = []
        while not self.is_over(steps, problem_length):
            draft = yield from self.write(row, problem_length, temperature=temperature)
            steps.append(draft.step)
        return steps
