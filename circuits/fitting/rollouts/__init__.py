"""Sample completions from every prefix of a solution, to estimate its value and label its steps."""
