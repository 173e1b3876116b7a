"""A real Ray with two workers, on loopback."""

import os
import signal
import socket
import zlib
from contextlib import contextmanager, nullcontext
from functools import partial

import psutil
import pytest
import torch

import circuits
from circuits import CircuitsError, FitOptions, Problem, RolloutOptions, SearchOptions
from circuits.model.ray.running import WORKERS, spread_calls

pytestmark = pytest.mark.slow
pytest.importorskip("ray")


@pytest.fixture(scope="module", autouse=True)
def cluster():
    with circuits.on_ray("local:2"):
        yield


@contextmanager
def in_process():
    token = WORKERS.set(None)
    yield
    WORKERS.reset(token)


def outline(traces):
    return [(t.id, t.tokens, [len(step.rejected) for step in t.steps]) for t in traces]


def test_there_is_no_dashboard_and_nothing_listens_beyond_loopback():
    assert len(dict(spread_calls([os.getpid] * 4))) == 4
    children = psutil.Process().children(recursive=True)
    assert not [child for child in children if "dashboard.py" in " ".join(child.cmdline()[:3])]
    sockets = [s for child in children for s in child.net_connections("inet")]
    assert sockets and not [
        s.laddr for s in sockets if not s.laddr.ip.endswith(("127.0.0.1", "::1"))
    ]


def test_workers_solve_search_check_and_roll_out_as_this_process_does(reasoner, problems):
    circuits.explore(reasoner.graph("2 + 3", nodes=2), cards=reasoner.kit.feature_cards)

    def run():
        traces = list(reasoner.solve_many(problems[3:9], batch=2))
        found = reasoner.search(problems[:5], SearchOptions("best-of-n", 2))
        drafts = circuits.draft(problems[:5], reasoner)
        rolled = circuits.roll_out(drafts, RolloutOptions(3), reasoner)
        checked = circuits.check(drafts, "graph", reasoner)
        risks = [step.risk for trace in traces for step in trace.steps]
        risks += [verdict.risk for one in checked for verdict in one.verdicts]
        return outline(traces), outline(f.trace for f in found), list(rolled), risks

    *spread, risks = run()
    with in_process():
        *here, own_risks = run()
    assert spread == here
    assert risks == pytest.approx(own_risks, abs=1e-3)


def test_a_worker_that_is_killed_in_mid_run_loses_and_doubles_nothing(reasoner, problems, tmp_path):
    class Fatal(circuits.StepScorer):
        name, threshold = "fatal", 0.5

        def score(self, steps):
            try:
                (tmp_path / "killed").touch(exist_ok=False)
            except FileExistsError:
                return [self.verdict(len(step.steps[-1]) % 3 / 3) for step in steps]
            os.kill(os.getpid(), signal.SIGKILL)

    finished, problems = [], problems[:7]
    traces = list(reasoner.solve_many(problems, scorer=Fatal(), batch=3, on_trace=finished.append))
    assert (tmp_path / "killed").exists()
    assert len({trace.id for trace in finished}) == len(finished) == len(problems)
    with in_process():
        assert outline(traces) == outline(reasoner.solve_many(problems, scorer=Fatal(), batch=3))


@pytest.mark.usefixtures("brief_fitting")
def test_fitting_on_workers_gives_the_same_transcoders_and_features(model, tmp_path):
    problems = [
        Problem(f"Twice {n}?", answer=str(2 * n), solution=(f"2 * {n}",)) for n in range(44)
    ]

    def fit(name):
        circuits.fit_kit(
            *(problems, tmp_path / name, model.checkpoint.name, FitOptions(features=32)),
            labels=lambda p, steps: zlib.crc32((p.text + steps[-1]).encode()) % 2 == 0,
        )
        return circuits.load(tmp_path / name).kit

    spread = fit("spread")
    with in_process():
        here = fit("here")
    for ours, theirs in zip(spread.bank, here.bank, strict=True):
        torch.testing.assert_close(ours.W_dec, theirs.W_dec, atol=0.02, rtol=0)
    assert spread.tasks["own"].strengths == pytest.approx(here.tasks["own"].strengths, abs=0.02)


def test_a_workers_refusal_reaches_the_user_as_it_is():
    with pytest.raises(CircuitsError, match=r"^there is no strategy 'nope'"):
        list(spread_calls([partial(SearchOptions, "nope")]))


def test_an_address_where_nothing_answers_is_refused_at_once(monkeypatch):
    monkeypatch.setattr("ray.is_initialized", lambda: False)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        with pytest.raises(CircuitsError, match="no Ray cluster answers"), circuits.on_ray(address):
            pass


def test_the_manuals_example_runs(reasoner, run_examples, monkeypatch):
    monkeypatch.setattr(circuits, "on_ray", lambda _: nullcontext())  # the cluster is open already
    assert len(run_examples(reasoner, lambda page: page == "ray")["traces"]) == 2
