"""From a step's text, its problem and the steps before it, to the claims that it makes.

1. Each sentence is cut into links: two expressions and a relation.
2. A link without a left side continues the previous line, or the problem's expression.
3. A link between numbers is a claim, unless it only restates a value.
4. A link with variables is a claim if it is an identity or earlier lines settle it. Otherwise it
   is a definition or an equation to be solved. Either way it is a fact for the lines after it.
5. Where the words leave room for another meaning, the claim carries a doubt.
6. Arithmetic that is in no claim keeps the step from being called right: see `unread.py`.
"""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import lru_cache

from circuits.data.answers.declared import read_answer
from circuits.scorers.formal import tolerance, wording
from circuits.scorers.formal.algebra import Polynomial, degree, difference, evaluate, polynomial
from circuits.scorers.formal.chains import Link, Side, closing_side, links, opening_side
from circuits.scorers.formal.claims import (
    Apply,
    Claim,
    Number,
    Refusal,
    Term,
    Truth,
    Variable,
    apply,
    divides_by_variable,
    is_boolean,
    variables,
    walk,
)
from circuits.scorers.formal.doubts import doubt_of_form, doubt_of_value, is_label
from circuits.scorers.formal.facts import Fact, Facts
from circuits.scorers.formal.tokens import EDGE, Token, asides, notes, sentences
from circuits.scorers.formal.tolerance import literal
from circuits.scorers.formal.units import quantities, resolved
from circuits.scorers.formal.unread import Sentence, has_unchecked_calculation, has_unread_sum

_MOST_CLAIMS = 100
_MOST_FORMS = 8
_MOST_NAMES = 100
_INTRODUCED = re.compile(r"\b[Ll]et ([a-z]\w?) (?:now )?(?:be|denote|represent|stand)\b")
_RESTATES = "it only restates a value"
_UNREAD = "one of its sums cannot be read"
_UNSOLVED = "it defines a variable, or its equation is still to be solved"


@dataclass(frozen=True)
class Equation:
    """A claim of the working, with its two sides as they were written."""

    claim: Claim
    left: Side
    relation: str
    right: Side


@dataclass(frozen=True)
class Reading:
    """What the parser made of one step."""

    claims: tuple[Claim, ...] = ()
    reason: str = ""
    """Why there is no claim, if there is none."""
    refusal: str = ""
    """Why part of the step was not read. Nobody can then say that its arithmetic holds."""
    equations: tuple[Equation, ...] = ()
    """The claims in the order written, without that of a declared answer."""


@dataclass(frozen=True, eq=False)
class _Context:
    """What one step hands to the next."""

    expression: Side | None = None
    """The problem, if it is one expression."""
    last: Side | None = None
    """What a line that starts with `=` continues."""
    label: tuple[str, ...] = ()
    """The words that `last` was said to equal."""
    facts: Facts = Facts()
    bound: Mapping[str, Term] = field(default_factory=dict)
    """The letters that stand for Boolean terms, and the words that stand for numbers."""
    many_valued: tuple[str, ...] = ()
    """Variables of equations that may have several solutions."""
    curved: Fact | None = None
    """The newest equation, if it is not linear."""
    rewrites: bool = False
    """Whether the problem asks for a factorisation or an expansion."""
    doubt: str = ""


def parse_step(problem: str, steps: Sequence[str]) -> Reading:
    """The claims of the last of the steps."""
    return StepParser().last(problem, steps)


def readings(problem: str, steps: Iterable[str]) -> Iterator[Reading]:
    """Of each step in turn."""
    context = _opening(problem)
    for step in steps:
        context, reading = _advance(context, step)
        yield reading


def problem_expression(problem: str) -> Term | None:
    """The problem, if it is one expression."""
    expression = _opening(problem).expression
    return None if expression is None else resolved(expression.term)


