"""A chat kit on neurons, from the command to its cards."""

import json
import sys
from dataclasses import replace

import pytest
import torch

import circuits
from circuits import Feature, Solution
from circuits.cli.fit_command import fit
from circuits.cli.main import main
from circuits.data.prompt import Prompt
from circuits.fitting import cards, own_prompt
from circuits.fitting.own import _recipe
from circuits.model.neurons import neurons_of
from circuits.model.writer import Writer
from circuits.steering.kit.files import SHIPPED, find_kit
from circuits.trace import Step
from transcoders import Code

LABELS = "def odd(problem, steps):\n    return len(steps[-1]) % 2 == 0\n"


def solved(n):
    steps = (f"{n} + 2 = {n + 2}", f"{n + 2} * 3 = {3 * n + 6}" if n % 3 else "?!?")
    return Solution(f"Secret {n}.", steps, labels=(False, not n % 3), labelled_by="rule")


@pytest.mark.slow
@pytest.mark.usefixtures("brief_fitting")
def test_a_chat_kit_quotes_other_problems_and_has_a_threshold_for_checking(
    save_model, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    save_model(tmp_path / "model", 0)
    (tmp_path / "model" / "chat_template.jinja").write_text("<s>{{ messages[0].content }}>")
    records = [
        {"problem": f"Secret {n}.", "solution": f"{n} + 2 = {n + 2}", "answer": n + 2}
        for n in range(44)
    ]
    (tmp_path / "own.json").write_text(json.dumps(records))
    (tmp_path / "open.txt").write_text("Open 1?\nOpen 2?\nOpen 3?\n")
    (tmp_path / "labels.py").write_text(LABELS)
    circuits.write_solutions(list(map(solved, range(60))), tmp_path / "solutions.jsonl")
    command = (
        "circuits fit --problems own.json --solutions solutions.jsonl --labels labels.py:odd "
        "--model model --chat --instruction Go. --transcoders neurons:8 --quote open.txt "
        "--share-examples --repair --out kit"
    )
    chat_prompt = own_prompt.chat_prompt
    monkeypatch.setattr(own_prompt, "chat_prompt", lambda *a: replace(chat_prompt(*a), max_steps=3))
    monkeypatch.setattr(cards, "_MOST_NEURONS", 60)
    monkeypatch.setattr(sys, "argv", command.split())
    with pytest.raises(SystemExit) as stop:
        main()
    message = capsys.readouterr().err
    assert stop.value.code == 0, message
    assert "no clear gain, but the kit repairs, as you asked" in message
    reasoner = circuits.load("kit")
    known, fitted = reasoner.kit.feature_cards, reasoner.kit.tasks["own"]
    every = [known[Feature(layer, index)] for layer in range(3) for index in range(48)]
    whole = [card for card in every if card.tasks]
    quoted = "|".join("".join(own.tokens) for card in whole for own in card.contexts)
    assert len(whole) == 60 and "Open" in quoted and "Secret" not in quoted
    assert all(bool(card.contexts) == (card.frequency > 0) for card in whole)
    assert all("unclear" in str(card) + card._repr_html_() for card in every if not card.tasks)
    assert fitted.retry_rule.threshold in reasoner.kit.card["recipe"]["tuning"]["thresholds"]
    assert fitted.detector.threshold != fitted.retry_rule.threshold and fitted.repairs
    asked = [solved(91), replace(solved(91), problem="Secret.")]
    numeric, other = circuits.check(asked, "graph", reasoner)
    assert None not in [verdict.risk for verdict in numeric.verdicts]
    assert all(v.risk is None and "no number" in v.note for v in other.verdicts)


@pytest.mark.parametrize(("answered", "limit"), [(0, 256), (5, 32), (16, 32), (17, 64), (33, 256)])
def test_only_a_chat_that_answers_briefly_gets_fewer_lines(answered, limit):
    trial = own_prompt.Trial("", Prompt("", "", "", 256, "chat"), 8, 0, 9, 9, 9, 9, 0, answered)
    assert own_prompt._bounded(trial).prompt.max_steps == limit
    assert own_prompt._bounded(replace(trial, solution_tokens=500)).prompt == trial.prompt


@pytest.mark.parametrize("chat", [False, True])
def test_tuning_tries_a_repair_for_a_detector_whose_risks_are_low(model, chat):
    first, retry = 0.25, 0.1
    rules = _recipe(model, circuits.FitOptions(chat=chat)).tuning.rules
    assert any(first > rule.threshold and retry < first - rule.margin for rule in rules)


def test_a_kit_with_no_tuning_cannot_be_asked_to_repair(tmp_path):
    with pytest.raises(circuits.CircuitsError, match="no tuned repair"):
        circuits.FitOptions(repair=True, detector_only=True)
    with pytest.raises(circuits.CircuitsError, match="tuned on problems"):
        options = circuits.FitOptions(repair=True)
        circuits.fit_kit(None, tmp_path / "kit", None, options, solutions=[solved(1)])
    with pytest.raises(circuits.CircuitsError, match="--repair is for"):
        fit(tmp_path / "kit", transcoders="neurons", repair=True)


def test_no_step_begins_after_a_prompts_most_tokens(model):
    writer = Writer(model, None, Prompt("<s>", "", "", 256, "chat", max_tokens=8))
    steps = [Step(text, tuple(model.encode(text)), 0.0, 0.0) for text in ("1 2 3\n", "4 5\n")]
    assert not writer.is_over(steps[:1], 50) and writer.is_over(steps, 50)


@pytest.mark.parametrize("name", SHIPPED)
def test_a_shipped_kit_is_found_by_name_unless_the_user_has_one_so_named(
    tmp_path, monkeypatch, name
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).mkdir()
    assert find_kit(name) == SHIPPED[name]
    (tmp_path / name / "kit.json").touch()
    assert find_kit(name).resolve() == tmp_path / name


@pytest.mark.parametrize("count", [0, 1, 8])
def test_a_few_neurons_write_what_the_models_own_product_does(model, count):
    bank, rng = neurons_of(model.network, "neurons:8"), torch.Generator().manual_seed(count)
    sizes = torch.randn(5, 8, generator=rng) * (torch.arange(8) < count)
    indices = torch.randint(48, (5, 8), generator=rng)
    whole = bank.write(1, Code(sizes.clone().requires_grad_(), indices), 1)
    torch.testing.assert_close(bank.write(1, Code(sizes, indices), 1), whole.detach())
