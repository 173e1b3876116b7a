"""Each convention against a plain reading of its published format, and the training."""

import json
import random
import shutil
from dataclasses import replace

import pytest
import torch
import transformers as hf
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, models, pre_tokenizers

from circuits.errors import CircuitsError
from circuits.model.encoding import Encoder
from circuits.scorers.prm import trainer
from circuits.scorers.prm.classifier import Classifier
from circuits.scorers.prm.conventions import by_length, read_card
from circuits.scorers.prm.examples import make_examples
from circuits.scorers.prm.scorer import PRMScorer
from circuits.scorers.prm.training import PRMOptions, train_prm
from circuits.scorers.scorer import text_evidence
from circuits.solution import Solution

pytestmark = pytest.mark.slow
TEMPLATE = (
    "{% for m in messages %}<s>{{ m.role }}\n{{ m.content }}</s>{% endfor %}"
    "{% if add_generation_prompt %}<s>assistant\n{% endif %}"
)
SHAPE = {
    "vocab_size": 272,
    "hidden_size": 16,
    "intermediate_size": 32,
    "num_hidden_layers": 3,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "max_position_embeddings": 256,
    "initializer_range": 0.3,
}
NAMES = {
    "qwen": "Qwen2.5-Math-PRM-7B",
    "skywork": "Skywork-o1-Open-PRM-Qwen-2.5-7B",
    "math-shepherd": "math-shepherd-mistral-7b-prm",
    "rlhflow": "Llama3.1-8B-PRM-Deepseek-Data",
    "trl": "Qwen2-Math-Shepherd-PRM",
}
SOLUTION = Solution("What is 2 + 3 * 4?", ("3 * 4 = 12.", "2 + 12 = 15.", "So 15."))


def byte_tokenizer():
    """A full stop merges with a line break, as in real vocabularies."""
    merges = [
        (".", "Ċ"),
        ("Ð", "º"),
        ("Ð", "¸"),
        ("Ðº", "Ð¸"),
        ("Ġ", "ÐºÐ¸"),
        ("Ġ", "+"),
        ("Ġ", "-"),
    ]
    pieces = [*sorted(pre_tokenizers.ByteLevel.alphabet()), *("".join(pair) for pair in merges)]
    core = Tokenizer(models.BPE({piece: n for n, piece in enumerate(pieces)}, merges))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer = hf.PreTrainedTokenizerFast(tokenizer_object=core, bos_token="<s>", eos_token="</s>")
    tokenizer.add_tokens(["<extra_0>"], special_tokens=True)
    tokenizer.chat_template = TEMPLATE
    return tokenizer


def save(module, folder, extra=None):
    module.save_pretrained(folder)
    byte_tokenizer().save_pretrained(folder)
    if extra:
        path = folder / "model.safetensors"
        save_file(
            {k: v.clone() for k, v in load_file(path).items()} | extra, path, {"format": "pt"}
        )
    return folder


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    """For each convention: its folder, its model and its head."""
    torch.manual_seed(0)
    root, nn = tmp_path_factory.mktemp("published"), torch.nn
    two_layers = nn.Sequential(nn.Linear(16, 16), nn.ReLU(), nn.Linear(16, 2))
    parts = {
        "qwen": (hf.Qwen2ForCausalLM(hf.Qwen2Config(**SHAPE)), two_layers, "score."),
        "skywork": (
            hf.Qwen2ForCausalLM(hf.Qwen2Config(**SHAPE)),
            nn.Linear(16, 1),
            "v_head.summary.",
        ),
        "math-shepherd": (hf.MistralForCausalLM(hf.MistralConfig(**SHAPE)), None, ""),
        "rlhflow": (hf.LlamaForCausalLM(hf.LlamaConfig(**SHAPE)), None, ""),
        "trl": (hf.LlamaForTokenClassification(hf.LlamaConfig(**SHAPE)), None, ""),
    }
    return {
        name: (save(m, root / NAMES[name], head and head.state_dict(prefix=prefix)), m.eval(), head)
        for name, (m, head, prefix) in parts.items()
    }