class StepParser:
    """Goes on from where it stopped, if it is asked for a later step of the same solution."""

    def __init__(self) -> None:
        self._reached: tuple[str, tuple[str, ...], _Context] | None = None

    def last(self, problem: str, steps: Sequence[str]) -> Reading:
        steps, reading = tuple(steps), Reading(reason="there is no step")
        known, done, context = self._reached or (None, (), None)
        if context is None or known != problem or steps[:-1][: len(done)] != done:
            done, context = (), _opening(problem)
        for step in steps[len(done) :]:
            context, reading = _advance(context, step)
        self._reached = problem, steps, context
        return reading


@lru_cache(maxsize=256)
def _opening(problem: str) -> _Context:
    with suppress(Refusal):
        if (expression := _sole_expression(problem)) is not None:
            rewrites = bool(variables(expression.term))
            return _Context(expression, last=expression, rewrites=rewrites)
    if wording.OTHER_ARITHMETIC.search(problem):
        return _Context(doubt="the problem may use another base, a modulus or its own signs")
    rewrites = bool(wording.EXPANSION.match(problem.lstrip()))
    return replace(_advance(_Context(), problem)[0], last=None, label=(), rewrites=rewrites)


def _sole_expression(problem: str) -> Side | None:
    request = wording.INSTRUCTION.match(problem) or wording.REQUEST.match(problem)
    found = sentences(problem[request.end() if request else 0 :])
    if len(found) != 1:
        return None
    side, length = opening_side(found[0], {})
    rest = {token.text for token in found[0][length:-1]}
    if side is None or rest - {"=", "is"} or not isinstance(side.term, Apply):
        return None
    return None if any(part.unit != "%" for part in quantities(side.term)) else side


@lru_cache(maxsize=4096)
def _advance(context: _Context, step: str) -> tuple[_Context, Reading]:
    reader = _StepReader(context, step)
    try:
        reader.read()
    except Refusal as refusal:
        return replace(context, last=None), Reading(refusal=str(refusal))
    claims = tuple(dict.fromkeys(sorted(reader.claims, key=lambda claim: bool(claim.doubt))))
    if len(claims) > _MOST_CLAIMS:
        return reader.context, Reading(refusal="it makes too many claims")
    reason = "" if claims else reader.reason
    return reader.context, Reading(claims, reason, reader.refusal, tuple(reader.equations))


