from .agent import Agent
from .auditing import Audit, audit
from .calls import Call
from .drafting import draft_policy
from .episodes import AgentOptions, Assignment, Episode, pass_hat_k
from .monitor import Monitor
from .patterns import matches
from .policy import read_policy
from .rules import Finding, Rule, Situation
from .transcripts import read_transcripts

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
