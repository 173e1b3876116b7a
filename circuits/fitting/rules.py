"""Label each feature with the rule that best says where it fires.

A rule is up to three terms that must all hold, and a term is a fact with up to three values. It is
grown greedily on two thirds of the problems, by F1, and its F1 is measured on the other third.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Int
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor
from tqdm.auto import trange

from circuits.fitting.facts import Fact, facts_of
from circuits.hashing import digest

TERMS = VALUES = 3
FIRES = 0.25
"""A feature fires where its activation is above this share of its highest in the fitted part."""
_FEWEST = 5
"""Firings, in either part, and positions of which a fact is true."""
_GAIN = 0.02
"""In F1, for a rule to grow."""
_BETAS = (1.0, 2.0, 5.0)
"""A first term is tried for each of these weights on recall."""

Rule = tuple[tuple[int, ...], ...]
Rows = NDArray[np.intp]


@dataclass(frozen=True)
class Sample:
    """A solution, with the active features at its positions from `start` to the last but one."""

    task: str
    tokens: Sequence[str]
    problem: int
    """How many of the tokens are the problem's."""
    start: int
    indices: Int[Tensor, "position layer k"]
    activations: Float[Tensor, "position layer k"]

    @property
    def is_unseen(self) -> bool:
        return int(digest(list(self.tokens[: self.problem]))[:8], 16) % 3 == 0


class _Part:
    """Positions, with the number of each one's fact for every template. 0 is no fact."""

    def __init__(self, table: NDArray[np.int32], templates: NDArray[np.intp]) -> None:
        self.table, self.templates = table, templates
        self.where, self.counts = lru_cache(512)(self._where), lru_cache(8192)(self._counts)

    def among(self, rule: Rule, rows: Rows) -> Rows:
        for term in rule:
            column = self.table[rows, self.templates[term[0]]]
            rows = rows[np.logical_or.reduce([column == fact for fact in term])]
        return rows

    def _where(self, rule: Rule) -> Rows:
        return self.among(rule[-1:], self.where(rule[:-1])) if rule else np.arange(len(self.table))

    def count(self, rows: Rows) -> NDArray[np.int32]:
        counts = np.bincount(self.table[rows].ravel(), minlength=len(self.templates))
        counts[0] = 0
        return counts.astype(np.int32)

    def _counts(self, rule: Rule) -> NDArray[np.int32]:
        return self.count(self.where(rule))

    def f1(self, rule: Rule, fires: Rows) -> float:
        return 2 * len(self.among(rule, fires)) / (len(self.where(rule)) + len(fires))

    def grown(self, rule: Rule, fires: Rows) -> tuple[float, Rule]:
        while len(rule) < TERMS:
            scores = 2 * self.count(self.among(rule, fires)) / (self.counts(rule) + len(fires))
            if scores.max() < self.f1(rule, fires) + _GAIN:
                break
            rule = (*rule, (int(scores.argmax()),))
        return self.f1(rule, fires), rule

    def widened(self, rule: Rule, fires: Rows) -> Rule:
        for number, term in enumerate(rule):
            others = rule[:number] + rule[number + 1 :]
            hits, sizes = self.count(self.among(others, fires)), self.counts(others)
            alike = np.flatnonzero(self.templates == self.templates[term[0]])
            while len(term) < VALUES and len(alike := alike[~np.isin(alike, term)]):
                hit, size = hits[list(term)].sum(), sizes[list(term)].sum() + len(fires)
                scores = 2 * (hit + hits[alike]) / (size + sizes[alike])
                if scores.max() < 2 * hit / size + _GAIN:
                    break
                term = (*term, int(alike[scores.argmax()]))
            rule = (*rule[:number], term, *rule[number + 1 :])
        return rule

    def best(self, fires: Rows) -> Rule:
        """Empty if none is better than to say that it fires everywhere."""
        hits, sizes = self.count(fires), self.counts(())
        firsts = {int((hits / (sizes + beta**2 * len(fires))).argmax()) for beta in _BETAS}
        rule = self.widened(max(self.grown(((first,),), fires) for first in firsts)[1], fires)
        rule = self.grown(rule, fires)[1]
        return rule if self.f1(rule, fires) >= self.f1((), fires) + _GAIN else ()


def find_rules(
    samples: Iterable[Sample], d_sae: int, only: Int[Tensor, "layer feature"] | None = None
) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The cards' `rules` and `fits`, and the `facts` that the rules' numbers stand for."""
    samples = list(samples)
    facts, templates, table = _numbered(samples)
    unseen = np.concatenate([np.full(len(s.indices), s.is_unseen) for s in samples])
    fitted, held = _Part(table[~unseen], templates), _Part(table[unseen], templates)
    layers = samples[0].indices.shape[1]
    rules, fits = np.zeros((layers, d_sae, TERMS, VALUES), np.int32), np.zeros((layers, d_sae, 2))
    for layer in trange(layers, desc="labels", unit="layer"):
        sizes = sparse.vstack([_sizes(sample, layer, d_sae) for sample in samples], format="csr")
        own, other = sizes[~unseen].tocsc(), sizes[unseen].tocsc()
        frequent = np.flatnonzero(np.diff(own.indptr) >= _FEWEST)
        for index in frequent if only is None else np.intersect1d(frequent, only[layer]):
            spans = [slice(*part.indptr[index : index + 2]) for part in (own, other)]
            least = FIRES * own.data[spans[0]].max()
            fires, later = (
                p.indices[s][p.data[s] > least] for p, s in zip((own, other), spans, strict=True)
            )
            if min(len(fires), len(later)) >= _FEWEST and (rule := fitted.best(fires)):
                fits[layer, index] = held.f1(rule, later), len(later)
                for number, term in enumerate(rule):
                    rules[layer, index, number, : len(term)] = term
    # The other facts, and the order in which they came, would give the text away.
    used, places = (
        sorted({0, *np.unique(rules).tolist()}, key=facts.__getitem__),
        np.zeros(len(facts), np.int32),
    )
    places[used], facts = np.arange(len(used)), [facts[number] for number in used]
    numbers = torch.from_numpy(places[rules]).to(torch.short if len(facts) < 2**15 else torch.int)
    return {"rules": numbers, "fits": torch.from_numpy(fits).float()}, {"facts": facts}


def _sizes(sample: Sample, layer: int, d_sae: int) -> Any:
    indices, sizes = sample.indices[:, layer].int(), sample.activations[:, layer].abs().float()
    starts = np.arange(len(sizes) + 1) * sizes.shape[1]
    parts = (sizes.flatten().numpy(), indices.flatten().numpy(), starts)
    return sparse.csr_array(parts, (len(sizes), d_sae))


def _numbered(samples: Sequence[Sample]) -> tuple[list[Fact], NDArray[np.intp], NDArray[np.int32]]:
    """The facts that are not rare, the number of each one's template, and the positions' table."""
    rows = [own for s in samples for own in list(facts_of(s.task, s.tokens, s.problem))[s.start :]]
    counts = Counter(fact for row in rows for fact in row.items())
    facts = [("", ""), *(fact for fact, count in counts.items() if count >= _FEWEST)]
    numbers, names = {fact: n for n, fact in enumerate(facts)}, list(dict(facts))
    table = [[numbers.get((name, row.get(name, "")), 0) for name in names] for row in rows]
    return facts, np.array([names.index(name) for name, _ in facts]), np.array(table, np.int32)
