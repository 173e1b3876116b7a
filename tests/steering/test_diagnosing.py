"""Diagnoses, held against runs of the model with their edits."""

import base64
import gzip
import json
import re
from dataclasses import replace

import pytest

import circuits
from circuits import CircuitsError, RepairOptions, Solution
from circuits.data.tasks.next_lines import next_lines
from circuits.evaluation.edit_trials import trial_of
from circuits.evaluation.modes import with_labels
from circuits.steering.diagnosing import Case, Diagnosing, _with_true_value
from circuits.steering.kit.feature_cards import FeatureCards
from circuits.steering.modes import Mode, Slip, kind_of_slip

PLAIN = RepairOptions("off", threshold=1)


@pytest.fixture(scope="module")
def reasoner(strong_kit_folder):
    """A letter and a line break are one token to its model, and here to its tokenizer too."""
    own = circuits.load(strong_kit_folder)
    encode, whole = own.model.encode, own.model.tokenizer.get_vocab()
    own.model.encode = lambda text, **more: [whole[text]] if text in whole else encode(text, **more)
    return own


@pytest.fixture(scope="module")
def diagnoses(reasoner, problems):
    """Of the first step, with one letter for the right one."""
    traces = list(reasoner.solve_many(problems[:4], PLAIN))
    cases = [(trace, right, 0) for trace in traces for right in "abcdefgh"]
    return list(reasoner.diagnose_many(cases))


def first_step(reasoner, problem, edits):
    with reasoner.editing(*edits):
        return reasoner.solve(problem, PLAIN).steps[0].text.strip()


def test_the_edits_write_the_right_step_with_no_loop(reasoner, diagnoses):
    fixed = [one for one in diagnoses if one.fixed]
    assert len(fixed) >= 3 and all(0 < len(one.edits) <= 16 for one in fixed)
    for one in fixed:
        assert first_step(reasoner, one.trace.problem, one.edits) == one.right != one.wrong


def test_no_edit_of_the_last_token_can_be_spared(reasoner, diagnoses):
    one = min((one for one in diagnoses if one.fixed), key=lambda one: len(one.edits))
    last = [edit for edit in one.edits if edit.start == one.edits[-1].start]
    for spared in last:
        others = [edit for edit in one.edits if edit != spared]
        assert first_step(reasoner, one.trace.problem, others) != one.right


def test_a_diagnosis_that_amplifies_or_switches_on_says_so(diagnoses):
    wide = [one for one in diagnoses if not one.only_suppresses]
    assert any(edit.value for one in wide for edit in one.edits)
    assert wide and all("switched on" in one.note for one in wide)
    assert all("switched on" not in one.note for one in diagnoses if one.only_suppresses)


def test_each_cause_has_a_random_feature_of_its_layer_and_a_measured_effect(reasoner, diagnoses):
    one = next(one for one in diagnoses if one.fixed)
    assert [c.edit.feature.layer for c in one.random] == [e.feature.layer for e in one.edits]
    assert not {c.edit.feature for c in one.random} & {edit.feature for edit in one.edits}
    cause = one.causes[0]
    rivalry = reasoner.graph(one, nodes=4)
    made = reasoner.intervene(one.trace, 0, cause.edit, graph=rivalry)
    assert float(rivalry.values[-1]) == pytest.approx(one.lead, abs=1e-3)
    assert -made.logits[0].measured == pytest.approx(cause.effect, abs=1e-3)


def test_the_graph_holds_the_active_causes_whatever_its_budget(diagnoses):
    one = next(one for one in diagnoses if one.fixed and one.edits[0].value is None)
    first = one.edits[0]
    assert f"feature:{first.feature}@{first.start}" in one.graph.names
    assert one.graph.starred.any() and one.graph.rival[0] == one.rival


