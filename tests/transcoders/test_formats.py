"""Each format against its formula, on files written from its description or by its library."""

import json
import tracemalloc
from dataclasses import replace

import huggingface_hub
import numpy as np
import pytest
import torch
import yaml
from sae_lens.saes import transcoder as saelens
from sae_lens.saes.sae import SAEMetadata
from safetensors.torch import save_file

import circuits
import transcoders
from circuits import CircuitsError
from circuits.model.cache import Prefix
from circuits.model.layerwise import Passage, harvest
from circuits.steering.kit.features import bare_kit
from circuits.steering.kit.files import save_kit
from transcoders import Bank, CrossLayerOptions, TrainingOptions, TranscoderError, published
from transcoders.formats import cross_layer
from transcoders.storage import load_transcoder, save_transcoder

pytestmark = pytest.mark.slow
L, D, F, K = 2, 6, 10, 8
X = torch.randn(L, 5, D, generator=torch.Generator().manual_seed(1))


def weights(layer):
    torch.manual_seed(layer)
    shapes = {"enc": (F, D), "dec": (F, D), "b_enc": (F,), "b_dec": (D,), "skip": (D, D)}
    found = {name: torch.randn(shape) for name, shape in shapes.items()}
    return found | {"threshold": torch.rand(F) + 1e-4, "cross": torch.randn(F, L, D)}


W = [weights(layer) for layer in range(L)]


def expected(activation, skip=False, cross=False):
    codes = []
    for x, w in zip(X, W, strict=True):
        pre = x @ w["enc"].T + w["b_enc"]
        top = pre * (pre >= pre.topk(K).values[:, -1:])
        jump = pre * (pre > w["threshold"])
        codes.append(
            {"relu": pre.relu(), "jump": jump, "signed": top, "top": top.relu()}[activation]
        )
    return torch.stack(
        [
            (
                sum(codes[n] @ W[n]["cross"][:, to] for n in range(to + 1))
                if cross
                else codes[to] @ w["dec"]
            )
            + w["b_dec"]
            + skip * X[to] @ w["skip"].T
            for to, w in enumerate(W)
        ]
    )


def outputs(bank, x=X):
    codes = [bank.code(layer, own) for layer, own in enumerate(x)]
    return torch.stack([bank.output(codes, layer, own) for layer, own in enumerate(x)])


def write(path, tensors):
    path.parent.mkdir(parents=True, exist_ok=True)
    save_file({name: tensor.contiguous().clone() for name, tensor in tensors.items()}, path)


def configure(folder, kind="transcoder_set", reads="mlp.hook_in", **more):
    config = {
        "model_kind": kind,
        "feature_input_hook": reads,
        "feature_output_hook": "hook_mlp_out",
    }
    (folder / "config.yaml").write_text(yaml.safe_dump(config | more))


def plain(w):
    return {"W_enc": w["enc"], "W_dec": w["dec"], "b_enc": w["b_enc"], "b_dec": w["b_dec"]}


def tracer_relu(folder, **extra):
    for n, w in enumerate(W):
        write(folder / f"layer_{n}.safetensors", plain(w) | {k: w[v] for k, v in extra.items()})
    configure(folder, reads="hook_resid_mid")
    return expected("relu"), "residual"


def tracer_jump_skip(folder):
    tracer_relu(folder, **{"activation_function.threshold": "threshold", "W_skip": "skip"})
    configure(folder, reads="ln2.hook_normalized")
    return expected("jump", skip=True), "normalised"


def tracer_top_k(folder):
    tracer_relu(folder)
    configure(folder, activation="topk", k=K)
    return expected("signed"), "mlp_in"


def tracer_cross_layer(folder):
    for n, w in enumerate(W):
        own = {"W_enc": w["enc"], **{name: w[name] for name in ("b_enc", "b_dec", "threshold")}}
        write(folder / f"W_enc_{n}.safetensors", {f"{name}_{n}": t for name, t in own.items()})
        write(folder / f"W_dec_{n}.safetensors", {f"W_dec_{n}": w["cross"][:, n:]})
    configure(folder, "cross_layer_transcoder", "hook_resid_mid")
    return expected("jump", cross=True), "residual"


