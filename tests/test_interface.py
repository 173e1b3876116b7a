"""The names and flags of the last release, and those that the manual shows, are all there."""

import json
import pkgutil
import re
import tomllib
from dataclasses import fields
from pathlib import Path

import pytest
from typer.main import get_command

import circuits
from circuits.cli.main import app
from circuits.fitting.recipe import Recipe
from circuits.scorers.signals.gathering import check_needs

ROOT = Path(__file__).parents[1]
RELEASED = tomllib.loads((ROOT / "tests" / "released.toml").read_text("utf-8"))
MANUAL = "".join(p.read_text("utf-8") for p in (ROOT / "README.md", *ROOT.glob("docs/*.md")))


def flags_of(command):
    options = get_command(app).commands[command].params
    return {flag for option in options for flag in (*option.opts, *option.secondary_opts)}


@pytest.mark.parametrize("module", RELEASED["names"])
def test_a_released_module_exports_what_it_did(module):
    found, names = pkgutil.resolve_name(module), RELEASED["names"][module].split()
    assert [name for name in names if name not in found.__all__ or not hasattr(found, name)] == []


@pytest.mark.parametrize("command", RELEASED["flags"])
def test_a_released_command_takes_the_flags_that_it_did(command):
    assert set(RELEASED["flags"][command].split()) - flags_of(command) == set()


def test_the_released_signals_and_recipe_keys_are_known():
    check_needs(RELEASED["signals"].split())
    assert set(RELEASED["recipe"].split()) - {field.name for field in fields(Recipe)} == set()


def test_every_dotted_name_in_the_manual_exists():
    names = set(re.findall(r"(?<![\w/.-])(?:circuits|transcoders)(?:\.[A-Za-z_]\w*)+", MANUAL))
    assert "circuits.load" in names
    for name in names - {"circuits.fields", "transcoders.md"}:  # a logger and a page
        pkgutil.resolve_name(name)


def test_every_command_in_the_manual_takes_the_flags_that_it_is_shown_with():
    shown = re.findall(
        r"(?:^|`)circuits ([a-z][a-z-]+)([^`\n#|]*)", MANUAL.replace("\\\n", ""), re.M
    )
    assert len(shown) > 20
    unknown = [
        (command, flag)
        for command, rest in shown
        for flag in set(re.findall(r"(?<!\S)--[a-z][a-z-]*", rest)) - flags_of(command) - {"--help"}
    ]
    assert unknown == []


def test_the_examples_that_need_no_real_model_run(
    reasoner, labelled, run_examples, tmp_path, monkeypatch
):
    tiny = Path(reasoner.model.checkpoint.name)
    monkeypatch.setattr(
        "circuits.model.pretrained.locate",
        lambda name, *_, **__: Path(name) if Path(name).is_dir() else tiny,
    )
    record = {"problem": "3 + 4", "attempt_1": "Answer: 8", "attempt_2": "3 + 4 = 7\nAnswer: 7"}
    (tmp_path / "results.jsonl").write_text(json.dumps(record))
    (tmp_path / "tasks.csv").write_text("rules,task,answer\nAdd them.,3 and 4,7\n")
    for name in ("traces.jsonl", "labelled.jsonl"):
        circuits.write_solutions(labelled[:6], tmp_path / name)
    names = run_examples(reasoner, lambda page: page in set(run_examples.on_tiny_models) - {"ray"})
    assert "Add them." in names["problems"][0].text and names["checked"].first_error == 1
    assert len(names["results"]) == 2 and (tmp_path / "steps.jsonl").exists()


def test_the_manual_is_short_and_its_links_lead_somewhere():
    assert MANUAL.count("\n") <= 2200
    for page in (ROOT / "README.md", ROOT / "CHANGELOG.md", *ROOT.glob("docs/*.md")):
        for name, anchor in re.findall(
            r"\]\((?!http)([\w./-]*)#?([\w-]*)\)", page.read_text("utf-8")
        ):
            target = page.parent / name if name else page
            assert target.exists(), (page, name)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
                slugs = [re.sub(r"[^\w -]", "", own).lower().replace(" ", "-") for own in headings]
                assert anchor in slugs, (page, name, anchor)


def test_every_file_that_the_architecture_names_exists():
    page = (ROOT / "docs" / "architecture.md").read_text("utf-8")
    paths = re.findall(r"`([\w/]+/[\w.]*)`", page)
    assert len(paths) > 10
    assert [p for p in paths if not ((ROOT / "circuits" / p).exists() or (ROOT / p).exists())] == []


def test_the_rule_against_reference_answers_names_every_module_that_detects_or_repairs():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
    listed = settings["tool"]["importlinter"]["contracts"][-1]["source_modules"]
    files = [p for own in ("scorers", "steering") for p in (ROOT / "circuits" / own).rglob("*.py")]
    modules = {
        ".".join(p.relative_to(ROOT).with_suffix("").parts) for p in files if p.stem != "__init__"
    }
    outside = ("scorers.formal", "steering.checking", "steering.reasoner")
    outside += ("steering.kit.features", "steering.kit.files", "steering.makers")
    outside += ("steering.diagnosing", "steering.diagnosis", "steering.subjects")
    outside += ("steering.attached", "scorers.own")
    known = [*listed, *(f"circuits.{name}" for name in outside)]
    assert {m for m in modules if not any(f"{m}.".startswith(f"{own}.") for own in known)} == set()