def test_the_record_has_the_contracts_fields(diagnoses):
    record = json.loads(json.dumps(next(one for one in diagnoses if one.fixed).to_record()))
    assert {"id", "step", "token", "instead", "fixed", "edits"} <= record.keys()
    assert {"layer", "index", "scale", "value", "start", "stop", "label"} <= record["edits"][
        0
    ].keys()


def test_with_no_right_step_the_rule_chooses_the_step_and_its_correction(reasoner):
    found = reasoner.diagnose(Solution("(2 + 3) * 4", ["= 5 * 4", "= 21", "Answer: 21"]))
    assert (found.step, found.source, found.right) == (1, "rule", "= 20")
    assert "writes this step otherwise" in found.note


def test_a_sound_solution_is_not_diagnosed(reasoner_with):
    found = reasoner_with(detector=None).diagnose(Solution("2 + 3", ["= 5", "Answer: 5"]))
    assert (found.fixed, found.edits, found.token, found.step) == (False, (), None, None)
    assert "no step is known to be wrong" in repr(found)


def test_a_step_that_the_model_writes_anyway_is_not_called_fixed(reasoner, problems):
    traces = reasoner.solve_many(problems, PLAIN)
    trace = next(t for t in traces if len(t.steps[0].text.strip().splitlines()) == 1)
    found = reasoner.diagnose(Solution(trace.problem, ["oops"]), trace.steps[0].text)
    assert not found.fixed and "does not make this slip" in found.note


@pytest.mark.parametrize(
    ("step", "mended"),
    [
        ("Pens: 4 + 3 = 8", "Pens: 4 + 3 = 7"),
        ("So 2 * 5 = $12 in all.", "So 2 * 5 = $10 in all."),
        ("48/2 = <<48/2=25>>25", "48/2 = <<48/2=24>>24"),
        ("10 / 3 = 4", "10 / 3 = 3.33"),
    ],
)
def test_z3_gives_a_false_sum_its_value(step, mended):
    assert next(_with_true_value("How many?", [step])) == mended


def test_the_rule_knows_the_next_lines_of_a_boolean_expression():
    lines = next_lines("= (not True) or (True and False)")
    assert {"= False or (True and False)\n", "= (not True) or False\n"} <= set(lines)


@pytest.mark.parametrize(
    ("token", "instead", "kind"),
    [
        (" ", " -", "drops a minus sign"),
        (" (-", " (", "adds a minus sign"),
        (" ", " (", "leaves out an opening bracket"),
        (")", " *", "stops too soon"),
        ("\n", " -", "stops too soon"),
        ("1", "4", "writes a wrong digit"),
        (" +", " *", "writes the wrong operator"),
    ],
)
def test_slips_are_named(token, instead, kind):
    assert kind_of_slip(token, instead) == kind


@pytest.mark.parametrize(
    "call",
    [
        lambda r: r.diagnose("2 + 3"),
        lambda r: r.diagnose(Solution("2 + 3", [])),
        lambda r: r.diagnose(Solution("2 + 3", ["= 6"]), "= 5\nAnswer: 5"),
        lambda r: r.diagnose(Solution("2 + 3", ["= 6"]), "\udcff"),
        lambda r: r.diagnose_many(Solution("2 + 3", ["= 6"])),
        lambda r: r.graph("2 + 3", tolerance=-1),
        lambda r: r.graph("\udcff"),
        lambda r: r.sweep("2 + 3", circuits.Edit((0, 1)), scales=2),
        lambda r: r.sweep("2 + 3", circuits.Edit((0, 1), value=3), scales=[2]),
        lambda r: circuits.try_edits(r, circuits.Edit((0, 1)), ["2 + 3"]),
        lambda r: circuits.try_edits(r, [circuits.Edit((0, 1))], [3]),
        lambda r: r.diagnose(Solution("2 + 3", ["= 6"]), step=3),
        lambda r: r.graph(None, 0),
        lambda r: r.graph("2 + 3", 0),
        lambda r: r.graph("2 + 3", top=0),
        lambda r: r.graph("2 + 3", nodes="many"),
        lambda r: r.graph(Solution("2 + 3", ["= 6"])),
        lambda r: r.intervene("2 + 3", 0),
        lambda r: r.intervene(Solution("2 + 3", ["= 6"]), 0, graph="graph"),
        lambda r: r.judge("2 + 3", 0),
        lambda r: r.activations(""),
        lambda r: r.complete("2 + 3", 0),
        lambda r: r.sweep("2 + 3"),
        lambda r: r.sweep("2 + 3", circuits.Feature(0, 1)),
        lambda r: circuits.find_modes(r, "problems.jsonl"),
        lambda r: circuits.try_edits(r, [], ["2 + 3"]),
    ],
)
def test_a_wrong_argument_is_named(reasoner, call):
    with pytest.raises(CircuitsError):
        call(reasoner)


