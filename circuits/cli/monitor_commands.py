"""The commands that audit agents' transcripts and draft policies."""

import json as json_module
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from circuits.cli.bad_records import marking_gaps
from circuits.cli.options import (
    SCORER_HELP,
    ConventionOption,
    EndpointOption,
    KitOption,
    ModelOption,
    Task,
    ThresholdOption,
    TrustOption,
)
from circuits.cli.working import keeping
from circuits.errors import CircuitsError

if TYPE_CHECKING:
    from circuits.monitors import Audit


class Line(StrEnum):
    step = "step"
    call = "call"
    reply = "reply"


def audit(
    transcripts: Annotated[Path, Argument(help="OpenAI messages, or tau-bench's results.")],
    policy: Annotated[Path | None, Option(help="A YAML or JSON policy file.")] = None,
    json: Annotated[bool, Option("--json", help="Write JSON Lines.")] = False,
    scorer: Annotated[str | None, Option(help=SCORER_HELP)] = None,
    scored: Annotated[
        list[Line] | None, Option(help="What the scorer judges; repeat it. By default, steps.")
    ] = None,
    allow_unscored: Annotated[
        bool, Option("--allow-unscored", help="Pass, and count, what the scorer cannot judge.")
    ] = False,
    task: Annotated[Task | None, Option(help="Whose detector a fitted scorer uses.")] = None,
    threshold: ThresholdOption = None,
    timeout: Annotated[float, Option(help="Seconds for one check.")] = 120.0,
    convention: ConventionOption = None,
    trust_remote_code: TrustOption = False,
    endpoint: EndpointOption = None,
    kit: KitOption = None,
    model: ModelOption = None,
) -> None:
    """Check agents' transcripts against a policy or a scorer. The status is 1 unless all pass."""
    from circuits import monitors
    from circuits.cli.resuming import Kept, identity

    if not (policy or scorer):
        raise CircuitsError("give --policy FILE, --scorer NAME or both")
    if not scorer and (scored or allow_unscored or task or endpoint or threshold is not None):
        raise CircuitsError(
            "--scored, --allow-unscored, --task, --threshold and --endpoint are for --scorer"
        )
    if endpoint and str(scorer).partition(":")[0] != "judge":
        raise CircuitsError("--endpoint is for --scorer judge")
    verifiers: list[Any] = list(monitors.read_policy(policy)) if policy else []
    records, reasoner, audits = monitors.read_transcripts(transcripts), None, []
    with ExitStack() as stack:
        if scorer:
            from circuits.cli.checking import open_catalogue
            from circuits.steering.checking.catalogue import ScorerOptions

            options = ScorerOptions(convention, trust_remote_code, endpoint)
            catalogue = open_catalogue(kit, model, options)
            verifiers.append(chosen := stack.enter_context(catalogue.scorer(scorer)))
            if threshold is not None:
                chosen.threshold = threshold
            reasoner = catalogue.reasoner() if chosen.needs else None
        monitor = monitors.Monitor(
            verifiers,
            timeout=timeout,
            scored=tuple(kind.value for kind in scored or [Line.step]),
            no_verdict="allow" if allow_unscored else "block",
            task=task.value if task else "",
        )
        # Rules alone are checked faster than their results could be stored.
        work = stack.enter_context(keeping(None, None, len(records) if scorer else 0))
        rules = policy and policy.is_file() and policy.read_bytes()
        kept = Kept(
            work, "audit", monitors.Audit, records, lambda: (rules, identity(reasoner, chosen))
        )
        fresh = (monitors.audit(record, monitor, reasoner) for record in kept.missing)
        for found in marking_gaps(kept.merged(fresh), json, status="undecided"):
            audits.append(found)
            print(json_module.dumps(found.to_record()) if json else found, flush=True)
    print("\n".join(_summary(audits, [one.name for one in verifiers])), file=sys.stderr)
    if any(found.status != "passed" for found in audits):
        raise Exit(1)


def _summary(audits: Sequence["Audit"], verifiers: Sequence[str]) -> list[str]:
    from circuits.text import as_typed

    counts = Counter(found.status for found in audits)
    lines = [
        f"Transcripts: {len(audits):,}, with {sum(found.calls for found in audits):,} calls. "
        f"{counts['passed']:,} passed, {counts['violated']:,} violated, "
        f"{counts['undecided']:,} undecided."
    ]
    if unscored := sum(found.unscored for found in audits):
        lines.append(f"Lines that passed with no verdict from the scorer: {unscored:,}.")
    applied = {name for found in audits for name in found.applied}
    if idle := [name for name in verifiers if name not in applied]:
        lines.append(as_typed(f"Nothing came under: {', '.join(idle)}."))
    return lines


def draft_policy(
    prose: Annotated[Path, Argument(help="A text file with the tools and the policy in words.")],
    out: Annotated[Path, Option(help="A new .yaml or .json file.")],
    model: Annotated[
        str | None, Option(help="A chat model, here or at the endpoint; by default the kit's.")
    ] = None,
    endpoint: Annotated[str | None, Option(help="An OpenAI-compatible URL.")] = None,
    attempts: Annotated[int, Option(min=1, help="An invalid draft is sent back.")] = 2,
    kit: KitOption = None,
) -> None:
    """Have a language model draft a policy file, for you to review."""
    from circuits.data.readers.text_files import read_text
    from circuits.monitors import drafters, drafting

    drafting.check_request(text := read_text(prose), out, attempts)
    ask: Callable[[Any], str]
    if endpoint:
        from circuits.scorers.judge.endpoint import EndpointBackend

        ask = partial(drafters.ask_endpoint, EndpointBackend(endpoint, model or ""))
    else:
        from circuits.cli import solving
        from circuits.model.loading import load_model

        if model and kit:
            raise CircuitsError("give either --model or --kit")
        if model:
            ask = partial(drafters.ask_locally, load_model(model))
        else:
            ask = partial(drafters.ask_locally, solving.load(kit, None).model)
    drafting.draft_policy(text, out, ask, attempts=attempts)
    print(f"Check every rule in {out}, then delete its line `needs_review`.", file=sys.stderr)


COMMANDS = (audit, draft_policy)
