import json
import sys
from dataclasses import replace

import pytest

from circuits import CircuitsError, Solution, StepScorer, read_solutions, write_solutions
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


PROSE = Solution(
    "Tom has 3 boxes of 4 pens. How many pens?",
    ("First count the pens.", "3 * 4 = 12", "Answer: 12"),
    "prose",
    reference="12",
)
MISREAD = replace(PROSE, id="misread", steps=("3 + 4 = 7", "Answer: 7"))


@pytest.mark.parametrize(
    ("solution", "reason"),
    [
        (MISREAD, "its answer is wrong"),
        (replace(MISREAD, correct=True), "contradicts its reference"),
        (replace(PROSE, correct=False), "contradicts its reference"),
        (replace(MISREAD, answer="12"), "end in another answer"),
        (replace(PROSE, labels=(True, None, None)), "the file labels a step wrong"),
        (replace(PROSE, reference=None), "no reference answer"),
        (replace(PROSE, steps=("The answer is 12.",)), "no working"),
        (replace(PROSE, steps=("We need to",)), "no answer"),
        (LUCKY, "flags a step"),
        (SOUND, "written already"),
    ],
)
def test_each_solution_that_is_dropped_has_its_reason(tmp_path, solution, reason):
    done = export([SOUND, solution], tmp_path / "out")
    ((said, ids),) = done.dropped.items()
    assert (done.rows, ids) == (1, [solution.id]) and reason in said


def test_a_step_with_no_verdict_keeps_a_right_answers_row_and_is_never_true(tmp_path):
    one_line = replace(PROSE, steps=("3 * 4 = 12, so the answer is 12.",))
    assert export([PROSE, one_line], tmp_path / "sft").rows == 2
    assert rows(tmp_path / "sft")[0]["unscored"] == 2
    late = replace(PROSE, steps=("3 * 4 = 12", "That is all.", "Answer: 12"))
    done = export([PROSE, late], tmp_path / "steps", "stepwise")
    assert [row["labels"] for row in rows(tmp_path / "steps")] == [[True]]
    assert (done.dropped, done.partly_checked) == ({"its first step has no label": ["prose"]}, 1)


def test_a_wrong_label_stands_against_the_scorer_in_every_copy(tmp_path):
    plain = replace(MISREAD, reference=None)
    export(
        [plain, replace(plain, labels=(True, None), labelled_by="people")],
        out := tmp_path / "out",
        "stepwise",
    )
    assert [(r["labels"], r["labelled_by"]) for r in rows(out)] == [([False], "rule:z3+people")]


def test_a_step_on_which_people_and_the_scorer_differ_has_no_label(tmp_path):
    passed = replace(LUCKY, labels=(False,) * 4, labelled_by="people")
    export([passed], tmp_path / "out", "stepwise")
    assert [row["labels"] for row in rows(tmp_path / "out")] == [[True]]


def test_a_flag_does_not_vouch_for_the_steps_of_a_wrong_answer(tmp_path):
    with pytest.raises(CircuitsError, match=r"contradicts its reference.*misread"):
        export([replace(MISREAD, correct=True)], tmp_path / "out", "stepwise")


class Fragile(StepScorer):
    name, identity = "fragile", "fragile-1"

    def __init__(self, risk):
        self.risk, self.seen = risk, set()

    def score(self, steps):
        verdicts = [self.verdict(self.risk(step)) for step in steps]
        self.seen |= {step.problem for step in steps}
        return verdicts


def test_a_failed_score_is_no_pass(tmp_path):
    with pytest.raises(CircuitsError, match="the scorer failed on a step"):
        export([SOUND], tmp_path / "out", scorer=Fragile(lambda _: float("nan")))


@pytest.mark.parametrize(("threshold", "asked"), [(0.5, 4), (0.6, 20)])
def test_verdicts_outlive_a_crash_but_not_their_settings(tmp_path, threshold, asked):
    given = [replace(PROSE, problem=str(n)) for n in range(20)]
    with pytest.raises(ZeroDivisionError):
        export(given, tmp_path / "out", scorer=Fragile(lambda step: 0 / (step.problem != "19")))
    mended = Fragile(lambda _: 0)
    mended.threshold = threshold
    assert (export(given, tmp_path / "out", scorer=mended).rows, len(mended.seen)) == (20, asked)
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_the_command_never_overwrites(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_solutions([SOUND, LUCKY], "in")
    monkeypatch.setattr(sys, "argv", ["circuits", "export", "in", "--out", "out"])
    for status, message in (
        (0, "1 because the scorer flags a step (ids: lucky)"),
        (2, "exists already"),
    ):
        with pytest.raises(SystemExit) as stop:
            main()
        assert stop.value.code == status and message in capsys.readouterr().err
