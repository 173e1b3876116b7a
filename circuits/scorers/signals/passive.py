"""The engine's state after a step, and the signals that need no further pass: a row a token."""

from dataclasses import dataclass

import torch
from torch.nn import functional

from circuits.attribution.live import live_graph
from circuits.model.engine import Written
from circuits.model.network import Network
from circuits.model.recording import Recording
from circuits.model.row import Row
from circuits.model.writer import Writer
from circuits.scorers.scorer import Signal
from transcoders import FeatureBank


@dataclass(frozen=True)
class StepState:
    writer: Writer
    bank: FeatureBank
    row: Row
    """It ends with the step's tokens."""
    problem_length: int
    written: Written
    graph_nodes: int
    """The budget of a whole graph."""
    seed: int = 0

    @property
    def network(self) -> Network:
        return self.writer.model.network

    @property
    def recording(self) -> Recording:
        if self.written.recording is None:
            raise ValueError("this signal needs a step that was written with record=True")
        return self.written.recording


PRECEDING = 5


def tokens(step_state: StepState) -> Signal:
    """The model's confidence, as generation computed it."""
    written, vocabulary = step_state.written, len(step_state.network.embedding)
    top = torch.tensor([spread.logprobs for spread in written.spreads])
    means = torch.tensor([spread.mean_logprob for spread in written.spreads])
    highest = torch.tensor([[spread.top_logit] for spread in written.spreads])
    return {
        "logprobs": torch.tensor(written.logprobs),
        "entropies": torch.tensor(written.entropies),
        "margins": torch.tensor(written.logprobs) - torch.tensor(written.rival_logprobs),
        "divergences": -means - torch.tensor(vocabulary).log(),  # KL(uniform || the model)
        "top_logits": top - top[:, :1] + highest,
        "top_logprobs": top,
    }


def alternatives(step_state: StepState) -> Signal:
    """Each token's text, and the texts and log-probabilities of the likeliest others."""
    decode, written = step_state.writer.model.decode, step_state.written
    others = [
        [
            (decode([other]), logprob)
            for other, logprob in zip(spread.tokens, spread.logprobs, strict=True)
            if other != token
        ]
        for token, spread in zip(written.tokens, written.spreads, strict=True)
    ]
    return {"pieces": [decode([token]) for token in written.tokens], "others": others}


def hidden(step_state: StepState) -> Signal:
    """`[token, layer, d_model]`, each scaled to a root mean square of 1 as the model's norms do."""
    states = step_state.recording.activity.hidden.transpose(0, 1)
    return {"states": (states * step_state.network.final_norm.scale(states)).half().cpu()}


def attention(step_state: StepState) -> Signal:
    """`[token, layer, head, PRECEDING]`: the weights on the tokens before, the nearest first."""
    recording = step_state.recording
    first = len(recording.prefix) + recording.start
    own = torch.arange(first, first + len(recording), device=recording.keys.device)[:, None]
    unseen = torch.arange(first + len(recording), device=own.device) > own
    wanted = own + PRECEDING - torch.arange(1, PRECEDING + 1, device=own.device)
    layers = []
    for layer, queries in enumerate(recording.activity.queries):
        keys = torch.cat([recording.prefix.keys[layer], recording.keys[layer]], 1)
        grouped = queries.transpose(0, 1).unflatten(0, (len(keys), -1)).flatten(1, 2)
        scores = (grouped @ keys.mT).view(-1, *unseen.shape).masked_fill(unseen, -torch.inf)
        scores = step_state.network.blocks[layer].reach(scores, own[:, 0])
        pattern = functional.pad(scores.softmax(-1), (PRECEDING, 0))
        layers.append(pattern.gather(2, wanted.expand(len(pattern), -1, -1)))
    return {"weights": torch.stack(layers).permute(2, 0, 1, 3).half().cpu()}


def features(step_state: StepState) -> Signal:
    """The active features and their sizes, `[layer, token, k]`, with no graph."""
    activity = step_state.recording.activity
    code = {
        "indices": activity.indices.int().cpu(),
        "activations": activity.activations.abs().cpu(),
    }
    return code | {"d_sae": step_state.bank.d_sae}


def positions(step_state: StepState) -> Signal:
    """The active features, `[token + 1, layer, k]`: at the position that predicts each token, and
    so at each token's own. With each token's confidence, and where it ends in the step's text."""
    written, decode = step_state.written, step_state.writer.model.decode
    if written.code is None:
        raise ValueError("this signal needs a step that was written with code=True")
    activations, indices = (part.transpose(0, 1) for part in written.code)
    text = decode(written.tokens)
    indent, length = len(text) - len(text.lstrip()), len(text.strip())
    ends = (len(decode(written.tokens[: n + 1])) - indent for n in range(len(written.tokens)))
    return {
        "indices": indices.to(torch.short if step_state.bank.d_sae <= 2**15 else torch.int),
        "activations": activations.clamp(-6e4, 6e4).half(),
        "confidence": torch.tensor([written.logprobs, written.rival_logprobs, written.entropies]).T,
        "ends": [min(max(end, 0), length) for end in ends],
    }


def live(step_state: StepState) -> Signal:
    graph = live_graph(step_state.network, step_state.bank, step_state.written)
    return graph.tensors("graph") | {"d_sae": step_state.bank.d_sae}
