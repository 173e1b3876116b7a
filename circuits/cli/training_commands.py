"""The command that exports traces as data sets."""

COMMANDS = ()
