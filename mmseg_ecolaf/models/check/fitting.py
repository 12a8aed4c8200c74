"""Teaching the gates and the agreement from healthy frames, without labels."""

from collections.abc import Sequence
from itertools import combinations
from math import prod, sqrt

import torch
from torch import Tensor, nn
from torch.nn.functional import affine_grid, avg_pool2d, cross_entropy, grid_sample, softplus

from ...failures import Corrupter
from ...results import ALARM
from ...sensors import Frames, Modality
from ..utils.descent import descend
from .agreement import Agreement
from .alignment import margin, peak
from .codes import (
    STRIDE,
    evidence,
    evidence_by_shift,
    evidence_maps,
    probe,
    regions_of,
    surfaces_of,
)
from .devices import find_devices
from .gates import EXACT, Gate, health_from

_BATCH = 8
# The most steps for each frame: of a gate, whose damage is new each time, and of the agreement.
_GATE_STEPS, _AGREEMENT_STEPS = 50, 10
# Gates learn from crops of at most this side.
_GATE_SIDE = 192
# Another day or another scene may have far less contrast than any training frame, with no fault.
# So half of the healthy examples have theirs changed, by a power of 2 from this range.
_CONTRAST_STOPS = -2.0, 0.5
# Each verdict of a gate is made as strict as it can be while it faults only this share of healthy
# frames. Its logits move by at most so much, or a few broken training frames would switch it off.
_FAULTED, _MOST_SHIFT = (0.002, 0.05), 3
# For the agreement, frames are shrunk to about this many pixels: enough to find a shift to 1%.
_PIXELS = 192 * 144
_FEWEST_FRAMES, _CROP, _NEAR = 20, (80, 112), 4
# Turns evidence into logits.
_SHARPNESS = 20
# A healthy pair's evidence lies within so many deviations of its mean.
_DEVIATIONS = 4.0
# Fewer frames than this understate that spread, so they get more deviations.
_ENOUGH_FRAMES = 50
# Whatever the healthy frames show, weaker evidence than this is no clash, and no shift.
_LEAST_EVIDENCE = 0.03, 0.1, 0.03


def shrink_for(size: Sequence[int]) -> int:
    """The factor by which the agreement shrinks frames of this size."""
    return max(1, round(sqrt(prod(size) / _PIXELS)))


def crop_for_gates(frame: Frames) -> dict[str, Tensor]:
    """A part of a batch of one, which does not keep the rest in memory."""
    return {name: x.clone() for name, x in frame.random_crop((_GATE_SIDE,) * 2).wanted.items()}


def _in_other_light(frames: Tensor, empty: Tensor) -> Tensor:
    """Each frame at a random contrast. Empty pixels stay empty."""
    gains = frames.new_empty(len(frames), 1, 1, 1).uniform_(*_CONTRAST_STOPS).exp2()
    varied = frames.mean((2, 3), keepdim=True).lerp(frames, gains)
    return frames.where((frames - empty).abs().amax(1, keepdim=True) < EXACT, varied)


def fit_gate(
    gate: Gate, sensor: Modality, crops: Sequence[Tensor], failures: Sequence[str], steps: int
) -> None:
    """Tell the sensor's ``crops (1, C, h, w)`` from damaged copies."""
    if not crops:
        return
    height, width = (min(crop.shape[axis] for crop in crops) for axis in (2, 3))
    crops = [crop[..., :height, :width] for crop in crops]
    corrupter = Corrupter(failures)

    def loss() -> Tensor:
        chosen = torch.cat(
            [crops[index] for index in torch.randint(len(crops), (_BATCH,)).tolist()]
        )
        healthy = torch.cat([chosen[::2], _in_other_light(chosen[1::2], gate.empty)])
        return gate.loss(corrupter(sensor, healthy))

    gate.mark_holes()
    descend(gate.parameters(), loss, min(steps, _GATE_STEPS * len(crops)), rate=2e-2)
    _set_strictness(gate, torch.cat([*map(gate, crops)]))


def _set_strictness(gate: Gate, logits: Tensor) -> None:
    """``logits`` are those of healthy frames. The verdict for alarms is never made stricter."""
    for verdict, least in enumerate((0, -_MOST_SHIFT)):
        for shift in torch.arange(least, _MOST_SHIFT + 0.1, 0.25).tolist():
            levels = health_from(logits[:, verdict] + shift).mean((1, 2))
            if (levels < ALARM).float().mean() <= _FAULTED[verdict]:
                break
        gate.get_parameter("verdict.1.bias")[verdict] += shift


def _crops(frames: Sequence[Tensor]) -> Tensor:
    """A random part of each frame, at 0.6 to 1.4 times its scale."""
    size, crops = [min(pair) for pair in zip(frames[0].shape[1:], _CROP, strict=True)], []
    for frame in frames:
        shares = torch.tensor(size[::-1]) / torch.tensor(frame.shape[:0:-1])
        shares = (shares * (0.6 + 0.8 * torch.rand(()))).clamp_max(1)
        matrix = torch.cat([shares.diag(), ((2 * torch.rand(2) - 1) * (1 - shares))[:, None]], 1)
        grid = affine_grid(matrix[None].to(frame.device), [1, 1, *size], align_corners=False)
        crops.append(grid_sample(frame[None], grid, padding_mode="border", align_corners=False))
    return torch.cat(crops)


