"""Comparing the sensors with each other, to find one that is shifted or shows another scene."""

from collections.abc import Callable, Mapping
from itertools import combinations
from typing import Any, NamedTuple

import torch
from mmengine.model import BaseModule, ModuleDict
from torch import Tensor
from torch.nn.functional import avg_pool2d

from ...results import ALARM
from ...sensors import Modalities
from ..utils.branch import when
from ..utils.cache import Cache
from .alignment import anchors, in_view, moved_back, peak
from .blame import blame
from .codes import STRIDE, Coder, around, evidence, evidence_by_shift

# In cells: the largest shift that is looked for, and the side of a region.
REACH, REGION = 7, 15
# A shift of less than this many cells is within the error of its estimate.
_LEAST_SHIFT = 0.6
# A clash is certain once the evidence is this far below its limit.
_RAMP = 0.02
# A shift can leave a blank strip, so a frame is still moved back at this mean health.
_ALIGNABLE = 0.7


class Verdict(NamedTuple):
    """``blame (N, M, h, w)`` and ``disputed (N, 1, h, w)`` run from 0 to 1.

    ``offset (N, M, 2)`` is the shift that was undone, in pixels.
    """

    blame: Tensor
    disputed: Tensor
    offset: Tensor


def pairwise(codes: list[Tensor], measure: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """``(N, M, M, ...)``, with each pair above the diagonal and zeros elsewhere."""
    pairs = {(i, j): measure(codes[i], codes[j]) for i, j in combinations(range(len(codes)), 2)}
    zeros, sensors = torch.zeros_like(pairs[0, 1]), range(len(codes))
    entries = [pairs.get((i, j), zeros) for i in sensors for j in sensors]
    return torch.stack(entries, dim=1).unflatten(1, (len(codes), len(codes)))


def evidence_maps(codes: list[Tensor]) -> Tensor:
    """``(N, M, M, h, w)``: each pair's evidence in each cell."""
    upper = pairwise(codes, lambda first, second: evidence(first, second)[:, 0])
    return upper + upper.transpose(1, 2)


def surfaces_of(codes: list[Tensor], reach: int = REACH) -> Tensor:
    """``(N, M, M, S, S)``: the evidence for each shift of the second sensor against the first."""
    upper = pairwise(codes, lambda first, second: evidence_by_shift(first, second, reach))
    return upper + upper.transpose(1, 2).flip(3, 4)


def regions_of(maps: Tensor) -> Tensor:
    return around(maps.flatten(1, 2), REGION).unflatten(1, maps.shape[1:3])


def _read_shrink(agreement: "Agreement", _: Any) -> None:
    agreement.shrink = round(float(agreement.fitted[0]))


class Agreement(BaseModule):
    """It does nothing until ``AgreementHook`` has fitted it.

    Attributes:
        fitted: The factor by which frames are shrunk, and the cells that one then had in training.
        limits: ``(3, M, M)``. Healthy pairs stay above the first two, in the frame and in a region;
            and gain less than the third from a shift.
        scores: How good each sensor is alone. Without them, the earlier one is taken for better.
    """

    fitted: Tensor
    limits: Tensor
    scores: Tensor

    def __init__(self, modalities: Modalities) -> None:
        super().__init__()
        self.names, self.shrink = modalities.names, 0
        self.coders = ModuleDict({s.name: Coder(s.channels) for s in modalities})
        self.register_buffer("fitted", torch.zeros(2))
        self.register_buffer("limits", torch.zeros(3, len(modalities), len(modalities)))
        self.register_buffer("scores", torch.zeros(len(modalities)))
        self.register_load_state_dict_post_hook(_read_shrink)

    def mark_fitted(self, shrink: int, cells: int) -> None:
        self.shrink = shrink
        self.fitted.copy_(torch.tensor([shrink, cells]))

    def encode(self, pixels: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Each sensor's codes."""
        return {n: self.coders[n](avg_pool2d(x.float(), self.shrink)) for n, x in pixels.items()}

    def _overall(self, maps: Tensor) -> Tensor:
        """The frame's evidence. A frame that is smaller than those of training has less."""
        share = maps.shape[3] * maps.shape[4] / self.fitted[1]
        return maps.mean((3, 4)) * share.clamp_max(1).sqrt()

    def _in_pixels(self, cells: Tensor) -> Tensor:
        return (cells * STRIDE * self.shrink).round()

    def _shifts(self, codes: list[Tensor], heard: Tensor, limits: Tensor) -> tuple[Tensor, Tensor]:
        """The shifts ``(N, M, 2)`` worth trying, and each pair's weight in judging the second."""
        surfaces = surfaces_of(codes)
        fixed = anchors(surfaces, heard)
        weights = fixed[:, :, None] * (1 - fixed[:, None]) / fixed.sum(1)[:, None, None]
        cells, gain = peak((surfaces * weights[..., None, None]).sum(1))
        clear = (gain > (limits[2] * weights).sum(1)) & (cells.abs().amax(2) > _LEAST_SHIFT)
        return self._in_pixels(cells) * clear[..., None], weights

    def _seen(self, offset: Tensor, like: Tensor) -> Tensor:
        cells = offset / (STRIDE * self.shrink)
        return torch.cat([in_view(own, like) for own in cells.unbind(1)], dim=1)

    def _realigned(
        self, pixels: Mapping[str, Tensor], heard: Tensor, limits: Tensor, cache: Cache
    ) -> tuple[Tensor, Tensor]:
        """Each sensor's offset, and the evidence maps once it is undone."""

        def codes_of(frames: Mapping[str, Tensor], masks: Tensor) -> list[Tensor]:
            found = cache.by_sensor(self.encode, frames).values()
            return [own * mask for own, mask in zip(found, masks.split(1, dim=1), strict=True)]

        speaking = heard[..., None, None]
        codes = codes_of(pixels, speaking)
        maps, (tried, weights) = evidence_maps(codes), self._shifts(codes, heard, limits)

        def confirm() -> tuple[Tensor, Tensor]:
            # Another scene has a best shift too, but does not agree any the more for it.
            pairs = zip(pixels.items(), tried.unbind(1), strict=True)
            undone = {name: moved_back(frames, own) for (name, frames), own in pairs}
            moved = codes_of(undone, speaking * self._seen(tried, codes[0]))
            kept = ((self._overall(evidence_maps(moved)) - limits[0]) * weights).sum(1) > 0
            choices = zip(kept[..., None, None].split(1, dim=1), moved, codes, strict=True)
            maps = evidence_maps([torch.where(*own) for own in choices])
            # A small shift is measured more exactly than a large one, so measure what is left.
            rest = peak((surfaces_of(moved, 1) * weights[..., None, None]).sum(1))[0]
            return (tried + self._in_pixels(rest)) * (kept & (tried != 0).any(2))[..., None], maps

        offset, maps = when(tried != 0, confirm, (tried, maps))
        return offset, maps

    def forward(
        self, pixels: Mapping[str, Tensor], health: Tensor, cache: Cache
    ) -> tuple[dict[str, Tensor], Verdict]:
        """The frames of two sensors or more, moved into line; and the verdict on them.

        Args:
            health: ``(N, len(pixels))``: each frame's mean, and 0 for one that is absent.
        """
        own = [self.names.index(name) for name in pixels]
        limits, scores = self.limits[:, own][:, :, own], self.scores[own]
        with torch.autocast(health.device.type, enabled=False):
            offset, maps = self._realigned(pixels, (health > _ALIGNABLE).float(), limits, cache)
            # A damaged frame would contradict the others, and might get them blamed.
            intact = (health > ALARM)[..., None, None]
            maps = maps * (intact[:, :, None] & intact[:, None])
            overall, regions = self._overall(maps)[..., None, None], regions_of(maps)
        frame_limit, region_limit, _ = limits[..., None, None]
        merit = 1 + scores - 1e-4 * torch.arange(len(own), device=scores.device)
        whole, in_doubt = blame(_clash(overall, frame_limit), (overall > 0).float(), merit)
        # Regions are judged among the sensors that are left.
        left = (1 - whole[:, :, None]) * (1 - whole[:, None])
        clash = left * _clash(regions, region_limit)
        friends = ((overall + regions > 0) & (left > 0.5) & (clash == 0)).float()
        blamed, disputed = blame(clash, friends, merit)
        verdict = Verdict(blamed.maximum(whole), disputed.maximum(in_doubt), offset)
        return _undo(pixels, offset), verdict


def _clash(evidence: Tensor, limit: Tensor) -> Tensor:
    return ((limit - evidence) / _RAMP).clamp(0, 1)


def _undo(pixels: Mapping[str, Tensor], offset: Tensor) -> dict[str, Tensor]:
    def undone(frames: Tensor, own: Tensor) -> Tensor:
        return when(own != 0, lambda: [moved_back(frames, own)], [frames])[0]

    return {n: undone(x, own) for (n, x), own in zip(pixels.items(), offset.unbind(1), strict=True)}
