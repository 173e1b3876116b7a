"""How a problem is put to the model."""

from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal

from circuits.errors import CircuitsError

if TYPE_CHECKING:
    from circuits.model.loading import Model

ORDINARY_STEP = 48
FIXED_DAY: dict[str, Any] = {"date_string": "01 Jan 2025"}
"""For chat templates that state today's date, whose runs could otherwise not be repeated."""
PLACE = "\ue000"
"""Stands for the problem while a chat template is filled in."""
_REQUEST = "\nReason step by step, and put your final answer within \\boxed{}."


@dataclass(frozen=True)
class Prompt:
    """The model reads `shared + lead + problem + close`, and then writes one step a line."""

    shared: str
    """The same for every problem, and so computed once. It may hold special tokens."""
    lead: str = " "
    close: str = "\n"
    """It may hold special tokens; the problem never does."""
    max_steps: int = 12
    """For a problem of ordinary length. A long one is allowed more."""
    style: Literal["lines", "words", "chat"] = field(default="lines", repr=False)
    """With `lines` a solution ends at a blank line, or at an answer that is a value. With `words`
    the answer may be any text. With `chat` it runs to the end of the turn, and may think first."""
    longest_step: int = field(default=ORDINARY_STEP, repr=False)
    """In tokens. A step may also be as long as its problem."""

    def settings(self) -> dict[str, Any]:
        """As it is stored."""
        usual = (("style", "lines"), ("longest_step", ORDINARY_STEP))
        return {k: v for k, v in asdict(self).items() if (k, v) not in usual}

    def for_model(self, model: "Model") -> "Prompt":
        """With the model's start token."""
        return replace(self, shared=model.start_text + self.shared)


def chat_prompt(model: "Model", instruction: str = "") -> Prompt:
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