def _pair_loss(first: Tensor, second: Tensor) -> Tensor:
    """The true frame, in place, must beat its shifts and the other frames; in every region too."""
    shifted = evidence_by_shift(first, second, _NEAR).flatten(1)
    others = probe(first).flatten(1) @ second.flatten(1).T / first[0, 0].numel()
    rivals = torch.cat([shifted, others - 2 * torch.eye(len(first), device=first.device)], dim=1)
    middle = torch.full((len(first),), shifted.shape[1] // 2, device=first.device)
    true, false = (
        _SHARPNESS * avg_pool2d(evidence(first, codes), min(8, *first.shape[2:]), 4)
        for codes in (second, second.roll(1, 0))
    )
    return cross_entropy(_SHARPNESS * rivals, middle) + (softplus(-true) + softplus(false)).mean()


def _by_sensor(agreement: Agreement, stacked: Tensor) -> Sequence[Tensor]:
    return stacked.split([coder.channels for coder in agreement.coders.values()], dim=1)


def _codes(agreement: Agreement, stacked: Tensor) -> list[Tensor]:
    pairs = zip(agreement.coders.values(), _by_sensor(agreement, stacked), strict=True)
    return [coder(frames) for coder, frames in pairs]


def _set_limits(agreement: Agreement, frames: Sequence[Tensor]) -> None:
    rows = []
    for frame in frames:
        codes = torch.stack(_codes(agreement, frame[None]), dim=1)
        maps, gain = evidence_maps(codes), peak(surfaces_of(codes))[1][0]
        regions = regions_of(maps)[0]
        moments = regions.mean((2, 3)), regions.square().mean((2, 3))
        rows.append(torch.stack([maps[0].mean((2, 3)), *moments, gain]))
    overall, level, power, gain = torch.stack(rows).unbind(1)
    # A pair with an absent or blank sensor has no evidence, and says nothing of the others' spread.
    counted = (power > 1e-8).float()

    def mean(values: Tensor) -> Tensor:
        return (values * counted).sum(0) / counted.sum(0).clamp_min(1)

    deviations = _DEVIATIONS * max(1, _ENOUGH_FRAMES / len(frames)) ** 0.25

    def lowest(values: Tensor, squares: Tensor) -> Tensor:
        return mean(values) - deviations * (mean(squares) - mean(values) ** 2).clamp_min(0).sqrt()

    agreement.limits[0] = lowest(overall, overall**2).clamp_max(-_LEAST_EVIDENCE[0])
    agreement.limits[1] = lowest(level, power).clamp_max(-_LEAST_EVIDENCE[1])
    agreement.limits[2] = (1.5 * gain.quantile(0.98, dim=0)).clamp_min(_LEAST_EVIDENCE[2])
    agreement.usual.copy_(mean(level).clamp_min(_LEAST_EVIDENCE[0]))


def fit_agreement(
    agreement: Agreement, frames: Sequence[Tensor], shrink: int, steps: int
) -> list[str]:
    """Learn from four fifths of the ``frames (C, h, w)``, and set the limits on the rest."""
    if len(frames) < _FEWEST_FRAMES:
        outcome = "compared as the checkpoint learnt" if agreement.shrink else "not compared"
        return [f"With under {_FEWEST_FRAMES} frames, the sensors are {outcome}."]
    start, stop = 2 * len(frames) // 5, 3 * len(frames) // 5
    taught, kernels = [*frames[:start], *frames[stop:]], list(agreement.coders.buffers())
    for kernel in kernels:
        kernel.copy_(nn.init.kaiming_normal_(torch.empty(kernel.shape)))

    def loss() -> Tensor:
        chosen = [taught[index] for index in torch.randperm(len(taught))[:_BATCH]]
        pairs = combinations(_codes(agreement, _crops(chosen)), 2)
        return torch.stack([_pair_loss(*pair) for pair in pairs]).sum()

    descend(kernels, loss, min(steps, _AGREEMENT_STEPS * len(frames)), rate=4e-3, decay=0.05)
    _set_limits(agreement, frames[start:stop])
    parts = [_by_sensor(agreement, frame[None]) for frame in frames]
    margins = torch.cat([torch.cat([*map(margin, sensors)], dim=1) for sensors in parts])
    agreement.margins.copy_(margins.quantile(0.98, dim=0))
    agreement.devices.copy_(
        find_devices([*zip(*parts[:: len(parts) // _FEWEST_FRAMES], strict=True)])
    )
    agreement.mark_fitted(shrink, prod(frames[0].shape[1:]) // STRIDE**2)
    rows = dict.fromkeys(map(tuple, agreement.devices.tolist()))
    groups = ([n for n, same in zip(agreement.names, row, strict=True) if same] for row in rows)
    shared = (" and ".join(names) for names in groups if len(names) > 1)
    return [f"{names} seem to come from one device, so they share one vote." for names in shared]