def gemma_scope(folder):
    for n, (w, save) in enumerate(zip(W, (np.savez, np.savez_compressed), strict=True)):
        (own := folder / f"layer_{n}" / "width_16k" / "average_l0_5").mkdir(parents=True)
        arrays = plain(w) | {"W_enc": w["enc"].T, "threshold": w["threshold"]}
        save(own / "params.npz", **{name: tensor.numpy() for name, tensor in arrays.items()})
    return expected("jump"), "normalised"


def gemma_scope_listed(folder):
    outcome = gemma_scope(folder)
    files = [path.relative_to(folder).as_posix() for path in sorted(folder.rglob("*.npz"))]
    configure(folder, reads="ln2.hook_normalized", transcoders=files)
    return outcome


def gemma_scope_2(folder, cross=False):
    for n, w in enumerate(W):
        own = {"w_enc": w["enc"].T, "w_dec": w["cross" if cross else "dec"]}
        own |= {name: w[name] for name in ("b_enc", "b_dec", "threshold")}
        name = f"params_layer_{n}" if cross else f"layer_{n}_width_16k/params"
        write(folder / f"{name}.safetensors", own | {"affine_skip_connection": w["skip"].T})
    return expected("jump", skip=True, cross=cross), "mlp_in"


def gemma_scope_2_cross_layer(folder):
    return gemma_scope_2(folder, cross=True)


def sparsify(folder):
    for n, w in enumerate(W):
        own = {"encoder.weight": w["enc"], "encoder.bias": w["b_enc"], "W_skip": w["skip"]}
        place = folder / f"layers.{n}.mlp"
        write(place / "sae.safetensors", own | {"W_dec": w["dec"], "b_dec": w["b_dec"]})
        (place / "cfg.json").write_text(json.dumps({"k": K, "transcode": True, "d_in": D}))
    return expected("top", skip=True), "mlp_in"


FORMATS = [
    *(tracer_relu, tracer_jump_skip, tracer_top_k, tracer_cross_layer, sparsify),
    *(gemma_scope, gemma_scope_listed, gemma_scope_2, gemma_scope_2_cross_layer),
]


@pytest.mark.filterwarnings("ignore:the encoders take")
@pytest.mark.parametrize("encoders_fit", [True, False])
@pytest.mark.parametrize("make", FORMATS)
def test_a_format_gives_its_formula(make, encoders_fit, tmp_path, monkeypatch):
    monkeypatch.setattr(published, "ENCODER_SHARE", float(encoders_fit))
    monkeypatch.setattr(published, "_ROWS", 4)
    wanted, site = make(tmp_path)
    bank = transcoders.load(tmp_path)
    assert bank.site == site
    torch.testing.assert_close(outputs(bank), wanted, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("make", FORMATS)
def test_a_cut_off_file_is_named(make, tmp_path):
    make(tmp_path)
    last = max(path for path in tmp_path.rglob("*.*") if path.suffix in (".npz", ".safetensors"))
    last.write_bytes(last.read_bytes()[:-20])
    with pytest.raises(TranscoderError, match=last.name):
        transcoders.load(tmp_path)


def saelens_set(name, **settings):
    made = []
    for n in range(L):
        hooks = {"hook_name": f"blocks.{n}.ln2.hook_normalized"}
        metadata = SAEMetadata(**hooks, hook_name_out=f"blocks.{n}.hook_mlp_out")
        settings |= {"d_in": D, "d_out": D, "d_sae": F, "apply_b_dec_to_input": False}
        config = getattr(saelens, f"{name}TranscoderConfig")(**settings, metadata=metadata)
        made.append(getattr(saelens, f"{name}Transcoder")(config).requires_grad_(False))
        for parameter in made[n].parameters():
            parameter.normal_()
    return made


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *((name, {}) for name in ("", "Skip", "JumpReLU", "JumpReLUSkip")),
        *(
            (name, {"k": 3, "rescale_acts_by_decoder_norm": rescale})
            for name in ("TopK", "TopKSkip")
            for rescale in (False, True)
        ),
    ],
)
def test_saelens_objects_and_their_files_give_saelenss_own_output(name, settings, tmp_path):
    made = saelens_set(name, **settings)
    for n, own in enumerate(made):
        own.save_model(tmp_path / f"transcoder_{L - n}")
    wanted = torch.stack([own(x) for own, x in zip(made, X, strict=True)])
    for source in (made[::-1], tmp_path):
        bank = transcoders.load(source)
        torch.testing.assert_close(outputs(bank), wanted, atol=1e-4, rtol=1e-4)
        torch.testing.assert_close(dense(bank.code(0, X[0])), made[0].encode(X[0]))


