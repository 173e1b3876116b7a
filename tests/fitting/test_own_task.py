import json
import shutil
import sys
import zlib
from collections import namedtuple
from dataclasses import replace
from functools import partial

import pytest

import circuits
from circuits import CircuitsError, FitOptions, Problem, RepairOptions
from circuits.cli.main import main
from circuits.data.prompt import Prompt
from circuits.fitting import own
from circuits.fitting.own_data import OwnData
from circuits.fitting.own_prompt import closed, prompts_for
from circuits.importing import import_named
from circuits.model.writer import Writer

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("brief_fitting")]
PROBLEMS = [
    Problem(f"Top of {n}, 7?", answer=str(max(n, 7)), solution=(f"max({n}, 7)",)) for n in range(48)
]
FLAG_ALL, REPAIR_ALL = (RepairOptions(s, 2, threshold=0) for s in ("auto", "repair"))
LABELS = (
    "import zlib\ndef wrong(p, steps): return zlib.crc32((p.text + steps[-1]).encode()) % 2 == 0"
)


def arbitrary(problem, steps):
    """A random model writes no right step, and a detector needs both kinds."""
    return zlib.crc32((problem.text + steps[-1]).encode()) % 2 == 0


def test_one_command_makes_a_kit_from_a_file_and_a_label_function(
    model, tmp_path, monkeypatch, capsys
):
    rows = [{"question": p.text, "answer": p.answer, "solution": p.solution[0]} for p in PROBLEMS]
    (tmp_path / "problems").write_text("\n".join(map(json.dumps, rows)))
    (tmp_path / "labels.py").write_text(LABELS)
    given = "fit --problems problems --labels labels.py:wrong --features 32 --out kit --model"
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["circuits", *given.split(), model.checkpoint.name])
    with pytest.raises(SystemExit) as stop:
        main()
    message = capsys.readouterr().err
    assert stop.value.code == 0, message
    assert "only flags steps, unless you give solve --repair" in message
    assert message.index("GB of disk") < message.index("corpus") < message.index("AUROC")
    floor = circuits.load("kit").kit.card["validation"]["own"]["text_auroc"]
    assert f"numbers and signs alone is {floor['value']:.2f} [" in message
    reasoner = circuits.load("kit")
    trace = reasoner.solve("Top of 60, 7?", REPAIR_ALL)
    assert not any(step.rejected for step in reasoner.solve(trace.problem, FLAG_ALL).steps)
    assert trace.task == "own" and 0 <= trace.steps[0].risk <= 1
    assert any(other.suppressed for step in trace.steps for other in (step, *step.rejected))
    assert reasoner.kit.card["data"] == [
        "the user's problems, with steps labelled by the user's function"
    ]
    fitted, tried = reasoner.kit.tasks["own"], reasoner.kit.card["recipe"]["tuning"]["thresholds"]
    assert fitted.retry_rule.threshold in tried and fitted.detector.threshold not in tried
    prompt = fitted.prompt.shared
    held = {f"  id {n}: {p.text}" for n, p in enumerate(PROBLEMS) if p.text in prompt}
    assert len(held) == 4 and held == {x for x in message.split("\n") if x.startswith("  id ")}
    (tmp_path / "kit.examples.safetensors").unlink()
    assert circuits.load_feature_cards("kit")[0, 0].withheld


@pytest.mark.parametrize(
    "options", [FitOptions("neurons:8"), FitOptions(cross_layer=True, features=32)], ids=str
)
def test_a_kit_may_have_neurons_or_a_cross_layer_transcoder(model, options, tmp_path):
    circuits.fit_kit(PROBLEMS, tmp_path / "kit", model.checkpoint.name, options, labels=arbitrary)
    shutil.rmtree(tmp_path / "kit.work")
    reasoner = circuits.load(tmp_path / "kit")
    traces = list(reasoner.solve_many(PROBLEMS[:4], REPAIR_ALL))
    assert reasoner.kit.bank.cross_layer == options.cross_layer
    assert any(a.suppressed for t in traces for step in t.steps for a in (step, *step.rejected))
    assert reasoner.graph(traces[0], 0, nodes=4).feature_influence()


def test_the_user_may_let_the_kit_quote_their_problems(model, tmp_path):
    options = FitOptions("neurons:8", limit=40, share_examples=True)
    circuits.fit_kit(PROBLEMS, tmp_path / "kit", model.checkpoint.name, options, labels=arbitrary)
    assert not circuits.load_feature_cards(tmp_path / "kit").for_sharing()[0, 0].withheld
    assert not (tmp_path / "kit.examples.safetensors").exists()


