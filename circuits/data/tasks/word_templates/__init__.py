"""The templates of the word problems, by split.

No template is in two splits, so a score on the test split is a score on unseen wording.
"""

from circuits.data.tasks.word_templates.held_out import TEST, VALIDATION
from circuits.data.tasks.word_templates.template import Template
from circuits.data.tasks.word_templates.train import TRAIN

TEMPLATES = {"train": TRAIN, "validation": VALIDATION, "test": TEST}

__all__ = ["TEMPLATES", "Template"]
