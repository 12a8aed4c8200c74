"""The whole robustness table from one pass over the data."""

from collections import defaultdict
from collections.abc import Sequence
from hashlib import sha256
from pathlib import Path
from typing import Any

import torch
from mmengine.dist import all_gather_object, get_dist_info
from mmengine.hooks import Hook
from mmengine.runner import Runner, autocast
from mmengine.structures import BaseDataElement
from torch import Tensor

from mmseg.registry import HOOKS

from ..datasets.base import members
from ..failures import Failure
from ..models.sensor_model import unwrap
from ..models.view import Replay, Scenario
from ..report import record
from ..report.text import log_tables
from ..sensors.modality import IGNORE
from ..sensors.normalize import flipped_axes
from .plan import plan
from .tally import Prediction, Tally, auroc, class_iou, mean_iou, ranking_histogram

_HEALTH_STRIDE = 4  # health varies slowly, so a sixteenth of the pixels is plenty


def _first_view(value: Any) -> Any:
    """Under TTA a list of views stands where one item would."""
    return value[0] if isinstance(value, list) else value


def _prediction(sample: BaseDataElement) -> Prediction:
    names = [name for name in ("ignorance", "uncertainty", "conflict") if name in sample]
    return Prediction(
        sample.probabilities.data.flatten(1),
        sample.pred_sem_seg.data.flatten(),
        sample.gt_sem_seg.data.flatten(),
        {name: sample.get(name).data.mean(0).flatten() for name in names},
    )


