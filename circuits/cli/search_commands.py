"""The commands that spend more tokens on a problem: searching, and labelling by rollouts."""

COMMANDS = ()
