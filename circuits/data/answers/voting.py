"""Choose among answers by their votes."""

from collections.abc import Sequence

from circuits.data.answers.declared import same_answer


def groups(answers: Sequence[str | None]) -> list[list[int]]:
    """The places of the answers that are the same, the earliest first. No answer is in none."""
    found: dict[str, list[int]] = {}
    leaders: dict[str, str] = {}
    for place, answer in enumerate(answers):
        if answer is not None:
            if answer not in leaders:
                leaders[answer] = next((a for a in found if _agree(answer, a)), answer)
            found.setdefault(leaders[answer], []).append(place)
    return list(found.values())


def winners(answers: Sequence[str | None], weights: Sequence[float] | None = None) -> list[int]:
    """The places of the answer with the most weight. In a tie it is the one that came first."""
    votes = weights or [1.0] * len(answers)
    return max(groups(answers), key=lambda group: sum(votes[n] for n in group), default=[])


def _agree(first: str, second: str) -> bool:
    """Neither is a reference, so each must pass for the other."""
    return same_answer(first, second) and same_answer(second, first)
