"""`circuits advantage`."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from tqdm import tqdm

from circuits.errors import CircuitsError
from circuits.importance.measuring import advantage, check_reward
from circuits.importance.summary import summary_tables
from circuits.importance.trajectory import Importance
from circuits.rollouts.values import Reward, RolloutOptions
from circuits.solution import Solution

if TYPE_CHECKING:
    from circuits.reasoner import Reasoner


def check(solutions: Sequence[Solution], reward: Reward | None, work: Path | None) -> None:
    """All that can be refused before the model is loaded."""
    check_reward(solutions, reward)
    if work:
        try:
            work.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise CircuitsError(f"cannot use {work} as a folder: {error.strerror}") from error


def report(
    solutions: Sequence[Solution],
    options: RolloutOptions,
    reasoner: "Reasoner",
    reward: Reward | None,
    *,
    work: Path | None,
    as_json: bool,
    html: Path | None,
) -> None:
    """If the run stops early, the page has the solutions that were finished."""
    results: list[Importance] = []
    try:
        with tqdm(total=len(solutions), unit="solution", delay=2, disable=None) as bar:
            for result in advantage(solutions, options, reasoner, reward=reward, work=work):
                with bar.external_write_mode():
                    print(json.dumps(result.to_record()) if as_json else f"{result}\n", flush=True)
                results.append(result)
                bar.update()
    finally:
        tables = summary_tables(results)
        if html and results:
            from circuits.viewing.values import save_values_page

            save_values_page(results, tables, html)
    print("\n\n".join(f"{table.title}\n\n{table.markdown()}" for table in tables), file=sys.stderr)