class _StepReader:
    def __init__(self, context: _Context, step: str) -> None:
        self.context, self.step = context, step
        self.claims: list[Claim] = []
        self.reason, self.refusal = "it holds no equation that can be read", ""
        self.equations: list[Equation] = []
        self.sentences: list[Sentence] = []
        # Of the sentence that is being read:
        self.sentence, self.earlier_facts = "", context.facts
        self.bounds, self.is_assuming = 0, False

    def read(self) -> None:
        reached = self.context.last
        if reached is None and self.step.lstrip().startswith("="):
            self.context = replace(self.context, last=self.context.expression)
        for sentence in sentences(self.step):
            self.read_guarded(sentence)
        after_text = self.context
        for note in notes(self.step):
            self.read_guarded(note)
        self.context = after_text
        linked = len(self.claims)
        self.read_new_forms()
        self.read_answer(reached)
        if self.claims and not self.refusal:
            written = [*self.sentences, *map(Sentence, asides(self.step))]
            if has_unchecked_calculation(written, [claim.text for claim in self.claims[linked:]]):
                self.refusal = _UNREAD

    def read_guarded(self, sentence: list[Token]) -> None:
        try:
            self.read_sentence(sentence)
        except Refusal as refusal:
            self.refusal, self.context = str(refusal), replace(self.context, last=None)

    def read_sentence(self, sentence: list[Token]) -> None:
        self.sentence = " ".join(token.text for token in sentence)
        sentence = _with_names(sentence, self.context.bound)
        found = links(sentence, self.context.bound)
        label = _label(sentence)
        self.sentences.append(Sentence(sentence))
        if has_unread_sum(sentence, found):
            self.refusal = _UNREAD
        if introduced := _INTRODUCED.findall(self.sentence):
            self.context = replace(self.context, facts=self.context.facts.without(introduced))
        self.earlier_facts, self.is_assuming = self.context.facts, False
        self.bounds = sum(link.relation in "<≤>≥" for link in found)
        for n, link in enumerate(found):
            left = link.left if n or not self.continues(sentence, label) else self.context.last
            if left is not None and is_boolean(left.term) == is_boolean(link.right.term):
                self.read_link(left, link)
            elif left is not None and isinstance(left.term, Variable):
                bound = {**self.context.bound, left.term.name: link.right.term}
                self.context = replace(self.context, bound=bound)
            elif (
                self.reason != _UNSOLVED
                and link.lead[-1:] == label[-1:]
                and literal(link.right.term)
            ):
                self.reason = _RESTATES
        self.note_unread_variables(sentence)
        self.remember_end(sentence, label)

    def continues(self, sentence: list[Token], label: tuple[str, ...]) -> bool:
        """Whether it starts with `=`, or is `Total = 12` after `Total = 3 * 4`."""
        last = self.context.last
        if last is None or opening_side(sentence[len(label) + 1 :], self.context.bound)[0] is None:
            return False
        if label:
            return label == self.context.label and literal(last.term) is None
        return sentence[0].text in ("=", "≈")

    def remember_end(self, sentence: list[Token], label: tuple[str, ...]) -> None:
        cut = max(
            (n + 1 for n, token in enumerate(sentence) if token.kind == "relation"), default=0
        )
        last, start = closing_side(sentence[cut:-1], self.context.bound)
        if start and (cut or (last is not None and literal(last.term))):
            last = None
        if not cut and _is_prose(sentence):
            return
        bound = dict(list(self.context.bound.items())[-_MOST_NAMES:])
        if len(label) == 1 and len(label[0]) > 1:
            bound.pop(label[0], None)
            if last is not None and not last.doubt and not variables(last.term):
                bound[label[0]] = resolved(last.term)
        self.context = replace(self.context, last=last, label=label, bound=bound)

    def note_unread_variables(self, sentence: list[Token]) -> None:
        """An equation beyond the grammar may give its variables several values."""
        if any(token.kind == "unknown" or token.text in ("^", "|", "√") for token in sentence):
            self.note_many_valued([token.text for token in sentence if token.kind == "letter"])

    def note_many_valued(self, names: list[str]) -> None:
        newest = tuple(dict.fromkeys((*names, *self.context.many_valued)))[:_MOST_NAMES]
        self.context = replace(self.context, many_valued=newest)

    def read_link(self, left: Side, link: Link) -> None:
        a, b = resolved(left.term), resolved(link.right.term)
        if is_boolean(a) and link.relation not in ("=", "is", "≠"):
            return
        if link.relation == "is" and (literal(left.term) or variables(a, b)):
            return
        if _restates(left.term, link) and not self.changes_result(left, link):
            self.reason = _RESTATES
            return
        if tolerance.adds_unlike(left.term):
            self.refusal = "it adds units that it cannot convert"
        if is_label(left, link):
            self.reason = _UNSOLVED
            return
        subject, side = tolerance.subject(left.term, link.right.term)
        claim = Claim(
            self.formula(left, link),
            subject=subject,
            side=side,
            text=f"{left.text} {link.relation} {link.right.text}",
            doubt=self.doubt(left, link),
        )
        before = len(self.claims)
        if variables(a, b):
            self.read_algebra(claim, Fact(a, link.relation, b, claim.doubt), link)
        else:
            self.add(claim)
        made = self.claims[before:]
        self.equations += [Equation(c, left, link.relation, link.right) for c in made]
        if made or not any(map(_is_calculation, (a, b))):
            self.sentences[-1].claimed |= dict.fromkeys(link.span, claim.text)
        if not made and _collects_terms(a, link.relation, b):
            self.refusal = _UNREAD

    def formula(self, left: Side, link: Link) -> Term:
        """Where the problem is one expression, a form of it has exactly its value."""
        problem = self.context.expression
        runs_on = tolerance.may_run_on(left, link.right)
        if problem is not None:
            is_form = link.left is None or left.term == problem.term or "(" in left.text
            runs_on &= not is_form and sum(isinstance(p, Number) for p in walk(left.term)) == 2
        may_round = wording.ROUNDING.search(self.step) or tolerance.shares_out(
            left.term, link.right.term
        )
        return tolerance.formula(
            left, link, rounds=not problem and bool(may_round), runs_on=runs_on
        )

    def changes_result(self, left: Side, link: Link) -> bool:
        """As the last link of `3 * 4 = 12 = 15` does, with no unit that could explain it."""
        numbers = [term for term in (left.term, link.right.term) if isinstance(term, Number)]
        follows = bool(self.claims) and self.claims[-1].text.endswith(f" = {left.text}")
        return link.relation == "=" and follows and len({n.value for n in numbers}) == 2

    def read_algebra(self, claim: Claim, fact: Fact, link: Link) -> None:
        facts, names = self.context.facts, variables(fact.left, fact.right)
        self.reason = _UNSOLVED
        self.is_assuming = self.is_assumed(fact, link)
        if self.is_assuming:
            if facts.settle(claim, fact.left, fact.right) is not None:
                facts = facts.without(names)
        elif self.is_identity(fact, link):
            self.add(replace(claim, formula=fact.term, subject=None))
        elif (factored := self.factorisation(claim, fact)) is not None:
            self.add(factored)
        elif any(fact.term == known.term for known in facts.newest_first):
            self.reason = _RESTATES
        elif (settled := self.consequence(claim, fact)) is not None:
            doubt = settled.doubt or self.doubt_of_variables(fact, link, settled)
            self.add(replace(settled, doubt=doubt))
        if fact.relation != "≠":
            facts = facts.including(_as_premise(fact))
        curved = None if fact.is_linear or fact.relation != "=" else fact
        self.context = replace(self.context, facts=facts, curved=curved)
        self.note_many_valued([] if fact.is_linear else names)

    def is_assumed(self, fact: Fact, link: Link) -> bool:
        """Whether it gives a letter a value, as both halves of `let x = 9 and y = 5` do."""
        if not isinstance(fact.left, Variable):
            return False
        last = link.lead[-1] if link.lead else ""
        goes_on = self.is_assuming and last in ("and", ",") and len(link.lead) <= 4
        if goes_on or self.context.expression is not None:
            return goes_on or last in wording.DEFINITION
        return bool(wording.ASSUMPTION.search(" ".join(link.lead[-2:])))

    def factorisation(self, claim: Claim, fact: Fact) -> Claim | None:
        """`(x - 2)(x - 3) = 0`, offered as the factored form of the equation before it."""
        earlier = self.context.curved
        if earlier is None or fact.relation != "=" or not wording.FACTORING.search(self.step):
            return None
        if not (earlier.right == fact.right == Number(Fraction(0)) and _is_factored(fact.left)):
            return None
        old, new = earlier.gap, fact.gap
        letters = variables(earlier.left, fact.left)
        if _is_factored(earlier.left) or len(letters) != 1 or not 1 < degree(old) == degree(new):
            return None
        scaled = apply("*", Number(old[max(old)] / new[max(new)]), fact.left)
        return Claim(apply("=", earlier.left, scaled), text=claim.text, doubt=claim.doubt)

    def is_identity(self, fact: Fact, link: Link) -> bool:
        """Whether it is one, or is offered as one."""
        gap = difference(fact.left, fact.right)
        if fact.relation != "=" or gap is None or divides_by_variable(fact.term):
            return False
        problem = self.context.expression
        rewrites_problem = problem is not None and link.left is None and variables(problem.term)
        sides = [polynomial(side) or {} for side in (fact.left, fact.right)]
        alike = degree(sides[0]) == degree(sides[1]) > 0
        one_is_factored = _is_factored(fact.left) != _is_factored(fact.right)
        same_letters = variables(fact.left) == variables(fact.right)
        if not gap or rewrites_problem:
            return True
        if not (alike and one_is_factored and same_letters):
            return False
        is_factoring = _is_factored(fact.right) and wording.FACTORING.search(self.sentence)
        if is_factoring or self.context.rewrites:
            return True
        is_offered = wording.EXPANSION.search(self.step) or _offers_factors(fact, sides[0])
        return bool(is_offered) and degree(gap) < degree(sides[0])

    def consequence(self, claim: Claim, fact: Fact) -> Claim | None:
        facts = self.context.facts
        settled = facts.settle(claim, fact.left, fact.right)
        if settled is not None or fact.relation not in "<≤>≥":
            return settled
        earlier = self.earlier_facts.rearranged(fact) if fact.is_linear else None
        if earlier is None:
            return None
        solved = isinstance(earlier.left, Variable) or isinstance(earlier.right, Variable)
        apart = solved or earlier.left == fact.left or earlier.right == fact.left
        apart |= self.bounds > 1 and earlier.is_upper != fact.is_upper
        doubt = claim.doubt or earlier.doubt or ("it may be a further condition" if apart else "")
        return Claim(fact.term, (earlier.term,), None, claim.text, doubt)

    def doubt_of_variables(self, fact: Fact, link: Link, settled: Claim) -> str:
        is_renewed = wording.RENEWAL.search(" ".join(link.lead)) and literal(fact.right)
        if isinstance(fact.left, Variable) and (is_renewed or fact.left in walk(fact.right)):
            return "the letter may be given a new value"
        if self.context.expression is not None:
            return ""
        names = {*variables(fact.left, fact.right), *settled.variables}
        rebinds = isinstance(fact.left, Variable) and any(
            known.left == fact.left and known.relation == "=" and literal(known.right)
            for known in self.context.facts.newest_first
        )
        if (
            rebinds
            or names.intersection(self.context.many_valued)
            or wording.BRANCHING.search(self.step)
        ):
            return "a variable may have more than one value"
        return ""

    def doubt(self, left: Side, link: Link) -> str:
        if doubt := self.context.doubt or left.doubt or link.right.doubt:
            return doubt
        asked = self.sentence.endswith("?") or (link.relation != "=" and "if" in link.lead[-3:])
        if asked or (wording.DENIAL.search(self.step) and not is_boolean(left.term)):
            return "it may be quoted only to be tested or rejected"
        if is_boolean(left.term):
            return ""
        describes = link.relation == "is" and link.lead[-1:] in (("of",), ("and",), ("by",))
        if self.context.expression is None or describes:
            return doubt_of_form(left, link) or doubt_of_value(left, link, self.sentence)
        is_column = wording.CARRY.search(self.sentence)
        return doubt_of_value(left, link, self.sentence) if is_column else ""

    def read_new_forms(self) -> None:
        """`The expression becomes ...` claims the value of the problem's expression."""
        if (problem := self.context.expression) is None:
            return
        for match in list(wording.WHOLE_EXPRESSION.finditer(self.step))[:_MOST_FORMS]:
            following = sentences(self.step[match.end() :])
            form = opening_side(following[0], self.context.bound)[0] if following else None
            before = len(self.claims)
            if form is not None:
                self.equate_with_problem(form)
                self.equations += [Equation(c, problem, "=", form) for c in self.claims[before:]]

    def read_answer(self, last: Side | None) -> None:
        """An answer that is not the last value reached says something new."""
        answer = read_answer(self.step)
        if answer is None:
            return
        self.reason = _RESTATES
        given = opening_side([*sentences(answer), []][0], {})[0]
        if given is not None and not self.claims and (last is None or last.term != given.term):
            self.equate_with_problem(given)

    def equate_with_problem(self, form: Side) -> None:
        problem = self.context.expression
        if problem is None or is_boolean(problem.term) != is_boolean(form.term):
            return
        a, b = resolved(problem.term), resolved(form.term)
        if a == b or variables(a):
            return
        formula = tolerance.formula(problem, Link(problem, "=", form, (), False))
        claim = Claim(formula, (), a, f"{problem.text} = {form.text}", form.doubt)
        settled = self.context.facts.settle(claim, a, b) if variables(b) else claim
        if settled is not None:
            self.add(settled)

    def add(self, claim: Claim) -> None:
        # This refuses what is huge or undefined. No divisor holds a variable, so any values do.
        evaluate(claim.formula, dict.fromkeys(claim.variables, Fraction(1)))
        self.claims.append(claim)


