"""Folded batch norm for the length of a validation or test loop."""

from typing import Any

import torch
from mmengine.device import get_device
from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmseg.registry import HOOKS

from ...models.utils.folding import fold_batch_norm


@HOOKS.register_module()
class FoldBatchNormHook(Hook):
    """Folds before the loop and unfolds after it."""

    priority = "LOWEST"  # after `EMAHook` has swapped its weights in

    def _fold(self, runner: Runner, half: bool) -> None:
        dtype = torch.get_autocast_dtype(get_device()) if half else None
        self._undo = fold_batch_norm(runner.model, dtype)

    def before_val_epoch(self, runner: Runner) -> None:
        self._fold(runner, runner.val_loop.fp16)

    def before_test_epoch(self, runner: Runner) -> None:
        self._fold(runner, runner.test_loop.fp16)

    def after_val_epoch(self, runner: Runner, metrics: Any = None) -> None:
        self._undo()

    after_test_epoch = after_val_epoch
