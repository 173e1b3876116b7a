"""Choose error features together, by learning how strongly to suppress each.

Ranking features one at a time does harm, since those that push hardest towards a mistake also do
needed work. So:

1. Every feature gets a strength between 0 and 1, and is scaled by one less its strength.
2. The strengths are learned jointly on the loss of right solutions, with an L1 penalty.
3. On a schedule, only the features that matter most stay candidates, and the rest go back to 0.
   The survivors go on learning, and take over what the others did.

Edits act on the solution's positions only, as they do in a repair.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor

from circuits.model.cache import Cache, Chunk, Prefix
from circuits.model.network import LayerState, Network
from circuits.model.neurons import read_code
from transcoders import Code, FeatureBank


@dataclass(frozen=True)
class Example:
    """A problem with a right solution, or the text so far with a right next step."""

    problem: tuple[int, ...]
    solution: tuple[int, ...]
    alternatives: tuple[tuple[int, ...], ...] = ()
    """Other right solutions. Where one parts from `solution`, its token counts as right too."""

    def right_tokens(self) -> Iterator[set[int]]:
        """For each position of the solution."""
        forms = [self.solution, *self.alternatives]
        for position, token in enumerate(self.solution):
            forms = [form for form in forms if len(form) > position]
            yield {form[position] for form in forms}
            forms = [form for form in forms if form[position] == token]


@dataclass(frozen=True)
class StrengthOptions:
    batch: int = 6
    """Examples in an update. There is one pass over them."""
    learning_rate: float = 0.1
    l1: float = 5e-4
    """Nats an example that a feature must save to be worth suppressing fully."""
    candidates: tuple[tuple[float, int], ...] = (
        (0.12, 2048),
        (0.35, 1024),
        (0.55, 640),
        (0.7, 384),
    )
    """After this share of the updates, keep this many features."""


def solution_losses(
    network: Network,
    bank: FeatureBank,
    prefix: Prefix,
    examples: Sequence[Example],
    strengths: Float[Tensor, "example layer d_sae"],
) -> Float[Tensor, " example"]:
    """Each solution's negative log-probability. Gradients flow to `strengths`."""
    cache = Cache(network, prefix, len(examples))
    with torch.no_grad():
        cache.forward([Chunk(slot, 0, e.problem[:-1]) for slot, e in enumerate(examples)])
    chunks = [
        Chunk(slot, len(e.problem) - 1, e.problem[-1:] + e.solution[:-1])
        for slot, e in enumerate(examples)
    ]
    slots = [slot for slot, e in enumerate(examples) for _ in e.solution]
    owners = torch.tensor(slots, device=network.device)
    right = [tokens for e in examples for tokens in e.right_tokens()]
    widest = max(map(len, right))
    targets = owners.new_tensor([[*tokens, *[-1] * (widest - len(tokens))] for tokens in right])
    by_layer, removed = strengths.unbind(1), list[Code]()

    def suppress(layer: int, state: LayerState) -> Tensor:
        activations, indices = read_code(bank, layer, state)
        removed.append(Code(activations * by_layer[layer][owners[:, None], indices], indices))
        return state.mlp_out - bank.written(removed, layer)

    logprobs = network.logits(cache.forward(chunks, suppress)).log_softmax(-1)
    of_right = logprobs.gather(1, targets.clamp(min=0)).masked_fill(targets < 0, -torch.inf)
    losses = -of_right.logsumexp(-1)
    return losses.new_zeros(len(examples)).index_add(0, owners, losses)


class StrengthLearner:
    """Projected Adam over the strengths. `state` is all that is needed to resume."""

    def __init__(
        self, network: Network, bank: FeatureBank, prefix: Prefix, options: StrengthOptions
    ) -> None:
        self._setting, self._options = (network, bank, prefix), options
        zeros = network.zeros(len(bank), bank.d_sae)
        self.state = dict.fromkeys(("strengths", "mean", "square"), zeros) | {"open": zeros + 1}

    def update(self, examples: Sequence[Example], number: int, total: int) -> float:
        """Make update `number`, from 1, of `total`. Returns the mean loss before it."""
        state, options = self.state, self._options
        with torch.enable_grad():
            strengths = state["strengths"].clone().requires_grad_()
            shared = strengths.expand(len(examples), -1, -1)
            loss = solution_losses(*self._setting, examples, shared).mean()
            (gradient,) = torch.autograd.grad(loss, strengths)
        state["mean"] = state["mean"].lerp(gradient + options.l1, 0.2)
        state["square"] = state["square"].lerp(gradient.square(), 1 / number)
        spread = state["square"].sqrt()
        rate = options.learning_rate * min(number / 8, 1.1 - number / total)
        # The floor keeps a rare feature from racing up on one or two problems.
        step = rate * state["mean"] / (spread + 10 * options.l1 + 1e-8)
        moved = (state["strengths"] - step).clamp(0, 1) * state["open"]
        limits = [count for share, count in options.candidates if number >= share * total]
        if limits and min(limits) < state["open"].sum():
            kept = (moved * spread + 1e-9 * state["open"]).flatten().topk(min(limits)).indices
            state["open"] = torch.zeros_like(moved).flatten().index_fill(0, kept, 1).view_as(moved)
        state["strengths"] = moved * state["open"]
        return float(loss.detach())


def attribute_gain(
    network: Network,
    bank: FeatureBank,
    prefix: Prefix,
    examples: Sequence[Example],
    strengths: Float[Tensor, "layer d_sae"],
) -> Float[Tensor, "example layer d_sae"]:
    """Split each solution's gain in log-probability among the features.

    These are integrated gradients from no suppression to `strengths`, by two-point Gauss-Legendre
    quadrature, so they sum to the gain, nearly.
    """
    gains = strengths.new_zeros(len(examples), *strengths.shape)
    for point in (0.5 - 12**-0.5, 0.5 + 12**-0.5):
        with torch.enable_grad():
            partial = (point * strengths).repeat(len(examples), 1, 1).requires_grad_()
            loss = solution_losses(network, bank, prefix, examples, partial).sum()
            gains -= torch.autograd.grad(loss, partial)[0] * strengths / 2
    return gains
