"""Check an agent's steps and tool calls against a policy, as it runs or from its transcript.

Only `Agent` needs torch, and it is imported when it is first used.
"""

from typing import TYPE_CHECKING

from circuits.monitors.auditing import Audit, audit
from circuits.monitors.calls import Call
from circuits.monitors.drafting import draft_policy
from circuits.monitors.episodes import AgentOptions, Assignment, Episode
from circuits.monitors.monitor import Monitor
from circuits.monitors.patterns import matches
from circuits.monitors.policy import read_policy
from circuits.monitors.reliability import pass_hat_k
from circuits.monitors.rules import Finding, Rule, Situation
from circuits.monitors.transcripts import read_transcripts

if TYPE_CHECKING:
    from circuits.monitors.agent import Agent

__all__ = [
    "Agent",
    "AgentOptions",
    "Assignment",
    "Audit",
    "Call",
    "Episode",
    "Finding",
    "Monitor",
    "Rule",
    "Situation",
    "audit",
    "draft_policy",
    "matches",
    "pass_hat_k",
    "read_policy",
    "read_transcripts",
]


def __getattr__(name: str) -> object:
    if name != "Agent":
        raise AttributeError(f"module 'circuits.monitors' has no attribute {name!r}")
    from circuits.monitors.agent import Agent

    return Agent
