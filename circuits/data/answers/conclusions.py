"""Read the answer of a whole solution, as a person would.

The last explicit declaration counts. With none, a finished closing sentence may state the answer.
Text that breaks off, or that loops, has no answer: it is never just the last number seen.
"""

import re
from collections.abc import Sequence

from circuits.data.answers.amounts import read_value
from circuits.data.answers.declared import (
    answer_value,
    is_hedged,
    latest_declarations,
    normalise_answer,
    read_answer,
)
from circuits.data.answers.markup import BOX, LONGEST, NUMERAL, last_boxes, undressed
from circuits.data.answers.measures import read_measure
from circuits.data.answers.options import with_option
from circuits.data.answers.sameness import CHOICE, items, spelling
from circuits.data.splitting import MATHS, split_steps

_ENDING = 2000
"""How many characters at the end of a solution are searched for its closing sentence."""

_DECLARATION = re.compile(
    rf"(?P<box>{BOX})"
    r"|(?P<mark><answer>|(?-i:^A:)|^#+ (?:final )?answer[ \t\r]*$|^\*\*(?:final )?answer\*\*\s*$)"
    r"|(?P<hashes>####)"
    r"|\b(?:correct|right|best) (?:option|choice)(?: is\b|:)"
    r"|\b(?=(?:option|choice) \(?[A-J]\)? is (?:the )?(?:correct|right)\b)"
    r"|\banswer(?: to (?:the|this) (?:question|problem))?[*_ \t]{0,6}"
    r"(?:[:=]|(?:is|would be|will be)\b[*_ ]{0,3}:?)",
    re.IGNORECASE | re.MULTILINE,
)
_NOT_AN_ANSWER = re.compile(
    r"(?:not|that|to|as|in|the|an?|found|given|obtained|correct|right|wrong|what|we|i|let)\b(?!$)"
    r"|(?:correct|right|wrong|not|the)$",
    re.IGNORECASE,
)
_CHOICE = re.compile(
    r"(?i:(?:option|choice|letter) )?[* ]*"
    r"(?P<choice>\( ?[A-Z] ?\)|[A-Z]"
    r"(?=\**(?:[.):,;\n]|\Z| *[-–—] | \(| (?:because|since|as|or|is (?:correct|right|the))\b)))"
)
_MORE_CHOICES = re.compile(r"(?:(?:,| and|, and) (?:\([A-J]\)|[A-J](?=[,.\n]|\Z| and)))+")
_JOINS = re.compile(r",? ?(?:and|or) |, ?")
_ASKS_FOR_SEVERAL = re.compile(r"\b(?:all|roots|zeros|solutions|values|solve)\b", re.IGNORECASE)
_ASKS_FOR_EQUATION = re.compile(r"\b(?:equation (?:of|is)|asymptote|line is|plane is)\b", re.I)
_ASKS_TO_WORK_OUT = re.compile(r"\s*(?:simplify|expand|evaluate|compute|calculate):?(.+)", re.I)
_OTHER_MONEY = re.compile(r"\b(?:cents?|pennies|euros?)\b|[€£¥₹¢]", re.IGNORECASE)
_GOES_ON = re.compile(
    r"\d|\\|\b(?:wait|but|however|wrong|not|no|next|now|then|let|or|maybe|actually|true|false)\b",
    re.IGNORECASE,
)
_CONCLUDES = re.compile(
    r"(?:^[\W_]*|[,:\]$] |\n)(?:therefore|thus|hence|so|consequently|in (?:total|conclusion|all)"
    r"|altogether|conclude|the (?:final )?(?:result|value) is)\b|\b(?:final result|evaluates to)\b",
    re.IGNORECASE,
)
_COURTESY = re.compile(r"\b(?:hope|let me know|feel free)\b", re.IGNORECASE)
_FINISHED = re.compile(r"""(?:(?<!\.)[.!]|\*\*|\\[)\]]|\$)["”)*]*\Z""")
_BOLD = re.compile(r"\*\*([^*\n]*[^*\n:])\*\*(?!:)")
_VALUE = re.compile(
    rf"(?<![\w.^/])(?:-\$?)?(?:\d+ (?=\d+/))?{NUMERAL}(?:/\d+)?(?: (?:million|billion))?"
    r"(?![\d^]|st\b|nd\b|rd\b|th\b|-[a-z])|\b(?:True|False)\b"
)
_NOTE = re.compile(r"<<[^<>]*>>")


