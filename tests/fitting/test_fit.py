import json
import zlib
from dataclasses import asdict, replace

import pytest

import circuits
from circuits import CircuitsError
from circuits.data.tasks.catalogue import TASKS
from circuits.data.tasks.simplification import split_of
from circuits.fitting import corpus, detectors, walks
from circuits.fitting.detectors import LocatorOptions
from circuits.fitting.fit import draw_problems, fit
from circuits.fitting.problems import STAGES, Mix, draw
from circuits.fitting.recipe import DEFAULT_RECIPE, Recipe, WholeGraphs, read_recipe
from circuits.fitting.tuning import TuningOptions
from circuits.steering.options import CONTROLS
from circuits.steering.strengths import StrengthLearner, StrengthOptions
from circuits.storage import read_tensors
from circuits.store import Store
from transcoders import TrainingOptions

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def recipe(model):
    return Recipe(
        model.checkpoint.name,
        *(Mix(arithmetic=count) for count in (8, 8, 30, 16)),
        share_problems=3,
        transcoders=TrainingOptions(d_sae=32, k=4, updates=20, batch=64),
        strengths=StrengthOptions(batch=2, candidates=((0.5, 10),)),
        corrections=StrengthOptions(batch=20, candidates=((0.5, 12),)),
        whole_graphs=WholeGraphs(nodes=4, train=30, validation=16),
        locators={"arithmetic": LocatorOptions(width=4, hidden=8, batch=4)},
        tuning=TuningOptions((0.4,), (0.2,), (0.1, 0.5), (1.0,)),
        tuning_problems=3,
    )