def _with_names(sentence: list[Token], bound: Mapping[str, Term]) -> list[Token]:
    """After `price = 4`, the word in `price * 3` is a variable. In `3 price` it is a unit."""
    named = list(sentence)
    for n, token in enumerate(sentence[:-1]):
        if token.kind != "word" or token.text.lower() not in bound:
            continue
        before, after = sentence[n - 1] if n else EDGE, sentence[n + 1]
        alone = before.kind not in ("word", "number") and after.kind != "word"
        is_rate = before.text == "/" and not before.spaced
        if alone and not is_rate and {before.text, after.text} & set("+-*/÷^"):
            named[n] = replace(token, kind="letter", text=token.text.lower())
    return named


def _label(sentence: list[Token]) -> tuple[str, ...]:
    """The words that a sentence starts with, if `=` comes next."""
    length = next(n for n, token in enumerate(sentence) if token.kind != "word")
    words = tuple(token.text.lower() for token in sentence[:length])
    return words if sentence[length].text == "=" else ()


def _is_prose(sentence: list[Token]) -> bool:
    """Words with no calculation among them, which leave the last expression as it was."""
    kinds = [token.kind for token in sentence if token.text != "$"]
    has_value = "number" in kinds or "letter" in kinds
    offers_value = has_value and any(token.text in (":", "is") for token in sentence[:-2])
    is_plain = set(kinds) <= {"word", "pause", "stop", "number"}
    return is_plain and not offers_value and (not has_value or kinds[0] == "word")


