"""Build the feature cards, from the detector's walks and from validation problems.

text [token]                          the quoted passages, as indices into the header's vocabulary
starts [passage + 1]                  where each passage starts in `text`
fired, peak [layer, feature]          at how many tokens it is active, and its highest activation
places [layer, feature, context]      the token at which a context peaks, or -1
levels [layer, feature, context, window]
promotes, suppresses [layer, feature, rank]
active [task, right or wrong, layer, feature]       in how many steps it is active
ablation [task, mean or margin, layer, feature]
rules [layer, feature, term, value]   indices into the header's facts, or 0
fits [layer, feature, F1 or firings]  of the rule, on problems that it was not fitted on
kept [layer, feature]                 if it is there, all but `fired` hold only these features
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, chain, pairwise

import torch
from jaxtyping import Float, Int
from scipy import stats
from torch import Tensor
from tqdm.auto import tqdm

from circuits.fitting.rules import Sample, find_rules
from circuits.fitting.walks import Walk
from circuits.model.editing import places
from circuits.model.layerwise import Passage, harvest
from circuits.model.network import Network
from circuits.model.neurons import NeuronBank
from circuits.model.writer import Writer
from circuits.steering.kit.contents import ErrorFeature
from circuits.steering.kit.feature_cards import AFTER, BEFORE, LEVELS, FeatureCards
from circuits.steering.strengths import Example, solution_losses
from transcoders import Code, FeatureBank
from transcoders.codes import alike

MOST_CARDS = 2**14
"""Features in a layer. The cards of more would run to gigabytes."""
_MOST_NEURONS = 45_000
"""That get a whole card, which takes about 200 bytes."""
_WHOLE = ("text", "starts", "fired")
_CONTEXTS, _TOKENS = 6, 5
_LABELLED = 20_000
"""Positions of each task's steps, beside those of the quoted passages, that labels come from."""


@dataclass(frozen=True)
class TaskExamples:
    """One task's part."""

    writer: Writer
    walks: Iterable[Walk]
    validation: Sequence[Example]
    error_features: Sequence[ErrorFeature]
    quoted: Sequence[Walk] = ()
    """If there are any, they are quoted, and none of `walks` is."""


@torch.no_grad()
def build_cards(bank: FeatureBank, tasks: Mapping[str, TaskExamples], quoted: int) -> FeatureCards:
    """Each task gives up to `quoted` passages. GSM8K's steps count in rates, but are not quoted."""
    passages, shown, samples = list[Passage](), list[Sample](), list[Sample]()
    active, sizes = [], {}
    for task, task_examples in tasks.items():
        own, counts, steps = _read_walks(task, task_examples, bank, quoted)
        passages += [passage for passage, _ in own if passage]
        shown += [sample for passage, sample in own if passage]
        samples += [sample for passage, sample in own if not passage]
        active.append(counts)
        sizes[task] = {"steps": steps, "problems": len(task_examples.validation)}
    model = next(iter(tasks.values())).writer.model
    ids, text = torch.tensor([t for p in passages for t in p.tokens]).unique(return_inverse=True)
    starts = torch.tensor(list(accumulate((len(p.tokens) for p in passages), initial=0)))
    inputs = tqdm(
        harvest(model.network, passages, bank.site), "feature cards", len(bank), unit="layer"
    )
    codes = [Code(*(part.cpu() for part in bank.code(n, x))) for n, (x, _) in enumerate(inputs)]
    layers = [
        _contexts(code, bank.d_sae, starts) | _tokens(model.network, bank, layer, ids)
        for layer, code in enumerate(codes)
    ]
    values, indices = (torch.stack(alike(own), 1) for own in zip(*codes, strict=True))
    samples += [
        replace(sample, start=0, indices=indices[a : b - 1], activations=values[a : b - 1])
        for sample, (a, b) in zip(shown, pairwise(starts.tolist()), strict=True)
    ]
    kept = _most_active(active, tasks.values()) if isinstance(bank, NeuronBank) else None
    rules, facts = find_rules(samples, bank.d_sae, kept)
    tensors = {name: torch.stack([layer[name] for layer in layers]) for name in layers[0]}
    tensors |= {"text": text.int(), "starts": starts, "active": torch.stack(active)}
    tensors["ablation"] = torch.stack(
        [_ablation(task_examples, bank) for task_examples in tasks.values()]
    )
    header = {
        "bank": bank.fingerprint,
        "vocabulary": [model.tokenizer.decode([token]) for token in ids.tolist()],
        "tasks": sizes,
        "shares": [[t, *e.feature, e.share] for t, m in tasks.items() for e in m.error_features],
    }
    return FeatureCards(_only(tensors | rules, kept), header | facts)


