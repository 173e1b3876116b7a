import json
import sys
from dataclasses import replace

import pytest

from circuits import CircuitsError, Solution, read_solutions, write_solutions
from circuits.cli.main import main
from circuits.training import export

SOUND = Solution("(2 + 3) * 4", ("= 5 * 4", "= 20", "Answer: 20"), "sound", reference="20")
LUCKY = replace(SOUND, id="lucky", steps=("= 5 * 4", "= 21", "= 20", "Answer: 20"))
REPAIRED = {
    "format_version": 1,
    "problem": "(1 + 1) * 3",
    "answer": "6",
    "correct": True,
    "steps": [
        {"text": "= 2 * 3", "rejected": [{"text": "= 3 * 3"}, {"text": "= 3 * 2"}]},
        {"text": "= 6"},
        {"text": "Answer: 6"},
    ],
}


def rows(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_only_verified_solutions_are_for_fine_tuning_and_each_once(tmp_path):
    done = export([SOUND, LUCKY, SOUND], tmp_path / "out", template="Q: {problem}\n")
    (row,) = rows(tmp_path / "out")
    assert (row["prompt"], row["completion"]) == ("Q: (2 + 3) * 4\n", "= 5 * 4\n= 20\nAnswer: 20\n")
    assert (done.solutions, done.rows, done.labelled_by) == (3, 1, ("rule:z3",))


def test_stepwise_rows_end_at_the_first_wrong_step_and_read_back(tmp_path):
    export([SOUND, LUCKY], tmp_path / "out", "stepwise")
    assert [row["labels"] for row in rows(tmp_path / "out")] == [[True, True], [True, False]]
    assert read_solutions(tmp_path / "out")[1].labelled_steps() == [(0, False), (1, True)]


def test_a_rejected_attempt_is_a_wrong_step_only_if_it_is_refuted(tmp_path):
    (tmp_path / "in").write_text(json.dumps(REPAIRED))
    assert export(tmp_path / "in", tmp_path / "out", "stepwise").with_rejected == 1
    assert [(r["completions"][0], r["labels"][0]) for r in rows(tmp_path / "out")] == [
        ("= 2 * 3", True),
        ("= 3 * 3", False),
    ]


@pytest.mark.parametrize(
    ("options", "cause"),
    [({}, "nothing to write"), ({"template": "Q:"}, "no {problem}"), ({"scorer": None}, "label")],
)
def test_a_refusal_writes_nothing(tmp_path, options, cause):
    with pytest.raises(CircuitsError, match=cause):
        export([LUCKY], tmp_path / "out", **options)
    assert not any(tmp_path.iterdir())


def test_the_command_never_overwrites(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_solutions([SOUND, LUCKY], "in")
    monkeypatch.setattr(sys, "argv", ["circuits", "export", "in", "--out", "out"])
    for status, message in ((0, "1 rows from 2 solutions"), (2, "exists already")):
        with pytest.raises(SystemExit) as stop:
            main()
        assert stop.value.code == status and message in capsys.readouterr().err
