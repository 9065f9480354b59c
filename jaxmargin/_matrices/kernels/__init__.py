"""Kernels. Each is a pytree whose numbers are traced, and gives its Gram matrix when called."""

from .base import BaseKernel, Screened, checked
from .custom import Kernel
from .precomputed import Precomputed
from .products import LINEAR, Linear, Polynomial, Sigmoid
from .rbf import RBF
from .switched import switched

__all__ = [
    "LINEAR", "RBF", "BaseKernel", "Kernel", "Linear", "Polynomial", "Precomputed", "Screened", "Sigmoid", "checked",
    "switched",
]  # fmt: skip
