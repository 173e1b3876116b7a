"""Where a step's suspects acted, and which rule and which token reach the loop."""

from dataclasses import replace

import pytest

from circuits import CircuitsError, Evidence, RepairOptions, StepScorer, Verdict
from circuits.fitting.recipe import parse_recipe
from circuits.scorers.fusion import Fusion, Regression
from circuits.steering.attempts import Scoring
from circuits.steering.kit.scorers import GraphScorer
from circuits.steering.options import RetryRule
from circuits.steering.repair import is_new
from circuits.steering.solving import loop_for
from circuits.viz.scene import make_scene


def test_a_step_that_is_only_flagged_stars_its_suspects_at_their_token_alone(reasoner):
    flagged, repaired = (
        reasoner.solve("(2 + 3) * 4", RepairOptions(way, threshold=0)) for way in ("off", "repair")
    )
    tried = next(s for s in (repaired.steps[0], *repaired.steps[0].rejected) if s.attempt == 1)
    assert flagged.steps[0].verdict.suspects_token == tried.turns[0].token
    graph = reasoner.graph(flagged, 0, nodes=2000)
    assert graph.suspects_at == tried.edits[0].start
    stars = [node for node in make_scene(graph).nodes if node.suspect]
    assert sorted(node.label for node in stars) == sorted(map(str, tried.suppressed))


@pytest.mark.parametrize("text", ["", "\n", "= \n"])
def test_silence_is_no_repair(text):
    assert not is_new(text, ["= 1 + 2\n"])


def test_without_rules_of_their_own_the_turning_controls_take_the_repairs(kit):
    fitted = replace(kit.tasks["arithmetic"], retry_rule=RetryRule(0.2), controls={})
    margins = {
        way: loop_for(fitted, Scoring(GraphScorer(kit)), RepairOptions(way)).rule.margin
        for way in ("repair", "random", "token", "resample")
    }
    assert margins == {"repair": 0.2, "random": 0.2, "token": 0.2, "resample": 0}


def test_a_fusion_names_its_members_token():
    class Fixed(StepScorer):
        def __init__(self, given):
            self.given = given

        def score(self, steps):
            return [self.given]

    located = Verdict(0.9, token=1, span=(2, 3), token_risks=(0.0, 0.9))
    fusion = Fusion([Fixed(Verdict(0.5)), Fixed(located)], Regression((0, 0), (0, 1), 0))
    assert replace(fusion.score([Evidence("1", ("= 1",))])[0], risk=0.9, flagged=False) == located


def test_a_recipe_with_retry_rules_is_told_what_to_do():
    with pytest.raises(CircuitsError, match=r"delete it, .* \[tuning\]"):
        parse_recipe({"retries": {"arithmetic": {"margin": 0.2}}}, "recipe.toml")
