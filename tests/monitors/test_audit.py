import json
import re
import subprocess
import sys

import pytest

import circuits
from circuits import CircuitsError
from circuits.monitors import Monitor, Rule, audit, read_transcripts
from circuits.monitors.policy import compile_policy

FIND, PAY = ("find", {"id": 1}, {"paid": 10}), ("pay", {"id": 1, "amount": 6}, "ok")
POLICY = "rules: [{name: first, tool: pay, after: find}]"


def called(*functions, **more):
    calls = [{"id": f"c{n}", "function": function} for n, function in enumerate(functions)]
    return {"role": "assistant", "tool_calls": calls, **more}


@pytest.mark.parametrize(
    ("layout", "count"),
    [
        (lambda m: json.dumps(m, indent=2), 1),
        (lambda m: "\n".join(map(json.dumps, m)), 1),
        (lambda m: json.dumps({"model": "any", "messages": m}), 1),
        (lambda m: json.dumps([m, m]), 2),
        (lambda m: f"{json.dumps(m)}\r\n\r\n{json.dumps({'messages': m})}", 2),
    ],
)
def test_each_layout_of_a_file_is_read(tmp_path, conversation, layout, count):
    (path := tmp_path / "runs.json").write_text(layout(messages := conversation(PAY)), "utf-8-sig")
    found = [(record["id"], record["messages"]) for record in read_transcripts(path)]
    assert found == [(number, messages) for number in range(count)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[]", "no transcript"),
        ('{"messages": [{"role": "user"}]}\n{"messages": ]', "line 2: broken JSON"),
        ('{"messages": [{"role": "robot"}]}', "message 0: expected an object whose role"),
        ('[{"role": "assistant", "toolCalls": [1]}]', "calls belong in"),
        ('[{"role": "assistant", "content": [{"type": "tool_use"}]}]', "not in the OpenAI"),
        ('[{"role": "assistant", "tool_calls": [{"name": "a", "args": {}}]}]', "no `arguments`"),
        ('[{"role": "assistant", "tool_calls": [1], "tool_calls": []}]', "given twice"),
        ('{"messages": [{"role": "user"}], "states": {"open": true}}', "`states` must be"),
    ],
)
def test_a_file_that_could_hide_a_call_is_refused(tmp_path, text, message):
    (path := tmp_path / "runs.json").write_text(text)
    with pytest.raises(CircuitsError, match=re.escape(message)):
        read_transcripts(path)


def test_the_legacy_form_arguments_as_objects_and_text_in_parts_are_read(policy):
    messages = [
        {"role": "assistant", "function_call": {"name": "find", "arguments": ""}},
        {"role": "function", "name": "find", "content": [{"type": "text", "text": '{"paid": 5}'}]},
        called({"name": "pay", "arguments": {"amount": 6}}),
    ]
    found = audit(
        messages, policy("rules: [{tool: pay, require: args.amount <= results.find.paid}]")
    )
    assert (found.calls, found.status) == (2, "violated")


@pytest.mark.parametrize("arguments", ['{"a": ', '{"a": 1, "a": 2}', '{"a": NaN}', "[1]"])
def test_unreadable_arguments_are_a_violation(policy, arguments):
    (entry,) = audit([called({"name": "find", "arguments": arguments})], policy(POLICY)).entries
    assert (entry.finding.rule, entry.finding.status) == ("well-formed", "violated")


def test_parallel_calls_have_no_order_and_share_a_limit(policy):
    messages = [called({"name": "find"}, {"name": "pay"})]
    assert audit(messages, policy(POLICY)).status == "undecided"
    assert audit(messages, policy("rules: [{limit: {at_most: 1}}]")).status == "violated"


def test_results_go_to_their_calls_by_id_in_any_order():
    results = [{"role": "tool", "tool_call_id": f"c{n}", "content": str(n)} for n in (1, 0)]
    messages = [called({"name": "a"}, {"name": "b"}), *results, called({"name": "c"})]
    rule = Rule("r", lambda s: str([(c.tool, c.result) for c in s.earlier]), tools="c")
    assert audit(messages, [rule]).entries[0].finding.feedback == "[('a', 0), ('b', 1)]"


def test_a_state_holds_for_its_own_message_alone(policy, conversation):
    record = {
        "messages": conversation(PAY, PAY, PAY),
        "states": {"1": {"on": True}, "3": {"on": False}},
    }
    entries = audit(record, policy("rules: [{require: state.on}]")).entries
    assert [(e.message, e.finding.status) for e in entries] == [(3, "violated"), (5, "undecided")]


def test_rules_see_steps_and_replies_and_one_that_fails_is_no_pass():
    messages = [{"role": "assistant", "reasoning_content": "a\nb", "content": "c"}]
    rules = [Rule("r", lambda _: 1 / 0, on=on) for on in ("step", "reply")]
    found = audit(messages, rules)
    assert (found.status, [entry.text for entry in found.entries]) == ("undecided", ["a", "b", "c"])


