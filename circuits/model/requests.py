"""What a program may ask of the engine, and what it is sent back."""

import time
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from jaxtyping import Float, Int
from torch import Tensor

from circuits.model.choosing import Choice, Spread
from circuits.model.editing import Setting
from circuits.model.recording import Part, Recording
from circuits.model.row import Row
from transcoders import Code
from transcoders.codes import joined


@dataclass(frozen=True)
class Write:
    """Generate until `ends` accepts the new tokens, or `limit` is reached. Gives `Written`."""

    ends: Callable[[Sequence[int]], bool]
    limit: int
    temperature: float = 0.0
    record: bool = False
    hidden: bool = False
    """Whether the recording has the hidden states too."""
    code: bool = False
    """Whether to keep the active features. The last token is then read as well."""


@dataclass(frozen=True, eq=False)
class Follow:
    """Read the row's last `count` tokens as if the model were writing them. Gives `Written`."""

    count: int
    record: bool = False
    hidden: bool = False
    code: bool = False
    scales: Setting | None = None
    """In place of the row's edits, for this reading alone."""


@dataclass(frozen=True)
class Gradient:
    """Ask how the features at the row's last token bear on the next. Gives `Slopes`."""

    token: int
    rival: int


@dataclass(frozen=True)
class Slopes:
    """For the features that are active at one position, under the edits in force. On the CPU."""

    indices: Int[Tensor, "layer k"]
    activations: Float[Tensor, "layer k"]
    effects: Float[Tensor, "layer k"]
    """On the token's logit less the rival's, through the real model: gradient times activation."""
    outputs: Float[Tensor, "layer d_model"]
    """The gradient at each MLP's output."""


@dataclass(frozen=True)
class Read:
    """Bring the cache up to date. With `record`, gives a `Recording` of what was read."""

    record: bool = False
    hidden: bool = False


@dataclass(frozen=True)
class Written:
    """New tokens, with the model's view of each at temperature 1."""

    tokens: tuple[int, ...]
    logprobs: tuple[float, ...]
    entropies: tuple[float, ...]
    rivals: tuple[int, ...]
    """The likeliest other token."""
    rival_logprobs: tuple[float, ...]
    spreads: tuple[Spread, ...]
    recording: Recording | None
    """Of the positions that predicted the tokens."""
    code: Code | None = None
    """`[layer, token + 1, k]`, on the CPU: at those positions, and at the last token's own."""

    @classmethod
    def of(
        cls, choices: Sequence[Choice], recording: Recording | None = None, code: Code | None = None
    ) -> "Written":
        return cls(*zip(*choices, strict=True), recording, code)  # type: ignore[call-arg, arg-type]

    def after(self, choices: Sequence[Choice], code: Code) -> "Written":
        """With the choices that came before it. `code` begins with their positions."""
        assert self.code
        before = Code(*(part[:, : len(choices)] for part in code))
        return Written.of((*choices, *self.choices), None, joined([before, self.code], 1))

    @property
    def choices(self) -> tuple[Choice, ...]:
        said = (self.tokens, self.logprobs, self.entropies)
        return tuple(map(Choice, *said, self.rivals, self.rival_logprobs, self.spreads))


@dataclass(frozen=True)
class Predict:
    """Read every token, and leave the choice of the next to the program. Gives `Prediction`."""

    record: bool = False
    hidden: bool = False


@dataclass(frozen=True)
class Prediction:
    logits: Float[Tensor, " vocabulary"]
    parts: Sequence[Part]
    """Of the last position, if it was recorded."""


@dataclass(frozen=True)
class Fork:
    """Run programs side by side, each in an empty row. Gives the list of their results.

    The program that asks gives up its slot, and has an empty row when it goes on.
    """

    programs: Sequence[Callable[[Row], "Program[Any]"]]


Result = TypeVar("Result")
Request = Write | Follow | Read | Predict | Gradient
Program = Generator[Request | Fork, Any, Result]


def timed(program: Program[Result], row: Row) -> Program[tuple[Result, float]]:
    """With its own time and its row's share of the forward passes, not the wait for others."""
    seconds, result = -row.seconds, None
    while True:
        began = time.perf_counter()
        try:
            request = program.send(result)
        except StopIteration as done:
            return done.value, seconds + row.seconds + time.perf_counter() - began
        seconds += time.perf_counter() - began
        result = yield request


def together(
    row: Row, programs: Sequence[Callable[[Row], Program[Result]]]
) -> Program[list[Result]]:
    """A `Fork`, unless there is only one program. The row is left in any state."""
    if len(programs) == 1:
        return [(yield from programs[0](row))]
    return (yield Fork(programs)) if programs else []
