"""Fitting the calibrator on frames that the experts have not trained on."""

from collections.abc import Iterator
from dataclasses import replace
from math import ceil
from random import Random
from typing import Any

import numpy as np
import torch
from mmengine.dist import all_reduce, broadcast
from mmengine.hooks import CheckpointHook, Hook
from mmengine.runner import EpochBasedTrainLoop, Runner
from torch import Tensor
from torch.nn.functional import interpolate

from mmseg.registry import HOOKS

from ...errors import InputError
from ...models.base import unwrap
from ...models.robust.calibrator import Calibrator
from ...models.robust.gates import GateCheck
from ...models.staged import StagedModel
from ...models.utils.cache import Cache
from ...sensors.frames import Frames, unpadded
from ...sensors.modality import IGNORE
from .agreement import agreement_of

_PATCH = 64  # of the masses' pixels; bounds the memory at any image size
_BATCH = 8
# A checkpoint between two validations gets this share of the frames and steps.
_INTERIM = 1 / 8


def _labels_like(sample: Any, shape: torch.Size) -> Tensor:
    """A sample's labels on the grid of the padded input."""
    label = sample.gt_sem_seg.data.float()
    canvas = label.new_full((1, *shape), IGNORE)
    own = canvas[unpadded(sample.metainfo, shape)]
    own[:] = interpolate(label[None], own.shape[1:], mode="nearest-exact")[0]
    return canvas


def _span(length: int, size: int, random: Random) -> tuple[int, int]:
    start = random.randint(0, max(length - size, 0))
    return start, min(start + size, length)


def calibrator_of(runner: Runner) -> Calibrator | None:
    read_out = getattr(unwrap(runner.model), "read_out", None)
    return read_out if isinstance(read_out, Calibrator) else None


def _saves_now(hook: CheckpointHook, runner: Runner) -> bool:
    every = hook.every_n_epochs if hook.by_epoch else hook.every_n_train_iters
    return every(runner, hook.interval, hook.save_begin)


