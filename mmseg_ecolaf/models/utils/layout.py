"""The memory layout in which a network gets its input."""

import torch
from torch import nn


def fastest_layout(network: nn.Module) -> torch.memory_format:
    """Channels-last, in which convolutions run faster on CPUs and GPUs, wherever it is safe.

    In that layout, oneDNN overruns a buffer in the backward pass of a strided 1 x 1 convolution
    with fewer inputs than a vector register holds: github.com/uxlfoundation/oneDNN/issues/6035.
    """
    unsafe = any(
        conv.kernel_size == (1, 1) and max(conv.stride) > 1 and conv.weight.shape[1] < 16
        for conv in network.modules()
        if isinstance(conv, nn.Conv2d)
    )
    return torch.contiguous_format if unsafe else torch.channels_last
