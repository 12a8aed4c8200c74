"""Linear layers that run as convolutions on a CPU."""

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d

_FEWEST_ROWS = 64


class _ConvolvedLinear(nn.Linear):
    def forward(self, tokens: Tensor) -> Tensor:
        eager_cpu = tokens.is_cpu and not torch.compiler.is_compiling()
        if not eager_cpu or tokens.numel() < _FEWEST_ROWS * self.in_features:
            return super().forward(tokens)
        column = tokens.reshape(1, -1, 1, self.in_features).permute(0, 3, 1, 2)
        # Dilation does nothing to a 1 x 1 kernel, but makes PyTorch call oneDNN on one thread too.
        outputs = conv2d(column, self.weight[..., None, None], self.bias, dilation=2)
        return outputs.permute(0, 2, 3, 1).reshape(*tokens.shape[:-1], -1)


def use_onednn_for_linear_layers(network: nn.Module) -> None:
    """PyTorch multiplies matrices with MKL, which leaves AVX-512 unused on AMD's processors."""
    if torch.backends.cpu.get_cpu_capability() == "AVX512":
        for module in network.modules():
            if type(module) is nn.Linear:
                module.__class__ = _ConvolvedLinear