@pytest.fixture(scope="module")
def scorers(published):
    return {name: PRMScorer(folder) for name, (folder, _, _) in published.items()}


def risks(scorer, *solutions):
    return [v.risk for v in scorer.score([e for s in solutions for e in text_evidence(s)])]


def separately(tokenizer, prompt, steps):
    ids, ends = [tokenizer.bos_token_id, *tokenizer.encode(prompt)], []
    for step in steps:
        ids += tokenizer.encode(step) + tokenizer.encode("\n")
        ends.append(len(ids) - 1)
    return torch.tensor([ids]), ends


@torch.no_grad()
def plainly(name, folder, module, head):
    """The chance that each step of `SOLUTION` is right."""
    tokenizer, problem, steps = (
        hf.AutoTokenizer.from_pretrained(folder),
        SOLUTION.problem,
        SOLUTION.steps,
    )

    def chat(*turns):
        messages = [{"role": role, "content": text} for role, text in turns]
        return tokenizer.apply_chat_template(messages, return_tensors="pt")["input_ids"]

    if name == "qwen":
        system = "Please reason step by step, and put your final answer within \\boxed{}."
        ids = chat(
            ("system", system), ("user", problem), ("assistant", "<extra_0>".join([*steps, ""]))
        )
        return head(module.model(ids)[0])[ids == tokenizer.encode("<extra_0>")[0]].softmax(-1)[:, 1]
    if name == "skywork":
        ids, ends = separately(tokenizer, problem + "\n", steps)
        return head(module.model(ids)[0])[0, ends, 0].sigmoid()
    if name == "math-shepherd":
        text = "<s>{} Step 1: {} ки\nStep 2: {} ки\nStep 3: {} ки".format(problem, *steps)
        ids = torch.tensor([tokenizer.encode(text)])
        logits = module(ids).logits[ids == tokenizer.encode(" ки")[0]]
        return logits[:, tokenizer.encode(" + -")].softmax(-1)[:, 0]
    if name == "rlhflow":
        turns, found = [], []
        for text in (f"{problem} {steps[0]}", *steps[1:]):
            turns += [("user", text), ("assistant", "+")]
            found.append(module(chat(*turns)).logits[0, -3, tokenizer.encode("+-")].softmax(-1)[0])
        return torch.stack(found)
    ids, ends = separately(tokenizer, problem, steps)
    return module(ids).logits[0, ends].softmax(-1)[:, 1]


@pytest.mark.parametrize("name", NAMES)
class TestEachConvention:
    def test_is_recognised_and_read_as_published(self, name, scorers, published):
        assert scorers[name].convention == name
        expected = (1 - plainly(name, *published[name])).tolist()
        assert risks(scorers[name], SOLUTION) == pytest.approx(expected, abs=1e-5)

    def test_a_verdict_is_the_same_alone_and_in_a_batch(self, name, scorers):
        odd = ("a\nb.\n\nc", "x ки y ки", "<extra_0> + </s><s>", "", "+")
        solutions = [
            SOLUTION,
            replace(SOLUTION, steps=odd),
            replace(SOLUTION, problem="2 + 3 * 4 is?"),
        ]
        steps = [step for solution in solutions for step in text_evidence(solution)]
        random.Random(0).shuffle(steps)
        alone = [scorers[name].score([step])[0].risk for step in steps]
        assert None not in alone
        assert [v.risk for v in scorers[name].score(steps)] == pytest.approx(alone, abs=1e-5)

    def test_closing_line_breaks_change_nothing(self, name, scorers):
        ends = ("\n", "\r\n", "\n\n")
        closed = replace(SOLUTION, steps=tuple(map(str.__add__, SOLUTION.steps, ends)))
        assert risks(scorers[name], closed) == risks(scorers[name], SOLUTION)

    def test_steps_beyond_the_context_get_no_verdict(self, name, scorers):
        long = replace(SOLUTION, steps=(SOLUTION.steps[0], "x" * 300, "y"))
        first, *rest = scorers[name].score(text_evidence(long))
        assert first.risk == pytest.approx(risks(scorers[name], SOLUTION)[0], abs=1e-5)
        assert [(v.risk, "context" in v.note) for v in rest] == [(None, True)] * 2
        assert scorers[name].score([]) == []


