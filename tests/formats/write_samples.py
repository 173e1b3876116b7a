"""Write small stored files with the code of one commit, and what that code made of them.

    PYTHONPATH=CHECKOUT python tests/formats/write_samples.py COMMIT [FOLDER ...]

They go to `samples/COMMIT`. From each FOLDER, such as a run's partial results, the smallest file
of every kind and version that has no sample yet is copied too. Never rewrite a stored sample.
"""

import json
import os
import shutil
import string
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import torch
from safetensors import safe_open
from tokenizers import Tokenizer, decoders, models
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

import circuits
from circuits import records
from circuits.attribution.live import live_graph
from circuits.attribution.signature import live_signature
from circuits.kit.contents import ErrorFeature, Kit, TaskKit, measure_sample
from circuits.kit.files import save_kit
from circuits.model.checkpoint import Checkpoint
from circuits.model.engine import Engine, Write
from circuits.model.loading import load_model
from circuits.model.prompt import Prompt
from circuits.scorers.familiarity import Familiarity
from circuits.scorers.graph import Detector
from circuits.scorers.training import train_classifier
from transcoders import Bank, TopKTranscoder, TopKTranscoderConfig

SAMPLES = Path(__file__).resolve().with_name("samples")
LAYERS, WIDTH, FEATURES = 2, 8, 12
PROBLEM = "(2 + 3) * 4"


def stamp(path):
    """The kind and version that a JSON or safetensors file gives itself, if it does."""
    header = {}
    if path.suffix == ".json" and path.read_bytes().startswith(b"{"):
        header = json.loads(path.read_bytes())
    elif path.suffix == ".safetensors":
        with safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {}).get("circuits", "{}"))
    return (header["format"], header["format_version"]) if "format" in header else None


def has(module):
    return Path(circuits.__file__).parent.joinpath(module).exists()


def write_lines(path, *objects):
    path.write_text("".join(json.dumps(each) + "\n" for each in objects))


def write_model():
    pieces = ["<s>", "</s>", *string.printable[:95], *(f"{c}\n" for c in string.ascii_letters[:24])]
    vocabulary = {piece: number for number, piece in enumerate([*pieces, "\n"])}
    characters = Tokenizer(models.BPE(vocabulary, []))
    characters.decoder = decoders.Fuse()
    marks = {"bos_token": "<s>", "eos_token": "</s>", "pad_token": "</s>"}
    PreTrainedTokenizerFast(tokenizer_object=characters, **marks).save_pretrained("model")
    sizes = {"hidden_size": WIDTH, "intermediate_size": 12, "num_hidden_layers": LAYERS}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 1}
    ends = {"bos_token_id": 0, "eos_token_id": 1, "pad_token_id": 1}
    config = LlamaConfig(vocab_size=len(vocabulary), initializer_range=0.5, **sizes | heads | ends)
    torch.manual_seed(0)
    LlamaForCausalLM(config).save_pretrained("model")


def write_kit(model, out, scratch):
    torch.manual_seed(1)
    configs = [TopKTranscoderConfig.for_layer(n, WIDTH, FEATURES, 3) for n in range(LAYERS)]
    transcoders = [TopKTranscoder(config) for config in configs]
    for parameter in (p for transcoder in transcoders for p in transcoder.parameters()):
        parameter.data.normal_(std=0.4)
    Bank(transcoders).save(scratch, int8=True)
    bank = Bank.load(scratch)
    engine = Engine(model.network, bank, model.encode("<s>Problem:", markup=True))

    def write(tokens, count):
        def program(row):
            row.tokens = list(tokens)
            return (yield Write(lambda _: False, count, record=True))

        return engine.run_one(program)

    steps = [write([2 + n, 5, 9], 2 + n % 6) for n in range(40)]
    signatures = [live_signature(live_graph(model.network, bank, s), FEATURES) for s in steps]
    likelihoods = torch.tensor([sum(step.logprobs) / len(step.tokens) for step in steps])
    wrong = (likelihoods < likelihoods.median()).tolist()
    detector = Detector(train_classifier(signatures, wrong, list(map(str, range(40)))), 0.1)
    features = tuple(
        ErrorFeature(circuits.Feature(n % LAYERS, n), 0.5 + n / 40, (0.02, 0.0, 0.04))
        for n in range(FEATURES)
    )
    task = TaskKit(
        Prompt("<s>Problem:", max_steps=2), features, detector, Familiarity(99, 200), 0.8
    )
    if hasattr(task, "retry_rule"):
        task = replace(task, retry_rule=type(task.retry_rule)(0.01, 0.6))
    if hasattr(task, "voting_temperature"):
        task = replace(task, voting_temperature=0.5)
    tasks, sample = {"arithmetic": task}, measure_sample(model, bank)
    kit = Kit(model.checkpoint, bank, tasks, 4, sample, {"seed": 1})
    if has("fitting/cards.py"):
        kit = replace(kit, feature_cards=feature_cards(model, bank, write, features))
    save_kit(kit, out / "kit", scratch)


