"""What the machine can do to a long command: kill it, fill its disk, or refuse it memory."""

import errno
import json
import multiprocessing
import os
import random
import re
import signal
import sys
import zlib
from pathlib import Path

import pytest
import torch

import circuits
from circuits.cli.main import main
from circuits.fitting import own
from circuits.model.cache import Cache
from circuits.scorers.prm import trainer
from circuits.store import Store

pytestmark = pytest.mark.slow
KIT = "--kit {kit} "
COMMANDS = {
    "solve": KIT + "--problems {problems} --batch 2 --json --work work",
    "search": KIT + "--problems {problems} --samples 2 --batch 2 --json --work work",
    "rollouts": KIT + "--problems {problems} --rollouts 2 --out out",
    "advantage": KIT + "{traces} --rollouts 2 --json --work work",
    "faithfulness": KIT + "--problems {problems} --rollouts 1 --json --work work",
    "check": KIT + "{traces} --scorer graph --json --work work",
    "train-prm": "{labelled} --backbone {model} --epochs 2 --out out",
    "fit": "--problems {labelled} --model {model} --labels {labels}:wrong --features 32 --out out",
}


@pytest.fixture(scope="module")
def files(model, kit_folder, labelled, tmp_path_factory):
    folder = tmp_path_factory.mktemp("faults")
    rows = [{"problem": s.problem, "answer": s.reference} for s in labelled[:4]]
    (folder / "problems").write_text("\n".join(map(json.dumps, rows)))
    circuits.write_solutions(labelled[:4], folder / "traces")
    rows = [
        {"problem": f"Twice {n}?", "answer": 2 * n, "steps": [f"2 * {n}"], "label": -(n % 2)}
        for n in range(40)
    ]
    (folder / "labelled").write_text("\n".join(map(json.dumps, rows)))
    (folder / "labels").write_text("def wrong(p, _): return int(p.answer) < 40")
    named = {path.name: path for path in folder.iterdir()}
    return named | {"kit": kit_folder, "model": model.checkpoint.name}


@pytest.fixture
def command(files, monkeypatch, capsys):
    def run(name, folder):
        folder.mkdir(exist_ok=True)
        monkeypatch.chdir(folder)
        monkeypatch.setattr(
            sys, "argv", ["circuits", name, *COMMANDS[name].format(**files).split()]
        )
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        return stop.value.code, re.sub(r'(?<=seconds": )[-\d.e]+', "0", out), err

    monkeypatch.setattr(own, "_UPDATES", 5)
    monkeypatch.setattr(trainer, "_SAVE_SECONDS", 0)
    return run


def on_write(monkeypatch, fault):
    """`fault` is given the number of each stored file, when it is written but not yet in place."""
    replace, count = Path.replace, []

    def replacing(path, target):
        count.append(None)
        fault(len(count))
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", replacing)
    return count


def result(name, out, folder):
    """Its words, and its numbers, which a batch of other problems may round otherwise."""
    if name == "fit":
        reasoner = circuits.load(folder / "out")
        out = repr((reasoner.kit.tasks["own"].strengths, reasoner.solve("Twice 3?").tokens))
    elif name == "train-prm":
        out = str(zlib.crc32((folder / "out/model.safetensors").read_bytes()))
    elif name == "rollouts":
        out = (folder / "out").read_text()
    decimal = r"-?\d+\.\d+(?:e-?\d+)?"
    assert out
    return re.sub(decimal, "", out), list(map(float, re.findall(decimal, out)))