def test_a_solution_runs_once_and_is_unembedded_only_where_it_is_read(scorers):
    module, shapes = scorers["rlhflow"]._reader.module, []
    with module.lm_head.register_forward_hook(lambda _, __, out: shapes.append(out.shape)):
        risks(scorers["rlhflow"], SOLUTION, SOLUTION)
    assert shapes == [(1, 3, 272)]


def test_a_bidirectional_classifier_sees_no_later_step(tmp_path):
    folder = save(hf.BertForTokenClassification(hf.BertConfig(**SHAPE)), tmp_path / "bert")
    scorer = PRMScorer(folder)
    alone = [scorer.score([step])[0].risk for step in text_evidence(SOLUTION)]
    assert risks(scorer, SOLUTION) == pytest.approx(alone, abs=1e-5)
    with pytest.raises(CircuitsError, match="causal"):
        train_prm(labelled(8), tmp_path / "out", PRMOptions(str(folder)))


def test_identity_follows_the_weights_and_not_the_folder(published, scorers, tmp_path):
    folder, module, head = published["skywork"]
    assert (
        PRMScorer(shutil.copytree(folder, tmp_path / "a"), "skywork").identity
        == scorers["skywork"].identity
    )
    other = {k: v + 0.01 for k, v in head.state_dict(prefix="v_head.summary.").items()}
    assert (
        PRMScorer(save(module, tmp_path / "b", other), "skywork").identity
        != scorers["skywork"].identity
    )


def test_an_unknown_convention_lists_the_choices(published, tmp_path):
    folder = shutil.copytree(published["rlhflow"][0], tmp_path / "skywork" / "mine")
    for convention in (None, "other"):
        with pytest.raises(CircuitsError, match="qwen, skywork, math-shepherd, rlhflow, trl"):
            PRMScorer(folder, convention)


@pytest.mark.parametrize("convention", ["trl", "qwen", "skywork"])
def test_a_missing_head_is_not_made_up(published, convention):
    with pytest.raises(CircuitsError, match="lacks"):
        PRMScorer(published["rlhflow"][0], convention)


def test_pickled_weights_are_refused(published, tmp_path):
    folder = shutil.copytree(published["trl"][0], tmp_path / "pickled")
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    with pytest.raises(CircuitsError, match="safetensors"):
        PRMScorer(folder)


def test_a_checkpoints_code_runs_only_when_allowed(published, scorers, tmp_path, monkeypatch):
    monkeypatch.setattr(hf.dynamic_module_utils, "HF_MODULES_CACHE", str(tmp_path / "modules"))
    monkeypatch.syspath_prepend(tmp_path / "modules")
    folder, mark = shutil.copytree(published["qwen"][0], tmp_path / NAMES["qwen"]), tmp_path / "ran"
    (folder / "own.py").write_text(
        f"from transformers import Qwen2ForCausalLM\nopen({str(mark)!r}, 'w').close()\n"
        "class Own(Qwen2ForCausalLM): pass\n"
    )
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"auto_map": {"AutoModel": "own.Own"}}))
    for allowed in (False, True):
        scorer = PRMScorer(folder, trust_remote_code=allowed)
        assert mark.exists() == allowed
        assert risks(scorer, SOLUTION) == pytest.approx(risks(scorers["qwen"], SOLUTION))


@given(st.lists(st.sampled_from(["<s>", "</s>", "<extra_0>", "<", "s>", "a", "\n", "\ud800"])))
def test_plain_text_holds_no_special_token(encoder, pieces):
    tokens = encoder.encode(encoder.plain("".join(pieces)))
    assert not set(tokens) & set(encoder.tokenizer.added_tokens_decoder)


@pytest.fixture(scope="module")
def encoder():
    return Encoder(byte_tokenizer())


@given(st.lists(st.integers(1, 3000)))
def test_batches_hold_each_sequence_once_with_little_padding(lengths):
    batches = list(by_length(lengths))
    assert sorted(index for batch in batches for index in batch) == list(range(len(lengths)))
    for sizes in ([lengths[index] for index in batch] for batch in batches):
        assert sum(sizes) >= 0.9 * max(sizes) * len(sizes)


