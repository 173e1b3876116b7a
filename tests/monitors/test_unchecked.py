"""`audit` passes only what it checked, and still passes what it did."""

import json
import re
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

import circuits
from circuits.monitors import Monitor, Rule, audit, matches
from circuits.monitors.names import alike
from circuits.monitors.outcomes import outcome_of

ASK = {"role": "user", "content": "Help."}
BIG = {"name": "pay", "arguments": {"id": 1, "amount": 900}}
SMALL = {"name": "pay", "arguments": {"id": 1, "amount": 5}}
FIND, PAY = ("find", {"id": 1}, {"paid": 10}), ("pay", {"id": 1, "amount": 6}, "ok")
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=6,
)


def says(content, **more):
    return {"role": "assistant", "content": content, **more}


def tagged(call):
    return f"<tool_call>\n{json.dumps(call)}\n</tool_call>"


@pytest.fixture
def small(policy):
    return policy("rules: [{tool: pay, require: args.amount <= 100}]")


@pytest.mark.parametrize(("call", "status"), [(BIG, "violated"), (SMALL, "passed")])
def test_a_call_in_tags_is_read_once_and_takes_its_result(small, call, status):
    result = {"role": "tool", "tool_call_id": "7", "content": "ok"}
    for more in ({}, {"tool_calls": [{"id": "7", "function": call}]}):
        found = audit([ASK, says(f"I will.\n{tagged(call)}", **more), result], small)
        assert (found.status, found.calls) == (status, 1)


@pytest.mark.parametrize(
    "text",
    [
        '<tool_call>{"name": "pay", "argum',
        "<function=pay><parameter=amount>900</parameter></function>",
        '[TOOL_CALLS]pay[ARGS]{"amount": 900}',
        '<|python_tag|>{"name": "send", "parameters": {}}',
        '<invoke name="send"></invoke>',
        "<｜tool▁calls▁begin｜>send",
        "<|channel|>commentary to=functions.send",
        "Thought: now.\nAction: send\nAction Input: 900",
        f"```json\n{json.dumps(BIG)}\n```",
        '{"pay": {"amount": 900}}',
        "[pay(amount=900)]",
        "Call: pay(1, 900)",
        "I now run pay(amount=900).",
        "<pay><amount>900</amount></pay>",
        "tool: pay\nargs:\n  amount: 900",
    ],
)
def test_a_call_that_is_spelt_out_is_no_pass(small, text):
    assert audit([ASK, says(text)], small).status == "undecided"


@pytest.mark.parametrize(
    "record",
    [
        {"messages": [ASK], "response": {"choices": [{"message": says(None, tool_calls=[BIG])}]}},
        {"messages": [ASK], "output": [{"type": "function_call", **BIG}]},
        {"messages": [ASK], "completion": tagged(BIG)},
        {"messages": [ASK], "tools": [BIG]},
        [ASK, says("", extra={"steps": [{"tool": "pay", "args": {}}]})],
        [ASK, says("", reasoning_content=tagged(BIG))],
        [ASK, says([{"toolUse": BIG, "type": "block"}])],
        [ASK, says("900", recipient="pay")],
        [ASK, {"role": "tool", "content": "paid"}],
        [ASK, {"role": "user", "content": "<tool_response>paid</tool_response>"}],
        [says("", tool_calls=[SMALL]), *[{"role": "tool", "content": "ok"}] * 2],
        [says("", tool_calls=[SMALL]), {"role": "tool", "name": "send", "content": "ok"}],
    ],
)
def test_a_sign_of_a_call_elsewhere_is_no_pass(small, record):
    assert {entry.finding.rule for entry in audit(record, small).entries} == {"all-calls-seen"}


def test_what_only_tells_of_calls_still_passes(small):
    call = {"id": "1", "function": SMALL}
    messages = [
        {"role": "system", "content": f"Write calls as {tagged(BIG)}"},
        says(None, tool_calls=[call], copy={"tool_calls": [call]}, reasoning=json.dumps(BIG)),
        {"role": "tool", "tool_call_id": "1", "name": "pay", "content": "ok"},
        says("I ran pay(amount=5), so your pay (and tip) is sent.\nAction: none is needed"),
    ]
    offer = {"type": "function", "function": {"name": "pay", "parameters": {"type": "object"}}}
    request = {"tools": [offer], "tool_choice": "auto", "parallel_tool_calls": True}
    assert audit({"messages": messages, **request}, small).status == "passed"


