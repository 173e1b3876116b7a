"""Whether a problem is like those that the kit was fitted on, or out of distribution.

Transcoders reconstruct the text that they were trained on well and other text badly, so the size
of the residue on the problem's tokens measures novelty at almost no cost. A model's own neurons
leave the same share of any text, so a kit on them has no limit on novelty.
"""

import re
from dataclasses import dataclass

import torch

from circuits.model.engine import Program, Read
from circuits.model.recording import Recording
from circuits.model.row import Row
from transcoders import FeatureBank

_VALUE = re.compile(
    r"\d|\b(?:true|false|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|half|twice"
    r"|dozen|hundred|thousand|(?:twen|thir|for|four|fif|six|seven|eigh|nine)(?:teen|ty))\b",
    re.IGNORECASE,
)
"""Plain short questions can reconstruct well enough to pass, but they name no value."""
_ENOUGH_TOKENS = 16


def names_value(text: str) -> bool:
    return _VALUE.search(text) is not None


@torch.no_grad()
def novelty(bank: FeatureBank, recording: Recording) -> float:
    """The residue's sum of squares over the MLP output's, averaged over layers and tokens."""
    activity, codes, shares = recording.activity, recording.activity.codes(), []
    for layer, output in enumerate(activity.mlp_out):
        residue = output - bank.output(codes, layer, activity.inputs[layer])
        shares.append(residue.square().sum(-1) / (output - bank.bias(layer)).square().sum(-1))
    return float(torch.stack(shares).clamp(max=1).mean())


@dataclass(frozen=True)
class Familiarity:
    """The limits within which a detector's verdicts can be trusted."""

    max_novelty: float
    max_tokens: int
    needs_value: bool = True
    """Whether a problem must name a number or a truth value."""

    def objection(self, text: str, bank: FeatureBank, row: Row) -> Program[str]:
        """Reads the problem. Says why it is unfamiliar, or nothing."""
        row.cached = 0  # positions that the row has read before would not be recorded
        if self.needs_value and not names_value(text):
            reason = "it has no number or truth value"
        elif len(row.tokens) > self.max_tokens:
            reason = f"it has {len(row.tokens)} tokens, and the limit is {self.max_tokens}"
        elif self.max_novelty >= 1 and len(row.tokens) > 1:  # no novelty is higher
            return ""
        elif (recording := (yield Read(record=True))) is None:
            reason = "it is too short to judge"
        elif (measured := novelty(bank, recording)) <= self.max_novelty:
            return ""
        else:
            reason = f"its novelty is {measured:.2f}, and the limit is {self.max_novelty:.2f}"
        return f"unlike the problems that the kit was fitted on ({reason}): no verdict, no steering"

    def objection_to_steps(self, total_novelty: float, tokens: int) -> str:
        """For steps that were written elsewhere. A few tokens alone are too noisy to judge."""
        if tokens < _ENOUGH_TOKENS or (mean := total_novelty / tokens) <= self.max_novelty:
            return ""
        reason = f"their novelty is {mean:.2f}, and the limit is {self.max_novelty:.2f}"
        return f"unlike the steps that the kit was fitted on ({reason}): no verdict"
