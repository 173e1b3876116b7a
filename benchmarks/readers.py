"""Detectors that read something else in place of the features, or beside them."""

import copy
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from circuits.fitting.cases import Cases
from circuits.fitting.detectors import FeatureReader, judged
from circuits.model.cache import Cache, Chunk
from circuits.model.neurons import read_code
from circuits.model.parts import Norm
from circuits.scorers.locator import FeatureEmbedding, TokenJudge
from transcoders import Code

BANDS, HIDDEN_LAYERS, CONTEXT = 4, 8, 128


@dataclass(frozen=True)
class Reread(Cases):
    """The same attempts, with what the other detectors read."""

    places: Tensor
    """`[attempt, token + 1]`: the rows of the next four tables."""
    hidden: Tensor
    residues: Tensor
    """Summed over each band of layers."""
    effect_indices: Tensor
    effects: Tensor
    """Of each feature on the sum of the step's logits, as in its live graph."""
    text: Tensor
    """The tokens before the step, and the step's."""
    starts: Tensor
    numbers: Tensor
    """Of the step in its solution."""


class FrozenNorm(Norm):
    def scale(self, x):
        return super().scale(x.detach())


def frozen(network):
    """With attention patterns and norm scales frozen, so that autograd gives a graph's edges."""
    network = copy.copy(network)

    def constant(product):
        return lambda x: product(x.detach())

    network.blocks = [
        replace(
            block,
            attention_norm=FrozenNorm(**vars(block.attention_norm)),
            query=constant(block.query),
            key=constant(block.key),
        )
        for block in network.blocks
    ]
    return network


def labelled(writer, walks):
    """In the order of `Cases.of`: the tokens before each attempt, its own, and its number."""
    for walk in walks:
        context = writer.encode(walk.problem.text)
        for number, (made, kept) in enumerate(zip(walk.steps, [*walk.path, 0], strict=False)):
            yield from ((context, tuple(t.tokens), number) for t in made if t.wrong is not None)
            context += tuple(made[kept].tokens)


def read_contexts(cache, contexts):
    """Each goes in the slot of its number. One that begins a longer one is copied from that."""
    sources = list(range(len(contexts)))
    for n in reversed(sources[:-1]):
        if contexts[n + 1][: len(contexts[n])] == contexts[n]:
            sources[n] = sources[n + 1]
    cache.forward([Chunk(source, 0, contexts[source]) for source in dict.fromkeys(sources)])
    for n, source in enumerate(sources):
        cache.write(n, 0, *cache.read(source, 0, len(contexts[n])))


