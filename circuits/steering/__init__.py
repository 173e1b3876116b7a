"""The kit at work: the repair loop, search, checking written solutions, and the Reasoner."""
