"""A tiny random Llama with random transcoders and a random kit, for tests of exactness."""

import os
import re
import string
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
import torch
from hypothesis import settings
from tokenizers import Tokenizer, decoders, models
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    LlamaForCausalLM,
    LlamaForSequenceClassification,
    PreTrainedTokenizerFast,
)

import circuits
from circuits.attribution.live import live_graph
from circuits.attribution.signature import live_signature
from circuits.data.prompt import Prompt
from circuits.data.tasks.arithmetic import Shape, generate
from circuits.data.tasks.catalogue import TASKS
from circuits.fitting import detectors, own
from circuits.fitting.cards import TaskExamples, build_cards
from circuits.fitting.error_features import reference_solutions
from circuits.fitting.own_prompt import prompts_for
from circuits.fitting.walks import Tried, Walk
from circuits.model.engine import Engine, Read, Write
from circuits.model.loading import load_model
from circuits.model.writer import Writer
from circuits.scorers.familiarity import Familiarity
from circuits.scorers.graph import Detector
from circuits.scorers.locator import FeatureEmbedding, Locator, TokenJudge, feature_ids, pack
from circuits.scorers.training import train_classifier
from circuits.steering.kit.contents import ErrorFeature, Kit, TaskKit, measure_sample
from circuits.steering.kit.files import save_kit
from circuits.steering.options import CONTROLS, RetryRule
from transcoders import Bank, TopKTranscoder, TopKTranscoderConfig

# Exactness is tested in float32, whatever the machine would choose.
os.environ.update(CIRCUITS_DEVICE="cpu", CIRCUITS_DTYPE="float32")
settings.register_profile("quick", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("quick")

LAYERS, WIDTH, FEATURES, K = 3, 32, 64, 6


def save_tiny_model(folder, seed, architecture="llama", **settings):
    """One token a character, and some that end a line, so that random text has short steps."""
    pieces = ["<s>", "</s>", *string.printable[:95], *(f"{c}\n" for c in string.ascii_letters[:24])]
    vocabulary = {piece: number for number, piece in enumerate([*pieces, "\n"])}
    characters = Tokenizer(models.BPE(vocabulary, []))
    characters.decoder = decoders.Fuse()
    PreTrainedTokenizerFast(
        tokenizer_object=characters, bos_token="<s>", eos_token="</s>", pad_token="</s>"
    ).save_pretrained(folder)
    usual = {
        "vocab_size": len(vocabulary),
        "hidden_size": WIDTH,
        "intermediate_size": 48,
        "num_hidden_layers": LAYERS,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "max_position_embeddings": 1024,
        "initializer_range": 0.2,
        "bos_token_id": 0,
        "eos_token_id": 1,
        "pad_token_id": 1,
    }
    torch.manual_seed(seed)
    module = AutoModelForCausalLM.from_config(
        AutoConfig.for_model(architecture, **usual | settings)
    )
    for name, parameter in module.named_parameters():  # gains of 1 and biases of 0 hide mistakes
        if name.endswith("bias"):
            parameter.data.normal_(std=0.2)
        elif "norm" in name or "ln_" in name:
            parameter.data.uniform_(0.5, 1.5)
    module.save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="session")
def save_model():
    return save_tiny_model


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    return load_model(save_tiny_model(tmp_path_factory.mktemp("tiny"), seed=0))


@pytest.fixture(scope="session")
def other_model(tmp_path_factory):
    return load_model(save_tiny_model(tmp_path_factory.mktemp("other"), seed=1))


@pytest.fixture(scope="session")
def reference(model):
    """The same checkpoint in plain `transformers`."""
    return LlamaForCausalLM.from_pretrained(model.checkpoint.name).requires_grad_(False)


@pytest.fixture(scope="session")
def bank_folder(tmp_path_factory):
    torch.manual_seed(2)
    configs = [TopKTranscoderConfig.for_layer(n, WIDTH, FEATURES, K) for n in range(LAYERS)]
    transcoders = [TopKTranscoder(config) for config in configs]
    for transcoder in transcoders:
        for parameter in transcoder.parameters():
            parameter.data.normal_(std=0.15)
    folder = tmp_path_factory.mktemp("bank")
    Bank(transcoders).save(folder, int8=True)
    return folder


@pytest.fixture(scope="session")
def bank(bank_folder):
    return Bank.load(bank_folder)


@pytest.fixture(scope="session")
def engine(model, bank):
    return Engine(model.network, bank, model.encode("<s>Shared: ", markup=True))