def feature_cards(model, bank, write, features):
    from circuits.fitting.cards import Material, build_cards
    from circuits.fitting.error_features import reference_solutions
    from circuits.fitting.walks import Tried, Walk
    from circuits.steering.steps import Writer

    writer, walks = Writer(model, bank, Prompt("<s>Problem:")), []
    problems = circuits.generate_problems("arithmetic", 4, 0, "train")
    for number, problem in enumerate(problems):
        written = write(writer.encode(problem.text), 5)
        graph = live_graph(model.network, bank, written)
        tried = Tried("first", "", list(written.tokens), number % 2 == 1, graph)
        walks.append(Walk(problem, 0, 0.0, [[tried]], []))
    material = Material(writer, walks, reference_solutions(writer, problems[:2]), features)
    return build_cards(bank, {"arithmetic": material}, 2)


def write_scoring(reasoner, out):
    """One scorer's file holds every type of part."""
    from circuits.checking.catalogue import catalogue_for
    from circuits.comparing.trial import open_store
    from circuits.scorers.by_task import ByTask
    from circuits.scorers.files import write_scorer
    from circuits.scorers.learning import needs_of
    from circuits.scorers.probes.training import ProbeOptions, train_probe

    known = {"labelled_by": "rule", "reference": "5", "answer": "6", "correct": False}
    solutions = [
        circuits.Solution(f"{n} + 3", (f"= {n + 3}", "Answer: 6"), n, (False, True), **known)
        for n in range(2, 22)
    ]
    circuits.write_solutions(solutions[:1], out / "solutions.jsonl")
    work = Path(tempfile.mkdtemp())
    examples = open_store(catalogue_for(reasoner), work).examples(
        solutions, needs_of("token-probe")
    )
    probe = train_probe("token-probe", examples, options=ProbeOptions(width=4, epochs=1))
    fusion = circuits.fuse([probe, "entropy", "transcoder-probe"], solutions, reasoner)
    scorer = ByTask("sample", {"arithmetic": fusion}, cautious=False)
    write_scorer(out / "scorer.safetensors", scorer, catalogue_for(reasoner).card())
    (checked,) = circuits.check(solutions[:1], scorer, reasoner)
    write_lines(out / "check.jsonl", checked.to_record())
    write_training(reasoner, solutions, out)
    return solutions[0]


def write_training(reasoner, solutions, out):
    """A PRM, and the partial results of `train-prm`, `compare` and `fit`."""
    from circuits.fitting.fit import fit
    from circuits.fitting.problems import Mix
    from circuits.fitting.recipe import Recipe, WholeGraphs
    from circuits.steering.strengths import StrengthOptions
    from transcoders import TrainingOptions

    work = Path(tempfile.mkdtemp())
    with patch("shutil.rmtree"), patch("circuits.scorers.prm.trainer._SAVE_SECONDS", 0):
        circuits.train_prm(solutions, work / "prm", circuits.PRMOptions("model", 2, layers=1))
    shutil.copytree(work / "prm", out / "prm")
    (checked,) = circuits.check(solutions[:1], f"prm:{out / 'prm'}", reasoner)
    write_lines(out / "prm_check.jsonl", checked.to_record())
    options = circuits.CompareOptions(("entropy",), test={"own": solutions[:4]}, train=solutions)
    circuits.compare(work / "compare", options, reasoner)
    recipe = Recipe(
        "model",
        *(Mix(arithmetic=count) for count in (4, 4, 16, 12)),
        share_problems=2,
        transcoders=TrainingOptions(d_sae=8, k=2, updates=4, batch=32),
        strengths=StrengthOptions(batch=2, candidates=((0.5, 6),)),
        whole_graphs=WholeGraphs(nodes=2, train=16, validation=12),
    )
    # A random model writes no right step, and a detector needs both kinds.
    with patch("circuits.fitting.walks.label_step", lambda _, step: len(step) % 2 == 1):
        fit(recipe, work / "kit", work / "fit", None)
    adopt(work, out)


