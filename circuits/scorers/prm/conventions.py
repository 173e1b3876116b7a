"""How steps are put to a PRM: the published conventions, batches, and a trained one's card."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import torch
from jaxtyping import Float
from safetensors import safe_open
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from circuits.errors import CircuitsError
from circuits.model.encoding import Encoder, Tokens
from circuits.storage import read_json, reading, write_json

_TOKENS = 2048
_MOST_PADDING = 0.1


def by_length(lengths: Sequence[int]) -> Iterator[list[int]]:
    """Indices in batches of like length, each of a bounded size."""
    batch: list[int] = []
    total = 0
    for index in sorted(range(len(lengths)), key=lengths.__getitem__):
        padded, total = (len(batch) + 1) * lengths[index], total + lengths[index]
        if batch and (padded > _TOKENS or total < (1 - _MOST_PADDING) * padded):
            yield batch
            batch, total = [], lengths[index]
        batch.append(index)
    if batch:
        yield batch


def padded(sequences: Sequence[Tokens], device: torch.device) -> dict[str, Any]:
    """A model's inputs, padded on the right."""
    rows = [torch.tensor(tokens, device=device) for tokens in sequences]
    mask = pad_sequence([torch.ones_like(row) for row in rows], batch_first=True)
    return {"input_ids": pad_sequence(rows, batch_first=True), "attention_mask": mask}


def places(positions: Sequence[Sequence[int]]) -> tuple[Tensor, Tensor]:
    """An index into `[row, position]` that picks each row's positions, in order."""
    rows = [row for row, own in enumerate(positions) for _ in own]
    return torch.tensor(rows), torch.tensor([position for own in positions for position in own])


_FILE = "prm_card.json"


def write_card(folder: Path, card: Mapping[str, Any]) -> None:
    write_json(folder / _FILE, "prm card", card, indent=2)


def read_card(folder: Path) -> dict[str, Any] | None:
    """`None` for a checkpoint that was trained elsewhere."""
    return read_json(folder / _FILE, "prm card") if (folder / _FILE).exists() else None


Places = tuple[Tensor, Tensor]
SEPARATOR = "\n"


class Convention(ABC):
    """A step is read at the last of its tokens, so no separator is ever searched for."""

    loader: ClassVar[str] = "AutoModel"
    """The class of `transformers` that loads it."""
    head_layers: ClassVar[tuple[str, ...]] = ()
    """Linear layers in the checkpoint that `loader` does not know."""
    tags: ClassVar[tuple[str, ...]] = ()
    """Tokens of its own, which a user's text must not become."""

    def __init__(self, folder: Path, tokenizer: Any, load: Callable[[str], Any]) -> None:
        self.folder, self.encoder = folder, Encoder(tokenizer, self.tags)
        names = [f"{layer}.{part}" for layer in self.head_layers for part in ("weight", "bias")]
        self.head = _read_tensors(folder, names)
        self.prepare()
        self.module = load(self.loader)

    def prepare(self) -> None:  # noqa: B027
        """Look up what `tokens` needs, before the slow loading of the weights."""

    @abstractmethod
    def tokens(self, problem: str, steps: Sequence[str]) -> Tokens:
        """Up to the position at which the last step's score is read. The text is plain already."""

    @abstractmethod
    def log_odds(self, inputs: dict[str, Any], at: Places) -> Float[Tensor, " step"]:
        """That each step is right."""

    def _hidden(self, inputs: dict[str, Any], at: Places) -> Float[Tensor, "step d_model"]:
        return self.module.base_model(**inputs, use_cache=False)[0][at].float().cpu()

    def _linear(self, layer: str, x: Tensor) -> Tensor:
        return functional.linear(x, self.head[f"{layer}.weight"], self.head[f"{layer}.bias"])


def _read_tensors(folder: Path, names: Sequence[str]) -> dict[str, Tensor]:
    found: dict[str, Tensor] = {}
    for path in sorted(folder.glob("*.safetensors")) if names else ():
        with reading(path), safe_open(path, "pt") as file:
            found |= {name: file.get_tensor(name).float() for name in set(names) & set(file.keys())}
    if missing := [name for name in names if name not in found]:
        raise CircuitsError(f"{folder} is another kind of checkpoint: it lacks {missing[0]}")
    return found


class Qwen(Convention):
    """One assistant turn with `<extra_0>` after each step, and a two-layer head."""

    head_layers = ("score.0", "score.2")
    tags = ("<extra_0>",)
    _SYSTEM = "Please reason step by step, and put your final answer within \\boxed{}."

    def prepare(self) -> None:
        self._tag = self.encoder.tokenizer.get_added_vocab().get(self.tags[0])
        if self._tag is None:
            raise CircuitsError(f"the tokenizer in {self.folder} has no {self.tags[0]} token")

    def tokens(self, problem: str, steps: Sequence[str]) -> Tokens:
        solution = "".join(step + self.tags[0] for step in steps)
        turns = {"system": self._SYSTEM, "user": problem, "assistant": solution}
        tokens = self.encoder.chat([{"role": r, "content": text} for r, text in turns.items()])
        return tokens[: len(tokens) - tokens[::-1].index(self._tag)]

    def log_odds(self, inputs: dict[str, Any], at: Places) -> Tensor:
        logits = self._linear("score.2", self._linear("score.0", self._hidden(inputs, at)).relu())
        return logits[:, 1] - logits[:, 0]