@pytest.fixture(scope="session")
def write(engine):
    """Generate a fixed number of tokens after `tokens`."""

    def run(tokens, count=8, edits=(), **options):
        def program(row):
            row.tokens = list(tokens)
            row.add_edits(edits)
            return (yield Write(lambda _: False, count, **options))

        return engine.run_one(program)

    return run


@pytest.fixture(scope="session")
def record(engine):
    """A recording of every position of `tokens` but the last."""

    def run(tokens, edits=()):
        def program(row):
            row.tokens = list(tokens)
            row.add_edits(edits)
            return (yield Read(record=True))

        return engine.run_one(program)

    return run


@pytest.fixture(scope="session")
def task_examples(model, bank, write):
    """For feature cards: walks of two steps, of which every other second one is wrong."""
    writer, walks = Writer(model, bank, Prompt("<s>Shared: ")), []
    problems = circuits.generate_problems("arithmetic", 8, 0, "train")
    for number, problem in enumerate(problems):
        tokens, steps, codes = writer.encode(problem.text), [], []
        for start, wrong in ((0, False), (6, number % 2 == 1)):
            written, rows = write(tokens, 5, code=True), list(range(start, start + 6))
            steps.append([Tried("", list(written.tokens), wrong, rows, confidence_in(written))])
            tokens, codes = tokens + written.tokens, [*codes, written.code]
        activations, indices = (
            torch.cat(part, 1).transpose(0, 1) for part in zip(*codes, strict=True)
        )
        source = "gsm8k" if number == 0 else problem.source
        walks.append(Walk(replace(problem, source=source), 0, 0.0, steps, [], indices, activations))
    shares = [ErrorFeature(circuits.Feature(1, 4), 0.5, (0.02, 0.0, 0.04))]
    return TaskExamples(writer, walks, reference_solutions(writer, problems[:3]), shares)


def confidence_in(written):
    return torch.tensor([written.logprobs, written.rival_logprobs, written.entropies]).T


@pytest.fixture(scope="session")
def locator(write):
    """Its weights are random, and scaled so that a few tokens in ten are risky."""
    written = write([2, 5, 9], 60, code=True, temperature=1.0)
    activations, indices = (part.transpose(0, 1) for part in written.code)
    every = feature_ids(torch.arange(FEATURES).expand(1, LAYERS, -1)).flatten()
    torch.manual_seed(4)
    embedding, judge = FeatureEmbedding(every, activations.mean((0, 2)), 8), TokenJudge(8, 16)
    with torch.no_grad():
        logits = judge(embedding(indices, activations)[None], confidence_in(written)[None])
        judge.out.weight *= 2 / logits.std()
        judge.out.bias.copy_(2 * (judge.out.bias - logits.mean()) / logits.std() - 3)
    return Locator(pack(embedding, judge), 0.4)


@pytest.fixture(scope="session")
def kit(model, bank, locator, task_examples):
    """Its detector flags about half the steps, so that the repair loop has work to do."""
    features = tuple(
        ErrorFeature(circuits.Feature(layer, index), 0.4 + index / 200, (0.02, 0.0, 0.04))
        for layer in range(LAYERS)
        for index in range(0, FEATURES, 4)
    )
    prompt, brief = Prompt("<s>Problem:", max_steps=5), RetryRule(budget=1.0)
    rules = {"retry_rule": brief, "controls": dict.fromkeys(CONTROLS, brief)}
    fitted = TaskKit(prompt, features, locator, Familiarity(1.0, 200), 0.8, **rules)
    tasks, sample = dict.fromkeys(TASKS, fitted), measure_sample(model, bank)
    cards = build_cards(bank, {"arithmetic": task_examples}, 5)
    return Kit(model.checkpoint, bank, tasks, 24, sample, feature_cards=cards)


@pytest.fixture(scope="session")
def detector(model, bank, write):
    """Of the kind in kits up to version 3: it names no token. It finds unlikely steps risky."""
    steps = [write([2 + n, 5, 9], 2 + n % 6, record=True) for n in range(60)]
    signatures = [live_signature(live_graph(model.network, bank, s), FEATURES) for s in steps]
    likelihoods = torch.tensor([sum(step.logprobs) / len(step.tokens) for step in steps])
    wrong, names = (likelihoods < likelihoods.median()).tolist(), list(map(str, range(60)))
    return Detector(train_classifier(signatures, wrong, names), 0.4)


@pytest.fixture(scope="session")
def reasoner_with(model, kit):
    """A reasoner whose kit has these settings for every task."""

    def make(**settings):
        fitted = replace(kit.tasks["word"], **settings)
        return circuits.Reasoner(model, replace(kit, tasks=dict.fromkeys(kit.tasks, fitted)))

    return make