@HOOKS.register_module()
class MissingModalityHook(Hook):
    """Scores every subset of sensors under each failure, and writes ``robustness.json``.

    Each batch is replayed through the model, which remembers its experts' answers, so an expert
    runs once for each distinct input.

    Args:
        failures: Failure modes, as ``name`` or ``name:severity``.
        subsets: The survivors to score, such as ``rgb+depth``. By default, all non-empty subsets.
        validate: Also run during validation, where ``save_best='zeroed/mean'`` can use it.
    """

    priority = "HIGHEST"  # only then do its metrics reach the log and the checkpoint hook
    METRIC = "mIoU"

    def __init__(
        self,
        failures: str | Sequence[str] = ("zeroed", "removed"),
        subsets: Sequence[str] | None = None,
        validate: bool = False,
    ) -> None:
        listed = [failures] if isinstance(failures, str) else failures
        self.failures = [Failure.parse(text) for text in listed]
        self.subsets, self.validate = subsets, validate

    def score(self, tally: Tally) -> dict[str, Any]:
        """A subset's entry in the report. It holds ``METRIC``."""
        confusion = tally.sums["confusion"]
        iou = {"mIoU": mean_iou(confusion, self.absent), "IoU": class_iou(confusion).tolist()}
        return {**iou, **tally.summary()}

    def save(self, report: record.Report, folder: Path) -> None:
        record.write(report, folder / record.FILE_NAME)

    def _plan(self, runner: Runner) -> None:
        self.model = unwrap(runner.model)
        self.own = self.model.scenario
        self.plan = plan(self.model.modalities, self.own, self.failures, self.subsets)

    def before_train(self, runner: Runner) -> None:
        if self.validate:  # refuse a bad plan now, not at the first validation
            self._plan(runner)

    def _start(self, runner: Runner, loop: Any) -> None:
        self._plan(runner)
        self.loop, self.dataset, self.seen = loop, loop.dataloader.dataset, 0
        metric = loop.evaluator.metrics[0]
        self.absent = getattr(metric, "nan_to_num", None)
        self.ignore = getattr(metric, "ignore_index", IGNORE)
        self.tallies: dict[Any, Tally] = defaultdict(Tally)
        self.shapes: set[tuple[int, ...]] = set()
        self.replay = self.model.replay = Replay()

    def _other_frame(self, sample: BaseDataElement) -> Tensor:
        """A frame from half the split away, whatever the batch and the rank."""
        other = self.dataset[(sample.sample_idx + len(self.dataset) // 2) % len(self.dataset)]
        preprocessor = self.model.data_preprocessor
        frame = preprocessor.normalize(_first_view(other["inputs"]).to(preprocessor.device))
        return frame.flip(flipped_axes(_first_view(other["data_samples"]).metainfo))

    def _before_batch(self, batch: dict[str, Any]) -> None:
        if len(self.dataset) > 1 and any(f.mode.needs_other_frame for f in self.plan):
            samples = batch["data_samples"]
            samples = samples if isinstance(samples[0], BaseDataElement) else samples[0]
            self.replay.other_frames = [self._other_frame(sample) for sample in samples]

    def _after_batch(self, runner: Runner, batch: Any, outputs: Sequence[BaseDataElement]) -> None:
        # The sampler pads the split with repeats until the ranks divide it. Those do not count.
        rank, ranks = get_dist_info()
        count = max(0, len(range(rank, len(self.dataset), ranks)) - self.seen)
        self.seen += len(outputs)
        self.tally(self.own, outputs[:count])
        for scenario in (s for scenarios in self.plan.values() for s in scenarios if s != self.own):
            self.replay.scenario = scenario
            with autocast(enabled=self.loop.fp16):
                replayed = runner.model.test_step(batch)
            self.tally(scenario, replayed[:count])
            del replayed  # before the next is computed
        self.replay.end_batch()

    def tally(self, scenario: Scenario, samples: Sequence[BaseDataElement]) -> None:
        """Add a batch's outputs to the scenario's sums."""
        for sample in samples:
            confusion = self.tallies[scenario].update(_prediction(sample), self.ignore)
            if "health" in sample and scenario.failed and not scenario.failure.removes:
                self.tallies[scenario.failure].add("health", self._health(scenario, sample))
            if scenario == self.own:
                self.shapes.add(tuple(sample.ori_shape[:2]))
                for condition in sample.get("conditions", ()):
                    self.tallies[condition].add("confusion", confusion)
                    self.tallies[condition].add("samples", torch.tensor(1))

    def _health(self, scenario: Scenario, sample: BaseDataElement) -> Tensor:
        """How ill-health is spread over intact and over failed pixels."""
        health = sample.health.data
        kind = torch.zeros_like(health, dtype=torch.int32)
        for plane, sensor in zip(kind, self.model.modalities, strict=True):
            if sensor.name in sample.get("missing_modalities", ()):
                plane.fill_(2)
            elif sensor.name in scenario.failed:
                plane[scenario.failure.area(plane.shape, scenario.context(sensor, sample))] = 1
        sparse = (..., slice(None, None, _HEALTH_STRIDE), slice(None, None, _HEALTH_STRIDE))
        return ranking_histogram(1 - health[sparse].flatten(), kind[sparse].flatten())

    def _gather(self) -> dict[Any, Tally]:
        local = {key: tally.cpu() for key, tally in self.tallies.items()}
        tallies: dict[Any, Tally] = defaultdict(Tally)
        for rank_tallies, shapes in all_gather_object((local, self.shapes)):
            self.shapes |= shapes
            for key, tally in rank_tallies.items():
                tallies[key].merge(tally)
        return dict(tallies)

    def _failure_entry(self, failure: Failure, tallies: dict[Any, Tally]) -> dict[str, Any]:
        sensors = self.model.modalities
        subsets = {s.subset(sensors): self.score(tallies[s]) for s in self.plan[failure]}
        entry = record.failure_entry(subsets, self.METRIC, len(sensors))
        if failure in tallies:
            entry["health_auroc"] = auroc(tallies[failure].sums["health"])
        return {"failure": failure.name, "severity": failure.severity, **entry}

    def _report(self, runner: Runner) -> dict[str, Any]:
        tallies, dataset = self._gather(), self.dataset
        infos = (dataset.get_data_info(index) for index in range(len(dataset)))
        stems = "\n".join(sorted(str(info.get("sample_id")) for info in infos))
        tta = hasattr(runner.model, "merge_preds") or "module" in runner.cfg.get("model", {})
        return {
            "version": record.VERSION,
            "metric": self.METRIC,
            "model": type(self.model).__name__,
            "checkpoint": Path(runner.cfg.get("load_from") or "").name,
            "dataset": type(dataset).__name__,
            "split": "+".join(dict.fromkeys(getattr(m, "split", "") for m in members(dataset))),
            "samples": len(dataset),
            "sample_digest": sha256(stems.encode()).hexdigest()[:16],
            "resolution": list(min(self.shapes)) if len(self.shapes) == 1 else "varies",
            "classes": list(dataset.metainfo["classes"]),
            "sensors": self.model.modalities.names,
            "absent_classes": "left out" if self.absent is None else f"count as {self.absent:g}",
            "inference": self.model.test_cfg.get("mode", "whole") + (", TTA" if tta else ""),
            "failure_seed": self.own.seed,
            "failures": {f.label: self._failure_entry(f, tallies) for f in self.plan},
            "conditions": {
                name: {
                    "samples": tallies[name].sums["samples"].item(),
                    "mIoU": mean_iou(tallies[name].sums["confusion"], self.absent),
                }
                for name in dataset.metainfo.get("conditions", ())
                if name in tallies
            },
        }

    def _finish(self, runner: Runner, metrics: dict[str, float], stage: str) -> None:
        self.model.replay = None
        report = record.plain(self._report(runner))
        scalars = {}
        for label, entry in report["failures"].items():
            metrics[f"{label}/mean"] = scalars[f"{stage}/{label}/mean"] = entry["mean"]
            for subset, scores in entry["subsets"].items():
                scalars[f"{stage}/{label}/{subset}"] = scores[self.METRIC]
        runner.visualizer.add_scalars(scalars, step=runner.message_hub.get_info("iter") or 0)
        if runner.rank == 0:
            runner.logger.info("\n" + log_tables(report))
        if runner.rank == 0 and stage == "test":
            # The copy beside the log survives the next test run in this work_dir.
            self.save(report, Path(runner.log_dir))
            if record.supersedes(report, Path(runner.work_dir)):
                self.save(report, Path(runner.work_dir))
            else:
                runner.logger.info(
                    f"The work_dir keeps its fuller table. This run's is in {runner.log_dir}"
                )

    def before_test_epoch(self, runner: Runner) -> None:
        self._start(runner, runner.test_loop)

    def before_test_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        self._before_batch(data_batch)

    def after_test_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        self._after_batch(runner, data_batch, outputs)

    def after_test_epoch(self, runner: Runner, metrics: Any = None) -> None:
        self._finish(runner, metrics, "test")

    def before_val_epoch(self, runner: Runner) -> None:
        if self.validate:
            self._start(runner, runner.val_loop)

    def before_val_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        if self.validate:
            self._before_batch(data_batch)

    def after_val_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        if self.validate:
            self._after_batch(runner, data_batch, outputs)

    def after_val_epoch(self, runner: Runner, metrics: Any = None) -> None:
        if self.validate:
            self._finish(runner, metrics, "val")