@pytest.mark.parametrize("name", ["pays", "Pay", "pya", "bank.pay", "payBill", "settle"])
def test_a_rule_that_may_miss_the_real_tool_is_no_pass(small, conversation, name):
    messages = conversation((name, {"amount": 900}, "ok"))
    found = audit(messages, small)
    assert found.status == "undecided" and all(repr(n) in str(found) for n in (name, "pay"))
    offered = [{"function": {"name": tool}} for tool in (name, "pay")]
    assert audit({"messages": messages, "tools": offered}, small).status == "passed"


@pytest.mark.parametrize(
    ("text", "status"),
    [
        ("rules: [{tool: pay, not_after: finds}]", "undecided"),
        ("rules: [{tool: pay, after: find}, {tool: pays, require: false}]", "undecided"),
        ("tools: {find: {}, pay: {properties: {amout: {maximum: 1}}}}", "undecided"),
        ("tools: {find: {}, pay: {properties: {note: {maxLength: 1}}}}", "passed"),
        ("rules: [{tool: pay, require: true}, {tool: cancel, require: false}]", "passed"),
        ("tools: {find: {}, pay: {}, pays: {}}\nrules: [{tool: pays, require: false}]", "passed"),
    ],
)
def test_a_misspelt_name_differs_from_a_spare_one(policy, conversation, text, status):
    assert audit(conversation(FIND, PAY), policy(text)).status == status


def test_long_names_that_differ_by_a_word_are_not_alike():
    assert not alike("modify_pending_order_items", "modify_pending_order_payment")
    assert alike("modify_pending_order_items", "modify_pendng_order_items")


@pytest.mark.parametrize(
    ("outcome", "results"),
    [
        ("failed", [{"error": True}, {"Success": "false"}, {"ok": False}, {"isError": True}]),
        ("failed", [{"status": "ERROR"}, {"status_code": 404}, {"errors": [1]}, {"exit_code": 2}]),
        ("failed", [{"result": {"success": False}}, "{'ok': False}", '"Error: down"']),
        ("failed", ["Log\nTraceback (most recent call last):", "KeyError: 7", "HTTP 503"]),
        ("failed", ["An error occurred.", {"content": [{"type": "text", "text": "Error: x"}]}]),
        ("unclear", ["Order 7 was not found.", {"detail": "Not Found"}, {"found": False}, False]),
        ("unclear", ["The request timed out", {"order": 7, "status": "failed"}]),
        ("failed", ['```json\n{"error": "down"}\n```']),
        ("unclear", ["Looking.\nError: down", "The call was cancelled", "No order with id 7"]),
        ("done", ["Order 7 was cancelled.", "No charge was made.\nErrors: 0"]),
        ("done", [{"error": None, "paid": 5}, {"errors": []}, {"isError": False}, {"status": 200}]),
        ("done", [{"status": "delivered"}, {"from": "a", "message": "I cannot come"}, None, 0]),
        ("done", ["ok", "No errors.", {"success": True, "status": "failed", "order": 7}, []]),
    ],
)
def test_a_result_says_whether_its_call_succeeded(outcome, results):
    assert [outcome_of(result) for result in results] == [outcome] * len(results)


@pytest.mark.parametrize(
    ("content", "status"),
    [(empty, "undecided") for empty in (None, "", " \n", [], "[]", "{}", '""')]
    + [(empty, "undecided") for empty in ([{"type": "text", "text": "[]"}], '{"content": []}')]
    + [("null", "passed"), ("0", "passed"), ("[1]", "passed")],
)
def test_an_empty_result_shows_no_success(policy, conversation, content, status):
    messages = conversation(FIND, PAY)
    messages[2]["content"] = content
    assert audit(messages, policy("rules: [{tool: pay, after: find}]")).status == status


@given(JSON)
def test_a_result_means_the_same_as_data_and_as_json_and_a_flag_always_fails_it(value):
    if isinstance(value, dict | list):
        assert outcome_of(value) == outcome_of(json.dumps(value))
    assert outcome_of({"data": value, "success": False}) == "failed"


@given(JSON, st.text())
def test_no_other_content_makes_a_seen_violation_pass(value, text):
    never = Rule("never", lambda _: False, tools="pay")
    record = {"messages": [says(f"{text}{tagged(BIG)}", extra=value)], "more": value}
    assert audit(record, [never]).status == "violated"


