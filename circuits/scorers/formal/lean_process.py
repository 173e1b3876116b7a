"""One warm Lean process, which checks a line of Lean at a time."""

import os
import shutil
import tempfile
from pathlib import Path

from circuits.errors import CircuitsError
from circuits.line_process import LineProcess

INSTALL = "conda install -c conda-forge lean4"
_START_LIMIT = 120.0

# Every line is checked in the same fresh environment. Any message rejects it, so the warning
# about an unfinished proof does too. The loop ends with its input, and so with its parent.
_DRIVER = """
import Lean
open Lean

unsafe def main : IO Unit := do
  initSearchPath (← getBuildDir)
  enableInitializersExecution
  let env ← importModules #[{ module := `Init }] {} (loadExts := true)
  let options := (({} : Options).setBool `Elab.async false).setBool `linter.all false
    |>.setBool `linter.unusedVariables false
  let input ← IO.getStdin
  let output ← IO.getStdout
  output.putStrLn "ready"
  output.flush
  repeat
    let line ← input.getLine
    if line.isEmpty then break
    let (_, messages) ← Elab.process line env options
    output.putStrLn (if messages.toList.isEmpty then "accepted" else "rejected")
    output.flush
"""


class Interrupted(Exception):
    """Lean ran out of time or died. The next line starts it again."""


def find_lean(executable: str | Path | None = None) -> str:
    """The one given, or the one that the variable `LEAN` names, or `lean` on PATH."""
    if executable is not None:
        found = shutil.which(executable)
    else:
        found = shutil.which(os.environ.get("LEAN") or "lean") or shutil.which("lean")
    if found is None:
        where = f"at {executable}" if executable else "on PATH"
        raise CircuitsError(f"Lean 4 was not found {where}. Install it with: {INSTALL}")
    return found


class LeanProcess(LineProcess):
    def __init__(self, executable: str) -> None:
        """Starts Lean, and waits until it has loaded its library."""
        with tempfile.TemporaryDirectory() as folder:
            driver = Path(folder, "Driver.lean")
            driver.write_text(_DRIVER, encoding="utf-8")
            super().__init__([executable, "--threads=1", "--run", str(driver)])
            greeting = self.reply(_START_LIMIT)
        if greeting != "ready":
            self.close()
            raise CircuitsError(
                f"{executable} did not start as Lean 4 ({greeting or 'it said nothing'}). "
                f"Install a recent one with: {INSTALL}"
            )

    def accepts(self, line: str, seconds: float) -> bool:
        reply = self.ask(line, seconds)
        if reply not in ("accepted", "rejected"):
            self.close()
            raise Interrupted("Lean ran out of time" if reply is None else "Lean crashed")
        return reply == "accepted"
