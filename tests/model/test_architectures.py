"""One suite for every architecture, against `transformers`' own forward pass."""

import math
from contextlib import ExitStack
from dataclasses import replace

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, Gemma3Config

import circuits
from circuits import CircuitsError, Edit, Feature
from circuits.attribution.building import build_graph
from circuits.attribution.graph import FEATURE, LOGIT, PROMPT, RESIDUE, TOKEN
from circuits.model.cache import Cache, Chunk, Prefix
from circuits.model.engine import Engine, Read, Write
from circuits.model.loading import load_model
from circuits.model.neurons import NeuronBank
from circuits.steering.kit.features import bare_kit, check_fidelity
from transcoders import TranscoderError
from transcoders.lazy import Lazy
from transcoders.published import Layer, LazyBank

pytestmark = pytest.mark.slow
SHARED, PROBLEM, STEP = [0, 9, 30, 12, 44, 71], [5, 17, 60, 40, 23], [8, 31, 77]
CLOSE = {"atol": 3e-4, "rtol": 2e-3}
LAYERS, WIDTH, FEATURES = 3, 32, 24
WINDOWS = {
    "sliding_window": 4,
    "layer_types": ["sliding_attention", "full_attention", "sliding_attention"],
}
LLAMA_3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
GEMMA = WINDOWS | {"head_dim": 12, "query_pre_attn_scalar": 5, "final_logit_softcapping": 3.0}
VARIANTS = {
    "llama": {
        "attention_bias": True,
        "mlp_bias": True,
        "rope_parameters": LLAMA_3 | {"original_max_position_embeddings": 16, "rope_theta": 1e3},
    },
    "mistral": {"sliding_window": 4},
    "qwen2": WINDOWS | {"use_sliding_window": True},
    "qwen3": {"head_dim": 12, "rope_parameters": {"rope_type": "yarn", "factor": 4.0}},
    "gemma2": GEMMA | {"attn_logit_softcapping": 1.5},
    "gemma3_text": GEMMA | {"rope_scaling": {"rope_type": "linear", "factor": 8.0}},
    "gpt2": {"scale_attn_by_inverse_layer_idx": True},
    "gpt_neox": {"rotary_pct": 0.5},
    "gpt_neox:sequential": {"use_parallel_residual": False},
}


@pytest.fixture(scope="module", params=VARIANTS)
def pair(request, save_model, tmp_path_factory):
    """Ours, and the same checkpoint in plain `transformers`."""
    name = request.param
    folder = save_model(tmp_path_factory.mktemp("m"), 0, name.split(":")[0], **VARIANTS[name])
    theirs = AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager")
    return load_model(folder), theirs.requires_grad_(False)


def random_bank(site, activation, cross_layer):
    generator = torch.Generator().manual_seed(0)

    def normal(*shape):
        return 0.15 * torch.randn(shape, generator=generator)

    return LazyBank(
        [
            Layer(
                Lazy.of(normal(FEATURES, WIDTH)),
                Lazy.of(normal(FEATURES, LAYERS - layer if cross_layer else 1, WIDTH)),
                *(normal(FEATURES), normal(WIDTH), activation),
                k=18 if "top_k" in activation else None,
                threshold=normal(FEATURES).abs() if activation == "jump_relu" else None,
                skip=None if activation == "relu" else normal(WIDTH, WIDTH),
                site=site,
            )
            for layer in range(LAYERS)
        ]
    )


BANKS = {
    "jump": ("mlp_in", "jump_relu", False),
    "signed": ("normalised", "signed_top_k", False),
    "cross": ("residual", "top_k", True),
    "relu": ("mlp_in", "relu", True),
}


def run(model, bank, request, edits=()):
    def program(row):
        row.tokens = PROBLEM + STEP
        row.add_edits(edits)
        return (yield request)

    return Engine(model.network, bank, SHARED).run_one(program)


