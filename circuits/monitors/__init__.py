"""Check an agent's steps and tool calls against a policy, as it runs or from its transcript."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