def test_a_right_step_that_is_too_long_costs_only_its_own_case(reasoner):
    slip = Solution("2 + 3", ["= 6"])
    long, other = reasoner.diagnose_many([(slip, "5" * 500, None), slip])
    assert "longer than" in long.note and other.right == "= 5"


def test_other_words_of_the_models_own_are_not_called_wrong(reasoner):
    found = reasoner.diagnose(Solution("Tom has 4 pens and buys 3.", ["Pens: 4 + 3 = 8"]))
    assert found.token is None and "no right step is known for its own" in found.note


def test_a_wrong_answer_gets_the_reference(reasoner):
    problem = circuits.Problem("Tom has 4 pens and buys 3.", answer="7", task="word")
    trace = circuits.Trace("0", problem.text, "word", (5, 6))
    diagnosing = Diagnosing(reasoner._solving("word", None, PLAIN), lambda _: None)
    step = circuits.Step("Answer: 8\n", (), 0, 0)
    with pytest.raises(StopIteration) as done:
        next(diagnosing._right(Case(trace, problem), trace, step, True, None))
    assert done.value.value == ("reference", ["Answer: 7\n"])


def test_the_sweep_of_a_diagnosis_runs_from_the_slip_to_its_mending(reasoner, diagnoses):
    one = next(one for one in diagnoses if any(edit.value for edit in one.edits))
    sweep = reasoner.sweep(one)
    assert sweep.texts[0].strip()[:1] == one.wrong[:1]
    assert sweep.texts[sweep.strengths.index(1)].strip() == one.right


def test_no_page_or_file_for_sharing_quotes_a_private_kits_problems(reasoner, diagnoses, tmp_path):
    tensors, header = reasoner.kit.feature_cards._tensors, reasoner.kit.feature_cards._header
    rules = {"rules": tensors["rules"] * 0 + 1, "fits": tensors["fits"] * 0 + 1}
    private = {
        "tasks": {"own": header["tasks"]["arithmetic"]},
        "facts": [["", ""], ["on {}", "SECRET"]],
    }
    cards = FeatureCards(tensors | rules, header | private)
    own = circuits.Reasoner(reasoner.model, replace(reasoner.kit, feature_cards=cards))
    one = next(one for one in diagnoses if one.fixed).labelled_by(own.kit.meaning)
    unfixed = next(other for other in diagnoses if not other.fixed)
    circuits.explore([one, unfixed.trace], own, nodes=4).save_html(tmp_path / "page.html")
    packed = re.search(r'id="data">([^<]*)', (tmp_path / "page.html").read_text())[1]
    assert "SECRET" in repr(one) and b"SECRET" not in gzip.decompress(base64.b64decode(packed))
    slips, features = (Slip("MINE", "a", "b"),), (one.edits[0].feature,)
    mode = Mode("runs on: MINE", "own", "runs on", features, 3, slips, trial_of([], [0]))
    (found := with_labels(own, [mode], {})).save_report(tmp_path / "modes.html")
    found.save(tmp_path / "modes.json")
    assert "SECRET" not in (tmp_path / "modes.html").read_text()
    assert "MINE" not in (tmp_path / "modes.json").read_text()
