"""Error modes: grouping, the trial on other problems, and the commands."""

import json
import shutil
import string
from dataclasses import replace

import pytest
from typer.testing import CliRunner

import circuits
from circuits import Edit, Feature, RepairOptions
from circuits.cli.main import app
from circuits.evaluation import modes, own_steps
from circuits.evaluation.edit_trials import Tried, trial_of, tried_with
from circuits.evaluation.grouping import Finding, group
from circuits.steering.modes import Mode, kind_of_slip, read_modes, write_modes

A, B, C, D = (Feature(0, index) for index in range(4))
PLAIN = RepairOptions("off", threshold=1)


def test_features_that_fix_cases_together_form_a_group_and_a_lone_case_forms_none():
    pair = [Finding(str(n), "x", 1.0, frozenset({A, B}), {A: 0.6, B: 0.6}) for n in range(4)]
    single = [Finding(str(n), "y", 1.0, frozenset({C}), {C: 2.0, A: -1.0}) for n in range(3)]
    lone = Finding("9", "z", 1.0, frozenset({D}), {D: 2.0})
    assert group([*single, lone, *pair], 9) == [([A, B], pair), ([C], single)]


def tried(wrong, right, random_right):
    return Tried(str(id(right)), wrong, "", "", [""], right, random_right)


def test_a_trial_counts_each_side_and_a_small_lead_does_not_hold():
    def trial(wins):
        steps = [tried(True, [n < wins], [False]) for n in range(20)]
        return trial_of(steps + [tried(False, [n > 0], [True]) for n in range(10)], [0])

    assert (trial(4).fixed.value, trial(4).broken.value, trial(4).random_broken.value) == (
        0.2,
        0.1,
        0,
    )
    assert trial(8).holds and not trial(4).holds
    assert trial_of([], [0]).fixed is None and "none to try" in repr(trial_of([], [0]))


def test_a_trials_steps_are_those_that_the_edits_write(reasoner, problems):
    edits = [Edit(Feature(layer, index)) for layer in range(3) for index in range(0, 64, 9)]
    found = tried_with(reasoner, edits, problems[:4], 0, None)
    assert any(own.written[0] != own.text for own in found)
    for problem, own in zip(problems[:4], found, strict=True):
        start = len(reasoner.solve(problem, PLAIN).problem_tokens) - 1
        with reasoner.editing(*(replace(edit, start=start) for edit in edits)):
            assert reasoner.solve(problem, PLAIN).steps[0].text.strip() == own.written[0]


def test_no_problem_or_template_is_in_both_halves(reasoner):
    given = circuits.generate_problems("word", 48)
    (distinct,) = own_steps.by_task(reasoner, given + given).values()
    first, second = modes._halves(distinct, 0)
    assert len(first) == len(second) == 24 and not {p.source for p in first} & {
        p.source for p in second
    }


@pytest.fixture
def mode(repaired):
    trace, step = repaired
    turn = trace.steps[step].turns[0]
    trial = trial_of([tried(True, [n < 9], [False]) for n in range(20)], [0])
    return Mode(
        "<b>slip", trace.task, kind_of_slip(turn.old, turn.new), turn.features[:1], 3, (), trial
    )


def test_a_repair_names_a_mode_that_the_kit_holds(mode, repaired, kit_folder, bank, tmp_path):
    trace, step = repaired
    folder = shutil.copytree(kit_folder, tmp_path / "kit")
    write_modes(folder / "modes.json", [mode], bank.fingerprint)
    assert circuits.load(folder).solve(trace.problem).steps[step].turns[0].mode == mode.name
    with pytest.raises(circuits.CircuitsError, match="other transcoders"):
        read_modes(folder / "modes.json", "another")


def run(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    return result.stdout


def test_the_commands_find_modes_try_edits_and_diagnose(strong_kit_folder, tmp_path, monkeypatch):
    """A tiny model cannot be brought to a whole right line, so here one character is."""
    monkeypatch.setattr("circuits.steering.diagnosing.next_lines", lambda _: string.ascii_letters)
    monkeypatch.setattr(
        "circuits.steering.diagnosing.exact_labels", lambda _, own: [len(own[0]) > 1]
    )
    monkeypatch.setattr(
        modes, "Diagnosing", lambda *own, thorough, real=modes.Diagnosing: real(*own)
    )
    monkeypatch.setattr("circuits.evaluation.grouping._FEWEST_CASES", 2)
    file, out, kit = (
        tmp_path / "problems.txt",
        tmp_path / "modes.html",
        ("--kit", strong_kit_folder),
    )
    file.write_text("\n".join(f"{n} + 3" for n in range(16)))
    lines = run(
        "modes", "--problems", file, "--out", out, "--json", "--save", tmp_path / "m.json", *kit
    )
    found = list(map(json.loads, lines.splitlines()))
    assert found and all(
        len(own["features"]) <= 8 and own["trial"]["fixed"]["n"] == 8 for own in found
    )
    assert f"0 of {len(found)} modes fix" in out.read_text() and (tmp_path / "m.json").exists()
    said = run(
        "modes", "--problems", file, "--out", out, "--edit", "L1/4", "--edit", "l2/5=3", *kit
    )
    assert "not shown to fix" in said and "L1/4 × 0, L2/5 = 3" in out.read_text()
    records = [{"id": n, "problem": f"{n} + 3", "steps": ["= 9"], "right": "a"} for n in (7, 2)]
    (file := tmp_path / "wrong.jsonl").write_text("\n".join(map(json.dumps, records)))
    lines = run("diagnose", file, "--json", "--html", tmp_path / "page.html", *kit).splitlines()
    assert [(own["id"], own["right"]) for own in map(json.loads, lines)] == [(7, "a"), (2, "a")]
    assert "Active at" in run("cards", "L1/4", *kit)
    assert (
        len(
            run(
                "graph",
                "--prompt",
                "Any text",
                "--top",
                3,
                "--nodes",
                4,
                "--out",
                tmp_path / "g.html",
                *kit,
            ).splitlines()
        )
        == 3
    )