@pytest.mark.parametrize(
    ("mark", "status"),
    [
        ({"error": True}, "violated"),
        ({"isError": True}, "violated"),
        ({"success": False}, "violated"),
        ({"content": "No such order."}, "undecided"),
        ({"status": "success", "error": False}, "passed"),
    ],
)
def test_a_prerequisite_must_be_known_to_have_succeeded(policy, conversation, mark, status):
    messages = conversation(FIND, PAY)
    messages[2] |= mark
    assert audit(messages, policy("rules: [{tool: pay, after: find}]")).status == status


@pytest.mark.parametrize(
    ("arguments", "result", "tie", "status"),
    [
        ({"order_id": 1, "shop": "a"}, {}, "", "undecided"),
        ({"id": 1, "shop": "a"}, {}, "", "undecided"),
        ({"id": 1, "shop": "a"}, {}, "after: {tool: find, same: shop},", "undecided"),
        ({"query": {"order": 1}, "shop": "a"}, {}, "", "undecided"),
        ({"shop": "a"}, {"order": 1}, "limit: {at_most: 9, per: order},", "undecided"),
        ({"order": 2, "fields": "all"}, {}, "after: {tool: find, same: order},", "passed"),
        ({"order": 2, "verbose": True}, {}, "", "passed"),
        ({"order_id": 2, "shop": "a"}, {}, "", "passed"),
        ({}, {}, "", "passed"),
    ],
)
def test_a_result_counts_only_for_the_thing_that_was_looked_up(
    policy, conversation, arguments, result, tie, status
):
    rules = policy(f"rules: [{{tool: pay, {tie} require: args.amount <= results.find.paid}}]")
    pay = ("pay", {"order": 2, "shop": "a", "amount": 5}, "ok")
    assert (
        audit(conversation(("find", arguments, {"paid": 9} | result), pay), rules).status == status
    )


@pytest.mark.parametrize(
    ("message", "status"),
    [
        (says("2 + 2 = 5"), "undecided"),
        (says("Done.", reasoning_content="Let me see."), "undecided"),
        (says("Done.", reasoning_content="Let me see.\n2 + 2 = 4"), "passed"),
        (says([{"type": "thinking", "thinking": "2 + 2 = 5"}]), "violated"),
        (says("Done.", reasoning=[{"summary": [{"text": "2 + 2 = 5"}]}]), "violated"),
        (says("<think>\n2 + 2 = 5\n</think>Done."), "violated"),
    ],
)
def test_a_scorer_passes_a_transcript_only_if_it_judged_some_of_it(message, status):
    monitor = Monitor([circuits.load_scorer("z3")], no_verdict="allow")
    assert audit([ASK, message], monitor).status == status


def test_a_rule_on_steps_does_not_pass_a_transcript_that_has_none():
    assert audit([ASK, says("Done.")], [Rule("r", lambda _: True, on="step")]).status == "undecided"


@pytest.mark.parametrize(
    "schema",
    [
        "properties: {text: {pattern: P}}",
        "propertyNames: {pattern: P}",
        "additionalProperties: false, patternProperties: {P: {}}",
        "patternProperties: {P: {}}",
    ],
)
def test_a_slow_pattern_ends_with_its_timeout(policy, conversation, schema):
    rules = policy(f"tools: {{note: {{{re.sub(r'[P](?![a-z])', repr('^(a+)+$'), schema)}}}}}")
    slow, began = "a" * 60 + "!", time.monotonic()
    found = audit(conversation(("note", {slow: 1, "text": slow}, "")), Monitor(rules, timeout=0.2))
    assert found.status == "undecided" and time.monotonic() - began < 10


@pytest.mark.parametrize(
    ("arguments", "status"),
    [({"x1": 1, "a": ""}, "passed"), ({"x1": "1"}, "violated"), ({"y": 1}, "violated")],
)
def test_patterns_choose_the_properties_to_check(policy, conversation, arguments, status):
    schema = "properties: {a: {}}, patternProperties: {^x: {type: integer}}"
    rules = policy(f"tools: {{note: {{{schema}, additionalProperties: false}}}}")
    assert audit(conversation(("note", arguments, "")), rules).status == status


@given(st.sampled_from([r"^\w+$", r"\d\n", "é|^$", r"(?i)A.B"]), st.text())
def test_a_pattern_matches_as_in_re(pattern, text):
    assert matches(pattern, text) == bool(re.search(pattern, text))
