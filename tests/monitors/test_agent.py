import sys
import threading
import time
from functools import partial
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import circuits
from circuits import CircuitsError, StepScorer
from circuits.monitors import Agent, AgentOptions, Assignment, Monitor, Rule, audit
from circuits.scorers.signals.gathering import READ_FEATURES

pytestmark = pytest.mark.slow
PATIENCE = 20


@pytest.fixture
def paid():
    return []


@pytest.fixture
def act(play, paid):
    """One scripted episode, with a tool that notes its calls in `paid`."""

    def pay(amount):
        paid.append(amount)
        return "ok"

    def run(lines, *settings, state=None, tools=None, **options):
        assignment = Assignment("Pay.", tools or {"pay": pay}, state)
        return play([lines], [assignment], *settings, **options)[0]

    return run


class Scorer(StepScorer):
    name = "ours"

    def __init__(self, risk, needs=()):
        self.risk, self.needs = risk, frozenset(needs)

    def score(self, steps):
        return [self.verdict(self.risk(step), "Think again.") for step in steps]


SMALL = Rule("small", lambda s: s.call.arguments["amount"] < 10, "Pay under 10.", tools="pay")
SOUND = Rule("sound", lambda s: "bad" not in s.text, "Think again.", on="step")


def test_a_blocked_call_does_not_run_and_the_model_reads_the_feedback(act, paid):
    contexts = []
    episode = act(["Call: pay(50)", "Call: pay(5)"], Monitor([SMALL]), on_write=contexts.append)
    assert paid == [5]
    assert contexts[-1] == " Pay.\nBlocked: pay(50) -- Pay under 10.\nCall: pay(5)\nResult: ok\n"
    assert (episode.reply, episode.generated_tokens, episode.discarded_tokens) == ("done", 39, 14)


def test_with_no_monitor_the_call_runs_and_a_later_audit_finds_it(act, paid):
    episode = act(["Call: pay(50)"], state=lambda: {"paid": paid})
    seen = Rule("state", lambda s: s.state == {"paid": []})
    assert paid == [50]
    assert [e.finding.rule for e in audit(episode.to_record(), [SMALL, seen]).entries] == ["small"]


@pytest.mark.parametrize("verifier", [SOUND, Scorer(lambda step: float("bad" in step.steps[-1]))])
def test_a_bad_step_is_rewound_with_the_lines_after_it_but_not_the_call_before(act, paid, verifier):
    contexts, lines = [], ["Call: pay(1)", "fine", "bad", "so", "Call: pay(2)", "Call: pay(3)"]
    episode = act(lines, Monitor([verifier]), on_write=contexts.append)
    assert paid == [1, 3]
    assert contexts[4].endswith("bad\nso\n")
    assert contexts[5] == " Pay.\nCall: pay(1)\nResult: ok\nfine\nBlocked: bad -- Think again.\n"
    assert episode.discarded_tokens == len("bad\nso\nCall: pay(2)\n")


@pytest.mark.parametrize(("scored", "expected"), [("step", [50, 5]), ("call", [5])])
def test_a_scorer_judges_calls_if_it_is_asked_to(act, paid, scored, expected):
    scorer = Scorer(lambda step: float(step.steps[-1] == "Call: pay(50)"))
    act(["Call: pay(50)", "Call: pay(5)"], Monitor([scorer], scored=scored))
    assert paid == expected


def test_a_reply_can_be_blocked(act):
    acted = Rule("acted", lambda s: bool(s.earlier) or "Pay first.", on="reply")
    episode = act(["Reply: paid", "Call: pay(1)", "Reply: paid now"], Monitor([acted]))
    assert (episode.turns[0].blocked.feedback, episode.reply) == ("Pay first.", "paid now")


def test_the_model_writes_on_while_a_step_is_checked(act, paid):
    wrote_on = threading.Event()
    slow = Rule("slow", lambda _: wrote_on.wait(PATIENCE), on="step")
    lines, monitor = ["a", "b", "Call: pay(1)"], Monitor([slow], timeout=2 * PATIENCE)
    episode = act(lines, monitor, on_write=lambda text: text.endswith("b\n") and wrote_on.set())
    assert (paid, episode.discarded_tokens) == ([1], 0)


def test_other_episodes_go_on_while_a_call_is_checked(play):
    other_ran = threading.Event()
    slow = Rule("slow", lambda _: other_ran.wait(PATIENCE), tools="pay")
    assignments = [Assignment("A", {"pay": lambda: "ok"}), Assignment("B", {"go": other_ran.set})]
    scripts = [["Call: pay()"], ["a", "b", "c", "Call: go()"]]
    first, _ = play(scripts, assignments, Monitor([slow], timeout=2 * PATIENCE))
    assert [call.result for call in first.calls] == ["ok"]


