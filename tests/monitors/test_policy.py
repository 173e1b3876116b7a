import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from circuits import CircuitsError
from circuits.monitors import Call, Situation, audit, read_policy
from circuits.monitors.calls import parse_call
from circuits.monitors.conditions import Expression
from circuits.monitors.documents import dump_yaml, load_document
from circuits.monitors.rules import Undecided

VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text()
    | st.sampled_from(["no", "1e3", "null", "007", "2024-01-01", "<<", "="]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=6,
)


@given(st.lists(VALUES, max_size=2), st.dictionaries(st.sampled_from(["a", "b_2"]), VALUES))
def test_a_written_call_reads_back(unnamed, named):
    parts = [*map(json.dumps, unnamed), *(f"{k}={json.dumps(v)}" for k, v in named.items())]
    assert parse_call(f"go({', '.join(parts)})") == ("go", unnamed, named)


@given(VALUES)
def test_written_yaml_reads_back(value):
    assert json.dumps(load_document(dump_yaml({"key": value}))) == json.dumps({"key": value})


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("args.amount + 0.2 == 0.3", True),
        ("0 < args.amount < 0.1", False),
        ("args.amount * 30 <= state.orders[args.order].paid - 1", True),
        ("args.order in state.orders and not state.shut", True),
        ("args['from'] not in ['x', 'y']", False),
        ("state.tags[-1] == 'b'", True),
        ("state.today < '2024-11-01'", True),
        ("'2024-01-01T09:00+09:00' < '2024-01-01T01:00+00:00'", True),
        ("'1000' <= '900'", None),
        ("args.missing != 1", None),
        ("not args.missing", None),
        ("args.order != '7'", None),
        ("args.order", None),
        ("state.shut < 1", None),
        ("args.__class__ != null", None),
        ("args.missing or true", True),
        ("args.missing and false", False),
    ],
)
def test_a_condition_is_true_false_or_undecided(condition, expected):
    state = {"orders": {"7": {"paid": 4}}, "shut": False, "tags": ["a", "b"], "today": "2024-09-30"}
    call = Call("pay", {"amount": 0.1, "order": 7, "from": "x"})
    try:
        found = Expression(condition).holds(Situation("", "", call, state=state))
    except Undecided:
        found = None
    assert found is expected


@given(st.lists(st.integers(-3, 3), min_size=3, max_size=3), st.sampled_from(["<", ">=", "!="]))
def test_conditions_agree_with_python(numbers, sign):
    a, b, c = numbers
    text = f"not {a} * {b} - {c} {sign} {c} or {a} in [{b}, {c}] and {a} < {b} <= {c}"
    assert Expression(text).holds(Situation("", "")) is eval(text)


FIND, FAILED = ("find", {"id": 1}, {"paid": 10}), ("find", {"id": 1}, {"error": "down"})


def pay(amount, id=1, result="ok"):
    return ("pay", {"id": id, "amount": amount}, result)


@pytest.mark.parametrize(
    ("demand", "calls", "status"),
    [
        ("after: find", [FIND, pay(1, id=2)], "passed"),
        ("after: find", [pay(1), FIND], "violated"),
        ("after: find", [FAILED, pay(1)], "violated"),
        ("after: {tool: find, same: id}", [FIND, pay(1, id=2)], "violated"),
        ("after: {tool: find, same: id}", [FIND, pay(1, id="1")], "undecided"),
        ("not_after: find", [pay(1), FIND], "passed"),
        ("not_after: find", [FAILED, pay(1)], "violated"),
        ("limit: {at_most: 2}", [FIND, pay(1), pay(1)], "passed"),
        ("limit: {at_most: 1}", [pay(1, result="Error: late"), pay(1)], "violated"),
        ("limit: {at_most: 1, per: id}", [pay(1), pay(1, id=2)], "passed"),
        ("limit: {at_most: 0.3, sum: amount}", [pay(0.1), pay(0.2)], "passed"),
        ("limit: {at_most: 5, sum: amount}", [pay(-9), pay(9)], "violated"),
        ("limit: {at_most: results.find.paid, sum: amount}", [FIND, pay(6), pay(5)], "violated"),
        ("require: args.amount <= results.find.paid", [FIND, pay(10)], "passed"),
        ("require: args.amount <= results.find.paid", [FIND, pay(1, id=2)], "undecided"),
        ("require: args.amount <= results.find.paid", [FIND, FAILED, pay(1)], "undecided"),
        ("require: state.open", [pay(1)], "undecided"),
        ("when: args.amount > 5, after: find", [pay(5)], "passed"),
        ("when: args.amount > 5, after: find", [pay(6)], "violated"),
        ("when: args.amount > 5, after: find", [pay("6")], "undecided"),
    ],
)
def test_order_limits_and_conditions(policy, conversation, demand, calls, status):
    rules = policy(f"rules: [{{tool: pay, {demand}}}]")
    assert audit(conversation(*calls), rules).status == status


