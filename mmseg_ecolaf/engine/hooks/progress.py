"""What ``ecolaf train`` and ``ecolaf test`` show in place of the log."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmengine.hooks import Hook
from mmengine.runner import Runner
from tqdm import tqdm

from ...compat.terminal import tell

_UNSHOWN = ("time", "data_time")


def progress_bar(runner: Runner, title: str, unit: str, total: int, done: int = 0) -> tqdm:
    """Written to a file, it moves only twice a minute."""
    pause = 0.2 if sys.stderr.isatty() else 30
    settings = {"mininterval": pause, "maxinterval": 60, "disable": runner.rank > 0}
    return tqdm(desc=title, total=total, initial=done, unit=unit, **settings)


def _scores(metrics: Mapping[str, Any] | None) -> str:
    pairs = ((k, v) for k, v in (metrics or {}).items() if k not in _UNSHOWN)
    return ", ".join(f"{name} {value:.2f}" for name, value in pairs if isinstance(value, float))


class ProgressHook(Hook):
    """A progress bar, and each validation's scores."""

    priority = "LOWEST"

    def before_run(self, runner: Runner) -> None:
        tell(runner, f"Log: {Path(runner.log_dir, runner.timestamp)}.log")

    def before_train(self, runner: Runner) -> None:
        self.bar = progress_bar(runner, "Training", "step", runner.max_iters, runner.iter)

    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        if runner.iter % 10 == 0 and "train/loss" in runner.message_hub.log_scalars:
            loss = runner.message_hub.get_scalar("train/loss").mean(50)
            self.bar.set_postfix_str(f"epoch {runner.epoch + 1}, loss {loss:.3f}", refresh=False)
        self.bar.update()
        if self.bar.n == self.bar.total:
            self.bar.close()

    def after_val_epoch(self, runner: Runner, metrics: Any = None) -> None:
        tell(runner, f"Validation at step {runner.iter}: {_scores(metrics)}")

    def before_test_epoch(self, runner: Runner) -> None:
        self.bar = progress_bar(runner, "Testing", "batch", len(runner.test_dataloader))

    def after_test_iter(self, runner: Runner, *args: Any, **kwargs: Any) -> None:
        self.bar.update()
        if self.bar.n == self.bar.total:
            self.bar.close()

    def after_test_epoch(self, runner: Runner, metrics: Any = None) -> None:
        tell(runner, f"Test: {_scores(metrics)}")