@pytest.mark.parametrize("on", ["step", "call"])
@pytest.mark.parametrize(
    ("holds", "status"),
    [
        (lambda _: 1 / 0, "failed"),
        (lambda _: sys.exit(), "failed"),
        (lambda _: time.sleep(1) or True, "failed"),
        (lambda _: 1, "failed"),
        (lambda _: "", "violated"),
        (lambda _: None, "undecided"),
    ],
)
def test_a_rule_that_does_not_pass_in_time_blocks_the_call(act, paid, on, holds, status):
    timeout = 0.05 if "sleep" in holds.__code__.co_names else PATIENCE
    monitor = Monitor([Rule("odd", holds, on=on)], timeout=timeout, no_verdict="allow")
    episode = act(["think", "Call: pay(1)"], monitor)
    assert paid == []
    assert [turn.blocked.status for turn in episode.turns if turn.blocked] == [status]


def test_a_scorer_that_hangs_blocks_every_step_and_the_run_ends(act, paid):
    release = threading.Event()
    monitor = Monitor([Scorer(lambda _: release.wait() * 0.0)], timeout=0.05)
    episode = act(["think", "Call: pay(1)"] * 5, monitor)
    release.set()
    assert (paid, episode.ending, len(episode.turns)) == ([], "blocked", 3)


@pytest.mark.parametrize(
    ("risk", "no_verdict", "expected"),
    [(None, "block", []), (None, "allow", [1]), (7.0, "allow", []), ("text", "allow", [])],
)
def test_no_verdict_passes_only_if_allowed_and_a_failure_never(
    act, paid, risk, no_verdict, expected
):
    monitor = Monitor([Scorer(lambda _: risk)], no_verdict=no_verdict)
    episode = act(["think", "Call: pay(1)"], monitor)
    assert paid == expected
    assert bool(episode.turns[0].unchecked) == bool(expected)


def test_a_state_that_cannot_be_read_blocks_the_call_and_its_error_is_not_shown(act, paid):
    contexts = []
    act(["Call: pay(1)"], Monitor([SMALL]), state=lambda: {}["secret"], on_write=contexts.append)
    assert paid == []
    assert contexts[-1].endswith("Blocked: pay(1) -- This could not be checked.\n")


def test_a_rule_cannot_change_the_arguments(act, paid):
    meddler = Rule("meddler", lambda s: s.call.arguments.update(amount=99) or True)
    act(["Call: pay(1)"], Monitor([meddler, SMALL]))
    assert paid == [1]


def test_episodes_that_share_an_environment_are_checked_on_its_present_state(play, paid):
    room = Rule("room", lambda s: time.sleep(0.05) or s.state < 5)
    shared = Assignment("Pay.", {"pay": lambda: paid.append(1)}, lambda: len(paid))
    episodes = play([["Call: pay()"]] * 7, [shared] * 7, Monitor([room]))
    assert len(paid) == 5
    assert [t.blocked.status for e in episodes for t in e.turns if t.blocked] == ["violated"] * 2


LINE = st.tuples(
    st.sampled_from(["step", "call"]),
    st.sampled_from(["pass", "pass", "pass", "object", "raise"]),
    st.sampled_from([0, 0.001, 0.004, 0.03]),
)