@pytest.fixture(scope="session")
def older_reasoner(reasoner_with, detector):
    return reasoner_with(detector=detector)


@pytest.fixture(scope="session")
def kit_folder(kit, bank_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("kit")
    save_kit(kit, folder, bank_folder)
    return folder


@pytest.fixture(scope="session")
def reasoner(model, kit):
    return circuits.Reasoner(model, kit)


@pytest.fixture(scope="session")
def strong_kit_folder(model, kit, bank_folder, tmp_path_factory):
    """Its features write so much that a few edits can bring about any token."""
    bank, folder = Bank.load(bank_folder), tmp_path_factory.mktemp("strong")
    for transcoder in bank:
        transcoder.W_dec.data *= 8
    bank.save(folder / "bank")
    save_kit(
        replace(kit, sample_novelty=measure_sample(model, bank)), folder / "kit", folder / "bank"
    )
    return folder / "kit"


@pytest.fixture(scope="session")
def problems():
    return [
        p for task in TASKS for p in circuits.generate_problems(task, 5 if task != "word" else 2)
    ]


@pytest.fixture(scope="session")
def repaired(reasoner, problems):
    """A trace and the number of a step, not its first, that was repaired."""
    steps = ((t, n) for t in reasoner.solve_many(problems) for n in range(1, len(t.steps)))
    return next((trace, n) for trace, n in steps if trace.steps[n].status == "repaired")


@pytest.fixture(scope="session")
def labelled():
    """Short reference solutions. In every other one a step has a slip that shows in its text."""
    solutions = []
    for number, problem in enumerate(generate(90, 0, "train", Shape(operators=(2, 3)))):
        steps, labels = list(problem.solution), [False] * len(problem.solution)
        if number % 2:
            slip = number // 2 % 3
            steps[slip] += " + 77"
            labels[slip:] = [True] + [None] * (len(steps) - slip - 1)
        known = {"reference": problem.answer, "answer": problem.answer, "correct": number % 4 < 2}
        solutions.append(
            circuits.Solution(
                problem.text, tuple(steps), str(number), tuple(labels), "rule", **known
            )
        )
    return solutions


@pytest.fixture(scope="session")
def nli_folder(tmp_path_factory):
    folder = save_tiny_model(tmp_path_factory.mktemp("nli"), seed=3)
    labels = dict(enumerate(["CONTRADICTION", "ENTAILMENT", "NEUTRAL"]))
    torch.manual_seed(0)
    LlamaForSequenceClassification.from_pretrained(folder, id2label=labels).save_pretrained(folder)
    return folder


@pytest.fixture
def brief_fitting(monkeypatch):
    """For an own task: few updates, rules and resamples, and solutions of two short steps."""

    def two_steps(*arguments):
        prompts = prompts_for(*arguments).items()
        return {name: replace(p, max_steps=2, longest_step=8) for name, p in prompts}

    monkeypatch.setattr(own, "prompts_for", two_steps)
    monkeypatch.setattr(own, "CrossLayerOptions", partial(own.CrossLayerOptions, updates=4))
    monkeypatch.setattr(own, "_UPDATES", 10)
    monkeypatch.setattr(own, "_LOCATOR", detectors.LocatorOptions(width=4, hidden=8, batch=4))
    monkeypatch.setattr(own, "_TUNING", replace(own._TUNING, margins=(0.2,), budgets=(0.2,)))
    monkeypatch.setattr(detectors, "_FEWEST_UPDATES", 1)
    monkeypatch.setattr("circuits.statistics._RESAMPLES", 50)


@pytest.fixture(autouse=True)
def unfinished_work(tmp_path_factory, monkeypatch, request):
    """Where commands keep results with no `--work`: never the user's cache, or another test's."""
    folder = tmp_path_factory.getbasetemp() / "unfinished" / str(id(request.node))
    monkeypatch.setenv("CIRCUITS_WORK", str(folder))
    return folder


@pytest.fixture
def run_examples(tmp_path, monkeypatch):
    """Runs the Python of the manual's chosen pages in one namespace, and gives that."""

    def run(reasoner, is_chosen):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(circuits, "load", lambda *_, **__: reasoner, raising=False)
        names, root = {"circuits": circuits, "reasoner": reasoner}, Path(__file__).parents[1]
        for page in (root / "README.md", *sorted(root.glob("docs/*.md"))):
            if is_chosen(page.stem):
                for block in re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.S):
                    exec(compile(block, str(page), "exec"), names)
        return names

    # They load other models, train or start workers. Every other page runs on the real model.
    run.on_tiny_models = ("files", "formal", "models", "prms", "ray", "traces")
    return run
