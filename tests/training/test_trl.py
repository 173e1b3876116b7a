"""TRL's own trainers, for one update on the tiny model."""

import math

import pytest
from datasets import Dataset, load_dataset
from transformers import AutoModelForTokenClassification, AutoTokenizer
from trl import GRPOConfig, GRPOTrainer, SFTConfig, SFTTrainer
from trl.experimental.prm import PRMConfig, PRMTrainer

from circuits.training import OutcomeReward, StepReward, export

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def settings(tmp_path):
    return {
        "output_dir": str(tmp_path / "run"),
        "max_steps": 1,
        "per_device_train_batch_size": 4,
        "logging_steps": 1,
        "save_strategy": "no",
        "report_to": "none",
        "use_cpu": True,
        "bf16": False,
    }


def test_grpo_takes_the_rewards_as_they_are(model, settings):
    data = Dataset.from_list([{"prompt": f"{n} + 3\n", "answer": n + 3} for n in range(4)])
    config = GRPOConfig(num_generations=2, max_completion_length=8, **settings)
    rewards = [StepReward("z3"), OutcomeReward()]
    trainer = GRPOTrainer(model.checkpoint.name, rewards, config, data)
    trainer.train()
    logged = trainer.state.log_history[0]
    assert {"rewards/steps_z3/mean", "rewards/outcome/mean", "steps_z3/coverage"} <= logged.keys()


@pytest.mark.parametrize("format", ["sft", "stepwise"])
def test_trl_trains_on_what_is_exported(model, labelled, settings, tmp_path, format):
    export(labelled[:16], tmp_path / "data.jsonl", format)
    files, folder = str(tmp_path / "data.jsonl"), model.checkpoint.name
    data = load_dataset("json", data_files=files, split="train", cache_dir=str(tmp_path))
    if format == "sft":
        trainer = SFTTrainer(folder, SFTConfig(**settings), train_dataset=data)
    else:
        trainer = PRMTrainer(
            AutoModelForTokenClassification.from_pretrained(folder),
            PRMConfig(**settings),
            train_dataset=data,
            processing_class=AutoTokenizer.from_pretrained(folder),
        )
    assert 0 < trainer.train().training_loss < math.inf
