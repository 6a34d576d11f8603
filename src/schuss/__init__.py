"""Schuss tells you which optimizer to use, with which settings, and how sure you can be."""

import lazy_loader

# The names of __init__.pyi load on first use, so that `import schuss` waits for neither Numba nor pandas nor PyTorch.
__getattr__, _, _names = lazy_loader.attach_stub(__name__, __file__)

# `import *` and `help` fetch every listed name, so the modules that are slow or need an extra are not listed.
__all__ = [name for name in _names if name not in ("keras", "lightning", "optax", "optim", "papers", "transformers")]


def __dir__() -> list[str]:
    return __all__
