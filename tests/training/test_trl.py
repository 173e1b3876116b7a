"""TRL's own trainers, for one update on the tiny model."""

import math

import pytest
from datasets import Dataset, load_dataset
from trl import GRPOConfig, GRPOTrainer, SFTConfig, SFTTrainer

from circuits.training import OutcomeReward, StepReward, export

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]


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


def exported(solutions, format, folder):
    export(solutions, path := folder / "data.jsonl", format)
    return load_dataset("json", data_files=str(path), split="train", cache_dir=str(folder))


def test_trl_fine_tunes_on_what_is_exported(model, labelled, settings, tmp_path):
    data = exported(labelled[:16], "sft", tmp_path)
    trainer = SFTTrainer(model.checkpoint.name, SFTConfig(**settings), train_dataset=data)
    assert 0 < trainer.train().training_loss < math.inf


def test_stepwise_rows_have_the_columns_of_trls_stepwise_supervision(labelled, tmp_path):
    data = exported(labelled[:16], "stepwise", tmp_path)
    assert data.features["prompt"].dtype == data.features["completions"].feature.dtype == "string"
    assert data.features["labels"].feature.dtype == "bool"
    assert [len(row["labels"]) for row in data] == [len(row["completions"]) for row in data]
