"""The paper's second stage, and the guard that keeps held-out frames out of both."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmpretrain.registry import HOOKS

from ..checkpoints.migration import open_checkpoint
from ..engine.work_dir import last_checkpoint
from ..errors import InputError
from ..models.base import unwrap


def _videos(checkpoint: Mapping[str, Any]) -> set[str]:
    return set(checkpoint.get("meta", {}).get("dataset_meta", {}).get("videos", ()))


@HOOKS.register_module()
class StagedTrainingHook(Hook):
    """Starts each stream from its own training, and refuses weights that saw held-out videos.

    Args:
        streams: For a sensor's name, the work_dir or checkpoint of its single-stream config.
    """

    def __init__(self, streams: Mapping[str, str] | None = None) -> None:
        self.streams, self._loaded = streams or {}, set[str]()

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        self._loaded = _videos(checkpoint)

    def _refuse(self, leaked: set[str], origin: object) -> None:
        if leaked:
            raise InputError(
                f"{origin} was trained on {min(leaked)}, which this run holds out. "
                "Use weights from the same ECOLAF_TRIAL."
            )

    def before_train(self, runner: Runner) -> None:
        allowed = set(runner.train_dataloader.dataset.metainfo.get("videos", ()))
        self._refuse(self._loaded - allowed, "The checkpoint")
        picks_best = runner.cfg.default_hooks.checkpoint.get("save_best") and runner.val_loop
        if picks_best and getattr(runner.val_dataloader.dataset, "testing", False):
            raise InputError(
                "`save_best` would pick a checkpoint on held-out frames. "
                "Validate on split='train' with `folds`."
            )
        model = unwrap(runner.model)
        for name in model.modalities.select(self.streams) if not self._loaded else ():
            source = self.streams[name]
            path = source if Path(source).is_file() else last_checkpoint(source)
            if path is None:
                raise InputError(
                    f"{source} holds no trained '{name}' stream. Train {Path(source).name}.py "
                    "first, or let `ecolaf trials` run every stage."
                )
            checkpoint = open_checkpoint(path)
            self._refuse(_videos(checkpoint) - allowed, path)
            stream, stored = model.experts[name], checkpoint.get("state_dict", {})
            try:
                stream.load_state_dict(
                    {k: stored[f"experts.{name}.{k}"] for k in stream.state_dict()}
                )
            except (KeyError, RuntimeError):
                raise InputError(
                    f"{path} has no '{name}' stream of this architecture. Train it again."
                ) from None
            runner.logger.info(f"The '{name}' stream starts from {path}")

    def before_test(self, runner: Runner) -> None:
        dataset = runner.test_dataloader.dataset
        if getattr(dataset, "testing", False):
            self._refuse(self._loaded & set(dataset.metainfo["videos"]), "The checkpoint")
