"""Load a checkpoint with plain `transformers`: safetensors only, and no weight left random."""

import hashlib
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from circuits.errors import CircuitsError, is_out_of_memory
from transcoders.hub import login_advice

_NO_PICKLES = "Only safetensors weights are read: convert a checkpoint that has only .bin files."
_SAMPLE = 8191
_MODEL_FILES = ["*.json", "*.safetensors", "*.txt", "*.jinja", "tokenizer.model"]


def download(name: str, revision: str | None) -> Path:
    from huggingface_hub import snapshot_download

    cause: Exception | str = "the download is incomplete"
    for offline in (True, False):
        try:
            folder = snapshot_download(
                name, revision=revision, allow_patterns=_MODEL_FILES, local_files_only=offline
            )
        except Exception as error:  # the hub client passes on its HTTP library's own errors
            cause = error
            continue
        if all(any(Path(folder).glob(f)) for f in ("*.safetensors", "config.json", "tokenizer*")):
            return Path(folder)
    if advice := login_advice(name, cause):
        raise CircuitsError(advice)
    raise CircuitsError(
        f"cannot download the model {name}: check its name, the network and the free disk space. "
        f"Only the first run needs a connection. ({str(cause).splitlines()[0]})"
    )


def locate(name: str | Path, *, revision: str | None = None, with_code: bool = False) -> Path:
    """The folder of a local checkpoint or of a hub model."""
    if Path(name).is_dir():
        if not any(Path(name).glob("*.safetensors")):
            raise CircuitsError(f"{name} holds no .safetensors file. {_NO_PICKLES}")
        return Path(name)
    if Path(name).exists() or Path(name).is_absolute() or str(name).startswith("."):
        raise CircuitsError(f"{name} is not a checkpoint's folder")
    try:
        folder = download(str(name), revision)
    except CircuitsError as error:
        raise CircuitsError(f"{error} {_NO_PICKLES}") from error
    if with_code:
        from huggingface_hub import snapshot_download

        with suppress(Exception):  # offline the code may be cached, and loading says if it is not
            snapshot_download(str(name), revision=folder.name, allow_patterns=["*.py"])
    return folder


@contextmanager
def quietly() -> Iterator[None]:
    """Without `transformers`' bars and reports: missing weights are an error here instead."""
    from transformers.utils import logging

    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


def load_part(kind: str, folder: Path, trust_remote_code: bool = False, **options: Any) -> Any:
    """`kind` names one of `transformers`' auto classes."""
    import transformers

    try:
        # Loading draws random numbers, and the caller's generator is not ours to move.
        with quietly(), torch.random.fork_rng(devices=[]):
            part = getattr(transformers, kind).from_pretrained(
                folder, trust_remote_code=trust_remote_code, **options
            )
    except Exception as error:  # the tokenizers library raises nothing narrower
        if is_out_of_memory(error):
            raise
        if "trust_remote_code" in str(error) and not trust_remote_code:
            raise CircuitsError(
                f"{folder} needs code of its own, which runs only if you allow it "
                "(a PRM takes --trust-remote-code)"
            ) from error
        cause = str(error).strip().partition("\n")[0]
        what = "tokenizer" if kind == "AutoTokenizer" else "model"
        raise CircuitsError(f"cannot load the {what} in {folder}: {cause}") from error
    if kind == "AutoTokenizer" and not has_words(part):
        raise CircuitsError(f"{folder} has no tokenizer: save the model's own there too")
    return part


def shape_of(name: str | Path) -> tuple[int, int] | None:
    """A model's depth and width, if its config can be had."""
    with suppress(CircuitsError, AttributeError):
        config = load_part("AutoConfig", Path(name)).get_text_config()
        return config.num_hidden_layers, config.hidden_size
    return None


def has_words(tokenizer: Any) -> bool:
    """With no files, `transformers` makes a tokenizer that has little but special tokens."""
    return len(tokenizer) > len(tokenizer.added_tokens_decoder) + 1


def stored_type(folder: Path) -> torch.dtype:
    """The narrowest that holds a checkpoint's weights as they are, whatever its config says."""
    found = set()
    for path in folder.glob("*.safetensors"):
        with suppress(SafetensorError, OSError), safe_open(path, "pt") as file:  # loading says why
            found |= {file.get_slice(name).get_dtype() for name in file.keys()}  # noqa: SIM118
    floats = "".join(kind for kind in found if "F" in kind)
    return {"BF16": torch.bfloat16, "F16": torch.float16}.get(floats, torch.float32)


def load_module(
    kind: str,
    folder: Path,
    device: torch.device,
    dtype: torch.dtype,
    *,
    trust_remote_code: bool = False,
    new_head: bool = False,
    **options: Any,
) -> Any:
    """Frozen. With `new_head`, the checkpoint need hold only the backbone."""
    options |= {"dtype": dtype, "use_safetensors": True, "output_loading_info": True}
    module, report = load_part(kind, folder, trust_remote_code, **options)
    needed = f"{module.base_model_prefix}." if new_head else ""
    if missing := sorted(key for key in report["missing_keys"] if key.startswith(needed)):
        raise CircuitsError(
            f"{folder} is another kind of checkpoint: it lacks {', '.join(missing[:3])}"
        )
    try:
        return module.to(device).eval().requires_grad_(False)
    except torch.OutOfMemoryError as error:
        raise CircuitsError(f"{folder} does not fit on {device}: try the device cpu") from error


def context_length(module: Any) -> int:
    return int(getattr(module.config.get_text_config(), "max_position_embeddings", sys.maxsize))


@torch.no_grad()
def is_causal(module: Any) -> bool:
    """Whether a position's state is blind to what follows it."""
    first, second = (
        module.base_model(torch.tensor([[3, token]], device=module.device))[0][0, 0]
        for token in (4, 5)
    )
    return bool(torch.allclose(first, second))


def fingerprint(tensors: Mapping[str, Tensor], *settings: object) -> str:
    """A hash of the settings and a sample of every tensor: any fine-tuning changes it."""
    digest = hashlib.sha256(repr(settings).encode())
    for _, tensor in sorted(tensors.items()):
        sample = tensor.detach().flatten()[:: tensor.numel() // _SAMPLE + 1]
        digest.update(sample.float().cpu().contiguous().numpy().tobytes())
    return digest.hexdigest()[:16]
