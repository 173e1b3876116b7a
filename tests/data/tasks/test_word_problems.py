import re
from collections import Counter
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from circuits.data.tasks.equations import label_word_step
from circuits.data.tasks.word_problems import Split, generate
from circuits.data.tasks.word_templates import TEMPLATES
from circuits.errors import CircuitsError

SPLITS: tuple[Split, ...] = ("train", "validation", "test")
quick = settings(derandomize=True, deadline=None, max_examples=6)


def test_no_template_is_in_two_splits() -> None:
    templates = [template for split in SPLITS for template in TEMPLATES[split]]
    assert len({t.name for t in templates}) == len({t.text for t in templates}) == len(templates)


@pytest.mark.parametrize("split", SPLITS)
def test_each_split_mixes_operations_and_lengths(split: Split) -> None:
    templates = TEMPLATES[split]
    assert {len(template.steps) for template in templates} == {1, 2, 3}
    symbols = Counter(step.split()[-2] for template in templates for step in template.steps)
    assert all(symbols[symbol] >= 0.14 * symbols.total() for symbol in "+-*/")


@pytest.mark.parametrize("split", SPLITS)
def test_one_round_uses_every_template_in_short_finished_text(split: Split) -> None:
    problems = generate(len(TEMPLATES[split]), 0, split)
    assert {p.source for p in problems} == {f"template:{t.name}" for t in TEMPLATES[split]}
    assert [p.source for p in problems if not 20 <= len(p.text.split()) <= 45] == []
    assert [p.text for p in problems if re.search(r"[{}]|  ", p.text + "".join(p.solution))] == []


@quick
@given(st.integers(), st.sampled_from(SPLITS))
def test_reference_steps_use_only_known_numbers_and_are_right(seed: int, split: Split) -> None:
    for problem in generate(len(TEMPLATES[split]), seed, split):
        known = set(re.findall(r"\d+", problem.text))
        for step in problem.solution[:-1]:
            left, right, result = re.findall(r"\d+", step)
            assert {left, right} <= known
            assert Fraction(result) in problem.quantities
            known.add(result)
        assert problem.solution[-1] == f"Answer: {result}" == f"Answer: {problem.answer}"
        assert all(label_word_step(problem, step) is False for step in problem.solution)


@quick
@given(st.integers(), st.integers(0, 30))
def test_a_longer_list_starts_with_the_shorter_one(seed: int, count: int) -> None:
    assert generate(30, seed, "test")[:count] == generate(count, seed, "test")


def test_texts_are_distinct_and_ids_count_up() -> None:
    problems = generate(400, 3, "validation")
    assert len({problem.text for problem in problems}) == 400
    assert [problem.id for problem in problems] == [f"word-validation-3-{i}" for i in range(400)]


def test_seeds_give_different_problems() -> None:
    assert generate(1, 1, "train")[0].text != generate(1, -1, "train")[0].text


def test_bad_arguments_are_named() -> None:
    with pytest.raises(CircuitsError, match="unknown split 'dev'"):
        generate(1, 0, "dev")  # type: ignore[arg-type]
    with pytest.raises(CircuitsError, match="negative"):
        generate(-1, 0, "train")
