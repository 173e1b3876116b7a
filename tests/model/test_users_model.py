"""The model that runs is the user's: its weights, its settings and its tokenizer."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoModelForCausalLM, AutoTokenizer, GPT2Tokenizer, Qwen2Tokenizer

import circuits
from circuits import CircuitsError
from circuits.data.prompt import Prompt
from circuits.model.loading import load_model
from circuits.model.writer import Writer, chat_prompt
from circuits.steering.kit.files import save_kit

pytestmark = pytest.mark.slow
SAMPLES = Path(__file__).parents[1] / "formats" / "samples"


@pytest.fixture
def module(model):
    return AutoModelForCausalLM.from_pretrained(model.checkpoint.name)


def train(module):
    ids = torch.tensor([[3, 9, 27, 4]])
    module(ids, labels=ids).loss.backward()
    torch.optim.Adam(module.parameters(), lr=0.1, fused=True).step()


def down(module):
    return module.model.layers[1].mlp.down_proj


CHANGES = {
    "trained": train,
    "one weight": lambda m: down(m).weight.detach()[5, 7].zero_(),
    "one neuron, through data": lambda m: down(m).weight.data[:, 41].zero_(),
    "one weight, through data": lambda m: down(m).weight.data[5, 7].zero_(),
    "other data": lambda m: setattr(down(m).weight, "data", down(m).weight.data * 2),
    "another layer": lambda m: setattr(m, "lm_head", torch.nn.Linear(32, 122, bias=False)),
    "a setting": lambda m: setattr(m.config, "rms_norm_eps", 0.1),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_model_that_changes_after_it_is_loaded_is_refused(module, change):
    reasoner = circuits.load(model=module, transcoders="neurons:4")
    trace = reasoner.solve("2 + 3")
    CHANGES[change](module)
    for use in (lambda: reasoner.solve("2 + 3"), lambda: reasoner.graph(trace, 0)):
        with pytest.raises(CircuitsError, match="changed since it was loaded"):
            use()


def test_training_between_results_stops_the_run_and_loading_again_follows_it(module):
    reasoner = circuits.load(model=module, transcoders="neurons:4")
    next(traces := reasoner.solve_many(["2 + 3", "4 + 5"], batch=1))
    train(module)
    with pytest.raises(CircuitsError, match="changed since"):
        next(traces)
    again = circuits.load(model=module, transcoders="neurons:4")
    trace = again.solve("2 + 3")
    shared = again.kit.setup(again.model, "arithmetic").writer.engine.prefix.tokens
    step, ids = trace.steps[0], [*shared, *trace.problem_tokens]
    logits = module(torch.tensor([[*ids, *step.tokens]])).logits[0, len(ids) - 1 : -1]
    assert tuple(logits.argmax(-1).tolist()) == step.tokens


def test_a_config_that_the_module_does_not_run_with_is_refused(module):
    module.config.rope_parameters["rope_theta"] = 3e5
    with pytest.raises(CircuitsError, match="rope_theta"):
        load_model(module)


def test_the_bridge_leaves_the_users_model_and_tokenizer_as_they_were(module, model, tmp_path):
    tokenizer, ids = AutoTokenizer.from_pretrained(model.checkpoint.name), torch.tensor([[3, 9]])
    before = (list(module.train().state_dict()), module(ids).logits, tokenizer("a").input_ids)
    reasoner = circuits.load(model=module, tokenizer=tokenizer, transcoders="neurons:4")
    torch.testing.assert_close(reasoner.model.bridge(ids), before[1])
    reasoner.model.bridge.enable_compatibility_mode()
    module.save_pretrained(tmp_path)
    saved = AutoModelForCausalLM.from_pretrained(tmp_path)
    assert (list(saved.state_dict()), tokenizer("a").input_ids) == before[::2] and module.training
    assert saved(ids).logits.equal(before[1]) and reasoner.solve("2 + 3").steps


def test_a_bridge_adds_no_start_token_that_the_models_tokenizer_does_not(model):
    assert model.bridge.tokenizer("a").input_ids[0] == model.tokenizer.bos_token_id
    kits = [circuits.load(model=m, transcoders="neurons:4").kit for m in (model, model.bridge)]
    assert kits[0].tasks["word"].prompt == kits[1].tasks["word"].prompt


def reconfigured(source, folder, **settings):
    path = shutil.copytree(source, folder) / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))
    return str(folder)


SETTINGS = [
    {"rope_parameters": {"rope_type": "default", "rope_theta": 3e4}},
    {"rope_parameters": {"rope_type": "linear", "rope_theta": 1e4, "factor": 1.5}},
    {"rms_norm_eps": 1e-3},
    {"hidden_act": "gelu"},
]


@pytest.mark.parametrize("settings", SETTINGS)
def test_a_kit_names_the_setting_that_differs(kit_folder, model, settings, tmp_path):
    other = reconfigured(model.checkpoint.name, tmp_path / "other", **settings)
    with pytest.raises(CircuitsError, match=r"(rope_theta|factor|rms_norm_eps|hidden_act): .* now"):
        circuits.load(kit_folder, other)


def test_a_kit_is_refused_when_only_a_norms_gain_was_tuned(kit_folder, module):
    module.model.layers[2].input_layernorm.weight.data[3] += 0.01
    with pytest.raises(CircuitsError, match="gains, biases"):
        circuits.load(kit_folder, module)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("kit", ["977520f/kit", "d863ff6/neurons/kit"])
def test_a_kit_with_no_record_of_settings_opens_with_its_own_model_only(kit, dtype, tmp_path):
    moved = reconfigured(SAMPLES / "model", tmp_path / "moved", use_cache=False)
    assert not circuits.load(SAMPLES / kit, moved, dtype=dtype).kit.checkpoint.settings
    for number, settings in enumerate(SETTINGS):
        other = reconfigured(moved, tmp_path / str(number), **settings)
        with pytest.raises(CircuitsError, match=r"another model|do not fit"):
            circuits.load(SAMPLES / kit, other, dtype=dtype)


def test_such_a_kit_also_refuses_a_window_that_its_sample_is_too_short_for(save_model, tmp_path):
    folder = save_model(tmp_path / "own", 0, "mistral", sliding_window=200)
    kit = circuits.load(model=folder, transcoders="neurons:4").kit
    save_kit(replace(kit, checkpoint=replace(kit.checkpoint, settings={})), tmp_path / "kit")
    circuits.load(tmp_path / "kit")
    with pytest.raises(CircuitsError, match="sliding_window: 200 then, 100 now"):
        circuits.load(tmp_path / "kit", reconfigured(folder, tmp_path / "b", sliding_window=100))


@pytest.fixture(scope="module", params=[Qwen2Tokenizer, GPT2Tokenizer])
def joining(request, save_model, tmp_path_factory):
    """Writers whose tokenizers join punctuation, spaces and line breaks."""
    text = "Who?\nSo (1)\n\n(a).\n\nA: 'so \n\n"
    tokenizer = request.param().train_new_from_iterator([text] * 9, 300, show_progress=False)
    tokenizer.chat_template = "<|endoftext|>user\n{{ messages[0].content }}<|endoftext|>bot:"
    folder = save_model(tmp_path_factory.mktemp("joining"), 0, vocab_size=300)
    own = load_model(folder, tokenizer=tokenizer)
    prompts = (Prompt("So (1)\n\nA:"), chat_prompt(own), chat_prompt(own, "So (a)."))
    return [Writer(own, None, prompt) for prompt in prompts]


@given(st.text("Who?S(1)a.:' \n", min_size=1).map(str.strip).filter(bool), st.booleans())
def test_a_prompts_ids_are_those_of_its_whole_text(joining, problem, with_special):
    problem = problem + "<|endoftext|>" * with_special + problem
    for writer in joining:
        prompt, tokenizer = writer.prompt, writer.model.tokenizer
        whole = prompt.shared + prompt.lead + "\0" + prompt.close
        wanted = []
        for stretch in whole.split(tokenizer.eos_token):
            wanted += tokenizer(stretch.replace("\0", problem), split_special_tokens=True).input_ids
            wanted.append(tokenizer.eos_token_id)
        assert [*writer.engine.prefix.tokens, *writer.encode(problem)] == wanted[:-1]


def test_a_turn_ends_at_its_templates_token_though_no_config_lists_it(save_model, tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(folder := save_model(tmp_path, 0, vocab_size=128))
    tokenizer.add_tokens(["<turn>", "<end>"], special_tokens=True)
    tokenizer.chat_template = "{% for m in messages %}<turn>{{ m.content }} <end>\n{% endfor %}"
    own = load_model(folder, tokenizer=tokenizer)
    assert own.end_tokens == {tokenizer.eos_token_id, tokenizer.convert_tokens_to_ids("<end>")}
    tokens = tuple(own.encode("\\boxed{5}<end>", markup=True))
    steps, writer = (
        [circuits.Step(own.decode(tokens), tokens, 0, 0)],
        Writer(own, None, chat_prompt(own)),
    )
    assert writer.is_over(steps, 5) and writer.answer(steps) == "5"


@pytest.mark.parametrize("architecture", ["llama", "qwen2", "gpt2", "gpt_neox", "gemma2"])
def test_a_missing_or_damaged_tokenizer_is_named(save_model, architecture, tmp_path):
    save_model(tmp_path, 0, architecture)
    (tmp_path / "tokenizer.json").write_text('{"added_tokens": []}')
    for lost in ((), ("tokenizer.json",), ("tokenizer_config.json",)):
        for name in lost:
            (tmp_path / name).unlink()
        with pytest.raises(CircuitsError, match="tokenizer"):
            load_model(str(tmp_path))


def test_a_tokenizer_that_cannot_be_the_models_is_refused(save_model, model, tmp_path):
    with pytest.raises(CircuitsError, match="tokenizer is another model's"):
        load_model(save_model(tmp_path / "small", 0, vocab_size=100))
    tokenizer = AutoTokenizer.from_pretrained(model.checkpoint.name)
    tokenizer.eos_token = None
    with pytest.raises(CircuitsError, match="tokenizer has no end token"):
        load_model(save_model(tmp_path / "endless", 0, eos_token_id=None), tokenizer=tokenizer)
