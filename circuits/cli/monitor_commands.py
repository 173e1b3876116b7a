"""The commands that audit agents' transcripts and draft policies."""

import json as json_module
import sys
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from circuits.cli.bad_records import marking_gaps
from circuits.cli.options import DeviceOption, DtypeOption, KitOption, NumberType
from circuits.errors import CircuitsError


def audit(
    transcripts: Annotated[Path, Argument(help="OpenAI messages, as JSON or JSON Lines.")],
    policy: Annotated[Path, Option(help="A YAML or JSON policy file.")],
    json: Annotated[bool, Option("--json", help="Write JSON Lines.")] = False,
) -> None:
    """Check recorded tool calls against a policy. The status is 1 unless all pass."""
    from circuits import monitors
    from circuits.viewing.text import as_typed

    rules, audits = monitors.read_policy(policy), []
    for transcript in marking_gaps(monitors.read_transcripts(transcripts), json, status="unread"):
        audits.append(found := monitors.audit(transcript, rules))
        print(json_module.dumps(found.to_record()) if json else found)
    counts = Counter(found.status for found in audits)
    print(
        f"Transcripts: {len(audits):,}, with {sum(found.calls for found in audits):,} calls. "
        f"{counts['passed']:,} passed, {counts['violated']:,} violated the policy, "
        f"{counts['undecided']:,} undecided.",
        file=sys.stderr,
    )
    applied = {name for found in audits for name in found.applied}
    if idle := [rule.name for rule in rules if rule.name not in applied]:
        print(as_typed(f"No call came under: {', '.join(idle)}."), file=sys.stderr)
    if counts["passed"] < len(audits):
        raise Exit(1)


def draft_policy(
    prose: Annotated[Path, Argument(help="A text file with the tools and the policy in words.")],
    out: Annotated[Path, Option(help="A new .yaml or .json file.")],
    model: Annotated[
        str | None, Option(help="A chat model, here or at the endpoint; by default the kit's.")
    ] = None,
    endpoint: Annotated[str | None, Option(help="An OpenAI-compatible URL.")] = None,
    attempts: Annotated[int, Option(min=1, help="An invalid draft is sent back.")] = 2,
    kit: KitOption = None,
    device: DeviceOption = "auto",
    dtype: DtypeOption = NumberType.auto,
) -> None:
    """Have a language model draft a policy file, for you to review."""
    from circuits.monitors import drafters, drafting
    from circuits.tasks.text_files import read_text

    drafting.check_request(text := read_text(prose), out, attempts)
    ask: Callable[[Any], str]
    if endpoint:
        ask = drafters.EndpointDrafter(endpoint, model or "")
    else:
        from circuits.cli import solving
        from circuits.model.loading import load_model

        if model and kit:
            raise CircuitsError("give either --model or --kit")
        if model:
            ask = partial(drafters.ask_locally, load_model(model, None, device, dtype))
        else:
            ask = partial(drafters.ask_locally, solving.load(kit, None, device, dtype).model)
    drafting.draft_policy(text, out, ask, attempts=attempts)
    print(f"Check every rule in {out}, then delete its line `needs_review`.", file=sys.stderr)


COMMANDS = (audit, draft_policy)