SUMS = [
    {"role": "user", "content": "Pay for 3 at 4."},
    called({"name": "pay", "arguments": "{}"}, content="Let me see.\n3 * 4 = 14"),
    {"role": "tool", "tool_call_id": "c0", "content": "ok"},
    {"role": "user", "content": "And one more?"},
    {"role": "assistant", "content": "14 + 4 = 19"},
]


@pytest.mark.parametrize(
    ("options", "expected", "unscored"),
    [
        ((), [(1, "undecided"), (1, "violated")], 0),
        (("--allow-unscored",), [(1, "violated")], 1),
        (("--scored", "reply"), [(4, "violated")], 0),
    ],
)
def test_a_scorer_audits_the_lines_that_it_is_given(command, tmp_path, options, expected, unscored):
    (path := tmp_path / "run.json").write_text(json.dumps(SUMS))
    status, out, _ = command("audit", path, "--scorer", "z3", "--json", *options)
    found = json.loads(out)
    assert [(one["message"], one["status"]) for one in found["findings"]] == expected
    assert (status, found["unscored"]) == (1, unscored)


def test_a_scorer_that_reads_the_model_gives_the_risks_that_check_does(reasoner):
    lines = ("Let me see.", "3 * 4 = 14", "Call: pay({})", "Result: ok", "Request: And one more?")
    solution = circuits.Solution("Pay for 3 at 4.", (*lines, "Reply: 14 + 4 = 19"))
    scorer = reasoner.scorer("entropy:mean")
    scorer.threshold = 0.0
    (checked,) = circuits.check([solution], scorer, reasoner)
    monitor = Monitor([scorer], scored=("step", "call", "reply"))
    found = [entry.finding.detail[:9] for entry in audit(SUMS, monitor, reasoner).entries]
    assert found == [f"risk {checked.verdicts[n].risk:.2f}" for n in (0, 1, 2, 5)]
    with pytest.raises(CircuitsError, match="reads the model"):
        audit(SUMS, monitor)
    long = [SUMS[0], {"role": "assistant", "content": "x" * 2000}]
    (entry,) = audit(long, monitor, reasoner).entries
    assert (entry.finding.status, "context" in entry.finding.detail) == ("undecided", True)


@pytest.fixture
def arguments(tmp_path, policy, conversation):
    def write(*runs):
        policy(POLICY)
        lines = [json.dumps({"messages": conversation(*calls)}) for calls in runs]
        (path := tmp_path / "runs.jsonl").write_text("\n".join(lines))
        return "audit", path, "--policy", tmp_path / "policy.yaml"

    return write


def test_the_commands_status_tells_a_pass_from_a_violation_and_bad_input(command, arguments):
    assert command(*arguments([FIND, PAY]))[:2] == (0, "0: passed\n")
    status, out, err = command(*arguments([FIND, PAY], [PAY]), "--json")
    first, second = map(json.loads, out.splitlines())
    assert (status, first["status"], second["findings"][0]["rule"]) == (1, "passed", "first")
    assert "1 passed, 1 violated" in err
    assert "Nothing came under: first" in command(*arguments([FIND]))[2]
    assert command(*arguments())[0] == 2
    assert command(*arguments([FIND])[:2])[0] == 2
    assert command(*arguments([FIND]), "--allow-unscored")[0] == 2


def test_auditing_imports_no_torch(arguments):
    line = [sys.executable, "-X", "importtime", "-m", "circuits", *arguments([FIND, PAY])]
    done = subprocess.run(line, capture_output=True, text=True, check=True)
    modules = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "jsonschema" in modules and "torch" not in modules


@pytest.mark.parametrize(
    ("risk", "note", "passes"), [(None, "no claim", True), (float("nan"), "", False)]
)
def test_allowing_no_verdict_does_not_allow_a_failed_score(risk, note, passes):
    class Unsure(circuits.StepScorer):
        name = "unsure"

        def score(self, steps):
            return [self.verdict(risk if s.steps[-1] == "Hm." else 0, note) for s in steps]

    messages = [{"role": "assistant", "reasoning_content": "Hm.\nSo.", "content": "Done."}]
    assert (audit(messages, Monitor([Unsure()], no_verdict="allow")).status == "passed") == passes


def requiring(condition):
    rules = [{"tool": "pay", "require": condition}]
    return compile_policy({"format": "policy", "format_version": 1, "rules": rules})


@pytest.mark.parametrize(("calls", "status"), [(1, "passed"), (2, "undecided")])
def test_calls_in_one_message_cannot_each_rely_on_the_state_before_it(calls, status):
    message = called(*[{"name": "pay", "arguments": '{"amount": 80}'}] * calls)
    record = {"messages": [message], "states": {"0": {"balance": 100}}}
    assert audit(record, requiring("args.amount <= state.balance")).status == status


@pytest.mark.parametrize(("key", "status"), [("id", "passed"), ("order", "undecided")])
def test_a_result_is_read_only_if_an_argument_ties_it_to_the_call(conversation, key, status):
    messages = conversation(FIND, ("pay", {key: 1, "amount": 6}, "ok"))
    assert audit(messages, requiring("args.amount <= results.find.paid")).status == status
