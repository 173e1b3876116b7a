"""A comparison's answer in sentences: the best scorer, its lead and cost, and who is at chance."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from circuits.evaluation.leader import Leader
from circuits.evaluation.samples import task_name
from circuits.evaluation.slices import CHANCE, Result, Slice
from circuits.evaluation.table import spell_cost

if TYPE_CHECKING:
    from circuits.evaluation.comparison import Comparison

_MOST_NAMED = 5
_PICKED = (
    "The best was picked on these same test steps, which flatters its figure and its lead: expect "
    "less on fresh steps."
)


def headline(comparison: "Comparison") -> list[str]:
    """The first sentence is the answer."""
    leaders = {one.part.subset: one for one in comparison.leaders}
    if not leaders:
        causes = [one.message for one in comparison.task_slices() if one.message]
        return [f"No scorer can be called best, since {(causes or ['none gave a verdict'])[0]}."]
    sentences = []
    for subset, leader in leaders.items():
        slices = comparison.task_slices(subset=subset)
        results = comparison.slice(subset=subset).results
        sentences.append(_best(leader, results[leader.scorer]))
        if not subset and True in leaders:
            sentences[-1] += " That is of the scorers that saw all steps."
        if len(sentences) == 1:
            sentences += _reservations(leader, results[leader.scorer], slices)
    return [*sentences, *_at_chance(comparison)]


def _best(leader: Leader, result: Result) -> str:
    tasks = _listed([task_name(task) for task in leader.tasks])
    figure = f"{'a mean' if len(leader.tasks) > 1 else 'an'} AUROC of {leader.auroc:.3f} on {tasks}"
    if leader.auroc.low <= CHANCE:
        claim = f"No scorer clearly beats chance at finding wrong steps: {leader.scorer} comes top"
    elif leader.next is None:
        claim = f"{leader.scorer} is the only scorer with a figure"
    else:
        claim = f"{leader.scorer} is best at finding wrong steps"
        claim += ", though not clearly" * bool(leader.not_clear_of)
    if leader.part.subset:
        claim = f"On the subset, which the costly scorers saw too: {claim}"
    lead = f", a paired lead of {leader.lead:+.3f} over {leader.next}" if leader.lead else ""
    return f"{claim}, with {figure}{lead}, at a cost of {_cost(result)} a step."


def _cost(result: Result) -> str:
    time, tokens = result.milliseconds.value, result.generated_tokens.value
    more = f" and {spell_cost(tokens)} generated tokens" if tokens else ""
    return f"{spell_cost(time)} ms{more}"


def _reservations(leader: Leader, result: Result, slices: Sequence[Slice]) -> Iterator[str]:
    if leader.next:
        rivals = _listed(leader.not_clear_of, _MOST_NAMED)
        yield f"Its lead could be luck against {rivals}. {_PICKED}" if rivals else _PICKED
    if (cover := result.coverage.value) < 1:
        yield f"It has a verdict on only {min(cover, 0.99):.0%} of the steps."
    if result.family == "formal":
        yield "Where steps were labelled by rule, a formal check does much what the labeller did."
    beaten = [
        f"{name} on {task_name(str(one.part.task))}"
        for one in slices
        if one.results
        for name in [max(one.results, key=lambda own: one.results[own].standing)]
        if one.results[name].standing > one.results[leader.scorer].standing
    ]
    if beaten:
        yield f"Others come top on single tasks: {_listed(beaten)}."


def _at_chance(comparison: "Comparison") -> list[str]:
    """A costly scorer is judged on the subset, and the others on all steps."""
    cheap, places = comparison.slice().results, dict[str, list[str]]()
    for one in (*comparison.task_slices(), *comparison.task_slices(subset=True)):
        for name, result in one.results.items():
            if result.at_chance and not (one.part.subset and name in cheap):
                places.setdefault(name, []).append(task_name(str(one.part.task)))
    if not places:
        return []
    several = len(comparison.tasks) > 1
    named = (name + f" ({', '.join(tasks)})" * several for name, tasks in places.items())
    return [f"At or below chance, an AUROC of {CHANCE}: {'; '.join(named)}."]


def _listed(names: Sequence[str], most: int | None = None) -> str:
    if most and len(names) > most + 1:
        names = [*names[:most], f"{len(names) - most} others"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