def _restates(left: Term, link: Link) -> bool:
    right = link.right.term
    if link.relation not in ("=", "is", "≈"):
        return False
    if isinstance(left, Truth) and link.left is not None:
        return isinstance(right, Truth)
    if literal(left) and literal(right) and not tolerance.is_conversion(left, right):
        return link.left is not None or literal(left) == literal(right)
    return left == right and not isinstance(left, Apply)


def _is_calculation(term: Term) -> bool:
    return not variables(term) and literal(term) is None


def _collects_terms(left: Term, relation: str, right: Term) -> bool:
    """As `12x + 5x = 99x` does. It is an equation to be solved only if x may be 0."""
    gap = difference(left, right) if relation == "=" and variables(left) else None
    return bool(gap and len(gap) == 1 and degree(gap) and variables(right) == variables(left))


def _is_factored(term: Term) -> bool:
    """Whether it is a product or a power of sums."""
    is_product = isinstance(term, Apply) and term.operator in ("*", "^")
    return is_product and any(isinstance(p, Apply) and p.operator in "+-" for p in walk(term))


def _offers_factors(fact: Fact, left: Polynomial) -> bool:
    """As `x^2 - 5x + 6 = (x - 2)(x - 3)` does. `x^2 + 20 = (x + 6)(x - 2)` is to be solved."""
    term = fact.right
    is_product = isinstance(term, Apply) and term.operator == "*"
    sums = [p for p in walk(term) if isinstance(p, Apply) and p.operator in "+-" and variables(p)]
    constant = left.get((), Fraction(0))
    takes_square = constant < 0 and math.isqrt(int(-constant)) ** 2 == -constant
    is_expanded = not any(map(_is_factored, walk(fact.left))) and (len(left) > 2 or takes_square)
    return is_product and len(sums) > 1 and is_expanded


def _as_premise(fact: Fact) -> Fact:
    shown = literal(fact.right)
    if fact.relation == "≈" or (shown is not None and shown.places > 1):
        equal = "=" if fact.relation == "≈" else fact.relation
        return replace(fact, relation=equal, doubt="an earlier value may have been rounded")
    return fact
