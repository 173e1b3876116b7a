"""English that changes what an equation near it means."""

import re


def _words(*alternatives: str) -> re.Pattern[str]:
    return re.compile(rf"\b(?:{'|'.join(alternatives)})\b", re.IGNORECASE)


DENIAL = _words(
    r"contradict\w*|impossible|absurd|incorrect|invalid|wrong|no solutions?|whether",
    r"(?<!\bno )(?:mistake|error)|(?:is|are|clearly) (?:false|untrue)|fails?(?! to)",
    r"(?:not|\w+n['’]t) (?:true|possible|valid|correct|right|hold|satisf\w+|work|the case|match)",
    r"(?:not|\w+n['’]t) (?:a solution|equal|add up|make sense|fit|be)|(?:it|which|that) \w+n['’]t",
)
"""In the step: it may quote an equation only to reject it."""

ASSUMPTION = _words(
    "let|let's say|if|when|suppose|assum\\w+|case|try|trying|for|at|set|setting|take"
)
"""Just before `x = 3`: that is a choice, and no conclusion."""

DEFINITION = ("let", "set", "suppose", "define", "put")
"""The same, even where the letters name parts of the problem's expression."""

RENEWAL = _words("now|new|next|again|instead|this time|re(?:set|define|use)\\w*|updat\\w+")
"""Before `x = 3`: the letter may be given a new value."""

ROUNDING = _words(
    r"round\w*|nearest|approx\w*|about|roughly|nearly|whole|full|complete|integer|floor|ceiling",
    r"remainder|left over|leftover|at (?:least|most)|quotient",
)
"""In the step: a result may have been made a whole number."""

CARRY = _words(r"carr(?:y|ies|ied|ying)|borrow\w*")
"""In the sentence: a column of a written sum may show one digit, or take in another."""

BRANCHING = _words(
    r"cases?|or|either|another|other|similarly|second|both|respectively|solutions|roots|values",
    r"lines?|points?|pairs?|each|possib\w+|least|most|smallest|largest|minimum|maximum",
    r"integers?|whole",
)
"""In the step: a letter may take more than one value."""

SUBJECT_FOLLOWS = ("", ",", ":", "(", "so", "then", "that", "since", "because", "thus", "and")
"""After any other word, the subject of `is` may be more: "the last digit of 2^10 is 4"."""

STATEMENT_FOLLOWS = (
    *SUBJECT_FOLLOWS[:-1], "have", "get", "write", "know", "find", "see", "obtain", "hence",
    "therefore", "now", "note", "factor", "factoring", "factorise", "factorize", "check",
)  # fmt: skip
"""After any other word, a number may be a label: "Day 2 = 3 * 4"."""

LABEL_FOLLOWS = ("of", "for", "in", "after", "per", "from", "by", "with")
"""What comes next may only say whose amount is meant: "the cost of n = 3n"."""

RANGE = re.compile(r"\d+-\d+ [a-z]")
"""As in `45-54 year-olds`."""

EXPANSION = _words(
    r"expand\w*|expansion|factor(?:s|ed|ing|i[sz]\w+)?|multiply(?:ing)? out|identity"
)
"""In the step: the two sides should be the same polynomial."""

FACTORING = _words(r"factor(?:s|ed|ing|i[sz]\w+)?")
"""The same, where the second form is a product."""

OTHER_ARITHMETIC = re.compile(
    r"\bbase[- ]?\$?(?:\d|two|three|four|five|six|seven|eight|nine|[bn]\b)|\d_\{?\d|pmod|\\equiv"
    r"|\b(?:modulo|binary|octal|hexadecimal)\b|\bdefin\w+ .{0,40}\boperat|\boperat.{0,40}\bdefin"
    r"|\b[a-z] ?\* ?[a-z] ?=",
    re.IGNORECASE,
)
"""In the problem: digits or signs may not have their usual meaning."""

REQUEST = re.compile(
    r"\s*(?:(?:please )?"
    r"(?:evaluate|simplify|expand|factori[sz]e|factor|compute|calculate|find|solve|what is"
    r"|expression)"
    r"(?: (?:the|value|of|following|this|arithmetic|boolean|expression))*\s*:?)?",
    re.IGNORECASE,
)
"""What may come before a problem that is one expression."""

INSTRUCTION = re.compile(
    r"\s*(?:please )?(?:evaluate|simplify|compute|calculate) (?:the|this)(?: \w+){0,2} expression"
    r"(?: below| step by step)*[:.\n]",
    re.IGNORECASE,
)
"""The same, as a sentence of its own."""

WHOLE_EXPRESSION = re.compile(
    r"\b(?:(?:this|the|our|original|whole|entire|full) (?:expression|equation) (?:now )?"
    r"(?:becomes|is now|simplifies to|reduces to|can be (?:re)?written as)"
    r"|(?:back )?into the original expression(?=:))[:\s\"`]*",
    re.IGNORECASE,
)
"""What follows is the problem's expression in another form."""
