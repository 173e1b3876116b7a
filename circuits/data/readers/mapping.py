"""Decide, once for a file, which fields hold the problem, the solution, the answer and the labels.

Files of problems and files of solutions go through the same decisions:

1. The problem is the question, with any instruction, passage and options.
2. The solution is a model's output if there is one. A `solution` beside it is the reference.
3. The answer is the reference answer, and never a model's own.
4. Where two fields could each be meant, and they differ, the file is refused with both names.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations, islice

from circuits.data.answers.declared import same_answer
from circuits.data.readers import field_names as names
from circuits.data.readers.fields import Fields, as_whole, is_list, is_truth, is_whole, unpacked
from circuits.data.readers.records import field_name, has_key
from circuits.data.readers.shapes import (
    conversation,
    declares,
    get,
    gist,
    is_conversation,
    is_filled,
    is_working,
    options_of,
    texts_in,
)
from circuits.data.readers.values import answer_field, is_list_answer
from circuits.errors import CircuitsError, expect

ROLES = ("problem", "solution", "answer", "labels", "id", "correct")
_SAMPLE = 200
"""Records on which the contents of fields are compared."""
_AGREEMENT = 0.9
_MANNER = re.compile(
    r"\A\W*you(?: are|'re)\b|step.by.step|\\boxed|<answer>|\b(?:helpful|brief|concise|solve)", re.I
)
_SYMBOLIC = re.compile(r"\\begin|(?<![a-zA-Z\\])(?!(?<=\d )x \d)[a-zA-Z](?![a-zA-Z])")
_WORD = re.compile(r"(?<![\\{a-zA-Z])(?!sqrt|sin|cos|tan|log|and\b)[a-zA-Z]{3}|\b(?:[Ss]o|is)\b")

Names = tuple[str, ...]
Chosen = Mapping[str, str]
"""By role, the user's name for its field. `a+b` joins two texts, and an empty name reads none."""


@dataclass(frozen=True)
class FieldMap:
    """Where a role has several names, a record's first that is filled is read."""

    setting: Names = ()
    """All of these stand above the question."""
    problem: Names = ()
    options: Names = ()
    """One list, or a column for each option."""
    solution: Names = ()
    worked: Names = ()
    """The reference solution."""
    answer: Names = ()
    labels: Names = ()
    correct: Names = ()
    id: Names = ()
    layout: str = "one"
    """Of `solution`: `one` of the fields, all `joined`, one for each of some `models`, or lists of
    `samples`."""
    system: bool = False
    """Whether a conversation's system turn is part of its problem."""
    first_option: int | None = None
    """The number of the first option, if the answers are numbers of options."""
    lists: bool = False
    """Whether `3,4` is a list, and not a decimal."""
    ratings: bool = False
    """Whether the labels are -1 for wrong, and 0 or 1 for right."""
    chosen: frozenset[str] = frozenset()


def check_chosen(chosen: Chosen | None) -> dict[str, str]:
    expect(chosen, Mapping | None, "fields")
    for role, name in (chosen or {}).items():
        if role not in ROLES or not isinstance(name, str):
            raise CircuitsError(
                f"cannot choose a field for {role!r}: choose for {', '.join(ROLES)}"
            )
    return dict(chosen or {})


def map_fields(
    records: Sequence[Fields], chosen: Chosen, *, scored: bool, solutions: bool = True
) -> FieldMap:
    """With `scored` the solutions are what is wanted, so any doubt about them is refused.

    Without `solutions`, a reference solution is read only for want of a reference answer.
    """
    found = _Survey(records, chosen, scored).field_map()
    if not scored and (not solutions or found.worked):
        found = replace(found, solution=(), labels=(), correct=())
    answered = all(any(is_filled(get(r, name)) for name in found.answer) for r in records)
    return replace(found, worked=()) if answered and (scored or not solutions) else found


def is_our_output(record: Fields) -> bool:
    """In which `answer` is the model's."""
    marks = ("format_version", "generated_tokens", "problem_tokens")
    return "steps" in record and any(key in record for key in marks)


def _ambiguous(role: str, candidates: Iterable[str]) -> CircuitsError:
    *others, last = (f"`{name}`" for name in candidates)
    join = ", or join texts with NAME+NAME" * (role != "answer")
    return CircuitsError(
        f"the {role} may be {', '.join(others)} or {last}: choose with --field {role}=NAME{join} "
        f'(in Python, fields={{"{role}": NAME}})'
    )


