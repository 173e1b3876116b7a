"""Group diagnoses by the features that they share.

1. The seed is the feature that most diagnoses name, of those that no group has yet.
2. Its cases are those in which it pushes the wrong token.
3. Add the feature, of those that several of these cases name, that brings the most of them nearest
   to coming right, by the sum of first-order effects. Stop at eight, or when little is gained.
4. The cases that the group should fix, and those that name the seed, are then spoken for.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from circuits.trace import Feature

MOST_FEATURES = 8
_FEWEST_CASES = 3
_PUSHES = 0.1
"""The share of a wrong token's lead that a seed must account for."""
_GAIN = 0.04
"""For a feature to join, as a share of what the group covers."""


@dataclass(frozen=True)
class Finding:
    """One diagnosis, at its first token."""

    token: str
    instead: str
    lead: float
    named: frozenset[Feature]
    effects: Mapping[Feature, float]

    def closed(self, features: Sequence[Feature]) -> float:
        """The share of the lead that suppressing them should take away, up to all of it."""
        share = sum(self.effects.get(feature, 0) for feature in features) / max(self.lead, 1e-3)
        return min(max(share, 0), 1)


def group(findings: Sequence[Finding], most: int) -> list[tuple[list[Feature], list[Finding]]]:
    """Each group's features, the seed first, with its cases."""
    groups: list[tuple[list[Feature], list[Finding]]] = []
    left, used = list(findings), set[Feature]()
    while len(groups) < most:
        seeds = _shared(left, used, _FEWEST_CASES)
        if not seeds:
            break
        features = seeds[:1]
        near = [own for own in left if own.closed(features) >= _PUSHES or features[0] in own.named]
        while len(features) < MOST_FEATURES:
            covers = {f: _cover(near, [*features, f]) for f in _shared(near, {*used, *features}, 2)}
            if max(covers.values(), default=0) <= (1 + _GAIN) * _cover(near, features):
                break
            features.append(max(covers, key=covers.__getitem__))
        cases = [own for own in near if own.closed(features) == 1 or features[0] in own.named]
        groups.append((features, cases))
        left, used = [own for own in left if own not in cases], {*used, *features}
    return groups


def _shared(findings: Sequence[Finding], used: set[Feature], least: int) -> list[Feature]:
    counts = Counter(f for own in findings for f in sorted(own.named) if f not in used)
    return [feature for feature, count in counts.most_common() if count >= least]


def _cover(findings: Sequence[Finding], features: Sequence[Feature]) -> float:
    return sum(own.closed(features) ** 2 for own in findings)
