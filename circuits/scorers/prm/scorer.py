"""A process reward model as a scorer."""

from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from pathlib import Path

import torch

from circuits.errors import CircuitsError
from circuits.model import pretrained
from circuits.model.encoding import Tokens
from circuits.model.hardware import choose_device, choose_dtype
from circuits.scorers.prm.conventions import CONVENTIONS, by_length, padded, places, recognise
from circuits.scorers.scorer import Evidence, StepScorer
from circuits.trace import Verdict


class PRMScorer(StepScorer):
    """The risk is one less the PRM's probability that the step is right.

    `checkpoint` is a hub model or a folder. `convention` is `qwen`, `skywork`, `math-shepherd`,
    `rlhflow` or `trl`; with `None` it is recognised from the checkpoint.
    """

    name = "prm"

    def __init__(
        self,
        checkpoint: str | Path,
        convention: str | None = None,
        *,
        trust_remote_code: bool = False,
        device: str = "auto",
        dtype: str = "auto",
    ) -> None:
        if convention is not None and convention not in CONVENTIONS:
            raise CircuitsError(
                f"the convention is {convention!r}: choose {', '.join(CONVENTIONS)}"
            )
        place = choose_device(device)
        load = partial(
            pretrained.load_module,
            folder=(folder := pretrained.locate(checkpoint, with_code=trust_remote_code)),
            device=place,
            dtype=choose_dtype(dtype, place),
            trust_remote_code=trust_remote_code,
        )
        self.convention = convention or recognise(str(checkpoint), folder)
        tokenizer = pretrained.load_part("AutoTokenizer", folder, trust_remote_code)
        self._reader = CONVENTIONS[self.convention](folder, tokenizer, load)
        self._context = pretrained.context_length(self._reader.module)
        self._causal = pretrained.is_causal(self._reader.module)

    @cached_property
    def identity(self) -> str:
        module, sample = self._reader.module, self._reader.tokens("What is 1 + 2?", ["1 + 2", "3"])
        weights = dict(module.named_parameters()) | self._reader.head
        digest = pretrained.fingerprint(weights, module.dtype, self._context, sample)
        return f"prm-{self.convention}-{digest}"

    def score(self, steps: Sequence[Evidence]) -> list[Verdict]:
        texts = [self._tokens(step) for step in steps]
        risks = self._risks({tokens for tokens in texts if len(tokens) <= self._context})
        too_long = f"the step ends beyond the PRM's context of {self._context:,} tokens"
        return [
            self.verdict(risks[tokens]) if tokens in risks else self.verdict(None, too_long)
            for tokens in texts
        ]

    def _tokens(self, evidence: Evidence) -> Tokens:
        plain = self._reader.encoder.plain
        steps = [plain(step.strip()) for step in evidence.steps]
        return self._reader.tokens(plain(evidence.problem.strip()), steps)

    @torch.no_grad()
    def _risks(self, texts: set[Tokens]) -> dict[Tokens, float]:
        """At the end of each text. One that begins another is read on the way through that."""
        runs = _chains(texts) if self._causal else [[tokens] for tokens in sorted(texts)]
        risks: dict[Tokens, float] = {}
        for numbers in by_length([len(run[0]) for run in runs]):
            batch = [runs[number] for number in numbers]
            inputs = padded([run[0] for run in batch], self._reader.module.device)
            at = places([[len(tokens) - 1 for tokens in run] for run in batch])
            found = (-self._reader.log_odds(inputs, at)).cpu().double().sigmoid().tolist()
            risks.update(zip((tokens for run in batch for tokens in run), found, strict=True))
        return risks


def _chains(texts: Iterable[Tokens]) -> list[list[Tokens]]:
    """Groups in each of which the first text begins with all the others."""
    chains: list[list[Tokens]] = []
    for tokens in sorted(texts, reverse=True):
        if not chains or chains[-1][0][: len(tokens)] != tokens:
            chains.append([])
        chains[-1].append(tokens)
    return chains
