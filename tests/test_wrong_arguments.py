"""A wrong argument gets an error that says what was expected."""

import pytest

import circuits as c
import transcoders
from circuits import CircuitsError

SOLUTION = c.Solution("2 + 2", ["= 4"], labels=[False])
CALLS = {
    "a list for test": lambda r: c.CompareOptions(test=[SOLUTION]),
    "texts for test": lambda r: c.CompareOptions(test={"mine": ["2 + 2"]}),
    "a path for train": lambda r: c.CompareOptions(train="train.jsonl"),
    "a text for steps": lambda r: c.CompareOptions(steps="3"),
    "a list for options": lambda r: c.compare("work", [SOLUTION], r),
    "options for work": lambda r: c.compare(c.CompareOptions()),
    "a model for splice": lambda r: transcoders.splice(r.model.module, r.kit.bank).__enter__(),
    "bare evidence": lambda r: r.scorer("graph").score([c.Evidence("2", ("2",), "arithmetic")]),
    "bare evidence, entropy": lambda r: r.scorer("entropy:max").score([c.Evidence("2", ("2",))]),
    "one evidence": lambda r: r.scorer("z3").score(c.Evidence("2", ("2",))),
    "a solution for evidence": lambda r: r.scorer("z3").score([SOLUTION]),
    "a text for evidence's steps": lambda r: c.Evidence("2", "2"),
    "records for check": lambda r: list(c.check([{"problem": "2"}], "z3")),
    "a number for a scorer": lambda r: list(c.check([SOLUTION], 3)),
    "a model for a reasoner": lambda r: list(c.check([SOLUTION], "graph", r.model.module)),
    "a text for options": lambda r: r.solve("2 + 2", "off"),
    "a text for search options": lambda r: r.search(["2 + 2"], "mcts"),
    "a text for a threshold": lambda r: c.RepairOptions(threshold="0.5"),
    "a name for a model": lambda r: r.attach("gpt2").__enter__(),
    "a feature for an edit": lambda r: r.attach(r.model.module, c.Feature(0, 0)).__enter__(),
    "a list for a callback": lambda r: r.solve("2 + 2", on_step=[]),
    "a model for a kit": lambda r: c.load(r.model.module),
    "a number for a file": lambda r: c.read_problems(3),
    "a list for fields": lambda r: c.read_problems([{"problem": "2"}], fields=["problem"]),
    "texts to write": lambda r: c.write_solutions(["2 + 2"], "out.jsonl"),
    "no steps": lambda r: c.Solution("2 + 2", None),
    "a path to train on": lambda r: c.train_scorer("text", "train.jsonl", r),
    "a path for a PRM": lambda r: c.train_prm("train.jsonl", "out"),
    "a name to fuse": lambda r: c.fuse("graph", [SOLUTION], r),
    "solutions for a frame": lambda r: c.to_frame([SOLUTION]),
    "a text to label": lambda r: c.label_steps("2 + 2", ["= 4"]),
    "a text for a count": lambda r: c.generate_problems("arithmetic", "3"),
    "a text to explore": lambda r: c.explore(3),
    "texts to roll out": lambda r: list(c.roll_out(["2 + 2"], r)),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_wrong_argument_is_named(name, reasoner, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises((CircuitsError, transcoders.TranscoderError)):
        CALLS[name](reasoner)