class Skywork(Convention):
    """A value head at each step's closing line break. Each line is tokenised by itself."""

    head_layers = ("v_head.summary",)

    def tokens(self, problem: str, steps: Sequence[str]) -> Tokens:
        encode = self.encoder.encode
        lines = [encode(line) + encode("\n")[-1:] for step in steps for line in step.split("\n")]
        return sum(lines, self.encoder.start + encode(problem + "\n"))

    def log_odds(self, inputs: dict[str, Any], at: Places) -> Tensor:
        return self._linear("v_head.summary", self._hidden(inputs, at))[:, 0]


class _PlusOrMinus(Convention):
    """A language model's `+` against its `-`."""

    loader = "AutoModelForCausalLM"
    _before_sign: ClassVar[str] = ""

    def prepare(self) -> None:
        self._plus, self._minus = (self.encoder.encode(self._before_sign + s)[-1] for s in "+-")

    def log_odds(self, inputs: dict[str, Any], at: Places) -> Tensor:
        # The unembedding sees only the positions that are read; a soft cap after it still applies.
        unembedding = self.module.get_output_embeddings()
        with unembedding.register_forward_pre_hook(lambda _, given: given[0][at][None]):
            logits = self.module(**inputs, use_cache=False).logits[0].float()
        return logits[:, self._plus] - logits[:, self._minus]


class MathShepherd(_PlusOrMinus):
    """Numbered steps, one a line, each closed by a tag."""

    _before_sign = "a "  # in Mistral's vocabulary this gives the tokens 648 and 387

    def tokens(self, problem: str, steps: Sequence[str]) -> Tokens:
        lines = [
            f"{step} ки" if re.match(r"Step \d+:", step) else f"Step {number}: {step} ки"
            for number, step in enumerate(steps, 1)
        ]
        return self.encoder.start + self.encoder.encode(f"{problem} " + "\n".join(lines))


class RLHFlow(_PlusOrMinus):
    """Each step is a user's turn, and the assistant has answered `+` to the earlier ones."""

    def tokens(self, problem: str, steps: Sequence[str]) -> Tokens:
        messages = []
        for turn in (f"{problem} {steps[0]}", *steps[1:]):
            messages += [{"role": "user", "content": turn}, {"role": "assistant", "content": "+"}]
        return self.encoder.chat(messages[:-1])


def trl_pieces(encoder: Encoder, prompt: str, steps: Sequence[str]) -> list[Tokens]:
    """The prompt's tokens, and then each step's with its separator."""
    separator = encoder.encode(SEPARATOR)
    return [encoder.start + encoder.encode(prompt), *(encoder.encode(s) + separator for s in steps)]


class TRL(Convention):
    """A token classifier at the separator's last token. Label 1 is a right step."""

    loader = "AutoModelForTokenClassification"

    def prepare(self) -> None:
        self._problem_end = (read_card(self.folder) or {}).get("problem_end", "")
        if (labels := _config(self.folder).get("id2label")) and len(labels) != 2:
            raise CircuitsError(f"{self.folder} has {len(labels)} labels, and a PRM has two")

    def tokens(self, problem: str, steps: Sequence[str]) -> Tokens:
        return sum(trl_pieces(self.encoder, problem + self._problem_end, steps), ())

    def log_odds(self, inputs: dict[str, Any], at: Places) -> Tensor:
        logits = self.module(**inputs).logits[at].float()
        return logits[:, 1] - logits[:, 0]


CONVENTIONS: dict[str, type[Convention]] = {
    "qwen": Qwen,
    "skywork": Skywork,
    "math-shepherd": MathShepherd,
    "rlhflow": RLHFlow,
    "trl": TRL,
}
_NAMES = {  # in this order, because Skywork's names hold Qwen's
    "skywork": r"skywork",
    "rlhflow": r"rlhflow|prm-(mistral|deepseek)-data",
    "math-shepherd": r"math.?shepherd",
    "qwen": r"qwen.*math.*prm",
}


def _config(folder: Path) -> dict[str, Any]:
    with reading(folder / "config.json"):
        return dict(json.loads((folder / "config.json").read_bytes()))


def recognise(name: str, folder: Path) -> str:
    """The checkpoint's convention. A token classifier is TRL's, whatever it is named after."""
    architectures = str(_config(folder).get("architectures"))
    if read_card(folder) is not None or "ForTokenClassification" in architectures:
        return "trl"
    if Path(name).is_dir():  # its own name, or the model's in the hub's cache
        path = Path(name).absolute()
        name = path.parent.parent.name if path.parent.name == "snapshots" else path.name
    for convention, pattern in _NAMES.items():
        if re.search(pattern, name, re.IGNORECASE):
            return convention
    raise CircuitsError(
        f"cannot tell the convention of {name} from its name: choose {', '.join(CONVENTIONS)}"
    )