@dataclass(frozen=True)
class _Survey:
    records: Sequence[Fields]
    wishes: Chosen
    scored: bool

    def field_map(self) -> FieldMap:
        setting, problem = self._problem()
        options = self._options(problem)
        answer = self._answer(options)
        taken = {*setting, *options, *answer, *problem} - {*names.CONVERSATIONS}
        solution, worked = self._solution(taken | {*self._all_chosen}, answer)
        labels = self._labels(solution, answer)
        layout = self._layout(solution, labels)
        flags = [name for name in self._present(names.FLAGS) if name not in answer]
        if layout == "samples":  # One label for each sample says whether it is right.
            flags, labels = flags or list(labels), ()
        return FieldMap(
            *(setting, problem, options, solution, worked, answer, labels),
            self._chosen.get("correct", tuple(flags)),
            self._chosen.get("id", self._present(names.IDS)),
            layout,
            self._has_own_system(problem),
            self._first_option(options, answer),
            any(is_list_answer(get(record, name)) for record in self.records for name in answer),
            any("-1" in map(str, items) for name in labels for items in self._lists(name)),
            frozenset(self._chosen),
        )

    @cached_property
    def _keys(self) -> Names:
        return tuple(dict.fromkeys(key for record in self.records for key in record))

    @cached_property
    def _chosen(self) -> dict[str, Names]:
        chosen = {}
        for role, wish in self.wishes.items():
            whole = [wish] if field_name(wish) in self._keys else wish.split("+")
            chosen[role] = parts = tuple(field_name(part) for part in whole if part.strip())
            if absent := [name for name in parts if not self._present((name,))]:
                found = ", ".join(self._keys[:40])
                raise CircuitsError(
                    f"there is no field `{absent[0]}` for the {role}; found {found}"
                )
            if len(parts) > 1 and role not in ("problem", "solution"):
                raise CircuitsError(f"only a problem or a solution can be joined, not `{role}`")
        return chosen

    @cached_property
    def _all_chosen(self) -> Names:
        return tuple(name for parts in self._chosen.values() for name in parts)

    def _present(self, wanted: Iterable[str]) -> Names:
        return tuple(
            name
            for name in wanted
            if name in self._keys
            or (name.partition(".")[0] in self._keys and "." in name and self._values(name))
        )

    def _unclaimed(self, wanted: Iterable[str]) -> Names:
        return tuple(name for name in self._present(wanted) if name not in self._all_chosen)

    def _values(self, name: str) -> list[object]:
        return list(islice(filter(is_filled, (get(r, name) for r in self.records)), _SAMPLE))

    def _lists(self, name: str) -> list[list[object]]:
        values = (unpacked(get(record, name)) for record in self.records)
        return [value for value in values if isinstance(value, list)]

    def _pairs(self, first: str, second: str) -> list[tuple[object, object]]:
        """The two fields of the records that fill both."""
        pairs = ((get(record, first), get(record, second)) for record in self.records)
        return list(islice((pair for pair in pairs if all(map(is_filled, pair))), _SAMPLE))

    def _mostly(self, name: str, test: Callable[[object], bool]) -> bool:
        values = self._values(name)
        return bool(values) and sum(map(test, values)) >= len(values) / 2

    def _refuse_rivals(
        self, role: str, candidates: Sequence[str], agree: Callable[[object, object], bool]
    ) -> None:
        """Fields are rivals unless nearly all records that fill both have the same in each."""
        rivals = dict[str, None]()
        for first, second in combinations(candidates, 2):
            pairs = self._pairs(first, second)
            if pairs and sum(agree(*pair) for pair in pairs) < _AGREEMENT * len(pairs):
                rivals |= {first: None, second: None}
        if rivals:
            raise _ambiguous(role, rivals)

    def _problem(self) -> tuple[Names, Names]:
        if "problem" in self._chosen:
            return self._chosen["problem"][:-1], self._chosen["problem"][-1:]
        nested = {name.partition(".")[0] for name in self._present(names.QUESTIONS) if "." in name}
        questions = tuple(
            name
            for name in self._unclaimed(names.QUESTIONS)
            if name not in nested or self._mostly(name, lambda value: isinstance(value, str))
        )
        setting = tuple(
            name
            for name in self._unclaimed(names.SETTINGS)
            if self._mostly(name, lambda value: not isinstance(value, dict))
        )
        systems = self._unclaimed(names.SYSTEMS)
        setting = (*(n for n in systems if _sets_a_task(map(str, self._values(n)))), *setting)
        # Beside an instruction, `prompt` is what was made of it and the input.
        if "instruction" in setting and "prompt" in questions:
            pairs = self._pairs("instruction", "prompt")
            if any(gist(told) in _asked(prompt) for told, prompt in pairs):
                questions = tuple(name for name in questions if name != "prompt")
        self._refuse_rivals("problem", questions, lambda a, b: _overlap(_asked(a), _asked(b)))
        return setting, questions + self._unclaimed(names.CONVERSATIONS)

    def _has_own_system(self, problem: Names) -> bool:
        turns = (value for name in problem for value in self._values(name))
        return _sets_a_task(_system(value) for value in turns if is_conversation(value))

    def _options(self, problem: Names) -> Names:
        for name in self._unclaimed(names.OPTIONS):
            if self._mostly(name, _are_options):
                return (name,)
        columns = [n for n in self._unclaimed(self._keys) if names.OPTION_COLUMN.fullmatch(n)]
        marks = "".join(sorted(name[-1] for name in columns))
        # Two bare columns `a` and `b` are more likely a problem's operands.
        fewest = 3 if all(len(name) == 1 for name in columns) else 2
        runs = ("abcdefghij", "0123456789", "123456789")
        if len(marks) < fewest or not any(run.startswith(marks) for run in runs):
            return ()
        is_operands = marks == "abc" and fewest == 3 and not self._mostly("answer", _is_letter)
        return () if is_operands else tuple(sorted(columns, key=lambda name: name[-1]))

    def _answer(self, options: Names) -> Names:
        if "answer" in self._chosen:
            return self._chosen["answer"]
        sure = self._unclaimed(names.REFERENCES)
        candidates = sure + tuple(
            n for n in self._unclaimed(names.ANSWERS) if not self._is_given(n, sure)
        )
        if options and not any(map(self._values, candidates)):
            for name in self._unclaimed(names.CHOSEN):
                if self._mostly(name, self._names_an_option(name)):
                    return (name,)
        self._refuse_rivals("answer", candidates, _same_reference)
        return tuple(sorted(candidates, key=lambda name: self._mostly(name, is_working)))

    def _is_given(self, name: str, references: Names) -> bool:
        """Whether it is a model's answer, as it is beside a reference, even an empty one."""
        holders = [record for record in self.records if get(record, name) is not None]
        if any(key in one or get(one, key) is not None for one in holders for key in references):
            return True
        return bool(holders) and all(map(is_our_output, holders))

    def _names_an_option(self, name: str) -> Callable[[object], bool]:
        is_flag = name == "correct" or (name == "label" and self._present(names.STEPS))
        return lambda value: _is_letter(value) or (not is_flag and is_whole(value))

    def _first_option(self, options: Names, answer: Names) -> int | None:
        """Numbers that fit the options' places better than their texts count the options."""
        if not options or not answer:
            return None
        numbers, counts, named, typed = list[int](), list[int](), 0, True
        for record in self.records:
            value, listed = get(record, answer[0]), listed_options(record, options)
            if listed and is_whole(value) and str(value).strip() not in listed:
                numbers.append(as_whole(value, answer[0]) or 0)
                counts.append(len(listed))
                named += str(numbers[-1]) in listed.values()
                typed &= isinstance(value, int)
        sizes = list(zip(numbers, counts, strict=True))
        first = int(0 not in numbers and any(number == count for number, count in sizes))
        placed = sum(first <= number < count + first for number, count in sizes)
        if placed == named > 0 and not (typed and not first) and "answer" not in self._chosen:
            raise CircuitsError(
                f"`{answer[0]}` may be an option's number or its text: write the option's letter, "
                f"or give --field answer={answer[0]} to read it as the text"
            )
        is_text = placed < named or not placed or (placed == named and "answer" in self._chosen)
        return None if is_text else first

    def _solution(self, taken: set[str], answer: Names) -> tuple[Names, Names]:
        """The fields that hold a model's solution, and those of the reference solution."""
        if (chosen := self._chosen.get("solution")) is not None and not self.scored:
            return (), chosen
        free = [name for name in self._keys if name not in taken]
        trusted = [
            n for n in free if names.REFERENCE_WORKING.match(n) and self._mostly(n, _is_prose)
        ]
        workings = [name for name in self._present(names.WORKINGS) if name not in taken]
        long = [n for n in self._present({*answer, "answer"}) if self._mostly(n, is_worked_answer)]
        others = [name for name in free if name not in (*trusted, *workings, *long)]
        trusted += [name for name in answer if name in long]
        if outputs := self._outputs(others) if chosen is None else chosen:
            plain = [name for name in workings if name.endswith("solution")]
            # A `solution` that is only a copy of the output would grade that as right.
            beside = [n for n in plain if self._beside(n, outputs) and not self._copies(n, outputs)]
            if chosen is None and not self._is_a_model(outputs[0]):
                outputs += tuple(name for name in plain if name not in beside)
            return outputs, (*beside, *(name for name in trusted if name not in outputs))
        if not self.scored:
            # With a grade or labels beside it, a solution is a model's.
            if set(self._unclaimed((*names.FLAGS, *names.LABELS))) - {*answer}:
                return tuple(workings), tuple(trusted)
            return (), (*trusted, *workings)
        own = tuple(workings or [name for name in long if name in names.ANSWERS])
        own = own or tuple(name for name in trusted if name not in names.REFERENCES)
        prose = [name for name in own if name == own[0] or self._mostly(name, is_working)]
        # Beside a reference answer, a worked `answer` may be the model's.
        prose += [name for name in long if name not in (*answer, *own)]
        self._refuse_rivals("solution", [*prose, *self._doubts(own, others)], _same_text)
        return own, tuple(name for name in trusted if name not in own)

    def _outputs(self, free: Sequence[str]) -> Names:
        """Those that are surely a model's."""
        steps = [n for n in self._present(names.STEPS) if not self._counts(n)]
        plain = [name for name in names.OUTPUTS if name in free]
        named = (name for name in free if not names.NO_SOLUTION.match(name))
        plain += [n for n in named if names.OUTPUT.match(n) or self._mostly(n, _are_replies)]
        chats = [n for n in names.CONVERSATIONS if n in free and self._mostly(n, _has_reply)]
        unlisted = [name for name in free if name not in (*steps, *plain, *names.CONVERSATIONS)]
        unlisted = [name for name in unlisted if not names.NO_SOLUTION.match(name)]
        if not (steps or plain) and (models := tuple(filter(self._is_a_model, unlisted))):
            return models
        marked = [n for n in unlisted if names.MODELS.match(n) and self._mostly(n, _is_prose)]
        found = [*steps, *plain, *marked, *chats]
        # Beside worked text, a bare `output` or `prediction` is an answer.
        worked = [n for n in found if n in steps or self._mostly(n, _is_prose)]
        found = worked + [name for name in found if not self._beside(name, worked)]
        found = list(dict.fromkeys(found))
        if chats and len(found) > len(chats):  # A chat is kept for training on one of the others.
            found = [
                n for n in found if n not in chats or not self._beside(n, found[: -len(chats)])
            ]
        try:
            self._refuse_rivals("solution", found, _same_text)
        except CircuitsError:
            if self.scored:
                raise
            return ()
        return tuple(found)

    def _doubts(self, own: Names, others: Sequence[str]) -> list[str]:
        """Fields of unknown names that may hold a model's work, so that `own` is a reference."""
        if not own:
            return []
        unknown = [name for name in others if not names.NO_SOLUTION.match(name)]
        doubts = [
            n for n in unknown if self._mostly(n, _is_prose if n in names.TEXTS else is_working)
        ]
        for name in filter(names.MODELS_ANSWER.match, unknown):
            pairs = self._pairs(name, own[0])
            if any((gist(given) or str(given)) not in gist(text) for given, text in pairs):
                raise _ambiguous("solution", dict.fromkeys((own[0], *doubts, name)))
        return doubts

    def _is_a_model(self, name: str) -> bool:
        return self._mostly(name, lambda value: has_key(value, ("solution", *names.OUTPUTS)))

    def _counts(self, name: str) -> bool:
        """Whether `steps` only counts the steps, or is empty beside a field that has them."""
        values = self._values(name)
        others = self._present((*names.OUTPUTS, *names.WORKINGS))
        return all(map(is_whole, values)) and bool(values or others)

    def _beside(self, name: str, others: Iterable[str]) -> bool:
        """Whether a record fills it and one of the others, or one of them is never filled."""
        for other in (other for other in others if other != name):
            pairs = self._pairs(name, other)
            if any(other not in names.STEPS or not is_whole(value) for _, value in pairs):
                return True
            if not self._values(other):
                return True
        return False

    def _copies(self, name: str, outputs: Names) -> bool:
        pairs = [pair for output in outputs for pair in self._pairs(name, output)]
        return bool(pairs) and all(gist(a) == gist(b) for a, b in pairs)

    def _layout(self, solution: Names, labels: Names) -> str:
        if len(solution) > 1 and "solution" in self._chosen:
            return "joined"
        if solution and all(map(self._is_a_model, solution)):
            return "models"
        is_steps = not solution or "step" in solution[0]
        lists = [] if is_steps else [x for x in self._values(solution[0]) if is_list(x)]
        lists = [unpacked(x) for x in lists if not is_conversation(x)]
        if any(isinstance(x, list) and any(isinstance(y, list) for y in x) for x in lists):
            return "samples"
        texts = [items for items in map(texts_in, lists) if items]
        earlier = [text for items in texts for text in items[:-1]]
        if earlier and sum(map(declares, earlier)) >= len(earlier) / 2:
            return "samples"
        if not texts or labels or not solution[0].endswith(("s", "code")):
            return "one"
        # TRL's `completions` are steps: single lines, of which only the last gives an answer.
        is_stepwise = bool(earlier) and not any(declares(x) or "\n" in x.strip() for x in earlier)
        return "one" if is_stepwise and any(declares(x[-1]) for x in texts) else "samples"

    def _labels(self, solution: Names, answer: Names) -> Names:
        if "labels" in self._chosen:
            return self._chosen["labels"]
        # Labels count the file's steps, so they say nothing about those that are cut from a text.
        if not any(any(map(is_list, self._values(name))) for name in solution):
            return ()
        found = [n for n in self._unclaimed(names.LABELS[1:]) if n not in answer]
        if "label" in found and not self._present(("generator", "final_answer_correct")):
            marks = [x for record in self.records if is_filled(x := record.get("label"))]
            if not any(is_whole(x) or isinstance(unpacked(x), list) for x in marks):
                found.remove("label")
            elif self.scored and all(is_whole(x) and is_truth(x) for x in marks):
                raise CircuitsError(
                    "`label` is only ever 0 or 1, so it may be the first wrong step or say whether "
                    "the solution is right: choose with --field labels=label for the first, or "
                    '--field correct=label for the second (in Python, fields={"labels": "label"})'
                )
        return tuple(found)