@pytest.fixture(scope="module", autouse=True)
def arbitrary_labels():
    """A random model writes no right step, and a detector needs both kinds. All is kept brief."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(walks, "label_step", lambda p, s: zlib.crc32((p.text + s).encode()) % 2 == 0)
        patch.setattr(detectors, "_FEWEST_UPDATES", 1)
        patch.setattr("circuits.statistics._RESAMPLES", 50)
        for name, task in TASKS.items():
            brief = replace(task.prompt, shared="<s>Problem:", max_steps=2, longest_step=8)
            patch.setitem(TASKS, name, replace(task, prompt=brief))
        yield


@pytest.fixture(scope="module")
def fitted(recipe, tmp_path_factory):
    folder = tmp_path_factory.mktemp("fit")
    fit(recipe, folder / "kit", folder / "work", None)
    return folder


def test_a_fitted_kit_solves_judges_and_describes_itself(fitted, recipe):
    reasoner = circuits.load(fitted / "kit")
    trace = reasoner.solve("(2 + 3) * 4")
    assert 0 <= trace.steps[0].risk <= 1
    assert 0 <= reasoner.judge(trace, 0).risk <= 1
    assert 0 < len(reasoner.kit.tasks["arithmetic"].error_features) <= 12
    assert reasoner.kit.card["recipe"]["seed"] == recipe.seed
    (chief, *_) = reasoner.kit.tasks["arithmetic"].error_features
    assert reasoner.kit.feature_cards[chief.feature].tasks["arithmetic"].share[:3] == chief.share
    with pytest.raises(CircuitsError, match="no boolean task"):
        reasoner.solve("True or False")


def test_the_default_recipe_fits_every_task_when_it_is_made_small(recipe, tmp_path):
    rows = [
        {"question": f"Al has {n} pens. How many?", "answer": f"{n}\n#### {n}"} for n in range(8)
    ]
    (tmp_path / "gsm8k").mkdir()
    (tmp_path / "gsm8k/train.jsonl").write_text("\n".join(map(json.dumps, rows)))
    usual = read_recipe(DEFAULT_RECIPE)
    mixes = {s: Mix(*(min(n, 2) for n in asdict(getattr(usual, s)).values())) for s in STAGES}
    sizes = ("model", "revision", "transcoders", "strengths", "corrections", "tuning")
    small = replace(usual, **mixes, **{name: getattr(recipe, name) for name in sizes})
    small = replace(small, voting_problems=0, tuning_problems=1, whole_graphs=WholeGraphs())
    fit(small, tmp_path / "kit", tmp_path / "work", tmp_path)
    reasoner = circuits.load(tmp_path / "kit")
    assert "GSM8K" in reasoner.kit.card["data"][1]
    assert reasoner.kit.tasks["arithmetic"].detector.stored["embedding"].shape[1] == 128
    for task in ("arithmetic", "boolean", "word"):
        (problem,) = circuits.generate_problems(task, 1, 0, "train")
        assert reasoner.solve(problem).steps[0].verdict.token is not None
        assert reasoner.kit.card["validation"][task]["loop"].keys() == {"repair", *CONTROLS}
        assert not reasoner.kit.tasks[task].repairs


def test_a_run_that_is_stopped_again_and_again_gives_the_same_kit(
    fitted, recipe, tmp_path, monkeypatch
):
    def stop_once(owner, name, at):
        original, calls = getattr(owner, name), []

        def stopping(*arguments):
            calls.append(None)
            if len(calls) == at:
                raise KeyboardInterrupt
            return original(*arguments)

        monkeypatch.setattr(owner, name, stopping)
        return calls

    trained, updated = stop_once(corpus, "train", 2), stop_once(StrengthLearner, "update", 3)
    stop_once(walks, "novelty", 20)
    for _ in range(3):
        with pytest.raises(KeyboardInterrupt):
            fit(recipe, tmp_path / "kit", tmp_path / "work", None)
        assert not (tmp_path / "kit").exists()
    fit(recipe, tmp_path / "kit", tmp_path / "work", None)
    refining = read_tensors(fitted / "work/corrections/arithmetic.safetensors", "strengths")[1]
    assert refining["losses"]
    assert (len(trained), len(updated)) == (3 + 1, 4 + len(refining["losses"]) + 1)
    resumed, whole = (circuits.load(folder / "kit") for folder in (tmp_path, fitted))
    assert resumed.kit.tasks["arithmetic"].strengths == whole.kit.tasks["arithmetic"].strengths
    risks = [reasoner.solve("(2 + 3) * 4").steps[0].risk for reasoner in (resumed, whole)]
    assert risks[0] == pytest.approx(risks[1], abs=0.02)


def test_work_from_another_recipe_or_model_is_refused(fitted, recipe, other_model, tmp_path):
    for change in ({"seed": 1}, {"model": other_model.checkpoint.name}):
        with pytest.raises(CircuitsError, match=f"done with another .*{next(iter(change))}"):
            fit(Recipe(**vars(recipe) | change), tmp_path / "kit", fitted / "work", None)


def test_a_kit_is_never_overwritten(fitted, recipe):
    with pytest.raises(CircuitsError, match="not an empty folder"):
        fit(recipe, fitted / "kit", fitted / "work", None)


def test_two_runs_cannot_share_a_folder(recipe, tmp_path):
    with Store(tmp_path).locked(), pytest.raises(CircuitsError, match="another run"):
        fit(recipe, tmp_path.with_name("unused"), tmp_path, None)


def test_fitting_never_draws_a_test_problem(recipe):
    mix = Mix(40, 40, 40, boolean=40, short_boolean=5, templates=60)
    drawn = draw_problems(Recipe(recipe.model, mix, mix, mix, mix), None)
    test_templates = {problem.source for problem in circuits.generate_problems("word", 100)}
    for stage, tasks in drawn.items():
        splits = {split_of(problem.text) for problem in tasks["arithmetic"] + tasks["boolean"]}
        assert splits == {"validation" if stage == "validation" else "train"}
        assert not test_templates & {problem.source for problem in tasks["word"]}


def test_validation_shares_no_gsm8k_problem_with_the_detector_which_takes_all_the_rest():
    gsm8k = [circuits.Problem(str(n), n) for n in range(40)]
    taught, held = (
        {problem.id for problem in draw(stage, Mix(gsm8k=count), 0, gsm8k)["word"]}
        for stage, count in (("detector", 30), ("validation", 10))
    )
    assert len(taught | held) == 40


def test_a_recipe_with_a_misspelt_field_or_no_data_is_refused(tmp_path):
    (tmp_path / "recipe").write_text(DEFAULT_RECIPE.read_text().replace("d_sae", "width"))
    with pytest.raises(CircuitsError, match=r"transcoders\.width"):
        read_recipe(tmp_path / "recipe")
    (tmp_path / "recipe").write_text(DEFAULT_RECIPE.read_text().replace("k = 32", "k = 5000"))
    with pytest.raises(CircuitsError, match="k <= d_sae"):
        read_recipe(tmp_path / "recipe")
    with pytest.raises(CircuitsError, match="give --data"):
        draw_problems(read_recipe(DEFAULT_RECIPE), None)


def test_work_in_another_number_type_is_refused(fitted, recipe, tmp_path):
    with pytest.raises(CircuitsError, match="done with another number type"):
        fit(recipe, tmp_path / "kit", fitted / "work", None, dtype="bfloat16")
