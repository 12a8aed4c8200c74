"""Comparing the sensors with each other, to find one that is shifted or shows another scene."""

from collections.abc import Mapping
from typing import Any

import torch
from mmengine.model import BaseModule, ModuleDict
from torch import Tensor
from torch.nn.functional import avg_pool2d

from ...results import ALARM
from ...sensors import Frames, Modalities
from ..utils.branch import when
from ..utils.cache import Cache
from ..utils.maps import upsample, with_gaps
from .alignment import anchors, in_view, margin, moved_back, peak
from .base import Comparison
from .codes import STRIDE, Coder, evidence_maps, regions_of, surfaces_of
from .vote import vote

# A shift of less than this many cells is within the error of its estimate.
_LEAST_SHIFT = 0.6
# A clash is certain once the evidence is this far below its limit.
_RAMP = 0.02


def _read_shrink(agreement: "Agreement", _: Any) -> None:
    agreement.shrink = round(float(agreement.fitted[0]))


class Agreement(BaseModule):
    """It is used only once it has been fitted.

    Attributes:
        fitted: The factor by which frames are shrunk, and the cells that one then had in training.
        limits: ``(3, M, M)``. Healthy pairs stay above the first two, in the frame and in a region;
            and gain less than the third from a shift.
        usual: ``(M, M)``: each healthy pair's mean evidence.
        devices: ``(M, M)``: 1 for two sensors of one device.
        margins: ``(M,)``: the widest ``margin`` of each sensor's healthy frames.
    """

    fitted: Tensor
    limits: Tensor
    usual: Tensor
    devices: Tensor
    margins: Tensor

    def __init__(self, modalities: Modalities) -> None:
        super().__init__()
        self.names, self.shrink, count = modalities.names, 0, len(modalities)
        self.coders = ModuleDict({s.name: Coder(s.channels) for s in modalities})
        self.register_buffer("fitted", torch.zeros(2))
        self.register_buffer("limits", torch.zeros(3, count, count))
        self.register_buffer("usual", torch.ones(count, count))
        self.register_buffer("devices", torch.eye(count))
        self.register_buffer("margins", torch.ones(count))
        self.register_load_state_dict_post_hook(_read_shrink)

    def mark_fitted(self, shrink: int, cells: int) -> None:
        self.shrink = shrink
        self.fitted.copy_(torch.tensor([shrink, cells]))

    def encode(self, pixels: Mapping[str, Tensor]) -> dict[str, tuple[Tensor, Tensor]]:
        """Each sensor's codes and margin."""
        small = {name: avg_pool2d(x.float(), self.shrink) for name, x in pixels.items()}
        return {name: (self.coders[name](x), margin(x)) for name, x in small.items()}

    def _overall(self, evidence: Tensor) -> Tensor:
        """The frame's evidence. A frame that is smaller than those of training has less."""
        share = evidence.shape[3] * evidence.shape[4] / self.fitted[1]
        return evidence.mean((3, 4)) * share.clamp_max(1).sqrt()

    def _in_pixels(self, cells: Tensor) -> Tensor:
        return (cells * STRIDE * self.shrink).round()

    def _shifts(self, codes: Tensor, margins: Tensor, sound: Tensor) -> tuple[Tensor, Tensor]:
        """The shifts ``(N, M, 2)`` worth trying, and each pair's weight in judging the second."""
        surfaces = surfaces_of(codes * upsample(sound, codes.shape[3:])[:, :, None])
        fixed = anchors(surfaces, sound.mean((2, 3)).round(), margins > self.margins, self.devices)
        weights = fixed[:, :, None] * (1 - fixed[:, None]) / fixed.sum(1)[:, None, None]
        cells, gain = peak((surfaces * weights[..., None, None]).sum(1))
        clear = (gain > (self.limits[2] * weights).sum(1)) & (cells.abs().amax(2) > _LEAST_SHIFT)
        return self._in_pixels(cells) * clear[..., None], weights

    def align(self, frames: Frames, sound: Tensor, cache: Cache) -> tuple[Tensor, Tensor]:
        """Each sensor's offset ``(N, M, 2)``, and the pairs' evidence once that is undone."""

        def encoded(pixels: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
            found = cache.by_sensor(self.encode, pixels)
            codes = with_gaps({name: pair[0][:, None] for name, pair in found.items()}, self.names)
            margins = with_gaps({name: pair[1] for name, pair in found.items()}, self.names)
            return codes * frames.presence[..., None, None, None], margins

        codes, margins = encoded(frames.wanted)
        evidence = evidence_maps(codes)
        if self.training:
            return codes.new_zeros(*codes.shape[:2], 2), evidence
        tried, weights = self._shifts(codes, margins, sound)

        def confirm() -> tuple[Tensor, Tensor]:
            shifts = dict(zip(self.names, tried.unbind(1), strict=True))
            moved = encoded({n: moved_back(x, shifts[n]) for n, x in frames.wanted.items()})[0]
            cells = (shift / (STRIDE * self.shrink) for shift in shifts.values())
            moved = moved * torch.stack([in_view(shift, codes[:, 0]) for shift in cells], dim=1)
            # Another scene has a best shift too, but does not agree any the more for it.
            kept = (self._overall(evidence_maps(moved)) * weights).sum(1) > 0
            after = evidence_maps(torch.where(kept[..., None, None, None], moved, codes))
            # A small shift is measured more exactly than a large one, so measure what is left.
            rest = peak((surfaces_of(moved, 1) * weights[..., None, None]).sum(1))[0]
            return (tried + self._in_pixels(rest)) * (kept & (tried != 0).any(2))[..., None], after

        offset, evidence = when(tried != 0, confirm, (tried, evidence))
        return offset, evidence

    def compare(self, evidence: Tensor, sound: Tensor, offset: Tensor) -> Comparison:
        """The outcome on the grid of ``sound``, from what :meth:`align` returned."""

        def resized(pairs: Tensor) -> Tensor:
            return upsample(pairs.flatten(1, 2), sound.shape[2:]).unflatten(1, pairs.shape[1:3])

        overall, regions = self._overall(evidence)[..., None, None], resized(regions_of(evidence))
        frame_limit, region_limit, _ = self.limits[..., None, None]
        clash = ((frame_limit - overall).maximum(region_limit - regions) / _RAMP).clamp(0, 1)
        # A damaged frame would contradict the others, so a sensor with an alarm has no vote.
        voters = sound.mean((2, 3), keepdim=True) > ALARM
        counted = voters[:, :, None] & voters[:, None] & (not self.training)
        agree = counted & (overall + regions > 0) & (clash == 0)
        outvoted, disputes = vote(clash * counted, agree.float(), self.devices)
        return Comparison(regions / self.usual[..., None, None], outvoted, disputes, offset)
