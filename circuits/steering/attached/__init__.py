"""The kit at work on a model that the user runs."""