def solution_answer(steps: Sequence[str], problem: str = "") -> str | None:
    """The answer that the steps give after any `<think>` block. None if they give none."""
    # Steps that were cut from one text bring their own separators.
    text = "".join(step if step[-1:].isspace() else f"{step}\n" for step in steps)
    text = re.split(r"(?i)</think>", text)[-1].strip()
    if "<think>" in text.lower():
        return None
    answer = _last_declared(text, problem)
    answer = _concluded(text, problem) if answer is None else answer
    if not answer or _repeats(problem, answer):
        return None
    return with_option(_with_currency(answer, text, problem), problem)


def _last_declared(text: str, problem: str) -> str | None:
    """Empty if the last declaration is hedged, since no earlier one stands in for that."""
    in_words = None
    for declaration in latest_declarations(_DECLARATION, text):
        answer = _declared(declaration, problem)
        # "The answer is simple" takes back no value.
        if answer and not declaration["mark"] and re.fullmatch(r"[a-z ,]{4,}", answer):
            if declaration["box"] or declaration[0].endswith(":"):
                return answer
            in_words = in_words or answer
        elif answer is not None:
            return answer
    return in_words


def _declared(declaration: re.Match[str], problem: str) -> str | None:
    text = declaration.string
    rest = text[declaration.end() : declaration.end() + LONGEST].split("</answer>")[0]
    if declaration["box"]:
        around = text[max(declaration.start() - _ENDING, 0) : declaration.end()] + rest
        boxes = last_boxes(around)
        return (read_answer(around) or "") if boxes and boxes[-1].content.strip() else None
    if declaration["hashes"]:
        return read_answer(declaration[0] + rest)
    stated = rest.lstrip(" \t\r\n*_:")
    if MATHS.match(stated):
        return _in_maths(stated, problem)
    if (choice := _choice(stated)) is not None:
        return choice
    line = re.split(r"\.(?:\s|$)|\n|,? (?:because|since|which|as|so)\b", stated)[0].strip(" \r*")
    listed = items(undressed(line))
    if len(listed) > 1 and all(map(_is_formula, listed)):
        is_list = " or " not in line or _ASKS_FOR_SEVERAL.search(problem)
        if is_list or is_hedged(listed[0], f" or {listed[1]}"):
            return ", ".join(map(normalise_answer, listed)) if is_list else ""
    if "=" in line and _is_formula(line) and not re.match(r"[^a-zA-Z]*=", line):
        return "" if is_hedged(line, stated[len(line) :]) else normalise_answer(line)
    opening = "Answer:" if declaration["mark"] else declaration[0]
    if value := read_answer(f"{opening} {rest}"):
        return value
    if read_answer(f"{opening} {re.split(r' or |[,;(]|[.?](?![0-9])', line)[0]}"):
        return ""  # A value stands there, so what follows it is a hedge.
    return None if len(rest) == LONGEST else _in_words(stated, bool(declaration["mark"]))


def _in_maths(stated: str, problem: str) -> str | None:
    """One formula, or a list of them."""
    answers, end, gaps = list[str](), 0, ""
    for maths in MATHS.finditer(stated):
        gap = stated[end : maths.start()]
        if answers and not _JOINS.fullmatch(gap.lstrip() or "?"):
            break
        answers.append(_maths_value(maths[0], whole=True) or "")
        end, gaps = maths.end(), gaps + gap
    if not all(answers):
        return None
    if "or" in gaps and not _ASKS_FOR_SEVERAL.search(problem):
        return "" if is_hedged(answers[0], f" or {answers[1]}") else answers[0]
    return read_answer(f"\\boxed{{{', '.join(answers)}}}{stated[end:]}") or ""


