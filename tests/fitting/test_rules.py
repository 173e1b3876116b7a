"""Labels: planted rules are found, and noise gets none."""

import re

import pytest
import torch

import circuits
from circuits import Feature
from circuits.fitting.facts import facts_of
from circuits.fitting.rules import Sample, find_rules
from circuits.steering.kit.feature_cards import FeatureCards


def pieces(text):
    return re.findall(r" ?[^\s\d\w]|\d| ?[A-Za-z]+|\s", text)


def test_the_facts_of_a_step_know_the_operation_that_it_works_out():
    problem, step = pieces(" 7 * (2 - 9)\n"), pieces("= 7 * -7\n")
    facts = list(facts_of("arithmetic", problem + step, len(problem)))
    assert facts[problem.index("2")]["at bracket depth {}"] == "1"
    due = {
        name.format(value).strip() for name, value in facts[len(problem) + step.index(" *")].items()
    }
    assert {"before “-”", "just before the result", "when the result is negative"} <= due
    assert {"when the operation is “-”", "when the last operand is 9"} <= due


@pytest.fixture(scope="module")
def cards():
    """The features fire on a 3 or a 4, on a closing bracket in the problem, by chance, always."""
    samples, generator = [], torch.Generator().manual_seed(0)
    for problem in circuits.generate_problems("short-arithmetic", 60, 0, "train"):
        length = len(pieces(f" {problem.text}\n"))
        tokens = pieces(f" {problem.text}\n" + "\n".join(problem.solution) + "\n")
        chances = torch.rand(len(tokens), generator=generator).tolist()
        fires = [
            (t in "34", t == ")" and n < length, chances[n] < 0.1, True)
            for n, t in enumerate(tokens[:-1])
        ]
        indices = torch.arange(4).expand(len(fires), 1, 4)
        samples.append(
            Sample("arithmetic", tokens, length, 0, indices, torch.tensor(fires)[:, None].float())
        )
    tensors, header = find_rules(samples, 5)
    return FeatureCards(tensors | {"fired": torch.zeros(1, 5)}, header | {"shares": [], "bank": ""})


def test_planted_rules_are_found_and_fit_unseen_text(cards):
    assert cards.meaning((0, 0)) in ("on “3” or “4”", "on “4” or “3”")
    assert cards.rule((0, 1)).terms[0] in ("on “)”", "on a closing bracket")
    assert cards.rule((0, 1)).terms[1] == "in the problem"
    assert cards.rule((0, 0)).f1 == 1 and cards.rule((0, 1)).f1 == 1


def test_noise_a_feature_that_is_always_on_and_a_dead_one_are_unclear(cards):
    assert [cards.meaning((0, index)) for index in (2, 3, 4)] == [None] * 3


def test_a_users_label_comes_before_a_models_and_that_before_the_rule(kit_folder, model, tmp_path):
    cards, feature = circuits.load_feature_cards(kit_folder), Feature(1, 4)
    judge = circuits.load_scorer(f"judge:{model.checkpoint.name}")
    assert cards[feature].labelled_by == "rule"
    circuits.label_features(cards, [feature], judge)
    written = cards[feature]
    assert written.labelled_by.startswith("model:") and "Model-labelled" in str(written)
    cards.label(feature, "mine")
    cards.save_labels(tmp_path / "labels.json")
    again = circuits.load_feature_cards(kit_folder)
    again.load_labels(tmp_path / "labels.json")
    assert (again[feature].label, again[feature].labelled_by) == ("mine", "user")
    again.label(feature, "")
    assert again[feature].label == written.label
