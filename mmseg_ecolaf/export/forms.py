"""Other forms of some layers: those that ONNX can hold at any size, or runs faster."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode


class _AdaptivePool(nn.Module):
    """``AdaptiveAvgPool2d`` as two matrix products, which ONNX can hold at any input size."""

    def __init__(self, size: Any) -> None:
        super().__init__()
        self.size = (size, size) if isinstance(size, int) else size

    @staticmethod
    def _averages(cells: int, length: int, like: Tensor) -> Tensor:
        # Pixel p lies in cell c if the spans [p, p + 1) and [c, c + 1) * length / cells overlap.
        cell, pixel = torch.arange(cells)[:, None], torch.arange(length)
        inside = ((pixel + 1) * cells > cell * length) & (pixel * cells < (cell + 1) * length)
        return inside.to(like) / inside.sum(1, keepdim=True)

    def forward(self, features: Tensor) -> Tensor:
        rows, columns = (
            self._averages(cells, length, features)
            for cells, length in zip(self.size, features.shape[2:], strict=True)
        )
        return rows @ features @ columns.T


def replace_pools(model: nn.Module) -> None:
    for parent in list(model.modules()):
        for name, child in parent.named_children():
            if isinstance(child, nn.AdaptiveAvgPool2d) and child.output_size not in (1, (1, 1)):
                setattr(parent, name, _AdaptivePool(child.output_size))


class CubicAsProducts(TorchFunctionMode):
    """Bicubic resizing as two matrix products, which ONNX Runtime runs far faster."""

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        options = kwargs or {}
        if (
            function is not nn.functional.interpolate
            or options.get("mode") != "bicubic"
            or not options["size"]
        ):
            return function(*args, **options)

        def weights(old: int, new: int) -> Tensor:
            """Resizing is linear, so its answers to single pixels are its weights."""
            pixels = (torch.arange(old)[:, None] == torch.arange(old)).float()
            return function(pixels[None, None], **{**options, "size": (new, old)})[0, 0]

        rows, columns = map(weights, args[0].shape[2:], options["size"])
        return rows @ (args[0] @ columns.T)


class FusedAttention(TorchFunctionMode):
    """Attention as ONNX Runtime's own operator, which takes half the time on a CPU."""

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        options = kwargs or {}
        attends = function is nn.functional.scaled_dot_product_attention and len(args) == 3
        if not attends or any(torch.is_tensor(value) or value for value in options.values()):
            return function(*args, **options)
        heads, joined = args[0].shape[1], [x.transpose(1, 2).flatten(2) for x in args]
        output = torch.onnx.ops.symbolic(
            "com.microsoft::MultiHeadAttention",
            joined,
            {"num_heads": heads},
            dtype=joined[0].dtype,
            shape=(*joined[0].shape[:2], joined[2].shape[2]),
            version=1,
        )
        return output.unflatten(2, (heads, -1)).transpose(1, 2)
