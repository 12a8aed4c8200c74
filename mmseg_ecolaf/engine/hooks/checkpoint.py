"""Checkpoints that describe their model, and that no kill, copy or second run can cost."""

import shutil
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout
from mmengine.dist import barrier, broadcast_object_list, is_main_process
from mmengine.fileio import LocalBackend, register_backend
from mmengine.hooks import CheckpointHook
from mmengine.runner import Runner

from mmseg.registry import HOOKS

from ...checkpoints import description
from ...checkpoints.migration import migrate
from ...compat.checkpoints import read_checkpoint, use_safe_checkpoint_loading
from ...compat.runner import GREATER_KEYS, is_resuming, is_training, loaded_from, start_from
from ...compat.terminal import tell
from ...datasets.base import entries, members
from ...datasets.fingerprints import fingerprints
from ...datasets.survey import measure_units
from ...errors import InputError
from ...files import atomic_path
from ...models.base import unwrap
from ...sensors.units import parse_units
from ..work_dir import FINAL, POINTER, STARTED, last_checkpoint, set_aside

use_safe_checkpoint_loading(migrate)


@register_backend("atomic")
class _AtomicBackend(LocalBackend):
    def put(self, obj: bytes, filepath: str | Path) -> None:
        with atomic_path(filepath) as scratch:
            scratch.write_bytes(obj)


class _PatientBackend(LocalBackend):
    """The host removes a checkpoint before it writes the next. This one waits until afterwards."""

    def __init__(self) -> None:
        self.doomed: list[tuple[Path, int]] = []

    def remove(self, filepath: str | Path) -> None:
        self.doomed.append((Path(filepath), Path(filepath).stat().st_ino))

    def finish(self) -> None:
        while self.doomed:
            path, inode = self.doomed.pop()
            if path.is_file() and path.stat().st_ino == inode:  # or the next one took its name
                path.unlink()


