"""Install the project outside the checkout, and solve a problem there with the default kit.

    python .ci/check_install.py         from a wheel of the files that git knows
    python .ci/check_install.py --git   from the checkout's git URL, and so its last commit

The new environment has what pip resolves today from the declared ranges, with only torch held at
this environment's version. Where that is the version installed here it is linked, not installed
again. Nothing else is linked, so an import that is not declared fails as it would for a user.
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
from importlib.metadata import Distribution, distribution, version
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


def declared() -> list[str]:
    return tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["dependencies"]


def newer_than_installed(scratch: Path) -> list[str]:
    """An eager upgrade picks what a first install would, and downloads only what differs."""
    options = ("--dry-run", "--upgrade", "--upgrade-strategy=eager", "--report=-")
    report = run(
        *PIP, "install", *options, *declared(), f"torch=={version('torch')}", folder=scratch
    )
    return ["{name}=={version}".format(**one["metadata"]) for one in json.loads(report)["install"]]


def link(source: Path, target: Path) -> None:
    """A folder that is there already is a namespace, which several packages share."""
    if not target.exists():
        target.symlink_to(source)
    elif target.is_dir() and not target.is_symlink():
        for child in source.iterdir():
            link(child, target / child.name)


def link_dependencies(site: Path) -> None:
    waiting, seen = list(map(Requirement, declared())), set()
    while waiting:
        wanted = waiting.pop()
        if (key := (wanted.name, frozenset(wanted.extras))) in seen:
            continue
        seen.add(key)
        installed = next(iter(Distribution.discover(name=wanted.name, path=[str(site)])), None)
        if installed is None:
            installed = distribution(wanted.name)
            for top in {file.parts[0] for file in installed.files or ()} - {"..", "__pycache__"}:
                link(Path(str(installed.locate_file(top))), site / top)
        for needed in map(Requirement, installed.requires or ()):
            extras = ("", *wanted.extras)
            if not needed.marker or any(needed.marker.evaluate({"extra": x}) for x in extras):
                waiting.append(needed)


def check(scratch: Path, from_git: bool) -> None:
    source = f"git+{ROOT.as_uri()}" if from_git else build_wheel(scratch)
    venv.create(home := scratch / "environment", symlinks=True)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": str(home)}))
    newer = newer_than_installed(scratch)
    print(f"Resolved afresh, these differ from this environment: {', '.join(newer) or 'none'}")
    install = (*PIP, "--python", home / "bin/python", "install", "--no-deps", "--no-compile")
    run(
        *install, source, *newer, folder=scratch
    )  # before the links, so it cannot write through one
    link_dependencies(site)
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
