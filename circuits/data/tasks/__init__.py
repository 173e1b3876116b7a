"""The built-in tasks: their problems, prompts and step labels."""
