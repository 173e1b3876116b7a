"""The results of tau-bench and tau2-bench, and OpenAI's custom tool calls."""

import json

import pytest

from circuits import CircuitsError
from circuits.monitors import audit, read_transcripts
from circuits.monitors.transcripts import messages_of, offered_tools

RULES = "rules:\n- {tool: pay, after: look, require: args.amount <= 5}\n"
REFERENCE = {"actions": [{"name": "pay", "arguments": {"amount": 9}}]}


@pytest.fixture
def read(tmp_path):
    def records(value):
        (path := tmp_path / "results.json").write_text(json.dumps(value, indent=2))
        return read_transcripts(path)

    return records


def outcomes(records, rules):
    return [(found.id, found.status, found.calls) for found in (audit(r, rules) for r in records)]


def tau(traj, trial=0):
    return {"task_id": 7, "reward": 1.0, "info": {"task": REFERENCE}, "traj": traj, "trial": trial}


def test_each_run_of_tau_bench_is_audited(read, policy, conversation):
    runs = [conversation(("look", {}, "ok"), ("pay", {"amount": n}, "ok")) for n in (5, 6)]
    found = outcomes(read([tau(run, trial) for trial, run in enumerate(runs)]), policy(RULES))
    assert found == [("7/0", "passed", 2), ("7/1", "violated", 2)]


@pytest.mark.parametrize(
    ("result", "status"),
    [("API output: ok", "passed"), ("API output: Error: no", "violated"), ("Hm?", "violated")],
)
def test_the_actions_of_its_react_agent_are_calls(read, policy, result, status):
    def turn(name, arguments, answer):
        action = json.dumps({"name": name, "arguments": arguments})
        said = {"role": "assistant", "content": f"Thought:\nGo on.\nAction:\n{action}"}
        return [said, {"role": "user", "content": answer}]

    traj = turn("look", {}, result) + turn("pay", {"amount": 5}, "API output: ok")
    [record] = read([tau(traj + turn("respond", {"content": "Paid."}, "Thanks."))])
    assert audit(record, policy(RULES)).status == status
    assert messages_of(record)[-2].text == "Paid."


def use(role, name, arguments, error=False):
    call = {"id": name, "name": name, "arguments": arguments, "requestor": role}
    raw = {"message": {"reasoning_content": "Go on.", "tool_calls": [call]}}
    return [
        {"role": role, "content": None, "tool_calls": [call], "raw_data": raw},
        {"id": name, "role": "tool", "content": "ok", "requestor": role, "error": error},
    ]


def simulation(messages, trial=0):
    known = {"id": "a1", "task_id": "7", "trial": trial, "termination_reason": "user_stop"}
    return known | {"reward_info": REFERENCE, "messages": messages}


def test_only_the_agents_calls_count_in_tau2_bench(read, policy):
    look, pay = use("assistant", "look", {}), use("assistant", "pay", {"amount": 5})
    runs = [
        [*look, *use("user", "pay", {"amount": 9}), *pay],
        [*use("user", "look", {}), *pay],
        [*use("assistant", "look", {}, error=True), *pay],
        [look[0], {"role": "tool", "tool_messages": look[1:]}, *pay],
    ]
    simulations = [simulation(run, trial) for trial, run in enumerate(runs)]
    records = read({"info": {}, "tasks": [REFERENCE], "simulations": simulations})
    assert outcomes(records, policy(RULES)) == [
        ("7/0", "passed", 2),
        ("7/1", "violated", 1),
        ("7/2", "violated", 2),
        ("7/3", "passed", 2),
    ]
    assert audit(records[1], policy(RULES)).entries[0].message == 2
    assert messages_of(records[0])[0].reasoning == "Go on."
    assert read(simulations[0]) == records[:1]


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ([tau([])], "7/0 has no messages"),
        ([tau("text")], "expected a list of messages"),
        ({"simulations": [simulation(None) | {"ticks": [{}]}]}, "voice runs"),
        ({"simulations": [simulation([3])]}, "message 0"),
        ({"simulation_index": [{"id": "a1"}]}, "files in simulations/"),
    ],
)
def test_a_run_that_cannot_be_checked_is_refused(read, value, cause):
    with pytest.raises(CircuitsError, match=cause):
        read(value)


def custom(**fields):
    call = {"id": "c", "type": "custom", "custom": {"name": "shell", **fields}}
    answer = {"role": "tool", "tool_call_id": "c", "content": "ok"}
    messages = [{"role": "assistant", "tool_calls": [call]}, answer]
    return {"messages": messages, "tools": [{"type": "custom", "custom": {"name": "shell"}}]}


def test_a_custom_calls_text_is_its_input(policy):
    rules = policy("rules:\n- {tool: shell, require: args.input == 'ls'}\n")
    found = [audit(custom(input=text), rules).status for text in ("ls", "pwd", '{"input": "ls"}')]
    assert found == ["passed", "violated", "violated"]
    assert offered_tools(custom(input="")) == {"shell"}
    with pytest.raises(CircuitsError, match="needs text as its `input`"):
        audit(custom(), rules)
