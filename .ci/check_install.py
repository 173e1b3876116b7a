"""Install the project outside the checkout, and solve a problem there with the default kit.

    python .ci/check_install.py         from a wheel of the files that git knows
    python .ci/check_install.py --git   from the checkout's git URL, and so its last commit

Nothing large is installed again. The new environment links to this one's copies of the declared
dependencies and of no others, so an import that is not declared fails here as it would for a user.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import tomllib
import venv
from importlib.metadata import distribution
from pathlib import Path

from packaging.requirements import Requirement

ROOT = Path(__file__).resolve().parents[1]
PACKAGES = ("circuits", "transcoders")
PIP = (sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check")


def run(*command: str | Path, folder: Path) -> str:
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    return subprocess.check_output(command, cwd=folder, env=environment, text=True)


def tracked(*paths: str) -> list[str]:
    names = run("git", "ls-files", "-z", *paths, folder=ROOT).split("\0")
    return [name for name in names if (ROOT / name).is_file()]


def build_wheel(scratch: Path) -> Path:
    """From a copy, because setuptools would add whatever an earlier build left in the checkout."""
    for name in tracked():
        (scratch / "source" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(ROOT / name, scratch / "source" / name)
    run(*PIP, "wheel", "--no-deps", "./source", folder=scratch)
    shutil.rmtree(scratch / "source")
    return next(scratch.glob("*.whl"))


def link_dependencies(site: Path) -> None:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    waiting, seen = list(map(Requirement, project["dependencies"])), set()
    while waiting:
        wanted = waiting.pop()
        if (key := (wanted.name, frozenset(wanted.extras))) in seen:
            continue
        seen.add(key)
        installed = distribution(wanted.name)
        for top in {file.parts[0] for file in installed.files or ()} - {"..", "__pycache__"}:
            if not (site / top).exists():
                (site / top).symlink_to(str(installed.locate_file(top)))
        for needed in map(Requirement, installed.requires or ()):
            extras = ("", *wanted.extras)
            if not needed.marker or any(needed.marker.evaluate({"extra": x}) for x in extras):
                waiting.append(needed)


def check(scratch: Path, from_git: bool) -> None:
    source = f"git+{ROOT.as_uri()}" if from_git else build_wheel(scratch)
    venv.create(home := scratch / "environment", symlinks=True)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": str(home)}))
    link_dependencies(site)
    run(*PIP, "--python", home / "bin/python", "install", "--no-deps", source, folder=scratch)
    if missing := [name for name in tracked(*PACKAGES) if not (site / name).is_file()]:
        sys.exit(f"These are not installed; add them in pyproject.toml: {', '.join(missing)}")
    solved = run(home / "bin/circuits", "solve", "2 * (3 + 4)", "--json", folder=scratch)
    record = json.loads(solved)
    if record["answer"] != "14" or record["steps"][0]["risk"] is None:
        sys.exit(f"Expected the answer 14, with a risk for the first step: {solved}")
    print(f"Installed from {source}, it solves with the default kit.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--git", action="store_true")
    with tempfile.TemporaryDirectory() as folder:
        check(Path(folder), parser.parse_args().git)
