"""Fitting the calibrator on frames that the experts have not trained on."""

from collections.abc import Iterator
from math import ceil
from random import Random
from typing import Any

import numpy as np
import torch
from mmengine.hooks import CheckpointHook, Hook
from mmengine.runner import EpochBasedTrainLoop, Runner
from torch import Tensor
from torch.nn.functional import interpolate

from mmseg.registry import HOOKS

from ...errors import InputError
from ...models.base import Request, unwrap
from ...models.read_out.calibrator import Calibrator
from ...models.staged import StagedModel
from ...models.utils.cache import AnswerCache
from ...sensors.frames import Frames, unpadded
from ...sensors.modality import IGNORE

_PATCH = 64  # of the masses' pixels; bounds the memory at any image size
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


def _cases(model: StagedModel, frames: Frames, samples: Any, random: Random) -> Iterator[Frames]:
    """With all sensors, with each alone and without each; then with each damaged, and with all.

    Every frame is seen in each case. If only some were, the calibrator would put the errors of a
    hard frame down to the case that it happened to get.
    """
    names = model.modalities.names
    absent = [(), *(set(names) - {name} for name in names), *({name} for name in names)]
    absent += [random.sample(names, len(names) // 2)] if len(names) > 3 else []
    for lost in dict.fromkeys(map(frozenset, absent)):
        if len(lost) < len(names):
            yield frames.without(lost)
    for damaged in model.check.damaged_copies(frames, samples):
        yield from (frames.with_pixels({name: damaged.pixels[name]}) for name in names)
        yield from [damaged] * (len(names) > 1)


def _examples(model: StagedModel, batch: dict[str, Any], random: Random) -> Iterator[list[Tensor]]:
    """Patches of the fused mass, the calibrator's clues and the labels."""
    data = model.data_preprocessor(batch, False)
    inputs, samples = data["inputs"], data["data_samples"]
    size, request = inputs.shape[2:], Request(cache=AnswerCache())
    crop = model.window or size
    rows, columns = (_span(n, side, random) for n, side in zip(size, crop, strict=True))
    frames = Frames.split(inputs, samples, model.modalities).crop((rows, columns))
    labels = torch.stack([_labels_like(sample, size) for sample in samples])
    labels = labels[..., slice(*rows), slice(*columns)]
    for case in _cases(model, frames, samples, random):
        fused = model.fused(case, request)
        label = interpolate(labels, fused.mass.shape[2:], mode="nearest-exact")
        patch = (..., *(slice(*_span(n, _PATCH, random)) for n in label.shape[2:]))
        for example in zip(fused.mass, Calibrator.clues(fused), label, strict=True):
            yield [tensor[patch].clone() for tensor in example]


@HOOKS.register_module()
class CalibrationHook(Hook):
    """Fits ``ECoLaF(calibrate=True)``'s calibrator on the validation split.

    It runs before each validation and each checkpoint.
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
        model.read_out.fit(columns, steps)
        runner.logger.info(f"Calibrated on {len(examples)} patches of the validation split.")
