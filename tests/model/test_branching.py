from collections import Counter

import pytest
import torch
from scipy import stats

from circuits.model.branching import Branch, Sampler, branch_out
from circuits.model.requests import Fork, Read, Write

PROMPT = [5, 9, 12, 7]


def sample(engine, samplers, count, batch=8, **options):
    """What each sampler wrote."""

    def finish(branch, row):
        return [(sampler, branch.written(row)) for sampler in branch.crowd]
        yield

    def program(row):
        row.tokens = list(PROMPT)
        request = Write(lambda _: False, count, **options)
        return (yield from branch_out(request, Branch(samplers, None), finish, row))

    ((_, groups),) = engine.run([program], batch, forking=True)
    written = dict(pair for group in groups for pair in group)
    return [written[sampler] for sampler in samplers]


def logits(engine, reference, tokens):
    shared = [0, *engine.prefix.tokens[1:]]
    return reference(torch.tensor([[*shared, *tokens]])).logits[0]


def test_samples_follow_the_models_distribution_at_their_temperature(engine, reference):
    written = sample(engine, [Sampler(1.5, seed) for seed in range(6000)], 1)
    counts = Counter(own.tokens[0] for own in written)
    expected = (logits(engine, reference, PROMPT)[-1].double() / 1.5).softmax(-1) * 6000
    assert expected.sort().values[:-16].sum() > 1000  # the tail is drawn in another way
    observed = [counts[token] for token in range(len(expected))]
    assert stats.chisquare(observed, expected.numpy()).pvalue > 0.001


def test_a_sample_is_the_same_in_a_crowd_alone_and_in_one_slot(engine):
    def tokens(seeds, batch):
        return [own.tokens for own in sample(engine, [Sampler(0.4, s) for s in seeds], 5, batch)]

    crowd = tokens(range(12), 8)
    assert len({own[0] for own in crowd}) < len(set(crowd))
    assert crowd == tokens(range(12), 1) == [tokens([seed], 1)[0] for seed in range(12)]


def test_a_forked_cache_gives_the_uncached_log_probabilities(engine, reference):
    for own in sample(engine, [Sampler(0.7, seed) for seed in range(6)], 6, batch=2):
        table = logits(engine, reference, [*PROMPT, *own.tokens])[-7:-1].log_softmax(-1)
        assert own.logprobs == pytest.approx(table[range(6), own.tokens].tolist(), abs=1e-4)


def test_a_branch_records_what_a_row_of_its_own_would(engine, write):
    greedy, *_ = sample(engine, [Sampler(0), Sampler(1, 1), Sampler(0.3, 2)], 5, record=True)
    alone = write(PROMPT, 5, record=True)
    assert greedy.tokens == alone.tokens
    torch.testing.assert_close(greedy.recording.final, alone.recording.final, atol=1e-4, rtol=1e-4)


def test_forks_nest_and_give_their_results_in_order_with_a_single_slot(engine):
    def program(depth, name):
        def run(row):
            row.tokens = list(PROMPT)
            yield Read()
            return (yield Fork([program(depth - 1, name + c) for c in "ab"])) if depth else name

        return run

    results = dict(engine.run([program(2, ""), program(0, "z")], 1, forking=True))
    assert results == {0: [["aa", "ab"], ["ba", "bb"]], 1: "z"}