@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_that_is_killed_at_random_resumes_to_the_same_result(
    name, command, tmp_path, monkeypatch, brief_fitting
):
    def doomed(moment):
        torch.set_num_threads(1)
        on_write(monkeypatch, lambda n: n == moment and os.kill(os.getpid(), signal.SIGKILL))
        command(name, tmp_path / "killed")

    with monkeypatch.context() as patch:
        writes = on_write(patch, lambda _: None)
        status, whole, message = command(name, tmp_path / "whole")
    assert status == 0, message
    chance = random.Random(name)
    for _ in range(2):
        moment = chance.randint(2, max(2, len(writes) // 2))
        process = multiprocessing.get_context("fork").Process(target=doomed, args=(moment,))
        process.start()
        process.join(120)
        assert process.exitcode == -signal.SIGKILL
    with monkeypatch.context() as patch:
        later = on_write(patch, lambda _: None)
        status, resumed, message = command(name, tmp_path / "killed")
    assert status == 0 and len(later) < len(writes), message
    words, numbers = result(name, whole, tmp_path / "whole")
    assert result(name, resumed, tmp_path / "killed") == (words, pytest.approx(numbers, abs=0.02))


@pytest.mark.parametrize("name", COMMANDS)
def test_a_full_disk_says_what_to_do_and_leaves_no_part_of_a_file(
    name, command, tmp_path, monkeypatch
):
    def fill(number):
        if number > 1:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    on_write(monkeypatch, fill)
    status, _, message = command(name, tmp_path)
    assert status == 2 and "Free some space" in message
    assert not list(tmp_path.rglob(".*.partial")) and not (tmp_path / "out").exists()


@pytest.mark.parametrize("name", [name for name in COMMANDS if "--work" in COMMANDS[name]])
def test_finished_results_are_kept_with_no_flag_until_the_command_ends(
    name, command, tmp_path, monkeypatch, unfinished_work
):
    def fail(number):
        if number > 2:
            raise OSError(errno.EIO, "failed")

    monkeypatch.setitem(COMMANDS, name, COMMANDS[name].replace("--work work", ""))
    with monkeypatch.context() as patch:
        writes = on_write(patch, fail)
        status, _, message = command(name, tmp_path)
    assert status == 2 and "The same command resumes" in message
    kept = {path.name for path in unfinished_work.rglob("*.json")}
    with monkeypatch.context() as patch:
        patch.setitem(COMMANDS, name, COMMANDS[name].replace("--batch 2", "--batch 3"))
        replace, writes = Path.replace, []
        patch.setattr(Path, "replace", lambda x, to: writes.append(to.name) or replace(x, to))
        status, out, _ = command(name, tmp_path)
    assert (status, len(out.splitlines()), len(kept)) == (0, 4, 2)
    assert writes and not kept & set(writes)
    assert not list(unfinished_work.iterdir()) and not list(tmp_path.iterdir())


def test_running_out_of_memory_says_what_to_do(command, tmp_path, monkeypatch):
    monkeypatch.setattr(Cache, "forward", lambda *_, **__: torch.empty(2**56))
    status, _, message = command("solve", tmp_path)
    assert status == 2 and "out of memory. Lower --batch" in message


@pytest.mark.parametrize("name", COMMANDS)
def test_a_second_run_in_one_folder_is_refused(name, command, tmp_path):
    work = {"rollouts": "out.work", "fit": "out.work", "train-prm": "out.partial"}.get(name, "work")
    with Store(tmp_path / work).locked():
        status, _, message = command(name, tmp_path)
    assert status == 2 and "another run" in message


@pytest.mark.parametrize(
    ("name", "options", "work"),
    [("train-probe", "{labelled} --out out", "out.partial"), ("compare", "--work work", "work")],
)
def test_nor_can_two_probes_or_comparisons_share_one(
    name, options, work, command, tmp_path, monkeypatch
):
    monkeypatch.setitem(COMMANDS, name, KIT + options)
    with Store(tmp_path / work).locked():
        status, _, message = command(name, tmp_path)
    assert status == 2 and "another run" in message


def test_training_a_probe_removes_its_own_cache_and_no_other(command, tmp_path, monkeypatch):
    monkeypatch.setitem(COMMANDS, "train-probe", KIT + "{labelled} --kind length --out out")
    for name in ("cache", "cache-0123"):
        Store(tmp_path / "old" / "out.partial" / name).put("a", {})
    assert [command("train-probe", tmp_path / run)[0] for run in ("old", "new")] == [0, 0]
    assert len(list(tmp_path.glob("old/out.partial/cache*/*"))) == 2
    assert [path.name for path in (tmp_path / "new").iterdir()] == ["out"]