def write_newer(reasoner, solution, trace, out):
    from circuits import monitors
    from circuits.importance.measuring import advantage
    from circuits.monitors.shop.texts import POLICY
    from circuits.training.exporting import export

    (found,) = reasoner.search([PROBLEM], circuits.SearchOptions("majority", 2))
    write_lines(out / "search.jsonl", found.to_record())
    circuits.draft([circuits.Problem(PROBLEM)], reasoner, work=out / "work")
    (measured,) = advantage([solution], circuits.RolloutOptions(2), reasoner, work=out / "work")
    write_lines(out / "advantage.jsonl", measured.to_record())
    export([solution], out / "stepwise.jsonl", "stepwise", None)
    (out / "policy.yaml").write_text(POLICY)
    monitors.read_policy(out / "policy.yaml")


def write_other_features(trace, out):
    """Kits with a cross-layer transcoder and with neurons, and a result that `--work` keeps."""
    from circuits.cli.resuming import Kept
    from circuits.fitting import own
    from transcoders import CrossLayerOptions

    work = Path(tempfile.mkdtemp())
    Kept(work, circuits.Trace, [PROBLEM], tuple).save(0, trace)
    problems = [circuits.Problem(f"{n} + 3", answer="5", solution=("= 5",)) for n in range(44)]
    kinds = {
        "cross": {"cross_layer": True, "features": 32},
        "neurons": {"transcoders": "neurons:4"},
    }
    for name, options in kinds.items():
        with (
            patch.multiple(own, _UPDATES=4),
            patch.object(
                own, "CrossLayerOptions", lambda seed: CrossLayerOptions(updates=4, seed=seed)
            ),
        ):
            circuits.fit_kit(
                *(problems, out / name / "kit", "model", circuits.FitOptions(**options)),
                labels=lambda problem, steps: len(problem.text + steps[-1]) % 2 == 1,
                work=work / name,
            )
        solved = circuits.load(out / name / "kit").solve(
            PROBLEM, circuits.RepairOptions(threshold=0)
        )
        write_lines(out / name / "own_trace.jsonl", records.to_record(solved))
    adopt(work, out)


def write_all(out):
    if not Path("model").exists():
        write_model()
    model = load_model("model")
    with tempfile.TemporaryDirectory() as scratch:
        write_kit(model, out, Path(scratch))
    reasoner = circuits.load(out / "kit")
    trace = reasoner.solve(PROBLEM)
    write_lines(out / "solve.jsonl", records.summary(trace))
    write_lines(out / "trace.jsonl", records.to_record(trace))
    reasoner.graph(trace, 0).save(out / "graph.safetensors")
    if has("viewing/explorer.py"):
        reasoner.kit.feature_cards.label((1, 3), "a sample")
        reasoner.kit.feature_cards.save_labels(out / "labels.json")
        graph = circuits.Graph.load(out / "graph.safetensors")
        circuits.explore(graph, cards=reasoner.kit.feature_cards).save_view(out / "view.json")
    if has("solutions"):
        solution = write_scoring(reasoner, out)
    if has("rollouts"):
        write_newer(reasoner, solution, trace, out)
    if has("fitting/own.py"):
        write_other_features(trace, out)


def named_relatively(name, *rest):
    return Checkpoint(Path(name).name, *rest)


def adopt(folder, out):
    have = {None, *map(stamp, SAMPLES.rglob("*"))}
    for path in sorted(folder.rglob("*.*"), key=lambda path: path.stat().st_size):
        if path.is_file() and (found := stamp(path)) not in have:
            have.add(found)
            (out / "work").mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, out / "work" / (found[0].replace(" ", "_") + path.suffix))


if __name__ == "__main__":
    commit, *folders = sys.argv[1:]
    sources = [Path(folder).resolve() for folder in folders]
    os.environ.update(CIRCUITS_DEVICE="cpu", CIRCUITS_DTYPE="float32")
    SAMPLES.mkdir(exist_ok=True)
    os.chdir(SAMPLES)  # so that no kit names a folder outside it
    if not Path(commit).exists():
        with patch("circuits.model.checkpoint.Checkpoint", named_relatively):
            write_all(Path(commit))
    for source in sources:
        adopt(source, Path(commit))