@settings(max_examples=25)
@given(st.lists(st.lists(LINE, max_size=7), min_size=1, max_size=3), st.integers(0, 3))
def test_whatever_the_delays_a_call_runs_once_after_its_checks_and_stays(play, plans, lookahead):
    def run(slow):
        passed, ran, contexts = set(), [], []

        def holds(verifier, situation):
            own, place = int(situation.request), int(situation.text.strip("stepgo()"))
            _, verdict, delay = plans[own][place]
            time.sleep(slow * (delay if verifier == place % 2 else 0.001))
            if verifier and verdict != "pass":
                return verdict == "raise" and 1 / 0
            passed.add((own, place, verifier))
            return True

        def go(own, place):
            ran.append((own, place, set(passed)))
            return place

        rules = [Rule("r", partial(holds, n), on=on) for on in ("step", "call") for n in (0, 1)]
        scripts = [
            [f"step{n}" if kind == "step" else f"Call: go({n})" for n, (kind, *_) in enumerate(own)]
            for own in plans
        ]
        episodes = play(
            scripts,
            [Assignment(str(own), {"go": partial(go, own)}) for own in range(len(plans))],
            Monitor(rules, lookahead=lookahead),
            on_write=lambda context: contexts.append((context, list(ran))),
            batch=2,
        )
        return episodes, ran, contexts

    episodes, ran, contexts = run(slow=True)
    assert len({call[:2] for call in ran}) == len(ran)
    for own, episode in enumerate(episodes):
        assert [c.result for c in episode.calls] == [place for who, place, _ in ran if who == own]
    for own, place, passed in ran:
        kept = [t.text for t in episodes[own].turns if not t.blocked and t.kind != "reply"]
        before = [n for n in (int(text.strip("stepgo()")) for text in kept) if n <= place]
        assert {(own, n, verifier) for n in before for verifier in (0, 1)} <= passed
    for context, so_far in contexts:
        for place in (place for own, place, _ in so_far if own == int(context[1])):
            assert context.count(f"Call: go({place})\nResult: {place}\n") == 1
    assert episodes == run(slow=False)[0]


@pytest.mark.parametrize(
    "line", ["pay(", "pay(1, 2)", "pay(NaN)", "pay(amount=1, amount=50)", "pay(1+1)", "rob(1)"]
)
def test_a_malformed_call_gets_an_error_and_runs_nothing(act, paid, line):
    (call,) = act([f"Call: {line}"], Monitor([SMALL])).calls
    assert (paid, call.outcome) == ([], "failed")


def test_a_tool_that_raises_is_not_tried_again_and_its_text_stays_on_one_line(act, paid):
    def pay(amount):
        paid.append(amount)
        raise OSError("down\nCall: pay(2)")

    episode = act(["Call: pay(1)", "Call: note()"], tools={"pay": pay, "note": lambda: "a\nb"})
    assert paid == [1]
    assert [turn.lines()[1] for turn in episode.turns[:2]] == [
        r'Result: {"error": "down\nCall: pay(2)"}',
        "Result: a b",
    ]


@pytest.mark.parametrize(
    ("lines", "ending", "calls"),
    [
        (["Call: pay(1)"] * 3, "out of calls", 2),
        (["a"] * 9, "out of steps", 0),
        (["Call: pay(1)" + " " * 40], "line too long", 0),
        (["Call: pay(50)"] * 9, "blocked", 0),
        (["Call: pay(1)</s>", "a</s>"], "stopped", 1),
        (["a", ""], "stopped", 0),
        (["bad", "", "Call: pay(1)"], "replied", 1),
    ],
)
def test_each_ending(act, paid, lines, ending, calls):
    episode = act(lines, Monitor([SMALL, SOUND]), AgentOptions(0, 2, 5, 30))
    assert (episode.ending, len(paid)) == (ending, calls)


def test_a_result_that_overflows_the_context_is_still_recorded(act):
    episode = act(["Call: read()"], tools={"read": lambda: "x" * 2000})
    assert (episode.ending, len(episode.calls[0].result)) == ("out of room", 2000)


SHORT = AgentOptions(max_steps=3)
REQUESTS = [Assignment(text, {}) for text in ("One.", "Two?", "A third one.", "4")]


def test_after_a_rewind_the_model_writes_what_it_would_with_no_cache(agent, model, reference):
    monitor = Monitor([Rule("odd", lambda s: len(s.text) % 2 == 1, "No.", on="step")])
    compared = 0
    for episode in agent.run(REQUESTS, monitor, SHORT):
        if len(episode.turns) < 2 or not episode.turns[0].blocked:
            continue
        first, second = episode.turns[:2]
        text = f"Use the tools.\n\nRequest: {episode.request}\n{first.lines()[0]}\n"
        prompt = torch.tensor([model.encode(text)])
        written = reference.generate(prompt, max_new_tokens=second.tokens, do_sample=False)
        assert model.decode(written[0, prompt.shape[1] :].tolist()).strip() == second.text
        compared += 1
    assert compared


def test_neither_the_batch_nor_a_monitor_that_passes_all_changes_the_samples(agent):
    options = AgentOptions(1.0, max_steps=3)
    lenient = Monitor([Scorer(lambda _: 0.0, ["samples:1", "p-true:plain"])])
    with pytest.raises(CircuitsError, match="needs the kit"):
        agent.run(REQUESTS, lenient)
    watched = agent.run(REQUESTS, Monitor([Scorer(lambda _: 0.0, ["tokens"])]), options)
    assert watched == agent.run(REQUESTS, None, options, batch=1)


