"""The verifiers that watch an agent, and how they are run."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from typing import Literal, get_args

from circuits.errors import CircuitsError
from circuits.monitors.calls import Call
from circuits.monitors.checks import TIMEOUT, Check, Queue, check_timeout
from circuits.monitors.rules import Finding, Kind, Rule, Situation, checked_list
from circuits.scorers.judge.scorer import Judge
from circuits.scorers.scorer import Evidence, Signal, StepScorer, score_steps

_UNFITTED = "it was not fitted on an agent's steps: give the monitor a task to use it anyway"


@dataclass(frozen=True)
class Monitor:
    verifiers: Iterable[Rule | StepScorer]
    """If several object, the agent is told of the first."""
    _: KW_ONLY
    timeout: float = TIMEOUT
    """Seconds for one verifier on one line."""
    lookahead: int = 2
    """How many lines are written past a step before its verdict is waited for."""
    retries: int = 2
    """The most in a row. One more rejection ends the episode."""
    episode_retries: int = 6
    scored: tuple[Kind, ...] = ("step",)
    """The kinds of line that scorers judge. A rule names its own."""
    no_verdict: Literal["block", "allow"] = "block"
    """What becomes of a line that a scorer cannot judge. One that is allowed is recorded."""
    task: str = ""
    """For scorers that were fitted on the kit's tasks: whose detector or calibration to use."""
    _queue: Queue = field(default_factory=Queue, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "verifiers", checked_list(self.verifiers, (Rule, StepScorer)))
        check_timeout(self.timeout)
        if min(self.lookahead, self.retries, self.episode_retries) < 0:
            raise CircuitsError("the lookahead and the caps on retries cannot be negative")
        scored = (self.scored,) if isinstance(self.scored, str) else tuple(self.scored)
        if not scored or not all(kind in get_args(Kind) for kind in scored):
            raise CircuitsError(f"scored is {self.scored!r}: choose from step, call and reply")
        object.__setattr__(self, "scored", scored)
        if self.no_verdict not in ("block", "allow"):
            raise CircuitsError(f"no_verdict is {self.no_verdict!r}: choose block or allow")


def needs_of(monitor: Monitor | None) -> frozenset[str]:
    verifiers = monitor.verifiers if monitor else ()
    return frozenset[str]().union(*(v.needs for v in verifiers if isinstance(v, StepScorer)))


def examine_judges(monitor: Monitor) -> None:
    """A judge that passes false steps would pass any agent."""
    for verifier in monitor.verifiers:
        if isinstance(verifier, Judge):
            verifier.examine()


def name_of(verifier: Rule | StepScorer) -> str:
    return getattr(verifier, "name", type(verifier).__name__)


def scorers_of(monitor: Monitor | None) -> list[str]:
    verifiers = monitor.verifiers if monitor else ()
    return [name_of(one) for one in verifiers if isinstance(one, StepScorer)]


def has_rule(monitor: Monitor, kind: Kind, call: Call | None) -> bool:
    return any(isinstance(one, Rule) and one.applies(kind, call) for one in monitor.verifiers)


@dataclass(frozen=True)
class Watch:
    """The checks of one line, in the monitor's order."""

    checks: Sequence[tuple[Check, bool]] = ()
    """Each with whether it may go undecided."""
    fault: Finding | None = None
    """What kept them from starting."""

    def decided(self, wait: float = 0.0) -> bool:
        """All have passed, or all before the first that objects."""
        for check, lenient in self.checks:
            if not check.done(wait):
                return False
            if _blocks(check.finding(), lenient):
                break
        return True

    def outcome(self) -> tuple[Finding | None, tuple[Finding, ...]]:
        """What blocks the line, and the lack of a verdict that was allowed. It waits for them."""
        allowed = []
        for check, lenient in self.checks:
            if _blocks(finding := check.finding(), lenient):
                return finding, ()
            allowed += [finding] if finding else []
        return self.fault, tuple(allowed)

    def findings(self) -> tuple[list[Finding], list[Finding]]:
        """As `outcome`, but it waits for every check, and gives all that would block the line."""
        found = [(check.finding(), lenient) for check, lenient in self.checks]
        blocking = [one for one, lenient in found if one and _blocks(one, lenient)]
        return blocking, [one for one, lenient in found if one and not _blocks(one, lenient)]

    def judged(self) -> set[str]:
        """Those that gave a verdict, up to the first check that blocks the line."""
        names = set()
        for check, lenient in self.checks:
            if (finding := check.finding()) is None or finding.status == "violated":
                names.add(check.name)
            if _blocks(finding, lenient):
                break
        return names

    def abandon(self) -> None:
        for check, _ in self.checks:
            check.abandon()


def _blocks(finding: Finding | None, lenient: bool) -> bool:
    return finding is not None and not (lenient and finding.status == "undecided")


def watch(
    monitor: Monitor,
    kind: Kind,
    situation: Situation,
    lines: tuple[str, ...],
    signals: Mapping[str, Signal],
) -> Watch:
    """Starts the checks. Scorers are shown `lines`, which has the calls and their results too."""
    unfamiliar = "" if monitor.task else _UNFITTED
    evidence = Evidence(situation.request, lines, monitor.task, signals, unfamiliar)
    checks = []
    for one in monitor.verifiers:
        if isinstance(one, StepScorer) and kind in monitor.scored:
            score = partial(_score, one, evidence)
            check = Check(name_of(one), score, monitor.timeout, monitor._queue)
            checks.append((check, monitor.no_verdict == "allow"))
        elif isinstance(one, Rule) and one.applies(kind, situation.call):
            checks.append((Check(one.name, partial(one.check, situation), monitor.timeout), False))
    return Watch(checks)


def wind_down(monitor: Monitor) -> None:
    """A scorer may be at work on a discarded step, and the caller may want it back."""
    monitor._queue.drain()


def _score(scorer: StepScorer, evidence: Evidence) -> Finding | None:
    name = name_of(scorer)
    if scorer.needs - evidence.signals.keys():
        return Finding(name, "undecided", detail="the line lies beyond the model's context")
    (verdict,) = score_steps(scorer, [evidence])
    if verdict.risk is None:
        detail = verdict.note.removeprefix("failed: ") or "it gave no verdict"
        return Finding(name, "failed" if verdict.failed else "undecided", detail=detail)
    if not verdict.flagged:
        return None
    feedback = verdict.note or "This step looks wrong."
    return Finding(name, "violated", feedback, f"risk {verdict.risk:.2f}; {feedback}")
