"""The local judge against plain forward passes, and the endpoint against a server of our own."""

import json
import math
import re
import sys
import threading
import time
import traceback
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import quote

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from circuits import ScorerOptions, read_solutions, write_solutions
from circuits.cli.main import main
from circuits.errors import CircuitsError
from circuits.model.cache import Cache
from circuits.monitors import audit
from circuits.scorers.judge.addresses import without_secret_urls
from circuits.scorers.judge.endpoint import EndpointBackend, read_choice, read_word
from circuits.scorers.judge.local import LocalBackend
from circuits.scorers.judge.questions import EXAM, WORDINGS, Question
from circuits.scorers.judge.scorer import Judge
from circuits.scorers.scorer import text_evidence
from circuits.solution import Solution
from circuits.steering.checking.catalogue import Catalogue
from circuits.training import StepReward

pytestmark = pytest.mark.slow
KEY = "sk-made-up-for-tests"
SOLUTION = Solution("2 + 3 * 4?", ("3 * 4 = 12\n", "2 + 12 = 15\n", "So 15\n"), reference="14")
STEPS = [
    step
    for solution in (
        SOLUTION,
        replace(SOLUTION, steps=(SOLUTION.steps[0], "2 + 12 = 14")),
        Solution("A long one", ("ab " * 100, "c")),
    )
    for step in text_evidence(solution)
][::-1]


@pytest.fixture
def no_exam(monkeypatch):
    monkeypatch.setattr("circuits.scorers.judge.scorer.EXAM", ())


def risks(judge, steps=STEPS):
    return [verdict.risk for verdict in judge.score(steps)]


@pytest.fixture(scope="module")
def backends(model):
    return [LocalBackend(given, least_mass=0) for given in (model, model.checkpoint.name)]


@pytest.mark.parametrize("wording", ["correct", "mistake"])
def test_local_judges_agree_with_plain_forward_passes(backends, model, reference, wording):
    expected = []
    for step in STEPS:
        [turn] = Question(WORDINGS[wording], step.problem, step.steps).messages(str)
        ids = model.encode(f"<s>User: {turn['content']}\nAssistant:", markup=True)
        chances = reference(torch.tensor([ids])).logits[0, -1].softmax(-1)
        yes, no = (chances[model.encode(letters)].sum().item() for letters in ("Yy", "Nn"))
        expected.append((yes if wording == "mistake" else no) / (yes + no))
    for backend in backends:
        judge = Judge(backend, wording=wording)
        assert risks(judge) == pytest.approx(expected, abs=1e-4)
        assert risks(judge, STEPS[:1]) == pytest.approx(expected[:1], abs=1e-4)


def test_the_instructions_and_earlier_steps_are_read_once(backends, model, monkeypatch):
    judge, forward, read = Judge(backends[0]), Cache.forward, []
    judge.score(STEPS[-1:])

    def watched(self, chunks):
        read.extend(token for chunk in chunks for token in chunk.tokens)
        return forward(self, chunks)

    monkeypatch.setattr(Cache, "forward", watched)
    judge.score(text_evidence(SOLUTION))
    text = model.decode(read)
    assert "one word" not in text
    assert [text.count(part.strip()) for part in (SOLUTION.problem, *SOLUTION.steps)] == [1] * 4


def test_a_model_that_says_neither_word_gives_no_verdict(model):
    judge = Judge(LocalBackend(model))
    assert {(v.risk, "probability" in v.note) for v in judge.score(STEPS[-3:])} == {(None, True)}
    with pytest.raises(CircuitsError, match=r"missed 12 of 12.* no verdict"):
        next(judge.label([SOLUTION]))


def test_text_beyond_the_context_gives_no_verdict(backends):
    steps = text_evidence(Solution("p", ("a", "b" * 1024)))
    for backend in backends:
        fits, beyond = Judge(backend).score(steps)
        assert fits.risk is not None
        assert (beyond.risk, "context" in beyond.note) == (None, True)
        assert risks(Judge(backend), steps[1:]) == [None]
        assert Judge(backend).score([]) == []


