"""Problems, prompts, step labels, answers, and readers of users' files."""
