"""Signals for which the model runs again. They may leave the row in any state."""

import torch
from torch import Tensor

from circuits.attribution.building import build_graph
from circuits.attribution.crv import crv_signature
from circuits.model.choosing import draw
from circuits.model.engine import Program, Read
from circuits.model.writer import seed_for
from circuits.scorers.scorer import Signal
from circuits.scorers.signals.passive import StepState

RESAMPLES = 4
QUESTIONS = {
    "choice": "Is the last line:\n (A) True\n (B) False\nThe last line is:",
    "plain": "Is the last line correct, True or False?",
}


def whole(step_state: StepState) -> Program[Signal]:
    """CRV's signature of the step's whole graph, and each traced feature's influence."""
    step_state.row.cached = 0
    recording = yield Read(record=True)
    step, model = step_state.written.tokens, step_state.writer.model
    graph = build_graph(model, step_state.bank, recording, step, step_state.graph_nodes)
    influence = [(*feature, value) for feature, value in graph.feature_influence().items()]
    return {"statistics": crv_signature(graph).statistics, "influence": influence}


def samples(step_state: StepState, temperature: str) -> Program[Signal]:
    """The step and `RESAMPLES` others drawn in its place, with their log-probabilities.

    The distributions along the step are known, so a sample costs nothing until it leaves the step.
    """
    row, written, heat = step_state.row, step_state.written, float(temperature)
    start = len(row.tokens) - len(written.tokens)
    end, logits = row.snapshot(start - 1), step_state.network.logits(step_state.recording.final)
    row.generator.manual_seed(seed_for(row.tokens, step_state.seed))
    drawn, logprobs, generated = [list(written.tokens)], [sum(written.logprobs)], 0
    allowance = max(step_state.problem_length, len(written.tokens))
    for _ in range(RESAMPLES):
        tokens = _follow(step_state, logits, heat)
        known = logits[: len(tokens)].log_softmax(-1)[range(len(tokens)), tokens]
        logprobs.append(float(known.sum()))
        if not step_state.writer.ends_step(tokens) and tokens != drawn[0]:
            row.restore(end)
            row.rewind([*end.tokens[:start], *tokens], end.edits)
            rest = yield from step_state.writer.write(row, allowance, temperature=heat)
            tokens += rest.step.tokens
            logprobs[-1] += rest.step.logprob
            generated += len(rest.step.tokens)
        drawn.append(tokens)
    texts = [step_state.writer.model.decode(tokens).strip() for tokens in drawn]
    return {"texts": texts, "logprobs": logprobs, "generated_tokens": generated}


def _follow(step_state: StepState, logits: Tensor, temperature: float) -> list[int]:
    """Draws tokens until one differs from the step's, or ends a line."""
    tokens = []
    for own, distribution in zip(step_state.written.tokens, logits, strict=True):
        tokens.append(draw(distribution, temperature, step_state.row.generator))
        if tokens[-1] != own or step_state.writer.ends_step(tokens):
            break
    return tokens


def p_true(step_state: StepState, question: str) -> Program[Signal]:
    """The log-probabilities of `True` and `False` when the model is asked about the step."""
    row, model = step_state.row, step_state.writer.model
    replies = [model.encode(word)[0] for word in (" True", " False")]
    if len(model.encode(" True")) > 1 or len(model.encode(" False")) > 1:
        replies = [model.encode(word)[0] for word in ("True", "False")]
    asked = [*row.tokens, *model.encode(QUESTIONS[question]), replies[0]]
    if len(asked) > step_state.writer.engine.room:
        return {"logprobs": torch.full((2,), torch.nan)}
    row.rewind(asked, row.edits)
    recording = yield Read(record=True)
    return {
        "logprobs": step_state.network.logits(recording.final[-1:])[0]
        .log_softmax(-1)[replies]
        .cpu()
    }
