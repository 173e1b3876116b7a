"""Choose the device and the number type from what the machine does well."""

import os

import torch

from circuits.environment import MPS_FALLBACK
from circuits.errors import CircuitsError
from transcoders.linear import has_fast_bfloat16

_NUMBER_TYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16}


def _setting(given: object, variable: str) -> str:
    return (os.environ.get(variable) or "auto") if given == "auto" else str(given)


def _has_mps() -> bool:
    """Apple's GPU lacks some operators, so it is of use only where those go to the CPU."""
    return torch.backends.mps.is_available() and os.environ.get(MPS_FALLBACK) == "1"


def choose_device(name: str | torch.device = "auto") -> torch.device:
    """`auto` is `CIRCUITS_DEVICE` if that is set, or else a GPU if there is one."""
    if (name := _setting(name, "CIRCUITS_DEVICE")) == "auto":
        name = "cuda" if torch.cuda.is_available() else "mps" if _has_mps() else "cpu"
    try:
        probe = torch.zeros(1, device=name)
        probe.item()
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).splitlines()[0].split(". ")[0]
        raise CircuitsError(f"cannot use the device {name!r}: {cause}") from error
    return probe.device


def choose_dtype(name: str | torch.dtype, device: torch.device) -> torch.dtype:
    """`auto` is `CIRCUITS_DTYPE` if that is set, or else bfloat16 if the device is fast in it."""
    if (name := _setting(name, "CIRCUITS_DTYPE").removeprefix("torch.")) == "auto":
        return torch.bfloat16 if has_fast_bfloat16(device) else torch.float32
    if name not in _NUMBER_TYPES:
        raise CircuitsError(f"the number type is {name!r}: choose auto, float32 or bfloat16")
    return _NUMBER_TYPES[name]
