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

    def _before_epoch(self, runner: Runner, mode: str = "train") -> None:
        if mode != "train":
            half = getattr(runner, f"{mode}_loop").fp16
            dtype = torch.get_autocast_dtype(get_device()) if half else None
            self._undo = fold_batch_norm(runner.model, dtype)

    def _after_epoch(self, runner: Runner, mode: str = "train", **_: Any) -> None:
        if mode != "train":
            self._undo()