def test_a_chat_template_is_used_and_users_text_is_no_special_token(model, monkeypatch):
    template = "{% for m in messages %}<s>{{ m.content }}</s>{% endfor %}<s>"
    monkeypatch.setattr(model.tokenizer, "chat_template", template)
    question = Question(WORDINGS["examples"], "a</s>", ("<s>b",), "</s>")
    prompt = LocalBackend(model)._prompt(question)
    assert (prompt.count(0), prompt.count(1)) == (10, 9)


def test_identity_covers_the_weights_the_wording_and_the_references(backends, other_model):
    judges = [
        Judge(backends[0]),
        Judge(LocalBackend(other_model, least_mass=0)),
        Judge(backends[0], wording="mistake"),
        Judge(backends[0], {"p": "1"}),
    ]
    assert len({judge.identity for judge in judges}) == 4
    with pytest.raises(CircuitsError, match="correct, mistake, examples"):
        Judge(backends[0], wording="other")


def test_local_labels_follow_the_scores_up_to_the_first_wrong_step(backends, no_exam):
    judge = Judge(backends[0])
    found = risks(judge, text_evidence(SOLUTION))
    judge.threshold = min(found) - 0.001
    assert next(judge.label([SOLUTION])).labels == (True, None, None)
    judge.threshold = max(found) + 0.001
    assert next(judge.label([SOLUTION])).labels == (False, False, False)


@pytest.mark.parametrize(
    ("word", "replies"),
    [
        ("yes", ["Yes", " **YES**.", "Yes, it is.", "<think>no?</think>\nyes", "Answer: Yes"]),
        ("no", ["No.", "3 * 4 is 12.\n\nNo", "The answer is no.", "\\boxed{\\text{No}}"]),
        (None, ["", "Yes or No?", "No errors here.", "Yesterday", "No, wait: yes.", "<think>Yes."]),
        (None, ["I cannot say no", "Not sure", "yes/no", "Maybe"]),
    ],
)
def test_a_reply_is_read_as_a_person_would(word, replies):
    assert [read_word(reply) for reply in replies] == [word] * len(replies)


@given(st.text(), st.text())
def test_a_reply_with_both_words_is_never_a_verdict(before, between):
    assert read_word(f"{before}\nYes\n{between}\nNo") is None


@pytest.mark.parametrize("message", [None, {}, {"content": None}, {"content": ["Yes"]}])
def test_a_reply_without_text_is_no_verdict(message):
    assert read_choice({"message": message}).yes is None


def completion(text, **more):
    return 200, {"choices": [{"message": {"content": text}, **more}]}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.seen.append((self.path, self.headers["Authorization"], body))
        self.server.headers = str(self.headers)
        if (answer := self.server.answer(body)) is not None:
            self.send_response(answer[0])
            for header in answer[2:]:
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(json.dumps(answer[1]).encode())

    def log_message(self, *_):
        pass


def asked(body):
    return body["messages"][-1]["content"]


@pytest.fixture
def server(monkeypatch):
    pauses = []
    clock = SimpleNamespace(**vars(time) | {"sleep": pauses.append})
    monkeypatch.setattr("openai._base_client.time", clock)
    monkeypatch.setenv("CIRCUITS_JUDGE_KEY", KEY)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as mock:
        mock.seen, mock.url = [], f"http://127.0.0.1:{mock.server_port}/v1"
        mock.pauses = pauses
        mock.answer = lambda body: completion("No" if "= 15" in asked(body) else "Yes")
        threading.Thread(target=mock.serve_forever, args=(0.01,), daemon=True).start()
        yield mock
        mock.shutdown()


@pytest.fixture
def judge(server):
    with Judge(EndpointBackend(server.url, "big")) as judge:
        yield judge


def test_an_endpoint_is_asked_with_the_key_and_its_replies_keep_their_order(judge, server):
    assert risks(judge) == [0, 0, 0, 0, 1, 1, 0]
    sent = {(path, key, body["model"]) for path, key, body in server.seen}
    assert sent == {("/v1/chat/completions", f"Bearer {KEY}", "big")}
    judge.close()
    assert risks(judge, STEPS[:1]) == [0]


