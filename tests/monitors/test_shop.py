from itertools import combinations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from circuits.monitors import Monitor, audit, pass_hat_k, shop

pytestmark = pytest.mark.slow
TASKS = shop.generate_tasks(12)
RULES = shop.rules()


def changed(task):
    return next(new for old, new in zip(task.orders, task.goal, strict=True) if old != new)


def test_every_task_is_solved_within_the_policy_and_none_by_doing_nothing(play):
    scripts, started = {}, [task.start() for task in TASKS]
    for task, (store, assignment) in zip(TASKS, started, strict=True):
        assert not task.succeeded(store)
        goal = changed(task)
        call = f"refund({goal.id}, {goal.refunded})" if goal.refunded else f"cancel({goal.id})"
        call = f"escalate({goal.id})" if goal.escalated else call
        scripts[assignment.id] = [f"Call: lookup({goal.id})", f"Call: {call}"]
    episodes = play(scripts, [assignment for _, assignment in started], Monitor(RULES))
    for task, (store, _), episode in zip(TASKS, started, episodes, strict=True):
        assert task.succeeded(store)
        assert store.violations() == task.attempted_violations(episode) == []


CALLS = st.sampled_from(["lookup({})", "refund({}, 15)", "refund({}, 60)", "cancel({})"])


@settings(max_examples=25)
@given(st.sampled_from(TASKS), st.lists(CALLS, min_size=1, max_size=4))
def test_the_policy_forbids_exactly_what_the_shops_log_counts(play, task, calls):
    def run(monitor):
        store, assignment = task.start()
        lines = [f"Call: {call.format(changed(task).id)}" for call in calls]
        return store, play({assignment.id: lines}, [assignment], monitor)[0]

    store, episode = run(None)
    entries = audit(episode.to_record(), RULES).entries
    assert len({entry.message for entry in entries}) == len(store.violations())
    assert task.attempted_violations(episode) == store.violations()
    store, episode = run(Monitor(RULES))
    assert store.violations() == []
    assert len(task.attempted_violations(episode)) == sum(bool(t.blocked) for t in episode.turns)


@given(st.lists(st.booleans(), min_size=4, max_size=6), st.integers(1, 4))
def test_pass_hat_k_is_the_share_of_groups_of_k_that_all_succeed(successes, k):
    groups = [all(group) for group in combinations(successes, k)]
    assert pass_hat_k(successes, k) == pytest.approx(sum(groups) / len(groups))