def dense(code):
    return torch.zeros(len(code.indices), F).scatter(1, code.indices, code.activations)


def test_decoder_norms_rescale_the_features_wherever_they_are_read(tmp_path):
    theirs = saelens_set("TopK", k=3, rescale_acts_by_decoder_norm=True)
    for n, own in enumerate(theirs):
        own.cfg.metadata.hook_name = f"blocks.{n}.mlp.hook_in"
        save_transcoder(own, Bank.file(tmp_path / "single", n))
    first, x = load_transcoder(Bank.file(tmp_path / "single", 0)), X[0]
    features, output = theirs[0].encode(x), theirs[0](x)
    torch.testing.assert_close(dense(first.code(x)), features)
    torch.testing.assert_close(first.output(first.code(x)), output)
    Bank(theirs).save(tmp_path / "bank")
    loaded = [transcoders.load(source) for source in (theirs, *tmp_path.iterdir())]
    for bank in (Bank(theirs), *loaded):
        torch.testing.assert_close(dense(bank.code(0, x)), features)
        active = features[0].nonzero()[:, 0]
        rows, biases = bank.encoders(0, active, x[:1])  # these two make a graph's edges
        torch.testing.assert_close(rows @ x[0] + biases, features[0, active])
        written = features[0, active] @ bank.decoders(0, active, 0)
        torch.testing.assert_close(written + bank.bias(0), output[0])
    rescaled = Bank(theirs).fingerprint
    for own in theirs:
        assert own.cfg.rescale_acts_by_decoder_norm
        own.cfg.rescale_acts_by_decoder_norm = False
    assert Bank(theirs).fingerprint != rescaled


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda folder: tracer_relu(folder, input_scale="b_dec"), "unknown tensors: input_scale"),
        (lambda folder: configure(folder, activation="topk"), "TopK needs a k"),
        (lambda folder: configure(folder, activation="gelu"), "'gelu' is unknown"),
        (lambda folder: configure(folder, reads="hook_resid_pre"), "reads hook_resid_pre"),
        (lambda folder: (folder / "layer_0.safetensors").unlink(), "no transcoder for layer 0"),
        (lambda folder: (folder / "config.yaml").unlink(), "needs its config.yaml"),
        (lambda folder: (folder / "config.yaml").write_text("["), "config.yaml"),
    ],
)
def test_what_would_be_dropped_or_guessed_is_refused(spoil, cause, tmp_path):
    tracer_relu(tmp_path)
    spoil(tmp_path)
    with pytest.raises(TranscoderError, match=cause):
        transcoders.load(tmp_path)


@pytest.mark.parametrize(("skip", "transcode"), [(False, True), (True, True), (True, False)])
def test_a_file_that_sparsify_wrote_gives_its_output(skip, transcode, tmp_path, monkeypatch):
    monkeypatch.setenv("SPARSIFY_DISABLE_TRITON", "1")
    sparsify = pytest.importorskip("sparsify")
    config = sparsify.SparseCoderConfig(
        num_latents=48, k=5, transcode=transcode, skip_connection=skip
    )
    torch.manual_seed(0)
    coder, x = sparsify.SparseCoder(16, config).requires_grad_(False), torch.randn(9, 16)
    for parameter in coder.parameters():
        parameter.normal_(std=0.3)
    coder.save_to_disk(tmp_path / "layers.0.mlp")
    if not transcode:  # older releases did not write the key
        (tmp_path / "layers.0.mlp/cfg.json").write_text(json.dumps({"k": 5, "d_in": 16}))
    bank = transcoders.load(tmp_path)
    torch.testing.assert_close(bank.output([bank.code(0, x)], 0, x), coder(x, x).sae_out)


