"""Running the sweep in the host's loops, and writing its report."""

from collections.abc import Sequence
from hashlib import sha256
from pathlib import Path
from typing import Any

from mmengine.hooks import Hook
from mmengine.runner import Runner, autocast

from mmseg.registry import HOOKS

from ..compat.runner import is_training
from ..compat.terminal import tell
from ..datasets.base import entries, members
from ..datasets.fingerprints import split_digest
from ..evaluation.plan import curve_failures
from ..evaluation.sweep import DEFAULT_FAILURES, Sweep
from ..failures import Failure
from ..sensors.modality import IGNORE
from . import record
from .text import log_tables
from .worst import WorstFrames
from .write import write_report


def _report(sweep: Sweep, checkpoint: str) -> record.Report:
    model, scorer, dataset = sweep.model, sweep.scorer, sweep.dataset
    failures = sweep.scores()
    for entry in failures.values():
        entry |= record.failure_entry(entry.pop("subsets"), scorer.METRIC, len(model.modalities))
    infos = (dataset.get_data_info(index) for index in range(len(dataset)))
    stems = "\n".join(sorted(str(info.get("sample_id")) for info in infos))
    conditions = scorer.conditions()
    order = [name for name in dataset.metainfo.get("conditions", ()) if name in conditions]
    return {
        "version": record.VERSION,
        "metric": scorer.METRIC,
        "model": type(model).__name__,
        "checkpoint": Path(checkpoint).name,
        "dataset": type(dataset).__name__,
        "split": "+".join(dict.fromkeys(getattr(m, "split", "") for m in members(dataset))),
        "samples": len(dataset),
        "sample_digest": sha256(stems.encode()).hexdigest()[:16],
        "content_digest": split_digest(entries(dataset)),
        "resolution": list(min(scorer.shapes)) if len(scorer.shapes) == 1 else "varies",
        "classes": list(dataset.metainfo["classes"]),
        "sensors": model.modalities.names,
        "absent_classes": record.absent_text(scorer.absent),
        "inference": model.test_cfg.get("mode", "whole") + (", TTA" if sweep.merge_views else ""),
        "failure_seed": sweep.own.seed,
        "failures": failures,
        "curves": sweep.curves(),
        "conditions": {name: conditions[name] for name in (*order, *sorted(conditions))},
    }


@HOOKS.register_module()
class MissingModalityHook(Hook):
    """Scores every subset of sensors under each failure, and writes ``robustness.json``.

    Args:
        failures: Failure modes, as ``name`` or ``name:severity``.
        subsets: The survivors to score, such as ``rgb+depth``. By default, all non-empty subsets.
        validate: Also run during validation, where ``save_best='zeroed/mean'`` can use it.
        curves: Failures to score at rising severity for each sensor, beside using the sensor
            blindly and removing it. Each is a ``name``, ``name:severity:severity...``, or ``all``.
    """

    priority = "HIGHEST"  # only then do its metrics reach the log and the checkpoint hook

    def __init__(
        self,
        failures: str | Sequence[str] = DEFAULT_FAILURES,
        subsets: Sequence[str] | None = None,
        validate: bool = False,
        curves: str | Sequence[str] = (),
    ) -> None:
        self.failures = [failures] if isinstance(failures, str) else failures
        for text in self.failures:  # refuse a bad name before any data is read
            Failure.parse(text)
        curve_failures(curves)
        self.subsets, self.validate, self.curves = subsets, validate, curves
        self.sweep: Sweep | None = None

    def save(self, report: record.Report, folder: Path) -> None:
        record.write(report, folder / record.FILE_NAME)

    def _start(self, runner: Runner, loop: Any) -> None:
        metric, self.half = loop.evaluator.metrics[0], loop.fp16
        ignore, dataset = getattr(metric, "ignore_index", IGNORE), loop.dataloader.dataset
        absent: Any = getattr(metric, "nan_to_num", None)
        absent = "unlabelled" if getattr(metric, "labelled_only", False) else absent
        curves = () if is_training(runner) else self.curves
        self.sweep = Sweep(
            runner.model, self.failures, self.subsets, dataset, ignore, absent, curves
        )
        pictured = self.sweep.model.ANY_SIZE and not is_training(runner)
        self.worst = WorstFrames(self.sweep.model, dataset.metainfo, ignore) if pictured else None

    def _finish(self, runner: Runner, metrics: dict[str, float], stage: str) -> None:
        if self.sweep is None:
            return
        report = record.plain(_report(self.sweep, runner.cfg.get("load_from") or ""))
        report |= {"worst": self.worst.save(Path(runner.log_dir))} if self.worst else {}
        self.sweep, scalars = None, {}
        for label, entry in report["failures"].items():
            metrics[f"{label}/mean"] = scalars[f"{stage}/{label}/mean"] = entry["mean"]
            for subset, scores in entry["subsets"].items():
                scalars[f"{stage}/{label}/{subset}"] = scores[report["metric"]]
        runner.visualizer.add_scalars(scalars, step=runner.message_hub.get_info("iter") or 0)
        if stage == "test":
            tell(runner, f"\n{log_tables(report)}\n")
        elif runner.rank == 0:
            runner.logger.info(f"\n{log_tables(report)}")
        if runner.rank == 0 and stage == "test":
            # The copy beside the log survives the next test run in this work_dir.
            self.save(report, Path(runner.log_dir))
            if record.supersedes(report, Path(runner.work_dir)):
                self.save(report, Path(runner.work_dir))
                write_report([runner.work_dir], runner.work_dir, formats=["html"])
                tell(runner, f"Report: {Path(runner.work_dir, 'report.html')}")
            else:
                tell(runner, f"The work_dir keeps its fuller table. See {runner.log_dir}")

    def before_train(self, runner: Runner) -> None:
        if self.validate:  # refuse a bad plan now, not at the first validation
            Sweep(runner.model, self.failures, self.subsets)

    def before_test_epoch(self, runner: Runner) -> None:
        self._start(runner, runner.test_loop)

    def before_val_epoch(self, runner: Runner) -> None:
        if self.validate:
            self._start(runner, runner.val_loop)

    def before_test_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        if self.sweep is not None:
            self.sweep.prepare(data_batch)

    def after_test_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        if self.sweep is not None:
            with autocast(enabled=self.half):
                self.sweep.add(data_batch, outputs)
            if self.worst is not None:
                self.worst.add(data_batch, outputs)

    before_val_iter, after_val_iter = before_test_iter, after_test_iter

    def after_test_epoch(self, runner: Runner, metrics: Any = None) -> None:
        self._finish(runner, metrics, "test")

    def after_val_epoch(self, runner: Runner, metrics: Any = None) -> None:
        self._finish(runner, metrics, "val")
