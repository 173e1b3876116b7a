import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from circuits.model.neurons import largest


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    rows=st.lists(st.integers(0, 3), max_size=2),
    width=st.sampled_from([7, 64, 256, 260, 1024]),
    k=st.integers(1, 7),
    levels=st.sampled_from([1, 3, 50, 10**6]),
    seed=st.integers(0, 1000),
)
def test_the_largest_are_those_of_topk_even_among_ties(rows, width, k, levels, seed):
    generator = torch.Generator().manual_seed(seed)
    sizes = torch.randint(levels, (*rows, width), generator=generator).float()
    indices = largest(sizes, k)
    assert torch.equal(sizes.gather(-1, indices).sort(descending=True).values, sizes.topk(k).values)
    assert indices.sort().values.diff().all()


def test_the_largest_may_all_be_in_one_group():
    sizes = torch.zeros(256).index_fill(0, torch.arange(5, 256, 32), 1)
    assert sorted(largest(sizes, 8).tolist()) == list(range(5, 256, 32))