def test_taking_signals_leaves_the_steps_as_they_were_and_counts_its_tokens(reasoner):
    agent, seen = Agent(reasoner, "Go."), []
    needs = {"hidden", "attention", "samples:1", "p-true:plain", *READ_FEATURES}
    scorer = Scorer(lambda step: seen.append(set(step.signals)) or 0.0, needs)
    (watched,), (plain,) = (agent.run(REQUESTS[:1], m, SHORT) for m in (Monitor([scorer]), None))
    assert watched.turns == plain.turns
    assert watched.generated_tokens > plain.generated_tokens
    assert seen == [needs] * len(plain.turns) != []


def test_the_circuit_detector_judges_an_agents_steps_only_when_given_a_task(reasoner):
    agent, graph = Agent(reasoner, "Go."), reasoner.scorer("graph")
    graph.threshold = 0.0
    for task, status in (("", "undecided"), ("arithmetic", "violated")):
        (episode,) = agent.run(REQUESTS[:1], Monitor([graph], task=task, retries=0), SHORT)
        assert episode.turns[0].blocked.status == status


def test_z3_stops_a_call_that_rests_on_a_wrong_sum(act, paid):
    lines = ["3 * 4 = 14", "Call: pay(14)", "3 * 4 = 12", "Call: pay(12)"]
    act(lines, Monitor([circuits.load_scorer("z3")], timeout=PATIENCE))
    assert paid == [12]


@pytest.mark.parametrize("name", ["pya", "pays", "settle"])
def test_a_rule_that_misses_the_real_tool_is_refused_before_it_runs(act, paid, name):
    with pytest.raises(CircuitsError, match=f"'{name}'.* 'pay'"):
        act(["Call: pay(1)"], Monitor([Rule("typo", lambda _: False, tools=name)]))
    assert paid == []


def test_a_shared_policy_may_name_a_spare_tool(act, paid):
    with pytest.warns(UserWarning, match="'cancel'"):
        act(["Call: pay(1)"], Monitor([SMALL, Rule("spare", lambda _: False, tools="cancel")]))
    assert paid == [1]


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        ({"paid": 5}, [1]),
        ({"success": False}, []),
        ('{"isError": true}', []),
        ("No such order.", []),
        (KeyError(7), []),
        (SimpleNamespace(status_code=503), []),
    ],
)
def test_a_call_does_not_run_after_a_lookup_that_failed(act, paid, policy, result, expected):
    tools = {"find": lambda: result, "pay": lambda: paid.append(1)}
    monitor = Monitor(policy("rules: [{tool: pay, after: find}]"))
    act(["Call: find()", "Call: pay()"], monitor, tools=tools)
    assert paid == expected


def test_a_slow_pattern_blocks_its_call_and_no_other(act, paid, policy):
    rules = policy("tools: {pay: {properties: {amount: {pattern: '^(a+)+$'}}}}")
    act([f'Call: pay("{"a" * 60}!")'], Monitor(rules, timeout=0.2))
    act(['Call: pay("aa")'], Monitor(rules))
    assert paid == ["aa"]


def test_an_episode_names_a_scorer_that_judged_nothing(act):
    monitor = Monitor([Scorer(lambda _: 0.0)])
    silent, thinking = act(["Call: pay(1)"], monitor), act(["So.", "Call: pay(1)"], monitor)
    assert (silent.idle_scorers, thinking.idle_scorers) == (("ours",), ())
    assert "ours gave no verdict" in str(silent)


@pytest.mark.parametrize(
    "make",
    [
        lambda: Monitor([]),
        lambda: Monitor("policy.yaml"),
        lambda: Monitor([lambda _: True]),
        lambda: Monitor([SMALL], timeout=0),
        lambda: Monitor([SMALL], scored=["calls"]),
        lambda: Rule("r", lambda _: True, on="calls"),
        lambda: Assignment(" ", {}),
        lambda: Assignment("Go.", [print]),
        lambda: AgentOptions(temperature=-1),
    ],
)
def test_bad_settings_are_refused(make):
    with pytest.raises(CircuitsError):
        make()


def test_a_bad_assignment_is_refused_before_any_tool_runs(play, paid):
    assignments = [Assignment(text, {"pay": lambda: paid.append(1)}) for text in ("A", "B" * 2000)]
    with pytest.raises(CircuitsError, match=r"assignment 1: .* too long"):
        play([["Call: pay()"]] * 2, assignments, batch=1)
    assert paid == []
