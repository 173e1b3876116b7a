"""Build the feature cards, from the detector's walks and from validation problems.

text [token]                          the quoted passages, as indices into the header's vocabulary
starts [passage + 1]                  where each passage starts in `text`
fired, peak [layer, feature]          at how many tokens it is active, and its highest activation
places [layer, feature, context]      the token at which a context peaks, or -1
levels [layer, feature, context, window]
promotes, suppresses [layer, feature, rank]
active [task, right or wrong, layer, feature]       in how many steps it is active
ablation [task, mean or margin, layer, feature]
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

import torch
from jaxtyping import Float, Int
from scipy import stats
from torch import Tensor
from tqdm.auto import tqdm

from circuits.fitting.walks import Walk
from circuits.model.layerwise import Passage, harvest
from circuits.model.network import Network
from circuits.model.writer import Writer
from circuits.steering.kit.contents import ErrorFeature
from circuits.steering.kit.feature_cards import AFTER, BEFORE, LEVELS, FeatureCards
from circuits.steering.strengths import Example, solution_losses
from transcoders import FeatureBank

_CONTEXTS, _TOKENS = 6, 5


@dataclass(frozen=True)
class TaskExamples:
    """One task's part."""

    writer: Writer
    walks: Iterable[Walk]
    validation: Sequence[Example]
    error_features: Sequence[ErrorFeature]


@torch.no_grad()
def build_cards(bank: FeatureBank, tasks: Mapping[str, TaskExamples], quoted: int) -> FeatureCards:
    """Each task gives up to `quoted` passages. GSM8K's steps count in rates, but are not quoted."""
    passages: list[Passage] = []
    active, sizes = [], {}
    for task, task_examples in tasks.items():
        own, counts, steps = _read_walks(task_examples, bank)
        passages += own[:quoted]
        active.append(counts)
        sizes[task] = {"steps": steps, "problems": len(task_examples.validation)}
    model = next(iter(tasks.values())).writer.model
    ids, text = torch.tensor([t for p in passages for t in p.tokens]).unique(return_inverse=True)
    starts = torch.tensor(list(accumulate((len(p.tokens) for p in passages), initial=0)))
    inputs = tqdm(
        harvest(model.network, passages, bank.site), "feature cards", len(bank), unit="layer"
    )
    layers = [
        _contexts(bank, layer, x, starts) | _tokens(model.network, bank, layer, ids)
        for layer, (x, _) in enumerate(inputs)
    ]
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
    return FeatureCards(tensors, header)


def _read_walks(
    task_examples: TaskExamples, bank: FeatureBank
) -> tuple[list[Passage], Tensor, list[int]]:
    """The unsteered model's steps, up to the first wrong one: as passages, and as counts."""
    writer, passages, steps = task_examples.writer, [], [0, 0]
    counts = torch.zeros(2, len(bank), bank.d_sae, dtype=torch.int32)
    for walk in task_examples.walks:
        tokens = list(writer.encode(walk.problem.text))
        for first, *_ in walk.steps:
            tokens += first.tokens
            if first.wrong is not None:
                counts[int(first.wrong)] += walk.active(first, bank.d_sae)
                steps[first.wrong] += 1
            if first.wrong:
                break
        if walk.problem.source != "gsm8k":
            passages.append(Passage(writer.engine.prefix, tokens))
    return passages, counts, steps


def _contexts(
    bank: FeatureBank, layer: int, x: Float[Tensor, "token d_model"], starts: Int[Tensor, " start"]
) -> dict[str, Tensor]:
    values, indices = bank.code(layer, x)
    dense = torch.zeros(len(x), bank.d_sae).scatter_(1, indices.cpu(), values.abs().cpu())
    peaks, within = map(
        torch.stack, zip(*(p.max(0) for p in dense.split(starts.diff().tolist())), strict=True)
    )
    best, passages = peaks.topk(min(_CONTEXTS, len(peaks)), 0)
    places = (starts[passages] + within.gather(0, passages)).T
    window = (places[..., None] + torch.arange(-BEFORE, AFTER + 1)).clamp(0, len(x) - 1)
    levels = dense[window, torch.arange(bank.d_sae)[:, None, None]] / best[0, :, None, None]
    return {
        "fired": dense.count_nonzero(0).int(),
        "peak": best[0],
        "places": places.masked_fill(best.T == 0, -1).int(),
        "levels": (levels.nan_to_num(0) * LEVELS).round().byte(),
    }


def _tokens(
    network: Network, bank: FeatureBank, layer: int, ids: Int[Tensor, " token"]
) -> dict[str, Tensor]:
    every, norm = torch.arange(bank.d_sae, device=network.device), network.final_norm
    outputs = range(layer, len(bank) if bank.cross_layer else layer + 1)
    decoder = torch.stack([bank.decoders(layer, every, to) for to in outputs]).sum(0)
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
            none = network.embedding.new_zeros(len(batch), len(bank), bank.d_sae).requires_grad_()
            loss = solution_losses(network, bank, writer.engine.prefix, batch, none).sum()
            gains.append(-torch.autograd.grad(loss, none)[0].cpu())
    gain, count = torch.cat(gains), len(examples)
    margin = torch.full_like(gain[0], torch.inf)
    if count > 1:
        margin = gain.std(0) * float(stats.t.ppf(0.975, count - 1)) / count**0.5
    return torch.stack([gain.mean(0), margin])
