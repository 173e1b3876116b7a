from .auditing import Audit
from .auditing import audit
from .calls import Call
from .drafting import draft_policy
from .episodes import AgentOptions
from .episodes import Assignment
from .episodes import Episode
from .monitor import Monitor
from .patterns import matches
from .policy import read_policy
from .episodes import pass_hat_k
from .rules import Finding
from .rules import Rule
from .rules import Situation
from .transcripts import read_transcripts
from .agent import Agent

__all__ = ['Agent', 'AgentOptions', 'Assignment', 'Audit', 'Call', 'Episode', 'Finding', 'Monitor', 'Rule', 'Situation', 'audit', 'draft_policy', 'matches', 'pass_hat_k', 'read_policy', 'read_transcripts']
