"""Write small stored files with the code of this commit, and what that code makes of them.

    python tests/formats/write_samples.py COMMIT [FOLDER ...]

They go to `samples/COMMIT`. From each FOLDER, such as a run's partial results, the smallest file
of every kind and version that has no sample yet is copied too. Keep what is new, and never
rewrite a stored sample.
"""

import json
import os
import shutil
import string
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

import torch
from safetensors import safe_open
from tokenizers import Tokenizer, decoders, models
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

import circuits
from circuits import records
from circuits.fitting import own
from circuits.fitting.detectors import LocatorOptions
from circuits.fitting.fit import fit
from circuits.fitting.problems import Mix
from circuits.fitting.recipe import Recipe, WholeGraphs
from circuits.fitting.tuning import TuningOptions
from circuits.model.checkpoint import Checkpoint
from circuits.steering.strengths import StrengthOptions
from transcoders import CrossLayerOptions, TrainingOptions

SAMPLES = Path(__file__).resolve().with_name("samples")
LAYERS, WIDTH = 2, 8
LOCATOR = LocatorOptions(width=4, hidden=8, batch=4)
TUNING = TuningOptions((0.3,), (0.01,), (0.5,), (0.8,))
REPAIR = circuits.RepairOptions("repair", retries=2, trace_retries=3, threshold=0)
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


def write_kit(out):
    """With the partial results of `fit`."""
    recipe = Recipe(
        "model",
        *(Mix(arithmetic=count) for count in (4, 4, 16, 12)),
        share_problems=2,
        card_problems=2,
        voting_problems=2,
        transcoders=TrainingOptions(d_sae=12, k=3, updates=40, batch=32),
        strengths=StrengthOptions(batch=2, candidates=((0.5, 6),)),
        whole_graphs=WholeGraphs(nodes=2, train=16, validation=12),
        locators={"arithmetic": LOCATOR},
        tuning=TUNING,
    )
    # A random model writes no right step, and a detector needs both kinds.
    with patch("circuits.fitting.walks.label_step", lambda _, step: len(step) % 2 == 1):
        fit(recipe, out / "kit", work := Path(tempfile.mkdtemp()), None)
    adopt(work, out)


def write_scoring(reasoner, out):
    """One scorer's file holds every type of part."""
    from circuits.evaluation.trial import open_cache
    from circuits.scorers.by_task import ByTask
    from circuits.scorers.files import write_scorer
    from circuits.scorers.learning import needs_of
    from circuits.scorers.probes.training import ProbeOptions, train_probe
    from circuits.steering.checking.catalogue import catalogue_for

    known = {"labelled_by": "rule", "reference": "5", "answer": "6", "correct": False}
    solutions = [
        circuits.Solution(f"{n} + 3", (f"= {n + 3}", "Answer: 6"), n, (False, True), **known)
        for n in range(2, 22)
    ]
    circuits.write_solutions(solutions[:1], out / "solutions.jsonl")
    work = Path(tempfile.mkdtemp())
    examples = open_cache(catalogue_for(reasoner), work).examples(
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
    """A PRM, and the partial results of `train-prm` and `compare`."""
    work = Path(tempfile.mkdtemp())
    with patch("shutil.rmtree"), patch("circuits.scorers.prm.trainer._SAVE_SECONDS", 0):
        circuits.train_prm(solutions, work / "prm", circuits.PRMOptions("model", 2, layers=1))
    shutil.copytree(work / "prm", out / "prm")
    (checked,) = circuits.check(solutions[:1], f"prm:{out / 'prm'}", reasoner)
    write_lines(out / "prm_check.jsonl", checked.to_record())
    options = circuits.CompareOptions(("entropy",), test={"own": solutions[:4]}, train=solutions)
    circuits.compare(work / "compare", options, reasoner)
    adopt(work, out)


def write_outputs(reasoner, solution, out):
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

    work = Path(tempfile.mkdtemp())
    Kept(work, "trace", circuits.Trace, [PROBLEM], tuple).save(0, trace)
    problems = [circuits.Problem(f"{n} + 3", answer="5", solution=("= 5",)) for n in range(44)]
    kinds = {
        "cross": {"cross_layer": True, "features": 32},
        "neurons": {"transcoders": "neurons:4"},
    }
    for name, options in kinds.items():
        with (
            patch.multiple(own, _UPDATES=4, _LOCATOR=LOCATOR, _TUNING=TUNING),
            patch.object(
                own, "CrossLayerOptions", lambda seed: CrossLayerOptions(updates=4, seed=seed)
            ),
        ):
            circuits.fit_kit(
                *(problems, out / name / "kit", "model", circuits.FitOptions(**options)),
                labels=lambda problem, steps: len(problem.text + steps[-1]) % 2 == 1,
                work=work / name,
            )
        solved = circuits.load(out / name / "kit").solve(PROBLEM, REPAIR)
        write_lines(out / name / "own_trace.jsonl", records.to_record(solved))
    adopt(work, out)


def write_causes(reasoner, out):
    from circuits.evaluation.edit_trials import trial_of, tried_with
    from circuits.steering.modes import Mode, Slip, write_modes

    feature, examples = circuits.Feature(1, 3), (Slip(PROBLEM, "= 21", "= 5 * 4"),)
    trial = trial_of(
        tried_with(reasoner, [circuits.Edit(feature)], [PROBLEM, "1 + 2"], 0, None), [0]
    )
    mode = Mode("a sample", "arithmetic", "runs on", (feature,), 3, examples, trial)
    write_modes(out / "kit" / "modes.json", [mode], reasoner.kit.bank.fingerprint)


def write_all(out):
    if not Path("model").exists():
        write_model()
    write_kit(out)
    reasoner = circuits.load(out / "kit")
    trace = reasoner.solve(PROBLEM, REPAIR)
    write_lines(out / "solve.jsonl", records.summary(trace))
    write_lines(out / "trace.jsonl", records.to_record(trace))
    (graph := reasoner.graph(trace, 0)).save(out / "graph.safetensors")
    reasoner.kit.feature_cards.label((1, 3), "a sample")
    reasoner.kit.feature_cards.label((0, 2), "a judge's", model="a model")
    reasoner.kit.feature_cards.save_labels(out / "labels.json")
    circuits.explore(graph, cards=reasoner.kit.feature_cards).save_view(out / "view.json")
    write_causes(reasoner, out)
    write_outputs(reasoner, write_scoring(reasoner, out), out)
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