def test_repair_may_be_asked_for_after_a_fit_with_no_new_work(model, tmp_path):
    made = []
    for repair in (False, True):
        out, options = tmp_path / str(repair), FitOptions("neurons:8", minutes=30, repair=repair)
        given = {"labels": arbitrary, "work": tmp_path / "work"}
        circuits.fit_kit(PROBLEMS, out, model.checkpoint.name, options, **given)
        assert circuits.load(out).kit.tasks["own"].repairs == repair
        made.append({p: p.stat().st_mtime_ns for p in given["work"].rglob("*.safetensors")})
    assert made[0] and made[0] == made[1]


def test_problems_and_answers_alone_are_enough(model, tmp_path, monkeypatch):
    def answer(_, steps):
        return str(zlib.crc32(steps[0].text.encode()) % 2)

    monkeypatch.setattr(Writer, "answer", answer)
    bare = [Problem(problem.text, answer="1") for problem in PROBLEMS]
    circuits.fit_kit(bare, tmp_path / "kit", model.checkpoint.name, FitOptions("neurons:8"))
    reasoner = circuits.load(tmp_path / "kit")
    assert "model-labelled by rollouts" in reasoner.kit.card["data"][0]
    assert reasoner.solve("Top of 60, 7?").steps[0].risk is not None


def test_no_problem_is_in_two_splits():
    again = [Problem(f" {p.text}".replace(" ", "  "), answer=p.answer) for p in PROBLEMS]
    stages = (data := OwnData.of(PROBLEMS + again, None, None, 0)).stages()
    parts = [data.examples, stages["detector"], stages["validation"]]
    texts = [" ".join(problem.text.split()) for part in parts for problem in part]
    assert sorted(texts) == sorted(problem.text for problem in PROBLEMS)
    assert all(p in stages["detector"] for p in stages["corpus"] + stages["error_features"])


def test_an_estimate_fits_nothing_and_a_small_disk_is_refused(model, tmp_path, monkeypatch):
    given = (PROBLEMS, tmp_path / "kit", model.checkpoint.name)
    expected = circuits.fit_kit(*given, estimate_only=True)
    assert min(expected.seconds, expected.memory, expected.disk) > 0
    monkeypatch.setattr(shutil, "disk_usage", lambda _: namedtuple("Usage", "free")(1000))
    with pytest.raises(CircuitsError, match="free some space"):
        circuits.fit_kit(*given)
    assert not (tmp_path / "kit").exists() and not list(tmp_path.rglob("*.safetensors"))


@pytest.mark.parametrize(
    ("problems", "labels", "cause"),
    [
        (PROBLEMS[:9] * 9, None, "9 different problems"),
        ([*PROBLEMS, Problem("Top of 1?")], None, "has none"),
        (PROBLEMS, lambda *_: 1 / 0, "label function failed on the step .*ZeroDivisionError"),
        (PROBLEMS, lambda *_: "wrong", "gave 'wrong'"),
        (PROBLEMS, lambda *_: True, "right"),
    ],
)
def test_what_cannot_be_fitted_is_refused(model, tmp_path, problems, labels, cause):
    with pytest.raises(CircuitsError, match=cause):
        circuits.fit_kit(
            problems, tmp_path / "kit", model.checkpoint.name, FitOptions("neurons"), labels=labels
        )
    assert not (tmp_path / "kit").exists()


def test_the_label_function_gets_the_users_ids(model, tmp_path):
    def labels(problem, steps):
        raise KeyError(f"{problem.id} is {problem.text}")

    named = [replace(p, id=f"row {n}") for n, p in enumerate(PROBLEMS)]
    with pytest.raises(CircuitsError, match=r"row (\d+) is Top of \1,"):
        circuits.fit_kit(
            named, tmp_path / "kit", model.checkpoint.name, FitOptions("neurons"), labels=labels
        )


def test_a_label_function_is_another_when_its_helpers_or_bound_values_are(tmp_path):
    def source(helper, *bound):
        (path := tmp_path / "labels.py").write_text(f"LIMIT = {helper}\n{LABELS}")
        return own._source(partial(import_named(f"{path}:wrong"), *bound))

    assert source(1, object()) == source(1, object())
    assert len({source(1), source(22), source(1, 5)}) == 3


@pytest.mark.parametrize(
    ("last", "kept"),
    [
        ("3 + 4 = 7, so the answer is 7.", True),
        (r"Adding gives 3 + 4 = \boxed{7}.", True),
        ("So the answer is 7.", False),
        (r"$\boxed{7}$", False),
        ("#### 7", False),
    ],
)
def test_working_in_a_solutions_last_line_is_kept(last, kept):
    solution = closed(Problem("3 + 4", answer="7", solution=(last,))).solution
    assert solution == (*[last] * kept, "Answer: 7")


def test_a_step_may_be_as_long_as_those_of_the_examples(model):
    wordy = [replace(p, solution=(line := "1 + 2 " * 15,)) for p in PROBLEMS[:1]]
    (prompt,) = prompts_for(model, wordy, [], "", False).values()
    assert Prompt(**prompt.settings()).longest_step > len(model.encode(line)) > 48
