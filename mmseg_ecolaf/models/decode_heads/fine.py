"""A light head for a coarse, frozen backbone."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch
from mmcv.cnn import ConvModule, build_norm_layer
from torch import Tensor, nn

from mmseg.models.decode_heads.decode_head import BaseDecodeHead
from mmseg.registry import MODELS

from ..utils.maps import upsample

_STEM_CHANNELS = 16


@MODELS.register_module()
class FineHead(BaseDecodeHead):
    """Reads the classes from the backbone's maps, and their edges from the pixels, at stride 4.

    Args:
        in_channels: The width of each of the backbone's maps. ``SharedExperts`` passes it on.
        pixel_channels: The sensor's channels, likewise.
        channels: The width of the path on the backbone's maps.
        fine_channels: The width of the path on the pixels.
        rows: Also give that path each pixel's height in the frame. Use it only if training and
            testing both take whole frames.
        dropout_ratio: The share of the backbone's channels to drop in training.
        norm_cfg: By default, batch norm.
        **kwargs: Those of MMSeg's ``BaseDecodeHead``.
    """

    def __init__(
        self,
        in_channels: Sequence[int],
        pixel_channels: int,
        channels: int = 128,
        fine_channels: int = 48,
        rows: bool = False,
        dropout_ratio: float = 0.2,
        norm_cfg: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        outputs = [{"name": "conv_seg"}, {"name": "coarse_seg"}]
        kwargs.setdefault("init_cfg", {"type": "Normal", "std": 0.01, "override": outputs})
        super().__init__(sum(in_channels), fine_channels, dropout_ratio=0, **kwargs)
        norm = dict(norm_cfg or {"type": "BN"})
        block = partial(ConvModule, kernel_size=3, padding=1, norm_cfg=norm)
        self.rows, self.drop = rows, nn.Dropout2d(dropout_ratio)
        self.project = nn.ModuleList(nn.Conv2d(n, channels, 1, bias=False) for n in in_channels)
        self.activate = nn.Sequential(build_norm_layer(norm, channels)[1], nn.ReLU(inplace=True))
        self.context = block(channels, channels)
        self.coarse_seg = nn.Conv2d(channels, self.out_channels, 1)
        self.narrow = nn.Conv2d(channels, fine_channels, 1)
        self.stem = nn.Sequential(
            block(pixel_channels + rows, _STEM_CHANNELS, stride=2),
            block(_STEM_CHANNELS, fine_channels, stride=2),
        )
        self.mix = block(fine_channels, fine_channels)

    def forward(self, inputs: Sequence[Tensor]) -> Tensor:
        """``inputs`` is the backbone's maps, then the pixels."""
        *maps, pixels = inputs
        grid = maps[min(1, len(maps) - 1)].shape[2:]  # stride 8, if the maps form a pyramid
        pairs = zip(self.project, maps, strict=True)
        coarse = self.activate(sum(upsample(project(self.drop(x)), grid) for project, x in pairs))
        coarse = coarse + self.context(coarse)
        if self.rows:
            rows = torch.arange(pixels.shape[2], device=pixels.device, dtype=pixels.dtype)
            height = (rows + 0.5) * 2 / pixels.shape[2] - 1
            pixels = torch.cat([pixels, height[:, None].expand_as(pixels[:, :1])], dim=1)
        fine = self.stem(pixels.contiguous(memory_format=torch.channels_last))
        fine = self.mix(fine + upsample(self.narrow(coarse), fine.shape[2:]))
        return self.conv_seg(fine) + upsample(self.coarse_seg(coarse), fine.shape[2:])
