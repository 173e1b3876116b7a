"""Traces, graphs and feature cards for the eye: in the terminal, in notebooks and on pages."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