@pytest.mark.parametrize(
    ("call", "feedback"),
    [
        (pay(19.99), None),
        (pay(0.001), "multiple of 0.01"),
        (pay(101), "amount: 101 is greater than the maximum of 100"),
        (pay(True), "not of type 'number'"),
        (("pay", {}, ""), "'amount' is a required property"),
        (FIND, "find is not allowed"),
    ],
)
def test_argument_schemas(policy, conversation, call, feedback):
    rules = policy(
        "tools:\n  pay:\n    required: [amount]\n"
        "    properties: {amount: {$ref: '#/$defs/money'}}\n"
        "    $defs: {money: {type: number, maximum: 100, multipleOf: 0.01}}"
    )
    found = [entry.finding.feedback for entry in audit(conversation(call), rules).entries]
    assert [feedback in text for text in found] == ([True] if feedback else [])


@pytest.mark.parametrize(
    "schema",
    [
        "{$ref: 'URL'}",
        "{properties: {a: {items: {$ref: 'URL#/a'}}}}",
        "{$dynamicRef: 'URL'}",
        "{$id: 'URL', $ref: '#'}",
        "{not: {$schema: 'URL'}}",
        "{$ref: '#/default', default: {$ref: 'URL'}}",
    ],
)
def test_a_reference_to_another_document_is_refused(policy, tmp_path, schema):
    (other := tmp_path / "other.json").write_text('{"a": {}}')
    with pytest.raises(CircuitsError, match=r"tools\.pay: at #"):
        policy(f"tools: {{pay: {schema.replace('URL', other.as_uri())}}}")


@pytest.mark.parametrize(
    "body",
    [
        "rules:\n- require: open('PATH', 'w') != null",
        "rules:\n- require: __import__('pathlib').Path('PATH').touch() == null",
        "rules:\n- limit:\n    at_most: open('PATH', 'w').write('x')",
        "rules: !!python/object/apply:builtins.open ['PATH', w]",
    ],
)
def test_code_is_refused_and_not_run(policy, tmp_path, body):
    with pytest.raises(CircuitsError, match=r"cannot hold|no YAML tags"):
        policy(body.replace("PATH", str(tmp_path / "ran")))
    assert not (tmp_path / "ran").exists()


ALIASES = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(25))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("", "would pass everything"),
        ("rules: [{tool: pay}]", "rules[0]: a rule needs"),
        ("rules: [{tool: pay, requires: true}]", "rules[0].requires: this key is unknown"),
        ("rules: [{tool: [], after: a}]", "rules[0].tool"),
        ("rules: [{require: true, after: }]", "after is empty"),
        ("rules: [{require: amount < 3}]", "'amount' is unknown"),
        ("rules: [{require: 9 ** 9 ** 9 > 1}]", "cannot hold"),
        ("rules: [{after: a, after: b}]", "line 3: 'after' is given twice"),
        ("tools: {pay: {}}\nrules: [{tool: pya, after: pay}]", "'pya' is not under `tools`"),
        ("tools: {pay: {properties: {a: {maximun: 3}}}}", "'maximun' is unknown"),
        ("tools: {pay: {properties: {a: {pattern: '('}}}}", "at #/properties/a/pattern"),
        ("tools: {a: {patternProperties: {}, unevaluatedProperties: false}}", "additionalProp"),
        ("tools: {pay: {format: phone}}", "cannot be checked"),
        ("rules: [", "broken YAML"),
        pytest.param("rules: " + "[" * 600, "too deeply", id="deep"),
        pytest.param(ALIASES, "too many values", id="aliases"),
    ],
)
def test_a_policy_that_would_check_less_than_it_says_is_refused(policy, body, message):
    with pytest.raises(CircuitsError, match=re.escape(message)):
        policy(body)


def test_json_from_windows_is_read_and_a_later_version_is_not(tmp_path, conversation):
    document, path = {"format": "policy", "rules": [{"after": "find"}]}, tmp_path / "policy.json"
    path.write_text(json.dumps(document | {"format_version": 1}, indent="\t"), "utf-16")
    assert audit(conversation(pay(1)), read_policy(path)).status == "violated"
    path.write_text(json.dumps(document | {"format_version": 2}))
    with pytest.raises(CircuitsError, match="reads version 1"):
        read_policy(path)