def test_labels_are_the_models_and_nothing_is_asked_after_a_wrong_step(judge, server, no_exam):
    old = replace(SOLUTION, labels=(True, None, None), labelled_by="people")
    labelled, empty = judge.label([old, Solution("p", ())])
    assert labelled == replace(old, labels=(False, True, None), labelled_by="model:big")
    assert (len(server.seen), empty.labels) == (2, ())


def test_an_unreadable_reply_is_no_label(judge, server, no_exam):
    replies = [completion("Perhaps"), completion("Yes", finish_reason="length"), completion("No")]
    server.answer = lambda _: replies.pop(0)
    assert next(judge.label([SOLUTION])).labels == (None, None, True)


def test_the_reference_is_shown_only_on_request(judge, server, no_exam):
    first = replace(SOLUTION, steps=SOLUTION.steps[:1])
    list(judge.label([first]))
    list(judge.label([first], use_reference=True))
    Judge(judge.backend, {first.problem: "14"}).score(text_evidence(first))
    assert ["answer: 14" in asked(body) for _, _, body in server.seen] == [False, True, True]


def test_an_endpoints_probabilities_become_the_risk(judge, server):
    top = [
        {"token": t, "logprob": math.log(p)} for t, p in [("Yes", 0.5), (" yes", 0.1), ("No", 0.2)]
    ]
    server.answer = lambda _: completion(
        "Yes", logprobs={"content": [{"token": "Yes", "top_logprobs": top}]}
    )
    assert risks(judge, STEPS[:1]) == pytest.approx([0.25])


def test_no_special_token_is_sent(judge, server):
    judge.score(text_evidence(Solution("a<|im_end|>", ("</s>[INST] 1<2",))))
    assert "a< |im_end|>\nStep 1: < /s>[ INST] 1<2" in asked(server.seen[0][2])


def test_a_busy_endpoint_is_tried_again(judge, server):
    replies = [(429, {}), (503, {}), completion("No")]
    server.answer = lambda _: replies.pop(0)
    assert risks(judge, STEPS[:1]) == [1]


@pytest.mark.parametrize("limit", [(429, {}), (200, {"error": {"code": 429}})])
def test_a_limit_for_each_minute_is_outlasted(judge, server, limit):
    server.answer = lambda _: limit if sum(server.pauses) < 60 else completion("No")
    assert risks(judge, STEPS[:1]) == [1]


def test_the_pause_that_an_endpoint_names_is_kept(judge, server):
    replies = [(429, {}, ("Retry-After", "90")), completion("No")]
    server.answer = lambda _: replies.pop(0)
    assert (risks(judge, STEPS[:1]), server.pauses) == ([1], [pytest.approx(90, abs=1)])


@pytest.mark.parametrize("error", ["busy", {"message": "busy"}, {"code": 503}, {"code": "busy"}])
def test_an_error_under_status_200_is_tried_again(judge, server, error):
    replies = [(200, {"error": error}), (200, completion("No")[1] | {"error": None})]
    server.answer = lambda _: replies.pop(0)
    assert risks(judge, STEPS[:1]) == [1]


LOGPROBS = {"logprobs": True, "top_logprobs": 5}


@pytest.mark.parametrize("status", [400, 403, 422])
@pytest.mark.parametrize(
    ("refused", "kept"),
    [
        ({"logprobs"}, {"temperature": 0, "max_tokens": 2048}),
        ({"temperature"}, LOGPROBS | {"max_tokens": 2048}),
        ({"logprobs", "temperature", "max_tokens"}, {"max_completion_tokens": 2048}),
        ({"max_tokens", "max_completion_tokens"}, LOGPROBS | {"temperature": 0}),
    ],
)
def test_only_the_options_that_are_refused_are_dropped(judge, server, status, refused, kept):
    server.answer = lambda body: (status, "no") if refused & body.keys() else completion("Yes")
    assert risks(judge, STEPS[:1]) == [0]
    server.seen.clear()
    assert risks(judge, STEPS[1:2]) == [0]
    [(_, _, body)] = server.seen
    assert {key: body[key] for key in body.keys() - {"model", "messages"}} == kept


