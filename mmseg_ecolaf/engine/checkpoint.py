"""Checkpoints that describe their model and survive a kill."""

from pathlib import Path
from typing import Any

from mmengine.fileio import LocalBackend, register_backend
from mmengine.hooks import CheckpointHook
from mmengine.runner import Runner

from mmseg.registry import HOOKS

from ..compat import use_safe_checkpoint_loading
from ..errors import InputError
from ..files import atomic_path
from . import description

use_safe_checkpoint_loading()


@register_backend("atomic")
class _AtomicBackend(LocalBackend):
    def put(self, obj: bytes, filepath: str | Path) -> None:
        with atomic_path(filepath) as scratch:
            scratch.write_bytes(obj)


@HOOKS.register_module()
class SensorCheckpointHook(CheckpointHook):
    """``CheckpointHook`` that writes atomically and stores a description of the model."""

    _default_greater_keys = [*CheckpointHook._default_greater_keys, "/mean"]

    def __init__(self, **kwargs: Any) -> None:
        if "://" not in str(kwargs.get("out_dir")):
            kwargs.setdefault("backend_args", {"backend": "atomic"})
        super().__init__(**kwargs)
        if self.max_keep_ckpts == 1:
            raise InputError(
                "max_keep_ckpts=1 deletes the only checkpoint before the next is written. Keep 2."
            )

    def before_run(self, runner: Runner) -> None:
        # mmengine empties this pointer before it rewrites it; a kill may fall in between.
        pointer = Path(runner.work_dir, "last_checkpoint")
        saved = list(pointer.parent.glob(self.filename_tmpl.format("*")))
        if saved and pointer.is_file() and not Path(pointer.read_text().strip()).is_file():
            with atomic_path(pointer) as scratch:
                scratch.write_text(str(max(saved, key=lambda path: path.stat().st_mtime)))

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        meta = checkpoint["meta"]
        meta[description.KEY] = description.describe(runner.cfg, meta["dataset_meta"])
