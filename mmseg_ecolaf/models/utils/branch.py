"""Work that is done only when a tensor says so."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor


def when(
    needed: Tensor, compute: Callable[[], Sequence[Tensor]], otherwise: Sequence[Tensor]
) -> list[Tensor]:
    """``compute()`` if any of ``needed`` is true, else ``otherwise``, which has the same shapes.

    A traced graph holds both, and chooses by a scalar. Export turns that into an ONNX ``If``.
    """
    if not torch.compiler.is_compiling():
        return list(compute() if needed.any() else otherwise)
    choice = needed.float().sum() > 0
    return [torch.where(choice, *pair) for pair in zip(compute(), otherwise, strict=True)]
