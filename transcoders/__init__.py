"""Sparse layers that give an MLP's output from its input: train them, or load published ones.

Each name in `__init__.pyi` is imported when it is first used, since SAELens takes seconds.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
