"""The repair loop, as the decoding loop of `generate`."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from circuits.errors import CircuitsError
from circuits.model.hooking import check_same
from circuits.steering.attached.watch import Means
from circuits.trace import PLAIN, Step, Trace


class DecodingLoop:
    """For `custom_generate`. It has to rewind, so the engine writes, with the same weights."""

    def __init__(self, means: Means, solve: Callable[[list[Trace]], Iterable[Trace]]) -> None:
        self._means, self._solve = means, solve
        self.traces: list[Trace] = []
        """One for each sequence so far, whole even where `generate`'s limits cut it short."""

    def __call__(
        self,
        model: Any,
        input_ids: Tensor,
        logits_processor: Sequence[Any],
        stopping_criteria: Any,
        generation_config: Any,
        **model_kwargs: Any,
    ) -> Any:
        from transformers.generation import GenerateDecoderOnlyOutput

        check_same(model, self._means.model)
        if (
            generation_config.do_sample
            or (generation_config.num_beams or 1) > 1
            or logits_processor
        ):
            raise CircuitsError(
                "the repair loop decodes greedily: give do_sample=False, and no beams, penalty or "
                "other logits processor"
            )
        mask = model_kwargs.get("attention_mask")
        real = torch.ones_like(input_ids) if mask is None else mask
        prompts = [ids[own.bool()].tolist() for ids, own in zip(input_ids, real, strict=True)]
        begun = [self._begun(own, len(self.traces) + n) for n, own in enumerate(prompts)]
        self.traces += (traces := list(self._solve(begun)))
        new = [list(t.tokens[len(b.tokens) :]) for t, b in zip(traces, begun, strict=True)]
        pad = generation_config.pad_token_id
        pad = self._means.model.end_token if pad is None else pad
        sequences = _joined(input_ids, new, stopping_criteria, pad)
        if generation_config.return_dict_in_generate:
            return GenerateDecoderOnlyOutput(sequences=sequences)
        return sequences

    def _begun(self, tokens: Sequence[int], number: int) -> Trace:
        """With the whole steps that the prompt holds."""
        trace, shared = self._means.opening(tokens)
        if trace.task == PLAIN:
            raise CircuitsError(
                "the repair loop works under the kit's own prompts: "
                "tokenise reasoner.prompt(problem), and give that to generate"
            )
        writer, steps, line = self._means.setup(trace.task).writer, [], []
        for token in tokens[shared + len(trace.tokens) :]:
            line.append(token)
            if writer.ends_step(line):
                steps.append(Step(writer.model.decode(line), tuple(line), 0.0, 0.0))
                line = []
        if line:
            raise CircuitsError("the repair loop goes on from whole steps: end the prompt's line")
        return replace(trace, id=str(number), steps=tuple(steps))


def _joined(sequences: Tensor, new: list[list[int]], stops: Any, pad: int) -> Tensor:
    """Each row ends where its tokens do, or where `generate` would have stopped it."""
    for place in range(max(map(len, new))):
        if not any(own[place:] for own in new):
            break
        column = sequences.new_tensor([own[place : place + 1] or [pad] for own in new])
        sequences = torch.cat([sequences, column], 1)
        stopped = stops(sequences, None).tolist()
        new = [own[: place + 1] if stop else own for own, stop in zip(new, stopped, strict=True)]
    return sequences
