"""The form in which a kernel and its rows are handed to a program: shared with other kernels wherever that is safe."""

from typing import Any, NamedTuple

import numpy as np

from .._matrices.kernels import BaseKernel, switched
from . import survey
from .packing import Packing


class Form(NamedTuple):
    kernel: BaseKernel
    # What the host subtracts from each block, before a cast can lose the digits that tell rows apart.
    centres: list[np.ndarray] | None
    # Whether the program need not check or centre the rows, and whether it must go back to them for the long ones.
    screened: bool
    careful: bool


def of(kernel: BaseKernel, packing: Packing, blocks: list[Any], dtype: Any, *, final: bool, bias: bool = True) -> Form:
    """Unless the dtype is `final`, a wider one will make up for what this one loses."""
    shared = switched(kernel, dtype)
    on_host = kernel.may_centre(bias) and (shared is not None or not final)
    # One centre will do for many small blocks, given that long rows are looked for.
    centres = packing.centres(blocks[:1] if final else blocks, dtype) if on_host else None
    centres = centres * len(blocks) if centres and final else centres
    about: list[Any] = [0] * len(blocks) if centres is None else [*centres]
    if final and any(survey.has_long_rows(block, kernel, dtype, at) for block, at in zip(blocks, about, strict=True)):
        return Form(kernel, None, screened=False, careful=True)
    return Form(shared or kernel, centres, screened=shared is not None or centres is not None, careful=False)
