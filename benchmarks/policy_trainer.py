"""TRL's GRPO, with the same gradient for less work."""

from typing import Any

import torch
from trl import GRPOTrainer


class SparingTrainer(GRPOTrainer):
    """Passes over completions with no advantage, and over all but one of those that are alike.

    This holds for one process, fresh completions in each update, no KL term and the `dapo` loss.
    The loss is then linear in the advantages, and its divisor was counted before.
    """

    def compute_loss(self, model: Any, inputs: dict[str, Any], *args: Any, **options: Any) -> Any:
        tokens = torch.cat([inputs["prompt_ids"], inputs["completion_ids"]], dim=1)
        first = (tokens[:, None] == tokens[None]).all(dim=-1).int().argmax(dim=1)
        summed = torch.zeros_like(inputs["advantages"]).index_add(0, first, inputs["advantages"])
        rows = summed.nonzero()[:, 0] if summed.any() else first[:1]
        names = ("prompt_ids", "prompt_mask", "completion_ids", "completion_mask")
        kept = {name: inputs[name][rows] for name in names} | {"advantages": summed[rows]}
        return super().compute_loss(model, inputs | kept, *args, **options)