def _most_active(
    active: Sequence[Tensor], tasks: Iterable[TaskExamples]
) -> Int[Tensor, "layer kept"] | None:
    """The error features, and those that are active in the most steps. `None` stands for all."""
    steps = torch.stack(list(active)).sum((0, 1))
    if steps.numel() <= _MOST_NEURONS:
        return None
    steps[places(entry.feature for own in tasks for entry in own.error_features)] = steps.max() + 1
    return steps.topk(_MOST_NEURONS // len(steps)).indices.sort().values


def _only(tensors: dict[str, Tensor], kept: Int[Tensor, "layer kept"] | None) -> dict[str, Tensor]:
    if kept is None:
        return tensors
    layers, own = torch.arange(len(kept))[:, None], {"kept": kept.int()}
    own |= {name: tensors[name][:, :, layers, kept] for name in ("active", "ablation")}
    own |= {name: x[layers, kept] for name, x in tensors.items() if name not in (*own, *_WHOLE)}
    return tensors | own


def _read_walks(
    task: str, task_examples: TaskExamples, bank: FeatureBank, quoted: int
) -> tuple[list[tuple[Passage | None, Sample]], Tensor, list[int]]:
    """The unsteered model's steps, up to the first wrong one: as samples, of which the first are
    quoted too, and as counts."""
    writer, found, steps = task_examples.writer, list[tuple[Passage | None, Sample]](), [0, 0]
    counts, room = torch.zeros(2, len(bank), bank.d_sae, dtype=torch.int32), _LABELLED
    quoted = len(task_examples.quoted) or quoted
    for walk in chain(task_examples.quoted, task_examples.walks):
        tokens, rows = list(writer.encode(walk.problem.text)), list[int]()
        length = len(tokens)
        for first, *_ in walk.steps:
            tokens, rows = tokens + first.tokens, rows + first.rows[:-1]
            if first.wrong is not None:
                counts[int(first.wrong)] += walk.active(first, bank.d_sae)
                steps[first.wrong] += 1
            if first.wrong:
                break
        if (is_quoted := quoted > 0 and walk.problem.source != "gsm8k") or room > 0:
            texts = [str(writer.model.tokenizer.decode([token])) for token in tokens]
            code = (walk.indices[rows], walk.activations[rows])
            passage = Passage(writer.engine.prefix, tokens) if is_quoted else None
            found.append((passage, Sample(task, texts, length, length - 1, *code)))
            quoted, room = quoted - is_quoted, room - len(rows) * (not is_quoted)
    return found, counts, steps


def _contexts(code: Code, d_sae: int, starts: Int[Tensor, " start"]) -> dict[str, Tensor]:
    count = len(code.indices)
    dense = torch.zeros(count, d_sae).scatter_(1, code.indices, code.activations.abs())
    peaks, within = map(
        torch.stack, zip(*(p.max(0) for p in dense.split(starts.diff().tolist())), strict=True)
    )
    best, passages = peaks.topk(min(_CONTEXTS, len(peaks)), 0)
    tops = (starts[passages] + within.gather(0, passages)).T
    window = (tops[..., None] + torch.arange(-BEFORE, AFTER + 1)).clamp(0, count - 1)
    levels = dense[window, torch.arange(d_sae)[:, None, None]] / best[0, :, None, None]
    return {
        "fired": dense.count_nonzero(0).int(),
        "peak": best[0],
        "places": tops.masked_fill(best.T == 0, -1).int(),
        "levels": (levels.nan_to_num(0) * LEVELS).round().byte(),
    }


def _tokens(
    network: Network, bank: FeatureBank, layer: int, ids: Int[Tensor, " token"]
) -> dict[str, Tensor]:
    every, norm = torch.arange(bank.d_sae, device=network.device), network.final_norm
    decoder = torch.stack([bank.decoders(layer, every, to) for to in bank.targets(layer)]).sum(0)
    rows = norm.centred(network.unembed.weight[ids.to(network.device)] * norm.gain)
    effects, count = (decoder @ rows.T).cpu(), min(_TOKENS, len(ids))
    sides = {"promotes": effects, "suppresses": -effects}
    return {name: side.topk(count).indices.int() for name, side in sides.items()}


def _ablation(task_examples: TaskExamples, bank: FeatureBank) -> Float[Tensor, "2 layer d_sae"]:
    """The gradient of right solutions' log-probability: its mean, and Student's 95% margin."""
    writer, examples, gains = task_examples.writer, task_examples.validation, []
    network = writer.model.network
    for start in range(0, len(examples), 6):
        batch = examples[start : start + 6]
        with torch.enable_grad():
            none = network.zeros(len(batch), len(bank), bank.d_sae).requires_grad_()
            loss = solution_losses(network, bank, writer.engine.prefix, batch, none).sum()
            gains.append(-torch.autograd.grad(loss, none)[0].cpu())
    gain, count = torch.cat(gains), len(examples)
    margin = torch.full_like(gain[0], torch.inf)
    if count > 1:
        margin = gain.std(0) * float(stats.t.ppf(0.975, count - 1)) / count**0.5
    return torch.stack([gain.mean(0), margin])
