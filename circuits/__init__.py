"""Find where a language model's chain of thought goes wrong, and suppress the features behind it.

    import circuits
    reasoner = circuits.load()
    print(reasoner.solve("7 + 8 * (6 + 2)"))

Each name in `__init__.pyi` is imported when it is first used.
"""

import lazy_loader

from circuits.environment import prepare as _prepare

_prepare()

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
