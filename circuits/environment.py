"""Settings that torch reads only as it is imported. Those that the user has made stay."""

import os
import sys

MPS_FALLBACK = "PYTORCH_ENABLE_MPS_FALLBACK"


def prepare() -> None:
    if "torch" in sys.modules:
        return
    # A thread that spins for a partner who has lost its core keeps that partner waiting too.
    if not {"OMP_WAIT_POLICY", "GOMP_SPINCOUNT", "KMP_BLOCKTIME"} & os.environ.keys():
        os.environ["OMP_WAIT_POLICY"] = "PASSIVE"
    if sys.platform == "darwin":
        os.environ.setdefault(MPS_FALLBACK, "1")
