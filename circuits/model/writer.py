"""Write one step at a time, and know when a solution is over."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

from circuits.data.answers.conclusions import solution_answer
from circuits.data.answers.declared import read_answer
from circuits.data.prompt import Prompt
from circuits.errors import CircuitsError
from circuits.model.encoding import FIXED_DAY, PLACE
from circuits.model.engine import Engine, Program, Write, Written
from circuits.model.loading import Model
from circuits.model.row import Row
from circuits.trace import Step
from transcoders import FeatureBank

_ORDINARY_PROBLEM = 48
"""Tokens. Longer problems are allowed longer steps, and more of them."""
_CHAT_LINE = 256
"""Tokens. A longer line of a chat is cut into several steps."""
_REQUEST = "\nReason step by step, and put your final answer within \\boxed{}."


@dataclass(frozen=True)
class Draft:
    """A step, with what the engine saw while it wrote it."""

    step: Step
    written: Written


def seed_for(tokens: Sequence[int], seed: int) -> int:
    return int.from_bytes(hashlib.sha256(repr((seed, tuple(tokens))).encode()).digest()[:7], "big")


class Writer:
    """The engine for one prompt, which writes a step at a time."""

    def __init__(self, model: Model, bank: FeatureBank | None, prompt: Prompt) -> None:
        self.model, self.prompt = model, prompt
        self.engine = Engine(model.network, bank, model.encode_shared(prompt))

    @property
    def _chats(self) -> bool:
        return self.prompt.style == "chat"

    def encode(self, text: str) -> tuple[int, ...]:
        """The problem's tokens. This is the only time that its text is tokenised."""
        room = self.engine.room
        # No token is anywhere near this long, so a huge text is refused without tokenising it.
        clipped = text[: 100 * self.model.network.context]
        tokens = self.model.encode_problem(self.prompt, clipped, self.engine.prefix.tokens)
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
        limit = self.limit(len(row.tokens), problem_length)
        return self.draft((yield Write(self.ends_step, limit, temperature, record, hidden)))

    def limit(self, length: int, problem_length: int) -> int:
        """The most tokens for the step that follows `length` tokens."""
        longest = _CHAT_LINE if self._chats else max(problem_length, self.prompt.longest_step)
        return min(longest, self.engine.room - length)

    def draft(self, written: Written) -> Draft:
        text = self.model.decode(written.tokens)
        step = Step(text, written.tokens, sum(written.logprobs), sum(written.entropies))
        return Draft(step, written)

    def ends_step(self, tokens: Sequence[int]) -> bool:
        """Where a step ends, for all that writes or samples one: at a line break or the end token.

        In a chat, blank lines belong to the step that follows them.
        """
        if tokens[-1] in self.model.end_tokens:
            return True
        breaks = "\n" in self.model.decode(tokens[-1:])
        if self._chats:
            return len(tokens) >= _CHAT_LINE or (breaks and bool(self.model.decode(tokens).strip()))
        return breaks

    def answer(self, steps: Sequence[Step]) -> str | None:
        """What the last step declares, or a chat that ends by itself declares after its thinking.

        A line that was cut off at a limit declares nothing.
        """
        if not steps or not self.ends_step(steps[-1].tokens):
            return None
        if self._chats:
            opened = "<think>" * (self.prompt.close.rstrip().endswith("<think>"))
            ended = steps[-1].tokens[-1] in self.model.end_tokens
            return solution_answer([opened + "".join(s.text for s in steps)]) if ended else None
        text = steps[-1].text
        in_words = self.prompt.style == "words" and text.startswith("Answer:")
        words = text.removeprefix("Answer:").strip() if in_words else None
        return words or read_answer(text)

    def is_over(self, steps: Sequence[Step], problem_length: int) -> bool:
        """After the end token, a loop or a limit; and outside a chat, an answer or a blank line."""
        if not steps:
            return False
        last, texts = steps[-1], [step.text for step in steps]
        allowed = self.prompt.max_steps + max(problem_length - _ORDINARY_PROBLEM, 0) // 4
        room = min(self.engine.room - problem_length, self.prompt.max_tokens or self.engine.room)
        if len(steps) >= allowed or sum(len(step.tokens) for step in steps) >= room:
            return True
        if self._chats:  # a short line, such as one that opens display maths, may well recur
            loops = texts.count(last.text) > 2 and len(last.text.strip()) > 16
            return loops or last.tokens[-1] in self.model.end_tokens
        return (
            "\n" not in last.text
            or not last.text.strip()
            or last.text.startswith("Answer:")
            or read_answer(last.text) is not None
            or texts.count(last.text) > 2
        )

    def complete(
        self,
        row: Row,
        problem_length: int,
        temperature: float = 0.0,
        begun: Sequence[Step] = (),
        most: int = 0,
    ) -> Program[list[Step]]:
        """A whole solution, with no scoring. The row stands after the steps that are `begun`.

        With `most`, no step is begun after so many new tokens.
        """
        steps, start = list(begun), len(row.tokens)
        while not self.is_over(steps, problem_length) and not 0 < most <= len(row.tokens) - start:
            draft = yield from self.write(row, problem_length, temperature=temperature)
            steps.append(draft.step)
        return steps


def chat_prompt(model: Model, instruction: str = "") -> Prompt:
    """The problem is a user's turn in the model's own template."""
    from jinja2 import TemplateError

    if not model.tokenizer.chat_template:
        raise CircuitsError(f"{model.checkpoint.name} has no chat template")
    asked = f"{instruction}\n\n{PLACE}" if instruction else PLACE + _REQUEST
    try:
        text = model.tokenizer.apply_chat_template(
            [{"role": "user", "content": asked}],
            tokenize=False,
            add_generation_prompt=True,
            **FIXED_DAY,
        )
        shared, close = text.split(PLACE)
    except (TemplateError, ValueError) as error:
        raise CircuitsError(f"the model's chat template cannot hold a problem: {error}") from error
    opening = shared.rstrip(" ")  # a space belongs to the token after it
    return Prompt(opening, shared[len(opening) :], close, 256, "chat")