@HOOKS.register_module()
class SensorCheckpointHook(CheckpointHook):
    """``CheckpointHook`` that writes atomically and stores a description of the model.

    It takes the stock hook's arguments. An earlier run's files move to ``earlier_runs/``. At the
    end it writes ``model.pth``: the best checkpoint if one is picked, else the last, with only
    what testing and prediction need.

    Args:
        minutes: Also save once so much time has passed since the last checkpoint, at the end of an
            epoch. With ``interval=-1``, that is the only reason to save before the end.
    """

    def __init__(self, minutes: float | None = None, **kwargs: Any) -> None:
        self.minutes, self.saved_at, self.overdue = minutes, time.monotonic(), (-1, False)
        self.local = "://" not in str(kwargs.get("out_dir"))
        if self.local:
            kwargs.setdefault("backend_args", {"backend": "atomic"})
        kwargs.setdefault("greater_keys", [*GREATER_KEYS, "/mean"])
        super().__init__(**kwargs)
        self.removals = _PatientBackend()
        self.loaded: dict[str, Any] = {}

    def _is_overdue(self, runner: Runner) -> bool:
        """Every rank, and every hook that asks in one step, gets the same answer."""
        if self.minutes is not None and self.overdue[0] != runner.iter:
            answer = [time.monotonic() - self.saved_at >= 60 * self.minutes]
            broadcast_object_list(answer)
            self.overdue = runner.iter, answer[0]
        return self.overdue[1]

    def every_n_epochs(self, runner: Runner, n: int, start: int = 0) -> bool:
        return self._is_overdue(runner) or super().every_n_epochs(runner, n, start)

    def every_n_train_iters(self, runner: Runner, n: int, start: int = 0) -> bool:
        return self._is_overdue(runner) or super().every_n_train_iters(runner, n, start)

    def _own_checkpoints(self, folder: Path) -> list[Path]:
        return [*folder.glob(self.filename_tmpl.format("*")), *folder.glob("best_*.pth")]

    def before_run(self, runner: Runner) -> None:
        if not is_training(runner):
            return
        if is_main_process():
            self._lock(Path(runner.work_dir))
            self._repair_pointer(Path(runner.work_dir))
        barrier()
        if is_resuming(runner) and (source := loaded_from(runner)):
            self._resume_own_run(runner, Path(source))

    def _resume_own_run(self, runner: Runner, source: Path) -> None:
        """The host would resume ``load_from``, even if that is only what this run started from."""
        work_dir = Path(runner.work_dir)
        if source.resolve() in {path.resolve() for path in self._own_checkpoints(work_dir)}:
            return
        if last_checkpoint(work_dir):
            start_from(runner, None, resume=True)
        elif (work_dir / STARTED).exists() or (
            source.is_file() and "message_hub" not in read_checkpoint(source)
        ):
            start_from(runner, loaded_from(runner), resume=False)

    def _lock(self, work_dir: Path) -> None:
        self.lock = FileLock(work_dir / ".training.lock", timeout=0, is_singleton=True)
        try:
            with suppress(NotImplementedError):  # some cluster file systems have no locks
                self.lock.acquire()
        except Timeout:
            raise InputError(
                f"Another run is training in {work_dir}. Give this one its own --work-dir."
            ) from None

    def _repair_pointer(self, work_dir: Path) -> None:
        """A copied folder's points at the original, and a kill can leave it empty or absent."""
        saved = list(work_dir.glob(self.filename_tmpl.format("*")))
        newest = max(saved, key=lambda path: path.stat().st_mtime, default=None)
        if last := last_checkpoint(work_dir) or newest:
            with atomic_path(work_dir / POINTER) as scratch:
                scratch.write_text(str(last.absolute()))

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        if is_training(runner) and is_resuming(runner) and "message_hub" not in checkpoint:
            raise InputError(
                f"{loaded_from(runner)} holds only weights, so it cannot be resumed. Resume an "
                "epoch's checkpoint, or start from these weights with `load_from`."
            )
        self.loaded = description.description_of(checkpoint)
        checkpoint.get("meta", {}).get("dataset_meta", {}).pop("sensors", None)

    def before_train(self, runner: Runner) -> None:
        model, dataset = unwrap(runner.model), runner.train_dataloader.dataset
        unchanged = model.modalities.names if is_resuming(runner) else model.frozen
        self.units = {
            n: u for n, u in parse_units(self.loaded.get("units")).items() if n in unchanged
        }
        if len(self.units) < len(model.modalities):
            self.units = measure_units(dataset, model.modalities) | self.units
        validated = members(runner.val_dataloader.dataset) if runner.val_loop else []
        for member in (*members(dataset), *validated):
            member.units = self.units
        self.trained_on = set(self.loaded.get("trained_on", ())).union(
            *map(fingerprints, entries(dataset))
        )
        self.labels = getattr(getattr(members(dataset)[0], "read_label", None), "record", None)
        if self.local:
            self._claim_folder(runner)
        super().before_train(runner)
        if self.local:
            self.file_backend = self.removals

    def _claim_folder(self, runner: Runner) -> None:
        work_dir, source = Path(runner.work_dir), loaded_from(runner)
        elsewhere = self.out_dir not in (None, runner.work_dir)
        folder = Path(self.out_dir, work_dir.name) if elsewhere else work_dir
        last, earlier = last_checkpoint(work_dir), None
        from_last = source is None or (
            last is not None and Path(source).resolve() == last.resolve()
        )
        barrier()  # every rank has read what it starts from
        if not (is_resuming(runner) and runner.iter and from_last) and is_main_process():
            earlier = set_aside(work_dir, self._own_checkpoints(folder))
        if source and not is_resuming(runner):
            (work_dir / STARTED).touch()
        if earlier is not None:
            tell(runner, f"The earlier run's checkpoints and scores are now in {earlier}")
        # A resumed state names the files to delete later. They must be this folder's own.
        hub = runner.message_hub
        for key in [key for key in hub.runtime_info if key.startswith("best_ckpt")]:
            best = folder / f"best_{Path(str(hub.get_info(key))).name.removeprefix('best_')}"
            if earlier is not None and (earlier / best.name).is_file():
                shutil.copy2(earlier / best.name, best)
            hub.update_info(key, str(best))
        if "keep_ckpt_ids" in hub.runtime_info:
            hub.update_info("keep_ckpt_ids", [*map(int, hub.get_info("keep_ckpt_ids"))])

    def after_train_epoch(self, runner: Runner) -> None:
        super().after_train_epoch(runner)
        self.removals.finish()

    def after_train_iter(self, runner: Runner, *args: Any, **kwargs: Any) -> None:
        super().after_train_iter(runner, *args, **kwargs)
        self.removals.finish()

    def after_val_epoch(self, runner: Runner, metrics: Any) -> None:
        super().after_val_epoch(runner, metrics)
        self.removals.finish()

    def after_train(self, runner: Runner) -> None:
        super().after_train(runner)
        best = getattr(self, "best_ckpt_path", None)
        source = best or last_checkpoint(runner.work_dir)
        if self.local and is_main_process() and source and Path(source).name != FINAL:
            whole, path = read_checkpoint(source), Path(runner.work_dir, FINAL)
            with atomic_path(path) as scratch, scratch.open("wb") as file:
                torch.save({key: whole[key] for key in ("meta", "state_dict")}, file)
            tell(runner, f"The model to use is {path} (from {Path(source).name}).")

    def after_run(self, runner: Runner) -> None:
        if hasattr(self, "lock"):
            self.lock.release(force=True)

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        for name, tensor in checkpoint["state_dict"].items():
            if torch.is_floating_point(tensor) and not tensor.isfinite().all():
                raise InputError(
                    f"Training diverged: {name} is not finite, so no checkpoint was written. Lower "
                    "the learning rate, and run `ecolaf check-data` on the config."
                )
        meta, self.saved_at = checkpoint["meta"], time.monotonic()
        records = self.units, self.trained_on, self.labels
        own = description.describe(runner.cfg, meta["dataset_meta"], *records)
        meta[description.KEY] = own
        # MMSeg's `init_model` hands a model only this entry.
        sensors = {"modalities": own["model"]["modalities"], "units": own["units"]}
        meta["dataset_meta"] = {**meta["dataset_meta"], "sensors": sensors}