def labelled(count, seed=0):
    """A step is wrong if it ends in an x."""
    rng, solutions = random.Random(seed), []
    for number in range(count):
        wrong = (*[False] * rng.randrange(2), number % 2 == 0)
        steps = tuple(f"{rng.randrange(9)}{'x' if w else 'o'}" for w in wrong)
        solutions.append(Solution(str(rng.randrange(10, 99)), steps, number, wrong, "model:tiny"))
    return solutions


@pytest.fixture(scope="module")
def options(published):
    return PRMOptions(str(published["rlhflow"][0]), epochs=3, layers=2, learning_rate=0.01)


@pytest.fixture(scope="module")
def trained(options, tmp_path_factory):
    out = tmp_path_factory.mktemp("trained") / "prm"
    with torch.no_grad():
        train_prm(labelled(64), out, options, labelled(16, seed=1))
    return out


def test_a_trained_prm_finds_unseen_wrong_steps(options, tmp_path):
    train_prm(labelled(256), tmp_path, options)
    unseen = labelled(30, seed=2)
    found = list(
        zip(risks(PRMScorer(tmp_path), *unseen), [w for s in unseen for w in s.labels], strict=True)
    )
    assert sum((risk > 0.5) == wrong for risk, wrong in found) >= 0.9 * len(found)


def test_it_is_saved_in_trls_convention(trained):
    module = hf.AutoModelForTokenClassification.from_pretrained(trained).requires_grad_(False)
    ids, ends = separately(
        hf.AutoTokenizer.from_pretrained(trained), SOLUTION.problem + "\n", SOLUTION.steps
    )
    right = module(ids).logits[0, ends].softmax(-1)[:, 1]
    assert risks(PRMScorer(trained), SOLUTION) == pytest.approx((1 - right).tolist(), abs=1e-5)
    assert [path.name for path in trained.parent.iterdir()] == ["prm"]


def test_only_the_top_layers_learn(trained, published):
    before, after = published["rlhflow"][1].state_dict(), load_file(trained / "model.safetensors")
    same = {name for name in after if name in before and after[name].equal(before[name])}
    assert same == {name for name in after if "embed" in name or "layers.0." in name}


def test_the_card_describes_the_kept_weights(options, tmp_path):
    """The validation labels are the opposite of what is taught, so later epochs are worse."""
    contrary = [replace(s, steps=s.steps[-1:], labels=(not s.labels[-1],)) for s in labelled(24, 1)]
    options = replace(options, learning_rate=0.003)
    card = train_prm(labelled(24), tmp_path / "prm", options, contrary)
    assert card == read_card(tmp_path / "prm")
    assert card["training"]["labelled_by"] == {"model:tiny": 24}
    kept = card["epochs"][card["kept_epoch"] - 1]
    assert card["kept_epoch"] < 3
    assert kept["validation_auroc"] == max(epoch["validation_auroc"] for epoch in card["epochs"])
    assert kept["validation_auroc"] == pytest.approx(card["validation"]["auroc"]["value"])
    found, wrong = (
        risks(PRMScorer(tmp_path / "prm"), *contrary),
        [float(s.labels[0]) for s in contrary],
    )
    loss = torch.nn.functional.binary_cross_entropy(torch.tensor(found), torch.tensor(wrong))
    assert loss.item() == pytest.approx(kept["validation_loss"], abs=1e-5)


@pytest.mark.parametrize("architecture", ["llama", "gpt2"])
def test_the_shortcuts_give_the_plain_models_gradients(architecture, encoder, tmp_path):
    module = hf.AutoModelForCausalLM.from_config(hf.AutoConfig.for_model(architecture, **SHAPE))
    classifier = Classifier(save(module, tmp_path), 2, None, torch.device("cpu"), torch.float32)
    batch, weights = make_examples(labelled(6), encoder, 99), list(classifier.weights.values())
    ours = classifier.log_odds(batch, classifier.frozen_outputs(batch))
    logits = [
        classifier.module(torch.tensor([e.tokens])).logits[0, list(e.positions)] for e in batch
    ]
    plain = torch.cat(logits) @ torch.tensor([1.0, -1.0])
    results = [(x, *torch.autograd.grad(x.square().sum(), weights)) for x in (ours, plain)]
    torch.testing.assert_close(*results, atol=1e-3, rtol=1e-3)


