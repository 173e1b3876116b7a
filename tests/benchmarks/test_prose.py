"""The chat kit's recipe and its benchmarks, run to the end on a tiny model and made-up data."""

import json
import runpy
import sys
from dataclasses import replace

import chat_kit
import pytest
import typed_slips

import circuits
from circuits.cli.main import main
from circuits.fitting import own

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("brief_fitting")]


def worked(n):
    return [f"{n} + 2 = {n + 2}", f"{n + 2} * 3 = {3 * n + 6}"]


def labelled(n):
    steps = worked(n) if n % 2 else [worked(n)[0], "?!? 1 + 1 = 5"]
    return {"problem": f"Go from {n}.", "steps": steps, "label": -1 if n % 2 else 1}


def write_data(data):
    for name, numbers in (("train", range(3, 50)), ("test", range(50, 54))):
        records = (
            {"question": f"Take {n}.", "answer": "\n".join([*worked(n), f"#### {3 * n + 6}"])}
            for n in numbers
        )
        (data / "gsm8k").mkdir(parents=True, exist_ok=True)
        (data / "gsm8k" / f"{name}.jsonl").write_text("\n".join(map(json.dumps, records)))
    (data / "processbench").mkdir()
    for name, numbers in (("math", range(100, 180)), ("gsm8k", (200, 201, 203, 204, 206, 207))):
        (data / "processbench" / f"{name}.json").write_text(json.dumps([*map(labelled, numbers)]))


def test_every_part_gives_its_figures(save_model, tmp_path, monkeypatch, capsys):
    write_data(data := tmp_path / "data")
    model, kit = save_model(tmp_path / "model", 0), tmp_path / "kit"
    (tmp_path / "model" / "chat_template.jinja").write_text("<s>{{ messages[0].content }}>")
    monkeypatch.setattr(chat_kit, "INSTRUCTION", "Go.")
    monkeypatch.setattr(own, "_CHAT_TUNING", replace(own._CHAT_TUNING, budgets=(0.2,)))
    monkeypatch.setattr("circuits.model.writer._CHAT_LINE", 6)
    monkeypatch.setattr(chat_kit, "generate_problems", lambda *_: [circuits.Problem("Take 1.")])
    typed = [[circuits.Solution("Take 1.", (s,), labels=(w,))] for s, w in (("1", 0), ("2", 1))]
    monkeypatch.setattr(typed_slips, "typed_solutions", lambda: typed)
    tiny = ["--model", str(model), "--transcoders", "neurons:8"]
    monkeypatch.setattr(sys, "argv", chat_kit.command(data, kit) + tiny)
    with pytest.raises(SystemExit) as stop:
        main()
    assert stop.value.code == 0, capsys.readouterr().err

    def run(name, *more):
        places = ["--data", data, "--kit", kit, "--work", tmp_path / "work"]
        monkeypatch.setattr(sys, "argv", [name, *map(str, (*places, *more)), "--card"])
        runpy.run_module(name, run_name="__main__")
        return json.loads((kit / "card.json").read_text())["test"]

    rivals = ("--rivals", "detector", "transcoder-probe", "linear-probe")
    found = run("prose", "--fit-work", tmp_path / "kit.work", "--slips", 2, *rivals)["prose"]
    rows = [*found["sources"].values(), *found["rivals"]["processbench"].values()]
    assert [row["auroc"]["n"] for row in rows] == [12] * 7
    assert found["detection"]["processbench"]["Z3, odd records"]["f1"]["value"] == 1
    solution = circuits.Solution("Go from 300.", tuple(labelled(300)["steps"]))
    (checked,) = circuits.check([solution], "probe", circuits.load(kit))
    assert [verdict.flagged for verdict in checked.verdicts] == [False, True]
    repair = run("prose_repair", "--problems", 2, "--controls", "resample")["repair"]
    assert [row["gain"]["n"] for row in repair["conditions"].values()] == [2] * 3