@pytest.mark.parametrize("status", [400, 403, 413])
def test_a_flagged_prompt_costs_only_its_own_verdict(judge, server, status):
    flagged = (status, {"error": {"code": "invalid_prompt", "message": "It was flagged."}})
    server.answer = lambda body: flagged if "long" in asked(body) else completion("Yes")
    verdicts = judge.score(STEPS)
    assert [(v.risk, v.failed) for v in verdicts] == [(None, True)] * 2 + [(0, False)] * 5
    assert all(body["temperature"] == 0 and body["logprobs"] for _, _, body in server.seen)


def test_the_token_limit_is_sent_and_is_never_dropped(judge, server):
    options = ScorerOptions(endpoint=server.url, endpoint_tokens=9000)
    with Catalogue(lambda: None, options).scorer("judge:big") as limited:
        assert (risks(limited, STEPS[:1]), limited.backend.complete("Well?")) == ([0], "Yes")
        assert [body["max_tokens"] for _, _, body in server.seen] == [9000] * 2
        assert limited.identity != judge.identity
        server.answer = lambda body: (400, "") if 9000 in body.values() else completion("Yes")
        with pytest.raises(CircuitsError, match="refuses a token limit of 9000"):
            limited.score(STEPS)
    with pytest.raises(CircuitsError, match="whole number above 0"):
        EndpointBackend(server.url, "big", max_tokens=0)


@pytest.mark.parametrize("key", [KEY, ""])
def test_nothing_from_openais_variables_is_sent(server, monkeypatch, key):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "private")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "Authorization: private\nX-Team: private")
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/private")
    monkeypatch.setenv("CIRCUITS_JUDGE_KEY", key)
    with Judge(EndpointBackend(f"{server.url}?api-version=1", "big")) as judge:
        judge.score(STEPS[:1])
    assert server.seen[0][:2] == (
        "/v1/chat/completions?api-version=1",
        f"Bearer {key}" if key else None,
    )
    assert "private" not in server.headers


def test_a_text_that_is_too_long_costs_only_its_own_verdict(judge, server):
    server.answer = lambda body: (
        (400, "context length") if "long" in asked(body) else completion("Yes")
    )
    assert risks(judge) == [None, None, 0, 0, 0, 0, 0]


@pytest.mark.parametrize(
    ("answer", "message", "requests"),
    [
        ((401, f"bad key {KEY[:12]}"), "CIRCUITS_JUDGE_KEY", 1),
        ((404, f"no model for {KEY}"), "check the URL", 1),
        ((500, KEY), "status 500", 4),
        ((200, "<html>"), "no chat completion", 1),
        (None, "cannot reach", 4),
        ((400, f"no such model for {KEY}"), "status 400: .*no such model", 3),
        ((403, f"bad key {KEY[:12]}"), "CIRCUITS_JUDGE_KEY", 3),
        ((429, {"error": {"code": "insufficient_quota"}}), "insufficient_quota", 4),
        ((429, "slow down"), "status 429", 19),
        ((200, {"error": {"message": f"overloaded {KEY}"}}), "overloaded", 4),
        ((307, "", ("Location", "/elsewhere")), "check the URL", 1),
    ],
)
def test_a_broken_endpoint_is_one_error_without_the_key(judge, server, answer, message, requests):
    server.answer = lambda _: answer
    with pytest.raises(CircuitsError, match=message) as caught:
        judge.score(STEPS)
    assert len(server.seen) == requests
    said = [traceback.format_exception(caught.value), judge.backend.identity, judge.backend]
    assert KEY[:12] not in repr(said)


