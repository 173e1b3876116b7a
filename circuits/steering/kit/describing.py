"""Have a judge model write features' labels from their cards."""

from collections.abc import Iterable

from circuits.errors import CircuitsError
from circuits.scorers.judge.scorer import Judge
from circuits.steering.kit.feature_cards import FeatureCard, FeatureCards
from circuits.text import as_typed, marked_context
from circuits.trace import Feature

_LONGEST = 80
"""Characters."""


def label_features(cards: FeatureCards, features: Iterable[Feature], judge: Judge) -> None:
    """They are recorded as model-labelled, and have no F1. Your own labels still come first.

    A feature with no examples, or an empty reply, keeps its rule.
    """
    if not isinstance(judge, Judge):
        raise CircuitsError('expected a judge, such as circuits.load_scorer("judge:MODEL")')
    for card in [cards[feature] for feature in features]:
        reply = judge.backend.complete(_request(card)).strip() if card.contexts else ""
        if label := as_typed(reply.partition("\n")[0].strip(" .\"'*"))[:_LONGEST]:
            cards.label(card.feature, label, model=judge.backend.name)


def _request(card: FeatureCard) -> str:
    return "\n".join(
        [
            "A unit inside a language model is most active at the token in [[ ]] in each of these:",
            *(marked_context(*context) for context in card.contexts),
            f"It promotes the tokens {', '.join(map(repr, card.promotes))}.",
            "Say in at most eight words what the unit responds to. Reply with only those words.",
        ]
    )
