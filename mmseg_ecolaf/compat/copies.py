"""Copies to a device that do not make the host wait for it."""

from typing import Any

import torch
from torch import Tensor


def can_overlap(device: torch.device) -> bool:
    """CUDA reads the source before the call returns. MPS may read it after it has been freed."""
    return device.type == "cuda"


def tensor_like(values: Any, like: Tensor) -> Tensor:
    """``like.new_tensor(values)``, which would wait until a GPU has finished all its work."""
    on_host = torch.as_tensor(values, dtype=like.dtype)
    return on_host.to(like.device, non_blocking=can_overlap(like.device))