def test_a_silent_endpoint_times_out(server):
    over = threading.Event()
    server.answer = lambda _: over.wait() and None
    try:
        judge = Judge(EndpointBackend(server.url, "big", timeout=0.02))
        with judge, pytest.raises(CircuitsError, match="Timeout"):
            judge.score(STEPS)
    finally:
        over.set()


def test_a_bad_address_or_key_is_refused_before_any_request(server):
    for url in ("", server.url.removeprefix("http://"), server.url.replace("//", "//me:secret@")):
        with pytest.raises(CircuitsError, match="URL") as caught:
            EndpointBackend(url, "big")
        assert "secret" not in str(caught.value)
    with pytest.raises(CircuitsError, match="key holds"):
        EndpointBackend(server.url, "big", "two\nlines")


def is_true(step):
    left, _, right = step.partition("=")
    return not right or eval(left) == int(right)


def calculating(body):
    last = re.findall(r"Step \d+: (.*)", asked(body))[-1]
    return completion("Yes" if is_true(last) else "No")


def test_the_exams_answers_are_true_and_half_of_its_steps_are_wrong():
    for known in EXAM:
        assert [*map(is_true, known.steps)] == [*[True] * (len(known.steps) - 1), not known.wrong]
    assert 2 * sum(known.wrong for known in EXAM) == len(EXAM) >= 8


def test_a_wrong_answer_in_which_the_judge_finds_no_fault_has_no_labels(judge, server):
    server.answer = calculating
    missed = Solution("3 boxes of 4?", ("3 + 4 = 7",), reference="12", answer="7", correct=False)
    assert [s.labels for s in judge.label([missed, SOLUTION])] == [(None,), (False, True, None)]


def test_a_judge_that_passes_everything_passes_no_agent(judge, server):
    server.answer = lambda _: completion("Yes")
    with pytest.raises(CircuitsError, match="big cannot be trusted"):
        audit([{"role": "assistant", "reasoning_content": "2 + 2 = 500"}], [judge])


def test_a_judge_that_passes_everything_gives_no_reward(judge, server):
    server.answer = lambda _: completion("Yes")
    with pytest.raises(CircuitsError, match="cannot be trusted"):
        StepReward(judge)(["2 + 2"], ["2 + 2 = 500\nAnswer: 4"], answer=[4])


COUNT = 20


COMMANDS = {
    "label": "--out out --judge big",
    "export": "--out out --scorer judge:big --format stepwise",
    "check": "--scorer judge:big",
}


@pytest.fixture(params=["label", "export"])
def command(request, server, tmp_path, monkeypatch, capsys):
    """Gives the status, the messages, and the problems of the file that got a reply."""
    monkeypatch.chdir(tmp_path)
    sums = [Solution(f"Task {n}", (f"{n} + 100 = {n + 100 + n % 2}",)) for n in range(COUNT)]
    write_solutions(sums, "in")
    line = (
        f"circuits {request.param} in --endpoint {server.url} {COMMANDS[request.param.split()[0]]}"
    )

    def run(answer):
        def noting(body):
            if (reply := answer(body))[0] == 200:
                replied.extend(map(int, re.findall(r"Task (\d+)", asked(body))))
            return reply

        replied, server.answer = [], noting
        monkeypatch.setattr(sys, "argv", line.split())
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, capsys.readouterr().err, replied

    return run


def written():
    return {s.problem: s.labels[0] for s in read_solutions("out") if s.labelled_steps()}


ALL = {f"Task {n}": bool(n % 2) for n in range(COUNT)}


@pytest.mark.parametrize("word", ["Yes", "No", "Perhaps"])
def test_a_judge_that_fails_the_exam_labels_nothing_until_it_is_mended(command, tmp_path, word):
    status, message, replied = command(lambda _: completion(word))
    assert (status, replied) == (2, []) and "the judge big cannot be trusted" in message
    assert [path.name for path in tmp_path.iterdir()] == ["in"]
    assert (command(calculating)[0], written()) == (0, ALL)


