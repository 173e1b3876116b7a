"""What the readers share: finding each layer's file, and accounting for every tensor in it."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from zipfile import BadZipFile

from safetensors import SafetensorError
from torch import Tensor
from yaml import YAMLError

from transcoders.errors import TranscoderError
from transcoders.features import Site
from transcoders.lazy import Lazy, open_tensors

_LAYER = re.compile(r"(?:layers?|blocks?|\bh|W_enc|cross)[._-]?(\d+)|(?:^|/)(\d+)/")
_SITES: dict[str, Site] = {
    "hook_resid_mid": "residual",
    "hook_mlp_in": "residual",
    "ln2.hook_in": "residual",
    "ln2.hook_normalized": "normalised",
    "ln2.hook_out": "mlp_in",
    "mlp.hook_in": "mlp_in",
}


@contextmanager
def naming(path: Path) -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise TranscoderError(f"{path} lacks {error}") from error
    except (
        *(OSError, ValueError, TypeError, IndexError, AttributeError, RuntimeError, EOFError),
        *(SafetensorError, BadZipFile, YAMLError),
    ) as error:
        raise TranscoderError(f"cannot load {path}: {error}") from error


def by_layer(folder: Path, paths: Iterable[Path]) -> list[Path]:
    """In the order of the layers that their names give, from 0 with none missing."""
    found: dict[int, Path] = {}
    for path in sorted(paths):
        if not (match := _LAYER.search(path.relative_to(folder).as_posix())):
            raise TranscoderError(f"the name of {path} gives no layer, as `layer_3` would")
        if (layer := int(match[1] or match[2])) in found:
            raise TranscoderError(
                f"both {found[layer]} and {path} are for layer {layer}: keep one for each layer"
            )
        found[layer] = path
    if missing := [layer for layer in range(len(found)) if layer not in found]:
        raise TranscoderError(f"{folder} has no transcoder for layer {missing[0]}")
    return [found[layer] for layer in range(len(found))]


def site_of(reads: str | None, writes: str | None) -> Site:
    """From TransformerLens's names for the two hooks."""
    if writes and not writes.endswith(("hook_mlp_out", "mlp.hook_out")):
        raise TranscoderError(f"it writes to {writes}, and not to an MLP's output")
    if (site := _SITES.get(re.sub(r"^blocks\.\d+\.", "", reads or ""))) is None:
        raise TranscoderError(f"it reads {reads}, which is none of {', '.join(_SITES)}")
    return site


class Tensors:
    """A file's tensors. One that no reader takes is an error, since it would be dropped."""

    def __init__(self, tensors: dict[str, Lazy]) -> None:
        self._left = tensors

    def __contains__(self, name: str) -> bool:
        return name in self._left

    def lazy(self, name: str) -> Lazy:
        return self._left.pop(name)

    def decoder(self, name: str) -> Lazy:
        """A matrix gets an axis for its one output."""
        found = self.lazy(name)
        return found.view(slice(None), None) if len(found.shape) == 2 else found

    def whole(self, name: str) -> Tensor:
        return self.lazy(name).read()

    def optional(self, name: str) -> Tensor | None:
        return self.whole(name) if name in self else None

    def finish(self) -> None:
        if self._left:
            raise TranscoderError(f"unknown tensors: {', '.join(sorted(self._left))}")


@contextmanager
def opened(path: Path) -> Iterator[Tensors]:
    with naming(path):
        yield (tensors := Tensors(open_tensors(path)))
        tensors.finish()
