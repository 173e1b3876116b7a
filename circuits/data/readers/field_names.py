"""The names under which files keep each part of a record, the likeliest first."""

import re

QUESTIONS = (
    *("problem", "question", "query", "problem_text", "question_text", "problem_statement"),
    *("original_expression", "question.problem", "question.stem", "doc.problem", "doc.question"),
    *("input", "prompt", "doc.input"),
)
CONVERSATIONS = ("messages", "conversations", "conversation")
PROBLEMS = (*QUESTIONS, "instruction", *CONVERSATIONS)
"""A record has one of these."""
SETTINGS = (
    *("instruction", "context", "passage", "paragraph", "story", "premise", "premises", "table"),
    "body",
)
"""They stand above the question, in this order."""
SYSTEMS = ("system", "system_prompt", "system_message")
OPTIONS = ("choices", "options", "answer_choices", "question.choices", "doc.choices")
OPTION_COLUMN = re.compile(r"(?:option|choice|op|answer)?[ _-]?[a-j]|(?:option|choice)[ _-]?\d")

STEPS = ("steps", "step_expressions", "step_level", "label.steps")
OUTPUTS = ("response", "completion", "output", "completions", "responses", "outputs")
WORKINGS = ("solution", "solutions", "rationale", "reasoning", "explanation", "cot", "doc.solution")
"""A model's if they stand alone. Beside a model's output, `solution` is the reference."""
TEXTS = ("text", "step_content", "content", *OUTPUTS[:3], "solution", "step")
"""Under which an object, such as a step or a sample, keeps its text."""

REFERENCES = (
    *("target", "reference", "ground_truth", "gt", "gold", "gold_answer", "gt_answer"),
    *("ground_truth_answer", "reference_answer", "expected_answer", "correct_answer"),
    *("true_answer", "answer_key", "correct_value", "question.ground_truth_answer"),
    *("reward_model.ground_truth", "golden_answer", "standard_answer", "target_answer"),
    "gts",
)
ANSWERS = ("answer", "final_answer", "doc.answer")
"""A model's, beside one of `REFERENCES`."""
CHOSEN = ("answer_index", "answer_idx", "correct_option", "cop", "correct", "label")
"""The right option, in a file that has options and no other answer."""

LABELS = ("wrong", "labels", "step_labels", "mistake_index", "label")
FLAGS = ("final_answer_correct", "is_correct", "correct")
IDS = ("expression_id", "id", "doc_id")

_WRITTEN = r"responses?|resps|completions?|outputs?|generations?|repl(?:y|ies)|attempts?|samples?"
_WORKED = r"solutions?|cot|rationale|reasoning"
_TRUSTED = r"reference|ref|gold(?:en)?|gt|truth|true|correct|expected|target|canonical|official"
_MADE = r"model|generated|pred(?:icted|ictions?|s)?|llm|assistant|student|extracted"


def _word(pattern: str) -> str:
    return rf"(?=(?:.*[\W_])?(?:{pattern})(?:[\W_\d]|$))"


REFERENCE_WORKING = re.compile(_word(_TRUSTED) + _word(f"{_WORKED}|{_WRITTEN}"))
MODELS = re.compile(
    f"{_word(f'{_WRITTEN}|{_MADE}')}|(?:model|generated)(?:{_WRITTEN}|{_WORKED}|text|answer)"
)
OUTPUT = re.compile(r"(?!(?:n|num|max|is|has)[\W_]).+[\W_](?:response|completion|output|reply)$")
MODELS_ANSWER = re.compile(rf"pred(?:icted|ictions?|s)?$|{_word(_MADE)}{_word('answers?')}")
NO_SOLUTION = re.compile(
    _word(
        "prompts?|question|problem|instruction|system|template|feedback|critique|judge?ment|judge"
        "|comments?|notes?|hints?|error|equation|formula|meta(?:data)?|info|doc|arguments|config"
    )
)