def _choice(stated: str) -> str | None:
    """Any explanation may follow its letter."""
    if (choice := _CHOICE.match(stated)) is None:
        return None
    after = stated[choice.end() :].lstrip("*")
    if more := _MORE_CHOICES.match(after):
        return choice["choice"] + more[0]
    is_second_guess = re.match(r"[^.\n]{0,40}\bor \(?[A-J]\b(?! [a-z])", after)
    return "" if is_second_guess or is_hedged(choice["choice"], after) else choice["choice"]


def _in_words(stated: str, is_marked: bool) -> str | None:
    """A word or a formula. More may follow it only if it is a formula, or plainly marked."""
    first, _, more = stated.strip().partition("\n")
    answer = re.split(r"\.(?:\s|$)|,? (?:because|since)\b", first)[0].strip(" \r\n*")
    if not answer or _NOT_AN_ANSWER.match(answer) or answer.endswith((*"+-*/=,:?", "\\")):
        return None
    if re.search(r"\d", answer):
        return normalise_answer(answer) if _is_formula(answer) else None
    is_brief = is_marked or len(answer.split()) == 1
    return answer if "\\boxed" not in answer and (is_brief or not more) else None


def _is_formula(text: str) -> bool:
    """A value, or symbols with no word among them. A sum that is not worked out is neither."""
    if read_value(undressed(text)) is not None:
        return True
    symbols = re.sub(
        r"\\(?:text|mbox)\{[^{}]*\}|\\(?:begin|end)\{\w+\}| [ap]\.?m\.?$| in(?= base)", "", text
    )
    has_words = re.search(
        r"(?<![\\a-zA-Z])(?!sqrt|pi\b|sin|cos|tan|log|ln\b|base |[a-cx-z]{2}\b(?<!by))[a-zA-Z]{2}"
        r"|\\boxed|\d x \d",
        symbols,
    )
    return bool(re.search(r"[a-z\\π√_^{\[]|\d ?[,:] ?-?\d", text)) and not has_words


def _maths_value(maths: str, *, whole: bool = False) -> str | None:
    """What `$x = \\frac{1}{2}$` comes to. With `whole`, an equation in unknowns stays one."""
    inner = re.sub(r"\A(?:\$+|\\[(\[])|(?:\$+|\\[)\]])\Z", "", maths).strip()
    is_kept = len(items(undressed(inner))) > 1 or (whole and inner.count("=") == 1)
    if is_kept and not re.match(r"[^a-zA-Z]*=|\\text", inner):
        return normalise_answer(inner) or None
    return normalise_answer(re.split(r"=|\\approx|≈", inner)[-1].strip()) or None


def _repeats(problem: str, answer: str) -> bool:
    """Whether it only copies what was to be worked out."""
    asked = _ASKS_TO_WORK_OUT.fullmatch(problem.strip())
    if answer_value(answer) is not None or CHOICE.fullmatch(answer):
        return False
    return spelling(normalise_answer(asked[1] if asked else problem)) == spelling(answer)


def _with_currency(answer: str, text: str, problem: str) -> str:
    """Where the problem has more than dollars, `$5` is not just `5`."""
    if not (re.fullmatch(NUMERAL, answer) and _OTHER_MONEY.search(problem)):
        return answer
    written = re.findall(rf"([$€£¥₹]?)({NUMERAL})(\$?)", text[-LONGEST:])
    signs = [sign * (not closed) for sign, n, closed in written if normalise_answer(n) == answer]
    names = {"$": " dollars", "€": " euros", "£": " GBP", "¥": " yen", "₹": " rupees", "": ""}
    return answer + names[signs[-1]] if signs else answer


