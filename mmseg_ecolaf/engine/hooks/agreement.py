"""Learning how the sensors' frames match, without labels, before the training starts."""

from collections.abc import Iterator, Sequence
from itertools import combinations
from math import ceil, prod, sqrt
from typing import Any

import torch
from mmengine.dataset import Compose
from mmengine.dist import broadcast
from mmengine.hooks import Hook
from mmengine.runner import Runner
from torch import Tensor, nn
from torch.nn.functional import affine_grid, avg_pool2d, cross_entropy, grid_sample, softplus

from mmseg.registry import HOOKS

from ...compat.runner import is_resuming
from ...compat.terminal import tell
from ...datasets.base import members
from ...datasets.folds import keep_folds
from ...models.base import unwrap
from ...models.robust.agreement import Agreement, evidence_maps, regions_of, surfaces_of
from ...models.robust.alignment import peak
from ...models.robust.codes import STRIDE, evidence, evidence_by_shift, probe
from ...pipelines import inference_pipeline
from ...sensors import Frames

# Frames are shrunk to about this many pixels, which is enough to find a shift to 1%.
_PIXELS = 192 * 144
_FEWEST_FRAMES, _BATCH, _CROP, _NEAR = 20, 8, (80, 112), 4
# Turns evidence into logits.
_SHARPNESS = 20
# A healthy pair's evidence lies within so many deviations of its mean: in the frame, in a region.
_DEVIATIONS = 4.0, 4.0
# Whatever the healthy frames show, weaker evidence than this is no clash, and no shift.
_LEAST_EVIDENCE = 0.03, 0.1, 0.03


def agreement_of(runner: Runner) -> Agreement | None:
    model = unwrap(runner.model)
    return getattr(getattr(model, "check", None), "agreement", None) if model.ANY_SIZE else None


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
        _SHARPNESS * avg_pool2d(evidence(first, own), min(8, *first.shape[2:]), 4)
        for own in (second, second.roll(1, 0))
    )
    return cross_entropy(_SHARPNESS * rivals, middle) + (softplus(-true) + softplus(false)).mean()


def _codes(agreement: Agreement, stacked: Tensor) -> list[Tensor]:
    coders = list(agreement.coders.values())
    parts = stacked.split([coder.kernel_0.shape[1] // 2 for coder in coders], dim=1)
    return [coder(part) for coder, part in zip(coders, parts, strict=True)]


def _learn(agreement: Agreement, frames: Sequence[Tensor], steps: int) -> None:
    kernels = list(agreement.coders.buffers())
    for kernel in kernels:
        kernel.copy_(nn.init.kaiming_normal_(torch.empty(kernel.shape))).requires_grad_(True)
    optimizer = torch.optim.AdamW(kernels, weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 4e-3, steps, pct_start=0.1)
    for _ in range(steps):
        chosen = [frames[index] for index in torch.randperm(len(frames))[:_BATCH]]
        pairs = combinations(_codes(agreement, _crops(chosen)), 2)
        torch.stack([_pair_loss(*pair) for pair in pairs]).sum().backward()
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    for kernel in kernels:
        kernel.requires_grad_(False)


@torch.no_grad()
def _set_limits(agreement: Agreement, frames: Sequence[Tensor]) -> None:
    rows = []
    for frame in frames:
        codes = _codes(agreement, frame[None])
        maps = evidence_maps(codes)
        regions, gain = regions_of(maps)[0], peak(surfaces_of(codes))[1][0]
        moments = regions.mean((2, 3)), regions.square().mean((2, 3))
        rows.append(torch.stack([maps[0].mean((2, 3)), *moments, gain]))
    overall, level, power, gain = torch.stack(rows).unbind(1)
    # A pair with an absent or blank sensor has no evidence, and says nothing of the others' spread.
    counted = (power > 1e-8).float()

    def mean(values: Tensor) -> Tensor:
        return (values * counted).sum(0) / counted.sum(0).clamp_min(1)

    def lowest(values: Tensor, squares: Tensor, deviations: float) -> Tensor:
        return mean(values) - deviations * (mean(squares) - mean(values) ** 2).clamp_min(0).sqrt()

    limits = agreement.limits
    limits[0] = lowest(overall, overall**2, _DEVIATIONS[0]).clamp_max(-_LEAST_EVIDENCE[0])
    limits[1] = lowest(level, power, _DEVIATIONS[1]).clamp_max(-_LEAST_EVIDENCE[1])
    limits[2] = (1.5 * gain.quantile(0.98, dim=0)).clamp_min(_LEAST_EVIDENCE[2])


def fit_agreement(agreement: Agreement, frames: Iterator[Tensor], steps: int) -> None:
    """Learn from four fifths of the stacked ``frames (C, H, W)``, and set limits on the rest."""
    first = next(frames)
    shrink = max(1, round(sqrt(prod(first.shape[1:]) / _PIXELS)))
    small = [avg_pool2d(first, shrink), *(avg_pool2d(frame, shrink) for frame in frames)]
    held = set(map(int, keep_folds([*map(str, range(len(small)))], {"count": 5, "keep": [2]})))
    _learn(agreement, [x for index, x in enumerate(small) if index not in held], steps)
    _set_limits(agreement, [small[index] for index in sorted(held)])
    agreement.mark_fitted(shrink, prod(small[0].shape[1:]) // STRIDE**2)


def _as_tested(runner: Runner, chosen: Sequence[tuple[Any, int]]) -> Iterator[Tensor]:
    """Training frames as a test would show them to the model: whole, or a window."""
    model, pipeline = unwrap(runner.model), Compose(inference_pipeline(runner.cfg))
    for dataset, index in chosen:
        packed = pipeline(dataset.get_data_info(index))
        data = model.data_preprocessor({key: [value] for key, value in packed.items()}, False)
        frame = Frames.split(data["inputs"], data["data_samples"], model.modalities).stacked()[0]
        for axis, side in enumerate(model.window or (), start=1):
            side = min(side, frame.shape[axis])
            frame = frame.narrow(axis, int(torch.randint(frame.shape[axis] - side + 1, ())), side)
        yield frame


@HOOKS.register_module()
class AgreementHook(Hook):
    """Fits the check's agreement between sensors on the training split.

    Training adds it by itself; list it in ``custom_hooks`` only to change its arguments.

    Args:
        frames: The most frames that it uses, spread over the split.
        steps: The most Adam steps. It takes ten for each frame.
    """

    priority = 90  # after every check that could refuse the run

    def __init__(self, frames: int = 500, steps: int = 800) -> None:
        self.frames, self.steps = frames, steps

    def before_train(self, runner: Runner) -> None:
        agreement = agreement_of(runner)
        if agreement is None or (agreement.shrink and is_resuming(runner)):
            return
        distinct = {  # a split may repeat frames
            dataset.get_data_info(index)["img_path"]: (dataset, index)
            for dataset in members(runner.train_dataloader.dataset)
            for index in range(len(dataset))
        }
        every = list(distinct.values())
        chosen = every[:: ceil(len(every) / self.frames)]
        if len(chosen) < _FEWEST_FRAMES:
            outcome = "compared as the checkpoint learnt" if agreement.shrink else "not compared"
            tell(runner, f"With under {_FEWEST_FRAMES} frames, the sensors are {outcome}.")
            return
        tell(runner, f"Learning how the sensors agree, from {len(chosen)} frames.")
        # The experts train as they would without it.
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(runner.seed)
            fit_agreement(agreement, _as_tested(runner, chosen), min(self.steps, 10 * len(chosen)))
        for buffer in agreement.buffers():
            broadcast(buffer)