def test_nothing_after_the_first_wrong_step_is_learned(encoder):
    solution = Solution("p", ("a", "b", "c", "d"), labels=(None, False, True, False))
    [example] = make_examples([solution, Solution("unlabelled", ("a",))], encoder, 99)
    assert example.tokens == encoder.encode("<s>p\na\nb\nc\n")
    assert (example.positions, example.wrong) == ((6, 8), (False, True))
    assert make_examples([solution], encoder, 8)[0].wrong == (False,)


def test_a_stopped_run_resumes_to_the_same_weights(options, trained, tmp_path, monkeypatch):
    update, calls = trainer.Trainer._update, []

    def stopping(self, *arguments):
        calls.append(self.progress.updates)
        if len(calls) == 12:
            raise KeyboardInterrupt
        update(self, *arguments)

    monkeypatch.setattr(trainer, "_SAVE_SECONDS", 0)
    monkeypatch.setattr(trainer.Trainer, "_update", stopping)
    out, validation = tmp_path / "prm", labelled(16, seed=1)
    with pytest.raises(KeyboardInterrupt):
        train_prm(labelled(64), out, options, validation)
    assert not out.exists()
    with pytest.raises(CircuitsError, match="data, seed"):
        train_prm(labelled(62), out, replace(options, seed=1), validation)
    assert train_prm(labelled(64), out, options, validation) == read_card(trained)
    assert calls == [*range(12), *range(11, 24)]
    weights = [(folder / "model.safetensors").read_bytes() for folder in (out, trained)]
    assert weights[0] == weights[1]


def test_a_backbone_can_be_cut_short_and_trained_whole(published, tmp_path):
    state = torch.get_rng_state()
    train_prm(labelled(8), tmp_path, PRMOptions(str(published["qwen"][0]), epochs=1, depth=2))
    assert state.equal(torch.get_rng_state())
    assert hf.AutoConfig.from_pretrained(tmp_path).num_hidden_layers == 2
    assert len(set(risks(PRMScorer(tmp_path), SOLUTION))) == 3


def test_training_refuses_bad_input(options, trained, tmp_path):
    with pytest.raises(CircuitsError, match="exists already"):
        train_prm(labelled(8), trained, options)
    for solutions in ([], labelled(8)[1::2], [SOLUTION]):
        with pytest.raises(CircuitsError, match="both right and wrong"):
            train_prm(solutions, tmp_path / "a", options)
    with pytest.raises(CircuitsError, match="validation steps"):
        train_prm(labelled(8), tmp_path / "a", options, labelled(8)[1::2])
    with pytest.raises(CircuitsError, match="4 layers of 3"):
        train_prm(labelled(8), tmp_path / "a", replace(options, layers=4))
    with pytest.raises(CircuitsError, match="epochs"):
        PRMOptions(epochs=0)
    assert not list(tmp_path.iterdir())
    (tmp_path / "a.partial" / "mine").mkdir(parents=True)
    with pytest.raises(CircuitsError, match="other files"):
        train_prm(labelled(8), tmp_path / "a", options)


def test_an_outcome_model_learns_every_step_from_the_final_answer(encoder, options, tmp_path):
    solutions = [replace(s, labels=(), correct=not s.labels[-1]) for s in labelled(16)]
    examples = make_examples(solutions, encoder, 256, outcome=True)
    assert [e.wrong for e in examples] == [(not s.correct,) * len(s.steps) for s in solutions]
    train_prm(solutions, tmp_path / "orm", replace(options, outcome=True, epochs=1))
    assert read_card(tmp_path / "orm")["options"]["outcome"] is True
    with pytest.raises(CircuitsError, match="known to end right"):
        train_prm(labelled(16), tmp_path / "other", replace(options, outcome=True))
