import json
from functools import partial

import httpx2
import pytest

from circuits import CircuitsError
from circuits.monitors import audit, draft_policy, drafters, read_policy

DRAFT = "rules:\n  - {tool: pay, require: args.amount <= 5}\n"


@pytest.mark.parametrize("name", ["policy.yaml", "policy.json"])
def test_a_draft_is_refused_until_it_has_been_reviewed(tmp_path, conversation, name):
    reply = f"Here it is:\n```yaml\nneeds_review: false\n{DRAFT}```\nAnything else?"
    draft_policy("Pay at most 5.\nrules: []", path := tmp_path / name, lambda _: reply)
    with pytest.raises(CircuitsError, match="a language model drafted this"):
        read_policy(path)
    lines = path.read_text().splitlines()
    path.write_text("\n".join(line for line in lines if "needs_review" not in line))
    runs = [conversation(("pay", {"amount": amount}, "ok")) for amount in (5, 6)]
    assert [audit(run, read_policy(path)).status for run in runs] == ["passed", "violated"]


def test_an_invalid_draft_is_sent_back_with_its_fault(tmp_path):
    def ask(messages):
        return DRAFT if "rules[0].max: this key" in messages[-1]["content"] else "rules: [{max: 5}]"

    with pytest.raises(CircuitsError, match="no valid policy"):
        draft_policy("Pay at most 5.", path := tmp_path / "p.yaml", ask, attempts=1)
    draft_policy("Pay at most 5.", path, ask)
    assert "args.amount <= 5" in path.read_text()
    with pytest.raises(CircuitsError, match="exists already"):
        draft_policy("Pay at most 5.", path, ask)


@pytest.mark.parametrize("reply", ["CODE", "```python\nCODE\n```", "rules:\n- require: CODE"])
def test_a_reply_that_is_code_is_not_run_and_nothing_is_written(tmp_path, reply):
    code = f"open({str(tmp_path / 'ran')!r}, 'w')"
    with pytest.raises(CircuitsError, match="no valid policy"):
        draft_policy("Pay.", tmp_path / "p.yaml", lambda _: reply.replace("CODE", code))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("finish", "status"), [("stop", 0), ("length", 2)])
def test_the_command_asks_an_endpoint_and_refuses_a_reply_that_was_cut_off(
    command, tmp_path, monkeypatch, finish, status
):
    def answer(_, request):
        body = json.loads(request.content)
        assert "Pay at most 5." in body["messages"][-1]["content"]
        if "max_tokens" in body:
            return httpx2.Response(400, json={"error": {"param": "max_tokens"}})
        assert body["max_completion_tokens"] == 900
        choice = {"message": {"content": DRAFT}, "finish_reason": finish}
        return httpx2.Response(200, json={"choices": [choice]})

    monkeypatch.setattr(httpx2.HTTPTransport, "handle_request", answer)
    (prose := tmp_path / "prose.txt").write_text("Pay at most 5.")
    where = ("--endpoint", "http://endpoint.invalid/v1", "--model", "any", "--endpoint-tokens", 900)
    assert command("draft-policy", prose, "--out", out := tmp_path / "p.yaml", *where)[0] == status
    assert out.exists() == (status == 0)


def test_a_local_model_replies_greedily_and_must_finish(model, reference, monkeypatch):
    monkeypatch.setattr(model.tokenizer, "chat_template", "{{ messages[-1].content }}")
    prompt = model.tokenizer("Hello", return_tensors="pt", add_special_tokens=False).input_ids
    tokens = reference.generate(prompt, max_new_tokens=6, do_sample=False)[0, 5:].tolist()
    ask = partial(drafters.ask_locally, model, [{"role": "user", "content": "Hello"}])
    monkeypatch.setattr(model, "end_tokens", {tokens[-1]})
    assert ask() == model.decode(tokens[: tokens.index(tokens[-1])]) != ""
    monkeypatch.setattr(drafters, "_MOST_TOKENS", 1)
    with pytest.raises(CircuitsError, match="did not end"):
        ask()
