"""Signals that need no further forward pass. Each has a row for each of the step's tokens."""

import torch
from torch.nn import functional

from circuits.attribution.live import live_graph
from circuits.scorers.scorer import Signal
from circuits.signals.moment import Moment

PRECEDING = 5


def tokens(moment: Moment) -> Signal:
    """The model's confidence, as generation computed it."""
    written, vocabulary = moment.written, len(moment.network.embedding)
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


def alternatives(moment: Moment) -> Signal:
    """Each token's text, and the texts and log-probabilities of the likeliest others."""
    decode, written = moment.writer.model.decode, moment.written
    others = [
        [
            (decode([other]), logprob)
            for other, logprob in zip(spread.tokens, spread.logprobs, strict=True)
            if other != token
        ]
        for token, spread in zip(written.tokens, written.spreads, strict=True)
    ]
    return {"pieces": [decode([token]) for token in written.tokens], "others": others}


def hidden(moment: Moment) -> Signal:
    """`[token, layer, d_model]`, each scaled to a root mean square of 1 as the model's norms do."""
    states = moment.recording.activity.hidden.transpose(0, 1)
    return {"states": (states * moment.network.final_norm.scale(states)).half().cpu()}


def attention(moment: Moment) -> Signal:
    """`[token, layer, head, PRECEDING]`: the weights on the tokens before, the nearest first."""
    recording = moment.recording
    first = len(recording.prefix) + recording.start
    own = torch.arange(first, first + len(recording), device=recording.keys.device)[:, None]
    unseen = torch.arange(first + len(recording), device=own.device) > own
    wanted = own + PRECEDING - torch.arange(1, PRECEDING + 1, device=own.device)
    layers = []
    for layer, queries in enumerate(recording.activity.queries):
        keys = torch.cat([recording.prefix.keys[layer], recording.keys[layer]], 1)
        grouped = queries.transpose(0, 1).unflatten(0, (len(keys), -1)).flatten(1, 2)
        scores = (grouped @ keys.mT).view(-1, *unseen.shape).masked_fill(unseen, -torch.inf)
        scores = moment.network.blocks[layer].reach(scores, own[:, 0])
        pattern = functional.pad(scores.softmax(-1), (PRECEDING, 0))
        layers.append(pattern.gather(2, wanted.expand(len(pattern), -1, -1)))
    return {"weights": torch.stack(layers).permute(2, 0, 1, 3).half().cpu()}


def features(moment: Moment) -> Signal:
    """The active features and their sizes, `[layer, token, k]`, with no graph."""
    activity = moment.recording.activity
    code = {
        "indices": activity.indices.int().cpu(),
        "activations": activity.activations.abs().cpu(),
    }
    return code | {"d_sae": moment.bank.d_sae}


def positions(moment: Moment) -> Signal:
    """The active features, `[token + 1, layer, k]`: at the position that predicts each token, and
    so at each token's own. With each token's confidence, and where it ends in the step's text."""
    written, decode = moment.written, moment.writer.model.decode
    if written.code is None:
        raise ValueError("this signal needs a step that was written with code=True")
    activations, indices = (part.transpose(0, 1) for part in written.code)
    text = decode(written.tokens)
    indent, length = len(text) - len(text.lstrip()), len(text.strip())
    ends = (len(decode(written.tokens[: n + 1])) - indent for n in range(len(written.tokens)))
    return {
        "indices": indices.to(torch.short if moment.bank.d_sae <= 2**15 else torch.int),
        "activations": activations.clamp(-6e4, 6e4).half(),
        "confidence": torch.tensor([written.logprobs, written.rival_logprobs, written.entropies]).T,
        "ends": [min(max(end, 0), length) for end in ends],
    }


def live(moment: Moment) -> Signal:
    graph = live_graph(moment.network, moment.bank, moment.written)
    return graph.tensors("graph") | {"d_sae": moment.bank.d_sae}