def _examples(model: StagedModel, batch: dict[str, Any], random: Random) -> Iterator[list[Tensor]]:
    """Patches of mass, conflict, trust and label.

    They come with all sensors, with each alone, without each, and from corrupted frames.
    """
    data = model.data_preprocessor(batch, False)
    inputs, samples, sensors = data["inputs"], data["data_samples"], len(model.modalities)
    size = inputs.shape[2:]
    crop = model.window or size
    rows, columns = (_span(n, side, random) for n, side in zip(size, crop, strict=True))
    frames = Frames.split(inputs, samples, model.modalities).crop((rows, columns))
    labels = torch.stack([_labels_like(sample, size) for sample in samples])
    labels = labels[..., slice(*rows), slice(*columns)]
    # Every frame is seen in each of these subsets. If only some were, the calibrator would put the
    # errors of a hard frame down to the subset that it happened to get.
    alone = torch.eye(sensors, device=inputs.device)
    subsets = [1, *(alone if sensors > 1 else ()), *(1 - alone if sensors > 2 else ())]
    if sensors > 3:
        subsets.append(inputs.new_tensor(random.sample(range(sensors), sensors)) < sensors // 2)
    cases = [(frames, subsets)]
    if isinstance(model.check, GateCheck) and model.check.repairers:
        cases.append((model.check.corrupt.all_sensors(frames, model.modalities), [1]))
    for given, survivors in cases:
        checked, trust = model.check(given, Cache())
        logits = model.experts(checked.wanted)
        for kept in survivors:
            fewer = replace(trust, weights=trust.weights * kept)
            fused = model.fusion(logits, fewer, model.experts.align_corners)
            label = interpolate(labels, fused.mass.shape[2:], mode="nearest-exact")
            patch = (..., *(slice(*_span(n, _PATCH, random)) for n in label.shape[2:]))
            for example in zip(fused.mass, fused.conflict, fused.trust, label, strict=True):
                yield [tensor[patch].clone() for tensor in example]


def _scores_alone(mass: Tensor, trust: Tensor, label: Tensor) -> Tensor:
    """Each sensor's mean IoU, from the examples in which no other sensor is trusted."""
    trusted, scores = trust.amax((2, 3)) > 0, []
    for own in trusted.T:
        alone = own & (trusted.sum(1) == 1)
        predicted, true = mass[alone, :-1].max(1).indices, label[alone, 0].long()
        predicted, true = predicted[true != IGNORE], true[true != IGNORE]
        hits, guessed, labelled = (
            torch.bincount(x, minlength=mass.shape[1] - 1)
            for x in (true[predicted == true], predicted, true)
        )
        scores.append((hits / (guessed + labelled - hits))[labelled > 0].mean().nan_to_num())
    return torch.stack(scores)


def fit_calibrator(
    calibrator: Calibrator, columns: list[Tensor], random: Random, steps: int
) -> None:
    """``columns`` holds the examples' masses, conflicts, trusts and labels."""
    calibrator.reset()
    parameters = list(calibrator.parameters())
    for parameter in parameters:
        broadcast(parameter.data)
    calibrator.requires_grad_(True)
    optimizer = torch.optim.Adam(parameters, lr=0.02)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for _ in range(steps):
        chosen = random.choices(range(len(columns[0])), k=_BATCH)
        mass, conflict, trust, label = (column[chosen] for column in columns)
        calibrator.loss(mass, conflict, trust, label[:, 0].long(), IGNORE).backward()
        for parameter in parameters:
            all_reduce(parameter.grad, "mean")
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    calibrator.requires_grad_(False)


@HOOKS.register_module()
class CalibrationHook(Hook):
    """Fits ``ECoLaF(calibrate=True)``'s calibrator on the validation split.

    It runs before each validation and each checkpoint, and also notes which sensor is best alone.
    Training adds it by itself; list it in ``custom_hooks`` only to change its arguments.

    Args:
        frames: The most frames that a rank uses, spread over the split.
        steps: Adam steps.
    """

    priority = "BELOW_NORMAL"

    def __init__(self, frames: int = 128, steps: int = 400) -> None:
        self.frames, self.steps = frames, steps

    def before_train(self, runner: Runner) -> None:
        if calibrator_of(runner) is not None and not runner.val_loop:
            raise InputError("The calibrator needs a val_dataloader. Or set model.calibrate=False.")

    def after_train_epoch(self, runner: Runner) -> None:
        self._calibrate_if_due(runner, True, runner.epoch + 1, runner.max_epochs)

    def after_train_iter(self, runner: Runner, *args: Any, **kwargs: Any) -> None:
        self._calibrate_if_due(runner, False, runner.iter + 1, runner.max_iters)

    def _calibrate_if_due(self, runner: Runner, by_epoch: bool, done: int, total: int) -> None:
        if calibrator_of(runner) is None:
            return
        savers = [
            h for h in runner.hooks if isinstance(h, CheckpointHook) and h.by_epoch == by_epoch
        ]
        validates = isinstance(runner.train_loop, EpochBasedTrainLoop) == by_epoch
        last = done == total and (validates or savers)
        if last or (validates and done % runner.val_interval == 0):
            share = 1.0
        elif any(_saves_now(hook, runner) for hook in savers):
            share = _INTERIM
        else:
            return
        # How often checkpoints are saved must not change the training's random draws.
        state = np.random.get_state()
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(runner.seed)
            self._calibrate(runner, ceil(self.frames * share), ceil(self.steps * share))
        np.random.set_state(state)

    def _calibrate(self, runner: Runner, frames: int, steps: int) -> None:
        model, loader, random = unwrap(runner.model), runner.val_dataloader, Random(runner.seed)
        indices = list(loader.sampler)
        indices = indices[:: ceil(len(indices) / frames)]
        model.eval()
        with torch.no_grad():
            batches = (loader.collate_fn([loader.dataset[index]]) for index in indices)
            examples = [e for batch in batches for e in _examples(model, batch, random)]
        model.train()
        height, width = (min(example[0].shape[axis] for example in examples) for axis in (1, 2))
        columns = [
            torch.stack([t[:, :height, :width] for t in c]) for c in zip(*examples, strict=True)
        ]
        if (agreement := agreement_of(runner)) is not None:
            all_reduce(agreement.scores.copy_(_scores_alone(columns[0], *columns[2:])), "mean")
        fit_calibrator(model.read_out, columns, random, steps)
        runner.logger.info(f"Calibrated on {len(examples)} patches of the validation split.")
