"""Spend more tokens on a problem, where a step scorer says that they are needed."""
