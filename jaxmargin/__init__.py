"""Margin classifiers in JAX: Perceptrons, their mistake bounds, and the SVM."""

import sys

import lazy_loader

__version__ = "0.2.1"

# The names are listed in __init__.pyi and load on first use, so that the functions never import
# scikit-learn or matplotlib and `jaxmargin --help` never imports JAX.
__getattr__, __dir__, _names = lazy_loader.attach_stub(__name__, __file__)
# matplotlib is optional, so `import *` must not need it.
__all__ = [name for name in _names if name != "plot"]

if "jax" in sys.modules:
    # This adds to the key of every `jit`. If a name first loaded it inside one, that would compile a second time.
    import jax.extend  # noqa: F401