def read_batch(setup, batch):
    """Each attempt's positions, and its last token's."""
    network, bank = setup.writer.model.network, setup.bank
    cache = Cache(frozen(network), setup.writer.engine.prefix, len(batch))
    with torch.no_grad():
        read_contexts(cache, [before[:-1] for before, *_ in batch])
    hidden, residues, codes, nudges = [], [], [], []

    def unit(x):
        return functional.rms_norm(x, x.shape[-1:])

    def tap(layer, state):
        with torch.no_grad():
            codes.append(read_code(bank, layer, state))
            residue = state.mlp_out - bank.output(codes, layer, state.at(bank.site))
            residues.append(residue / state.mlp_out.square().mean(-1, keepdim=True).sqrt())
            hidden.append(unit(state.residual + state.mlp_out).half())
        nudges.append(torch.zeros_like(codes[-1].activations, requires_grad=True))
        nudged = Code(codes[-1].activations * nudges[-1], codes[-1].indices)
        return state.mlp_out.detach() + bank.write(layer, nudged, layer)

    chunks = [Chunk(n, len(a) - 1, a[-1:] + b) for n, (a, b, _) in enumerate(batch)]
    said = torch.tensor([t for _, own, _ in batch for t in (*own, -1)], device=network.device)
    with torch.enable_grad():
        final = cache.forward(chunks, tap)
        directions = network.logit_directions(said, final.detach()) * (said >= 0)[:, None]
        effects = torch.autograd.grad((final * directions).sum(), nudges)
    stride = max(len(hidden) // HIDDEN_LAYERS, 1)
    bands = [unit(band.sum(0)) for band in torch.stack(residues).tensor_split(BANDS)]
    indices = torch.stack([code.indices for code in codes], 1).short()
    states = torch.cat(hidden[stride - 1 :: stride], 1)
    return states, torch.cat(bands, 1).half(), indices, torch.stack(effects, 1).half()


def reread(setup, walks, batch=64):
    device, attempts = setup.bank.device, list(labelled(setup.writer, walks))
    sizes = [len(own) + 1 for _, own, _ in attempts]
    tables, done = None, 0
    for at in range(0, len(attempts), batch):
        parts = read_batch(setup, attempts[at : at + batch])
        tables = tables or [part.new_empty(sum(sizes), *part.shape[1:]) for part in parts]
        for table, part in zip(tables, parts, strict=True):
            table[done : done + len(part)] = part
        done += len(parts[0])
    text = pad_sequence([torch.tensor(a[-CONTEXT:] + b) for a, b, _ in attempts], True)
    starts, numbers = torch.tensor([(len(a[-CONTEXT:]) - 1, n) for a, _, n in attempts]).T
    places = pad_sequence(torch.arange(sum(sizes)).split(sizes), True)
    return Reread(*vars(Cases.of(walks)).values(), places, *tables, text, starts, numbers).to(
        device
    )


class Projection(nn.Module):
    def __init__(self, cases, name, options):
        super().__init__()
        sample = getattr(cases, name)[:20_000].float()
        self.register_buffer("mean", sample.mean(0))
        self.register_buffer("spread", sample.std(0) + 0.05)
        self.name, self.dropout = name, nn.Dropout(options.feature_dropout)
        self.linear = nn.Linear(sample.shape[1], options.width)

    def forward(self, cases, places):
        return self.linear(
            self.dropout((getattr(cases, self.name)[places] - self.mean) / self.spread)
        )


class Effects(nn.Module):
    def __init__(self, cases, features, options):
        super().__init__()
        usual = cases.effects[:20_000].float().abs().mean((0, 2))
        self.embedding = FeatureEmbedding(features.features, usual + 1e-6, options.width)
        self.dropout = options.feature_dropout

    def forward(self, cases, places):
        return self.embedding(cases.effect_indices[places], cases.effects[places], self.dropout)


class Reader(FeatureReader):
    """Reads the sum of the `inputs`, and the model's confidence."""

    def __init__(self, cases, options, inputs):
        super().__init__(cases, options)
        self.reads_features = "features" in inputs
        self.others = nn.ModuleList(
            Effects(cases, self.embedding, options)
            if name == "effects"
            else Projection(cases, name, options)
            for name in inputs
            if name != "features"
        )

    def forward(self, cases, attempts, length):
        places = cases.places[attempts, : length + 1]
        vectors = torch.zeros(*places.shape, self.embedding.weight.shape[1], device=places.device)
        if self.reads_features:
            rows, where = cases.rows[attempts, : length + 1].unique(return_inverse=True)
            vectors = vectors + functional.embedding(where, self.vectors(cases, rows))
        used, where = places.unique(return_inverse=True)
        for other in self.others:
            vectors = vectors + functional.embedding(where, other(cases, used))
        flat = torch.arange(places.numel(), device=places.device).view_as(places)
        return judged(self.judge, vectors.flatten(0, 1), flat, cases, attempts)


class TextReader(nn.Module):
    """A small recurrent model with attention over the text, which sees nothing of the model."""

    def __init__(self, cases, options, width=128):
        super().__init__()
        self.register_buffer("known", cases.text.unique())
        self.embedding = nn.Embedding(len(self.known) + 1, width)
        self.order = nn.GRU(width, width, batch_first=True)
        layer = nn.TransformerEncoderLayer(width, 4, 2 * width, options.dropout, batch_first=True)
        self.layers = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)
        self.judge = TokenJudge(width, options.hidden, options.dropout)

    def forward(self, cases, attempts, length):
        at = cases.starts[attempts, None] + torch.arange(length + 1, device=attempts.device)
        text = cases.text[attempts, : int(at.max()) + 1].contiguous()
        rows = torch.searchsorted(self.known, text).clamp(max=len(self.known) - 1)
        x = self.embedding(torch.where(self.known[rows] == text, rows + 1, 0))
        mask = nn.Transformer.generate_square_subsequent_mask(x.shape[1], x.device)
        x = self.layers(x + self.order(x)[0], mask, is_causal=True)
        vectors = x.gather(1, at.clamp(max=x.shape[1] - 1)[..., None].expand(-1, -1, x.shape[2]))
        return self.judge(vectors, 0 * cases.confidence[attempts, :length])


class ShapeReader(nn.Module):
    """Sees only the step's length and its number."""

    def __init__(self, cases, options):
        super().__init__()
        self.numbers = nn.Embedding(16, options.width)
        self.lengths = nn.Embedding(64, options.width)
        self.judge = TokenJudge(options.width, options.hidden)

    def forward(self, cases, attempts, length):
        both = self.numbers(cases.numbers[attempts].clamp(max=15))
        both = both + self.lengths(cases.lengths[attempts].clamp(max=63))
        vectors = both[:, None].expand(-1, length + 1, -1)
        return self.judge(vectors, 0 * cases.confidence[attempts, :length])