def listed_options(record: Fields, options: Names) -> dict[str, str]:
    """As `options_of` gives them. None if the record's cannot be read."""
    try:
        return record_options(record, options)
    except CircuitsError:
        return {}


def record_options(record: Fields, options: Names) -> dict[str, str]:
    values = [get(record, name) for name in options]
    while values and (values[-1] in (None, "", []) or isinstance(values[-1], float)):
        values.pop()
    return options_of(values if len(options) > 1 else values[0]) if values else {}


def _are_options(value: object) -> bool:
    """A model's settings and an API's replies go under the same names."""
    is_settings = isinstance(value, dict) and any(len(key) > 5 for key in value)
    return not (is_settings or _are_replies(value)) and bool(listed_options({"": value}, ("",)))


def _are_replies(value: object) -> bool:
    """As the `choices` of OpenAI's API are."""
    items = unpacked(value) if is_list(value) else None
    return isinstance(items, list) and any(
        has_key(item, ("message", "finish_reason", "index")) and texts_in(item) for item in items
    )


def _sets_a_task(systems: Iterable[str]) -> bool:
    """One that all records share, and that only asks for a manner, is no part of a problem."""
    texts = set(systems) - {""}
    return len(texts) > 1 or any(not _MANNER.search(x) or re.search(r"\d", x) for x in texts)


