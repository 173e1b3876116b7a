"""A kit with nothing fitted: prompts and features, for graphs and edits on any model."""

from dataclasses import asdict

from circuits.steering.kit.contents import Kit, TaskKit, measure_sample
from circuits.model.loading import Model
from circuits.data.prompt import chat_prompt
from circuits.scorers.familiarity import Familiarity
from circuits.data.tasks.names import OWN
from circuits.data.tasks.prompts import PROMPTS
from transcoders import FeatureBank

_TEMPERATURE, _GRAPH_NODES = 0.7, 128


def bare_kit(model: Model, bank: FeatureBank, *, chat: bool = False) -> Kit:
    prompts = {task: prompt.for_model(model) for task, prompt in PROMPTS.items()}
    anything = Familiarity(1.0, model.network.context, needs_value=False)
    tasks = {
        task: TaskKit(prompt, (), None, anything, _TEMPERATURE)
        for task, prompt in ({OWN: chat_prompt(model)} if chat else prompts).items()
    }
    card = {"model": asdict(model.checkpoint)}
    return Kit(model.checkpoint, bank, tasks, _GRAPH_NODES, measure_sample(model, bank), card)