def graph_of(model, bank):
    return build_graph(model, bank, run(model, bank, Read(record=True)), STEP, 16)


class Frozen:
    """`transformers`' model with its patterns, norm scales and MLP outputs held.

    Holding every query and key holds the patterns. Nothing of our forward pass is used.
    """

    def __init__(self, module, bank):
        self.module, self.bank, self.held, self.sites = module, bank, {}, {}
        self.ids = torch.tensor([SHARED + PROBLEM + STEP[:-1]])
        named = dict(module.named_modules())
        is_gemma = module.config.model_type.startswith("gemma")
        reads = "pre_feedforward_layernorm" if is_gemma else ("post_attention_layernorm", "ln_2")
        writes = "post_feedforward_layernorm" if is_gemma else ".mlp"
        self.readers, self.writers, self.joint, self.patterns = (
            [own for name, own in named.items() if name.endswith(ending)]
            for ending in (reads, writes, ("c_attn", "query_key_value"), ("q_proj", "k_proj"))
        )
        self.norms = [own for own in named.values() if "Norm" in type(own).__name__]
        self.offset = float(is_gemma)
        self.run()
        self.inputs = dict(self.sites)

    def hold(self, key, value):
        return self.held.setdefault(key, value.detach())

    def _norm(self, norm, inputs, _output):
        x = inputs[0]
        bias = getattr(norm, "bias", None)
        centred = x if bias is None else x - x.mean(-1, keepdim=True)
        epsilon = getattr(norm, "eps", None) or norm.variance_epsilon
        normalised = centred * self.hold(norm, (centred.square().mean(-1, True) + epsilon).rsqrt())
        output = normalised * (norm.weight + self.offset) + (0 if bias is None else bias)
        if norm in self.readers:
            sites = {"residual": x, "normalised": normalised, "mlp_in": output}
            self.sites[self.readers.index(norm)] = sites[self.bank.site][0]
        return output

    def _joint(self, product, _inputs, output):
        blocks = 1 if self.module.config.model_type == "gpt2" else 4
        is_value = torch.arange(3).repeat_interleave(WIDTH // blocks).repeat(blocks) == 2
        return torch.where(is_value, output, self.hold(product, output))

    def run(self, added=None):
        """`added` goes on the embeddings and on each MLP's output."""
        added = torch.zeros(LAYERS + 1, self.ids.shape[1], WIDTH) if added is None else added

        def mlp(writer, _inputs, output):
            layer = self.writers.index(writer)
            skip, x = self.bank.skip(layer), self.sites[layer]
            live = (x - self.hold(layer, x)) @ skip.weight.T if skip else 0
            return self.hold(("out", layer), output) + live + added[layer + 1]

        hooks = [
            *((norm, self._norm) for norm in self.norms),
            *((own, self._joint) for own in self.joint),
            *((own, lambda m, _, output: self.hold(m, output)) for own in self.patterns),
            *((writer, mlp) for writer in self.writers),
            (self.module.get_input_embeddings(), lambda m, _, output: output + added[0]),
        ]
        with ExitStack() as stack:
            for module, hook in hooks:
                stack.enter_context(module.register_forward_hook(hook))
            output = self.module.base_model(self.ids, output_hidden_states=True)
        self.embedded = output.hidden_states[0][0].detach()
        return self.module.get_output_embeddings()(output.last_hidden_state)[0]

    def values(self, graph, added=None):
        logits = self.run(added)
        tables = {
            layer: self.sites[layer] @ own.encoder.read().T + own.b_enc
            for layer, own in enumerate(self.bank.layers)
        } | {LAYERS: logits - logits.mean(-1, keepdim=True)}
        places = torch.stack([graph.layers, graph.positions + len(SHARED), graph.indices], 1)
        return torch.stack([tables[n][p, i] for n, p, i in places[graph.first_target :].tolist()])

    def activations(self, layer, position):
        own = self.bank.layers[layer]
        pre = self.inputs[layer][position] @ own.encoder.read().T + own.b_enc
        if own.k:
            pre = pre * (pre >= pre.topk(own.k).values[-1])
            return pre if own.activation == "signed_top_k" else pre.relu()
        return pre * (pre > (0 if own.threshold is None else own.threshold))

    def written(self, graph, node):
        """What a source adds, in the shape of `added`."""
        kind, layer, index = (int(c[node]) for c in (graph.kinds, graph.layers, graph.indices))
        position = len(SHARED) + int(graph.positions[node])
        written = torch.zeros(LAYERS + 1, self.ids.shape[1], WIDTH)
        at = written[:, position]
        if kind == TOKEN:
            at[0] = self.embedded[position]
        elif kind == FEATURE:
            rows = self.bank.layers[layer].decoder.read(index)
            at[layer + 1 : layer + 1 + len(rows)] = self.activations(layer, position)[index] * rows
        elif kind == RESIDUE:
            own = self.bank.layers[layer]
            at[layer + 1] = self.held["out", layer][0, position] - own.b_dec
            at[layer + 1] -= 0 if own.skip is None else own.skip @ self.inputs[layer][position]
            for source in range(0 if self.bank.cross_layer else layer, layer + 1):
                decoder = self.bank.layers[source].decoder.read()[:, layer - source]
                at[layer + 1] -= self.activations(source, position) @ decoder
        return written


def sums_hold(graph):
    sums = graph.edges.sum(1) + graph.omitted + graph.biases
    torch.testing.assert_close(sums, graph.values, **CLOSE)


@pytest.mark.parametrize("call", [0, math.inf], ids=["attending apart", "in a grid"])
@pytest.mark.parametrize("shared", [SHARED, []], ids=["after a prompt", "with none"])
@torch.no_grad()
def test_chunks_of_unlike_rows_are_read_as_transformers_reads_each(pair, monkeypatch, call, shared):
    monkeypatch.setattr("circuits.model.cache._CALL", call)
    network, theirs = pair[0].network, pair[1]
    cache = Cache(network, Prefix.compute(network, shared), slots=4)
    cache.forward([Chunk(3, 0, PROBLEM + PROBLEM), Chunk(0, 0, STEP)])
    chunks = [Chunk(3, 5, STEP), Chunk(1, 0, PROBLEM[:2]), Chunk(0, 3, PROBLEM)]  # 3 is rewound
    read = network.logits(cache.forward(chunks)).split([3, 2, 5])
    for own, row in zip(read, [PROBLEM + STEP, PROBLEM[:2], STEP + PROBLEM], strict=True):
        expected = theirs(torch.tensor([shared + row])).logits[0, -len(own) :]
        torch.testing.assert_close(own, expected, **CLOSE)


def test_generation_equals_transformers(pair):
    ours, theirs = pair

    def program(length):
        def write(row):
            row.tokens = PROBLEM[:length]
            return (yield Write(lambda _: False, 10))

        return write

    for number, written in Engine(ours.network, None, SHARED).run([program(5), program(2)]):
        ids = torch.tensor([SHARED + PROBLEM[: (5, 2)[number]]])
        options = {"max_new_tokens": 10, "do_sample": False, "eos_token_id": None}
        whole = theirs.generate(ids, attention_mask=torch.ones_like(ids), **options)
        assert list(written.tokens) == whole[0, -10:].tolist()
        logprobs = theirs(whole).logits[0, -11:-1].log_softmax(-1)[range(10), written.tokens]
        torch.testing.assert_close(torch.tensor(written.logprobs), logprobs, **CLOSE)


@pytest.mark.parametrize("kind", BANKS)
def test_edges_equal_autograd_and_predict_ablations(pair, kind, monkeypatch):
    for name in ("sweep", "attention"):
        monkeypatch.setattr(f"circuits.attribution.{name}.BLOCK", 4)
    bank = random_bank(*BANKS[kind])
    graph, frozen = graph_of(pair[0], bank), Frozen(pair[1], bank)
    sums_hold(graph)
    added = torch.zeros(LAYERS + 1, frozen.ids.shape[1], WIDTH, requires_grad=True)
    values = frozen.values(graph, added)
    torch.testing.assert_close(graph.values, values.detach(), **CLOSE)
    sources = ((graph.kinds != LOGIT) & (graph.kinds != PROMPT)).nonzero()[:, 0].tolist()
    written = torch.stack([frozen.written(graph, node) for node in sources])
    gradients = torch.stack([torch.autograd.grad(v, added, retain_graph=True)[0] for v in values])
    expected = gradients.flatten(1) @ written.flatten(1).T
    torch.testing.assert_close(graph.edges[:, sources], expected, **CLOSE)
    for place in range(0, len(sources), 9):
        change = values.detach() - frozen.values(graph, -written[place])
        torch.testing.assert_close(graph.edges[:, sources[place]], change, **CLOSE)


def test_a_cross_layer_edit_changes_every_later_output(pair):
    bank, (ours, theirs) = random_bank(*BANKS["relu"]), pair
    frozen, position = Frozen(theirs, bank), len(PROBLEM)
    index = int((values := frozen.activations(0, len(SHARED) + position)).argmax())
    edited = run(
        ours, bank, Read(record=True), [Edit(Feature(0, index), 3, position, position + 1)]
    )
    with ExitStack() as stack:
        for writer, row in zip(frozen.writers, bank.layers[0].decoder.read(index), strict=True):
            change = torch.zeros(frozen.ids.shape[1], WIDTH)
            change[len(SHARED) + position] = 2 * values[index] * row
            stack.enter_context(writer.register_forward_hook(lambda m, i, o, c=change: o + c))
        expected = theirs(frozen.ids).logits[0, len(SHARED) :]
    torch.testing.assert_close(ours.network.logits(edited.final), expected, **CLOSE)


def test_neurons_give_a_graph_with_no_residue_and_an_ablation_zeroes_one(pair):
    ours, theirs = pair
    bank = NeuronBank(ours.network, len(ours.network.blocks[0].up.weight))
    graph = graph_of(ours, bank)
    sums_hold(graph)
    assert graph.count(FEATURE) == 16 and graph.residue_share < 1e-4
    if ours.network.blocks[0].after_mlp:  # the edit holds the scale of the norm that follows
        return
    names = ("down_proj", "mlp.c_proj", "dense_4h_to_h")
    down = [own for name, own in theirs.named_modules() if name.endswith(names)][1]
    kept = torch.ones(len(SHARED + PROBLEM + STEP) - 1, bank.d_sae)
    kept[len(SHARED) :, 7] = 0
    with down.register_forward_pre_hook(lambda _, inputs: inputs[0] * kept):
        expected = theirs(torch.tensor([SHARED + PROBLEM + STEP[:-1]])).logits[0, len(SHARED) :]
    edited = run(ours, bank, Read(record=True), [Edit(Feature(1, 7), 0, 0)])
    torch.testing.assert_close(ours.network.logits(edited.final), expected, **CLOSE)


def test_a_loaded_model_and_a_bridge_give_what_the_folder_gives(pair):
    ours, theirs = pair
    expected = run(ours, None, Write(lambda _: False, 4)).logprobs
    for given in (theirs, load_model(ours.checkpoint.name).bridge):
        adopted = load_model(given)
        assert adopted.checkpoint.fingerprint == ours.checkpoint.fingerprint
        assert run(adopted, None, Write(lambda _: False, 4)).logprobs == pytest.approx(expected)


def test_with_no_training_a_model_solves_graphs_and_is_steered(pair):
    reasoner = circuits.load(model=pair[0], transcoders="neurons:8")
    trace = reasoner.solve("2 + 3")
    assert trace.steps[0].risk is None and "no detector" in trace.note
    graph = reasoner.graph(trace, 0, at=0, nodes=8)
    chief = next(iter(graph.feature_influence()))
    (change,) = reasoner.intervene(trace, 0, Edit(chief, 0), graph=graph).logits
    assert change.predicted != 0 != change.measured


@pytest.mark.parametrize("kind", ["neurons", *BANKS])
def test_edits_act_in_the_users_own_model_as_in_the_engine(pair, kind):
    model, theirs = pair
    bank = NeuronBank(model.network, 40) if kind == "neurons" else random_bank(*BANKS[kind])
    reasoner = circuits.Reasoner(model, bare_kit(model, bank))
    edits = [Edit(Feature(layer, index), -3.0) for layer in (0, 1) for index in range(8)]
    plain = reasoner.complete("Two and 2", 8)
    with reasoner.editing(*edits):
        ours = reasoner.complete("Two and 2", 8)
        with reasoner.attach(theirs):
            ids = torch.tensor([model.encode("Two and 2")])
            written = theirs.generate(ids, max_new_tokens=8, do_sample=False)[0, ids.shape[1] :]
    assert model.decode(written.tolist()) == ours != plain


def test_gemma_3_with_a_vision_tower_runs_as_its_language_model(save_model, tmp_path):
    folder = save_model(
        tmp_path, 0, "gemma3_text", **VARIANTS["gemma3_text"] | {"final_logit_softcapping": None}
    )
    text = AutoModelForCausalLM.from_pretrained(folder).config.to_dict()
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    vision |= {"num_attention_heads": 1, "image_size": 8, "patch_size": 4}
    config = Gemma3Config(text_config=text, vision_config=vision, mm_tokens_per_image=1)
    theirs = AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)
    ours = load_model(theirs, tokenizer=AutoTokenizer.from_pretrained(folder))
    logits = ours.network.logits(run(ours, NeuronBank(ours.network, 2), Read(record=True)).final)
    expected = theirs(torch.tensor([SHARED + PROBLEM + STEP[:-1]])).logits[0, len(SHARED) :]
    torch.testing.assert_close(logits, expected, **CLOSE)