def _concluded(text: str, problem: str) -> str | None:
    sentences = [part.strip() for part in split_steps(_NOTE.sub("", text[-_ENDING:]), "sentence")]
    while sentences and (_COURTESY.search(sentences[-1]) or _is_remark(sentences)):
        sentences.pop()
    if not sentences or not _FINISHED.search(last := sentences[-1]) or _loops(sentences):
        return None
    if len(bold := [part for part in _BOLD.findall(last) if _values(part)]) == 1:
        return _only_value(bold[0], problem)
    answer = _only_value(last, problem)
    if _CONCLUDES.search(last):
        return answer
    # "She has 7 apples left." closes a solution if 7 has just been worked out or concluded.
    previous = "".join(sentences[-2:-1])
    is_result = "=" in previous or _CONCLUDES.search(previous)
    return (
        answer
        if is_result and "=" not in last and _are_alike(_only_value(previous, problem), answer)
        else None
    )


def _are_alike(first: str | None, second: str | None) -> bool:
    if first is None or second is None or (value := answer_value(first)) is None:
        return first == second
    return value == answer_value(second)


def _is_remark(sentences: list[str]) -> bool:
    """Whether the last is finished, states no value, and takes nothing back."""
    last = sentences[-1]
    is_idle = not _GOES_ON.search(last) and not MATHS.search(last) and not _loops(sentences)
    return is_idle and last.endswith((".", "!")) and not last.endswith("..")


def _loops(sentences: list[str]) -> bool:
    """Whether the last sentence keeps coming back, with the same numbers or with others."""
    shapes = [re.sub(r"-?\d+", "0", sentence) for sentence in sentences]
    return sentences.count(sentences[-1]) > 2 or shapes.count(shapes[-1]) > 4


def _only_value(sentence: str, problem: str) -> str | None:
    """The value that a sentence states, if the problem's own numbers leave just one."""
    spans = list(MATHS.finditer(sentence))
    if spans and _is_stated(spans[-1]):
        return _stated_in_maths(spans)
    if "=" in MATHS.sub("", sentence):
        sentence = sentence.rpartition("=")[2]
        if re.search(r"[\d)] ?[-+*/×÷x] ?[\d($]", re.sub(r"\d/\d", "0", sentence)):
            return None
    values = list(dict.fromkeys(_values(sentence)))
    if len(values) > 1:
        given = _values(problem)
        values = [value for value in values if value not in given]
    if len(values) != 1:
        return None
    plain = undressed(sentence)
    after = [
        plain[v.end() :] for v in _VALUE.finditer(plain) if normalise_answer(v[0]) == values[0]
    ]
    measure = read_measure(after[-1]) if after else None
    return normalise_answer(f"{values[0]} {measure.spelling}") if measure else values[0]


def _stated_in_maths(spans: list[re.Match[str]]) -> str | None:
    """The last, or a list such as `$x = 2$ and $x = 7$` that ends with it."""
    sentence, first = spans[0].string, len(spans) - 1
    while first and _JOINS.fullmatch(
        sentence[spans[first - 1].end() : spans[first].start()].lstrip()
    ):
        first -= 1
    whole = first < len(spans) - 1 or bool(_ASKS_FOR_EQUATION.search(sentence))
    listed = ", ".join(_maths_value(span[0], whole=whole) or "" for span in spans[first:])
    return read_answer(f"\\boxed{{{listed}}}{sentence[spans[-1].end() :]}")


def _is_stated(maths: re.Match[str]) -> bool:
    """Whether it is what its sentence says that something is, or an equation that ends it."""
    before, after = maths.string[: maths.start()], maths.string[maths.end() :]
    if "=" in maths[0]:
        return len(after.split()) <= 3 and not _values(after)
    return re.search(r"\b(?:is|are|be):?\s*\Z", before) is not None


def _values(text: str) -> list[str]:
    """The numbers and truth values in prose. Those inside a formula do not count."""
    plain = MATHS.sub(lambda maths: f" {_number_in(maths[0])} ", text).replace("−", "-")
    return [normalise_answer(value[0]) for value in _VALUE.finditer(plain.replace("\\$", "$"))]


def _number_in(maths: str) -> str:
    value = _maths_value(maths)
    return value if value is not None and answer_value(value) is not None else ""