def test_bfloat16_is_read_exactly_and_decoders_only_by_the_row(tmp_path):
    big = {"W_enc": torch.randn(4096, 256), "W_dec": torch.randn(4096, 256).bfloat16()}
    write(
        tmp_path / "layer_0.safetensors",
        big | {"b_enc": torch.zeros(4096), "b_dec": torch.zeros(256)},
    )
    configure(tmp_path, activation="topk", k=4)
    tracemalloc.start()
    rows = transcoders.load(tmp_path).decoders(0, torch.tensor([7, 4000]), 0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert rows.equal(big["W_dec"][[7, 4000]].float()) and peak < 4096 * 256 / 4


def test_sets_and_kits_come_from_the_hub(tmp_path, kit_folder, monkeypatch):
    asked = []

    def download(repository, revision, allow_patterns):
        asked.append((repository, revision, allow_patterns[0]))
        return {"me/set": tmp_path, "me/kit": kit_folder}[repository]

    variants = [f"layer_0/width_16k/average_l0_{n}/params.npz" for n in (9, 76)]
    monkeypatch.setattr(huggingface_hub, "list_repo_files", lambda *_, revision: variants)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    with pytest.raises(TranscoderError, match=r"2 transcoders for layer 0.*config\.yaml"):
        transcoders.load("me/set")
    (tmp_path / "small").mkdir()
    wanted, _ = tracer_relu(tmp_path / "small")
    torch.testing.assert_close(outputs(transcoders.load("me/set/small@v1")), wanted)
    assert asked == [("me/set", "v1", "small/config.yaml")]
    assert circuits.load("me/kit").solve("2 + 3").steps[0].risk is not None
    with pytest.raises(CircuitsError, match="check the name, the network"):
        circuits.load("me/other")


@pytest.fixture(scope="module")
def activations(model):
    tokens = torch.randint(2, 97, (40, 50), generator=torch.Generator().manual_seed(0)).tolist()
    prefix = Prefix.compute(model.network, [0])
    pairs = harvest(model.network, [Passage(prefix, own) for own in tokens])
    return torch.stack([torch.stack(pair) for pair in pairs]).unbind(1)


@pytest.fixture(scope="module")
def trained(activations):
    options = TrainingOptions(128, 24, updates=150)
    layers = enumerate(zip(*activations, strict=True))
    return Bank([transcoders.train(x[:1600], y[:1600], n, options) for n, (x, y) in layers])


def test_a_set_is_refused_on_another_model_or_at_another_site(model, other_model, trained):
    assert circuits.load(model=model, transcoders=list(trained)).solve("2 + 3").steps
    with pytest.raises(CircuitsError, match=r"do not fit .* unexplained"):
        circuits.load(model=other_model, transcoders=trained)
    with pytest.raises(CircuitsError, match=r"at the site residual.* load them with site="):
        circuits.load(model=model, transcoders=transcoders.load(list(trained), site="residual"))
    with pytest.raises(CircuitsError, match="they have 2 layers"):
        circuits.load(model=model, transcoders=list(trained)[:2])


def test_a_cross_layer_transcoder_learns_to_write_to_later_layers(trained, activations, tmp_path):
    x, y = activations
    y = torch.stack([y[0], y[1] + y[0], y[2] - y[0]])  # which only layer 0's features know
    options = CrossLayerOptions(100, learning_rate=1e-2)
    crossed = transcoders.train_cross_layer(trained, x[:, :1600], y[:, :1600], options)
    cross_layer.write(crossed, tmp_path)
    loaded = transcoders.load(tmp_path)
    assert loaded.cross_layer and outputs(loaded, x).equal(outputs(crossed, x))
    local = [replace(one, decoder=one.decoder.view(slice(None), slice(1))) for one in loaded.layers]
    start, cut, whole = (
        (outputs(bank, x) - y)[:, 1600:].square().sum()
        for bank in (trained, published.LazyBank(local), loaded)
    )
    assert whole < 0.7 * min(start, cut)


def test_a_kit_names_its_transcoders_and_notices_others(model, trained, bank, tmp_path):
    trained.save(tmp_path / "set")
    save_kit(bare_kit(model, transcoders.load(tmp_path / "set")), tmp_path / "kit")
    assert circuits.load(tmp_path / "kit").kit.bank.fingerprint == trained.fingerprint
    bank.save(tmp_path / "set")
    with pytest.raises(CircuitsError, match="not those that the kit was fitted on"):
        circuits.load(tmp_path / "kit")


def test_saelenss_name_in_transformers_says_where_a_set_reads():
    made = saelens_set("JumpReLUSkip")
    for n, own in enumerate(made):
        own.cfg.metadata.hook_name = f"blocks.{n}.hook_mlp_in"
    assert transcoders.load(made).site == "residual"
    for n, own in enumerate(made):
        own.cfg.metadata.hf_hook_name = f"model.layers.{n}.pre_feedforward_layernorm.output"
    assert transcoders.load(made).site == "mlp_in"