def test_a_batch_does_not_change_the_width_of_a_code(model):
    bank = random_bank(*BANKS["jump"])

    def program(tokens):
        def read(row):
            row.tokens = tokens
            return (yield Read(record=True))

        return read

    engine = Engine(model.network, bank, SHARED)
    alone = engine.run_one(program(PROBLEM[:2])).activity.activations
    found = dict(engine.run([program(PROBLEM[:2]), program(list(range(2, 90)))]))
    assert found[1].activity.activations.shape[2] > alone.shape[2]
    torch.testing.assert_close(found[0].activity.activations, alone, **CLOSE)


def test_layers_of_unlike_shapes_are_refused():
    with pytest.raises(TranscoderError, match="layer 0's decoder has the shape"):
        LazyBank(random_bank(*BANKS["cross"]).layers[:2])


def test_a_set_that_writes_before_a_norm_is_refused_only_where_there_is_one(pair):
    layers = random_bank("mlp_in", "relu", False).layers
    with pytest.raises(CircuitsError) as refusal:  # a random set fits no model
        check_fidelity(pair[0], LazyBank([replace(own, before_norm=True) for own in layers]))
    is_gemma = pair[1].config.model_type.startswith("gemma")
    assert ("before the norm" in str(refusal.value)) == is_gemma


@pytest.mark.parametrize("part", ["encoder", "b_dec", "threshold", "skip"])
def test_a_sets_fingerprint_follows_each_of_its_parts(part):
    first, *rest = (bank := random_bank("mlp_in", "jump_relu", False)).layers
    other = replace(first, **{part: getattr(rest[0], part)})
    assert LazyBank([other, *rest]).fingerprint != bank.fingerprint