def _is_letter(value: object) -> bool:
    return isinstance(value, str) and len(mark := value.strip(" ().")) == 1 and mark.isalpha()


def _is_prose(value: object) -> bool:
    """Whether it is more than an answer or a model's name."""
    words = (word for text in texts_in(value) for word in text[:500].split())
    return is_working(value) or sum(word.strip(".,!?").isalpha() for word in words) > 3


def is_worked_answer(value: object) -> bool:
    """GSM8K's is a worked solution. An equation in unknowns, or a matrix, is not, however long."""
    lines = value.replace("####", "\n####").strip() if isinstance(value, str) else ""
    if _SYMBOLIC.search(lines) and not _WORD.search(lines) and not declares(lines):
        return False
    return "\n" in lines or (is_working(lines) and _is_prose(lines) and len(lines.split()) > 5)


def _chat_part(value: object, part: str) -> str:
    try:
        return str(getattr(conversation(value), part))
    except CircuitsError:
        return ""


def _system(value: object) -> str:
    return _chat_part(value, "system")


def _has_reply(value: object) -> bool:
    return bool(_chat_part(value, "reply"))


def _asked(value: object) -> str:
    return gist(_chat_part(value, "asked") if is_conversation(value) else str(value))


def _overlap(first: str, second: str) -> bool:
    return first in second or second in first


def _same_text(first: object, second: object) -> bool:
    return _overlap(gist(first), gist(second))


def _same_reference(first: object, second: object) -> bool:
    try:
        one, other = (answer_field({"": value}, ("",)) or "" for value in (first, second))
    except CircuitsError:
        return True
    return (
        one == other or is_worked_answer(one) or is_worked_answer(other) or same_answer(one, other)
    )