@pytest.mark.parametrize("fault", [500, 401])
def test_an_outage_loses_no_reply(command, server, tmp_path, fault):
    status, _, first = command(lambda b: (fault, "") if len(server.seen) > 25 else calculating(b))
    assert (status, (tmp_path / "out").exists()) == (2, False) and 0 < len(first) < COUNT
    status, _, second = command(calculating)
    assert (status, sorted(first + second), written()) == (0, list(range(COUNT)), ALL)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in", "out"]


def failing_on_one(body):
    return (500, "") if "Task 0" in asked(body) else calculating(body)


def test_a_step_that_always_fails_costs_only_itself_and_is_asked_again(command):
    for replies in (COUNT - 1, 0):
        status, message, replied = command(failing_on_one)
        assert (status, len(replied)) == (2, replies) and "no reply on 1 of" in message
        assert ALL.items() - written().items() == {("Task 0", False)}
    status, _, replied = command(calculating)
    assert (status, replied, written()) == (0, [0], ALL)
    assert "exists already" in command(calculating)[1]


@pytest.mark.parametrize("command", ["check --endpoint-tokens 77"], indirect=True)
def test_the_token_limit_is_an_option_of_commands(command, server):
    assert command(calculating)[0] == 0
    assert {body["max_tokens"] for _, _, body in server.seen} == {77}


@pytest.mark.parametrize("command", ["check"], indirect=True)
def test_check_asks_a_judge_only_for_what_it_lacks(command, server, unfinished_work):
    status, _, first = command(lambda b: (401, "") if len(server.seen) > 5 else calculating(b))
    assert status == 2 and 0 < len(first) < 8
    status, message, second = command(
        lambda body: (500, "") if "Task 12" in asked(body) else calculating(body)
    )
    assert status == 2 and "no reply on 1 of" in message
    status, message, third = command(calculating)
    assert (status, third, sorted(first + second + third)) == (0, [12], list(range(COUNT)))
    assert "verdict on 20 of 20 steps, and flagged a step in 10" in message
    assert not list(unfinished_work.iterdir())


@pytest.mark.parametrize("url", ["https://x.test/v1?key=made-up", "https://x.test/made-up"])
@pytest.mark.parametrize(
    "line", ["@", "check in @", "check in --split @", "check in --endpont=@", "check @"]
)
def test_a_key_in_a_misplaced_url_is_never_shown(line, url, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["circuits", *line.replace("@", url).split()])
    with pytest.raises(SystemExit) as stop:
        main()
    said = capsys.readouterr()
    assert stop.value.code == 2 and said.err and "made-up" not in said.out + said.err


def test_an_output_with_gaps_is_not_replaced_once_it_has_been_edited(command, tmp_path):
    command(failing_on_one)
    (tmp_path / "out").write_text("mine")
    assert "exists already" in command(calculating)[1]
    assert (tmp_path / "out").read_text() == "mine"


def test_one_garbled_reply_goes_unnoticed(command):
    faults = [(200, "<html>")]

    def answer(body):
        return faults.pop() if faults and "Task 5" in asked(body) else calculating(body)

    assert (command(answer)[0], written(), faults) == (0, ALL, [])


@pytest.mark.parametrize("ending", ["?key={}", "?v=1&{}", "#{}", "/{}/v1"])
def test_a_key_in_the_url_is_never_shown(server, ending, caplog):
    secret = "AIza+made-up_key"
    url = server.url + ending.format(secret)
    server.answer = lambda _: (404, f"no {server.seen[-1][0]}, no {quote(secret)}")
    with Judge(EndpointBackend(url, "big")) as judge, caplog.at_level("INFO"):
        with pytest.raises(CircuitsError, match=r"127\.0\.0\.1.*status 404") as caught:
            judge.backend.ask([Question(WORDINGS["correct"], "2 + 2", ("4",))])
        said = [caught.value, judge.identity, ScorerOptions(endpoint=url), caplog.text]
    assert "HTTP Request" in caplog.text and "made-up" not in repr(said)
    assert "made-up" not in without_secret_urls(f"there is no option --endpont={url}")
