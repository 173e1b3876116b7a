"""Find a scorer by name, and score solutions that are already written."""
