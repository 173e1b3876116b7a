"""The tasks' names, apart from their parsers, which detection and repair may not import."""

TASKS = ("arithmetic", "boolean", "word")
OWN = "own"
"""The one task of a kit that was made for other problems. The model gets them as they are."""
