"""Fine-tune SmolLM2-135M on verified traces, then run GRPO with and without step rewards.

Finished stages are kept in WORK, so the same command resumes. The report has every stage that is
finished.
"""

import argparse
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset, load_dataset
from peft import LoraConfig, PeftModel, get_peft_model
from policy_report import report
from policy_traces import TASK, draw, save, solve, write_traces
from policy_trainer import SparingTrainer
from transformers import AutoModelForCausalLM, AutoTokenizer, set_seed
from transformers.trainer_utils import get_last_checkpoint
from trl import GRPOConfig, SFTConfig, SFTTrainer

from circuits.data.prompt import Prompt
from circuits.model.loading import load_model
from circuits.model.pretrained import download
from circuits.model.writer import Writer
from circuits.steering.kit.files import load_kit
from circuits.storage import write_json
from circuits.store import Store
from circuits.training import OutcomeReward, StepReward, export
from transcoders.linear import Linear

MODEL = "HuggingFaceTB/SmolLM2-135M"
PROMPT = Prompt("Expression:")
TEMPLATE = PROMPT.shared + PROMPT.lead + "{problem}" + PROMPT.close
STAGES = ("base", "sft", "steps", "outcome")


@dataclass(frozen=True)
class Data:
    problems: int = 360
    repairs: int = 48
    """Of the problems that the teacher gets wrong, so many are solved again with repair."""


@dataclass(frozen=True)
class Supervised:
    updates: int = 100
    batch: int = 8
    learning_rate: float = 1e-3
    rank: int = 16
    layers: int = 15
    """The top ones get adapters, and the backward pass stops below them."""
    seed: int = 0


@dataclass(frozen=True)
class Policy:
    updates: int = 100
    problems: int = 3
    """In an update."""
    group: int = 4
    """Completions of a problem."""
    learning_rate: float = 1e-4
    temperature: float = 1.0
    longest: int = 36
    seed: int = 0


def frozen_base() -> Any:
    """The frozen weights multiply through the project's routine, which is faster on a CPU."""
    model = AutoModelForCausalLM.from_pretrained(download(MODEL, None), dtype=torch.float32)
    for module in model.modules():
        if isinstance(module, torch.nn.Linear):
            module.forward = Linear(module.weight)
    return model


def shared_settings(folder: Path, settings: Supervised | Policy) -> dict[str, Any]:
    return {
        "output_dir": str(folder),
        "max_steps": settings.updates,
        "learning_rate": settings.learning_rate,
        "seed": settings.seed,
        "warmup_steps": 5,
        "use_cpu": True,
        "bf16": False,
        "gradient_checkpointing": False,
        "pad_to_multiple_of": None,
        "logging_steps": 10,
        "save_steps": 10,
        "save_total_limit": 1,
        "report_to": "none",
        "disable_tqdm": True,
    }


def train(trainer: Any, folder: Path) -> None:
    began = time.process_time()
    trainer.train(resume_from_checkpoint=get_last_checkpoint(folder))
    trainer.model.save_pretrained(folder / "adapter")
    log = {"cpu_seconds": time.process_time() - began, "history": trainer.state.log_history}
    write_json(folder / "log.json", "training log", log)


def fine_tune(work: Path, folder: Path, settings: Supervised) -> None:
    traces = write_traces(Store(work).claim("teacher", asdict(Data())), **asdict(Data()))
    exported = export(traces, folder / "verified.jsonl", "sft", "z3", template=TEMPLATE)
    write_json(folder / "exported.json", "export", asdict(exported))
    set_seed(settings.seed)
    model = frozen_base()
    lora = LoraConfig(
        r=settings.rank,
        lora_alpha=2 * settings.rank,
        target_modules=[f"{name}_proj" for name in ("q", "k", "v", "o", "gate", "up", "down")],
        layers_to_transform=list(range(model.config.num_hidden_layers))[-settings.layers :],
        task_type="CAUSAL_LM",
    )
    trainer = SFTTrainer(
        get_peft_model(model, lora),
        SFTConfig(
            per_device_train_batch_size=settings.batch,
            train_sampling_strategy="group_by_length",
            **shared_settings(folder, settings),
        ),
        train_dataset=load_dataset(
            "json",
            data_files=str(folder / "verified.jsonl"),
            split="train",
            cache_dir=str(folder / "cache"),
        ),
        processing_class=AutoTokenizer.from_pretrained(download(MODEL, None)),
    )
    train(trainer, folder)


def optimise(work: Path, folder: Path, settings: Policy, reward: Callable[..., Any]) -> None:
    """Goes on training the fine-tuned adapter."""
    problems = draw(settings.updates * settings.problems, "train", seed=1)
    # Problems of like length share an update, which saves padding.
    window = 5 * settings.problems
    order = sorted(range(len(problems)), key=lambda n: (n // window, len(problems[n].text)))
    rows = [
        {"prompt": TEMPLATE.format(problem=p.text), "problem": p.text, "answer": p.answer}
        for p in map(problems.__getitem__, order)
    ]
    config = GRPOConfig(
        per_device_train_batch_size=settings.problems * settings.group,
        num_generations=settings.group,
        max_completion_length=settings.longest,
        temperature=settings.temperature,
        beta=0.0,
        loss_type="dapo",
        shuffle_dataset=False,
        **shared_settings(folder, settings),
    )
    trainer = SparingTrainer(
        PeftModel.from_pretrained(frozen_base(), work / "sft" / "adapter", is_trainable=True),
        reward_funcs=reward,
        args=config,
        train_dataset=Dataset.from_list(rows),
        processing_class=AutoTokenizer.from_pretrained(download(MODEL, None)),
    )
    train(trainer, folder)


def writer_of(stage: str, folder: Path) -> Writer:
    """The base model gets the kit's worked examples, and the trained ones get none."""
    if stage == "base":
        return Writer(load_model(MODEL, dtype="float32"), None, load_kit(None).tasks[TASK].prompt)
    source = download(MODEL, None)
    base = AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    merged = PeftModel.from_pretrained(base, folder / "adapter").merge_and_unload()
    merged.save_pretrained(folder / "merged")
    AutoTokenizer.from_pretrained(source).save_pretrained(folder / "merged")
    return Writer(load_model(str(folder / "merged"), dtype="float32"), None, PROMPT)


def run(work: Path, stage: str, split: Any, count: int) -> None:
    settings = {"base": None, "sft": Supervised()}.get(stage, Policy())
    folder = Store(work).claim(stage, asdict(settings) if settings else {})
    if not (folder / "log.json").exists():
        if isinstance(settings, Supervised):
            fine_tune(work, folder, settings)
        elif isinstance(settings, Policy):
            reward = StepReward("z3") if stage == "steps" else OutcomeReward()
            optimise(work, folder, settings, reward)
    if not (solved := folder / f"{split}-{count}.jsonl").exists():
        save(solve(writer_of(stage, folder), draw(count, split)), solved)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("work", type=Path)
    parser.add_argument("--stages", nargs="+", choices=STAGES, default=STAGES)
    parser.add_argument("--split", choices=("validation", "test"), default="test")
    parser.add_argument("--problems", type=int, default=300)
    given = parser.parse_args()
    for stage in given.stages:
        run(given.work, stage, given.split, given.problems)
    name = f"{given.split}-{given.problems}.jsonl"
    print(report({s: path for s in STAGES if (path := given.work / s / name).exists()}))


if __name__ == "__main__":
    main()
