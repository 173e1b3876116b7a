"""Train a PRM from labelled solutions, and save it in TRL's convention."""

import shutil
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError

from circuits.errors import CircuitsError, each, expect
from circuits.hashing import digest
from circuits.model import pretrained
from circuits.model.encoding import Encoder
from circuits.model.hardware import choose_device, choose_dtype
from circuits.scorers.prm.classifier import Classifier
from circuits.scorers.prm.conventions import SEPARATOR, write_card
from circuits.scorers.prm.examples import (
    PROBLEM_END,
    Example,
    check_labels,
    make_examples,
    need_both_classes,
    step_labels,
    targets,
)
from circuits.scorers.prm.trainer import PRMOptions, Progress, Trainer
from circuits.solution import Solution
from circuits.statistics import auroc
from circuits.store import Store

__all__ = ["PRMOptions", "train_prm"]


def train_prm(
    solutions: Sequence[Solution],
    out: str | Path,
    options: PRMOptions = PRMOptions(),
    validation: Sequence[Solution] = (),
    *,
    device: str = "auto",
    dtype: str = "auto",
) -> dict[str, Any]:
    """Saves the PRM in the new folder `out`, and returns its card.

    With `validation`, the epoch with the best AUROC on it is kept. Unfinished work is in
    `out` + `.partial`, and the same call goes on from there.
    """
    solutions, validation = (each(own, Solution, "solutions") for own in (solutions, validation))
    expect(options, PRMOptions, "options")
    out = Path(out).resolve()
    _refuse_to_overwrite(out)
    check_labels(solutions, "training", options.outcome)
    if validation:
        check_labels(validation, "validation", options.outcome)
    place, folder = choose_device(device), pretrained.locate(options.backbone)
    with torch.inference_mode(False), torch.enable_grad():
        number_type = choose_dtype(dtype, place)
        classifier = Classifier(folder, options.layers, options.depth, place, number_type)
        encoder = Encoder(pretrained.load_part("AutoTokenizer", folder))
        context = pretrained.context_length(classifier.module)
        taught, held_out = (
            _examples(s, encoder, context, options.outcome) for s in (solutions, validation)
        )
        settings = asdict(options) | {
            "backbone": pretrained.fingerprint(dict(classifier.module.base_model.state_dict())),
            "data": digest(taught, held_out),
        }
        with _working(out, settings) as work:
            progress = Trainer(classifier, taught, held_out, options, work).run()
            card = _card(options, progress) | {
                "training": _describe(solutions, taught, options.outcome),
                "validation": _validation(validation, held_out, taught, progress, options.outcome),
            }
            _publish(classifier, encoder, card, work / "finished", out)
    shutil.rmtree(work, ignore_errors=True)
    return card


def _refuse_to_overwrite(out: Path) -> None:
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise CircuitsError(f"{out} exists already: name a new folder")


def _examples(
    solutions: Sequence[Solution], encoder: Encoder, context: int, outcome: bool
) -> list[Example]:
    examples = make_examples(solutions, encoder, context, outcome)
    if solutions:
        need_both_classes(step_labels(examples), f"steps that fit in {context:,} tokens")
    return examples


@contextmanager
def _working(out: Path, settings: Mapping[str, Any]) -> Iterator[Path]:
    """The folder of unfinished work, locked. Work done under other settings is refused."""
    work = out.with_name(f"{out.name}.partial")
    with Store(work).locked() as store:
        names = [entry.name for entry in work.iterdir() if not entry.name.startswith(".")]
        if names and "settings.json" not in names:
            raise CircuitsError(f"{work} is needed for unfinished work, and holds other files")
        yield store.claim("", settings, "prm settings")


def _card(options: PRMOptions, progress: Progress) -> dict[str, Any]:
    return {
        "convention": "trl",
        "problem_end": PROBLEM_END,
        "step_separator": SEPARATOR,
        "options": asdict(options),
        "epochs": progress.epochs,
        "kept_epoch": progress.kept_epoch,
    }


def _describe(
    solutions: Sequence[Solution], examples: Sequence[Example], outcome: bool
) -> dict[str, Any]:
    labelled, wrong = [s for s in solutions if targets(s, outcome)], step_labels(examples)
    sources = ("outcome" if outcome else s.labelled_by or "unknown" for s in labelled)
    return {
        "labelled_by": dict(Counter(sources)),
        "solutions": len(examples),
        "tokens": sum(len(example.tokens) for example in examples),
        "steps": len(wrong),
        "wrong_steps": sum(wrong),
        "steps_beyond_context": sum(len(targets(s, outcome)) for s in labelled) - len(wrong),
    }


def _validation(
    solutions: Sequence[Solution],
    examples: Sequence[Example],
    training: Sequence[Example],
    progress: Progress,
    outcome: bool,
) -> dict[str, Any] | None:
    if not examples:
        return None
    problems = [example.problem for example in examples for _ in example.wrong]
    return _describe(solutions, examples, outcome) | {
        "problems_also_in_training": len(set(problems) & {e.problem for e in training}),
        "auroc": asdict(auroc(progress.kept_log_odds, step_labels(examples), problems)),
    }


def _publish(
    classifier: Classifier, encoder: Encoder, card: Mapping[str, Any], draft: Path, out: Path
) -> None:
    """The folder appears whole or not at all."""
    try:
        with pretrained.quietly():
            classifier.module.save_pretrained(draft)
            encoder.tokenizer.save_pretrained(draft)
        write_card(draft, card)
        _refuse_to_overwrite(out)
        if out.exists():
            out.rmdir()
        draft.rename(out)
    except (OSError, SafetensorError) as error:
        raise CircuitsError(f"cannot write {out}: {error}") from error
