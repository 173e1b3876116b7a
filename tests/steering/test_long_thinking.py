"""However long the model has thought, the next line costs it the same number of tokens to read."""

from dataclasses import replace

import pytest

import circuits
from circuits import RepairOptions, Solution
from circuits.data.prompt import Prompt
from circuits.model import writer
from circuits.model.cache import Cache

LINES, LENGTH = 36, 4


@pytest.fixture
def thinker(model, kit, monkeypatch):
    monkeypatch.setattr(writer, "_CHAT_LINE", LENGTH)
    monkeypatch.setattr(writer.Writer, "is_over", lambda _, steps, __: len(steps) >= LINES)
    prompt = Prompt("Go.", " ", "<think>", LINES, "chat")
    fitted = replace(kit.tasks["arithmetic"], prompt=prompt)
    return circuits.Reasoner(model, replace(kit, tasks={"own": fitted}))


@pytest.fixture
def chunks(monkeypatch):
    read, forward = [], Cache.forward

    def counted(cache, given, *rest):
        read.extend(given)
        return forward(cache, given, *rest)

    monkeypatch.setattr(Cache, "forward", counted)
    return read


def test_a_line_is_given_as_it_ends_and_a_repair_goes_back_no_further_than_the_line_before(
    thinker, chunks
):
    reaches = []

    def on_step(trace):
        reaches.append(len(trace.tokens) - min(chunk.start for chunk in chunks))
        chunks.clear()

    options = RepairOptions("repair", retries=1, trace_retries=LINES, threshold=0)
    trace = thinker.solve("2 + 3", options, on_step=on_step)
    assert len(reaches) == LINES and any(step.edits for step in trace.steps[: LINES // 3])
    assert max(reaches[1:]) <= 2 * LENGTH + 1


def test_written_thoughts_are_read_once(thinker, chunks):
    steps = ["<think>", *(f"{n}" for n in range(LINES)), "</think>"]
    (checked,) = circuits.check([Solution("2 + 3", steps)], "graph", thinker)
    assert None not in [verdict.risk for verdict in checked.verdicts]
    length = max(chunk.start + len(chunk.tokens) for chunk in chunks)
    prompt = len(thinker.model.encode("Go."))
    assert sum(len(chunk.tokens) for chunk in chunks) <= prompt + length + 2 * len(steps)
