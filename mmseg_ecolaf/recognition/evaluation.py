"""Accuracy under sensor failures, and what the uncertainty is good for."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from mmengine.structures import BaseDataElement

from mmpretrain.evaluation import Accuracy
from mmpretrain.registry import HOOKS, METRICS

from ..evaluation.scorer import Scorer, scorer_for
from ..evaluation.tally import Prediction, auroc, ranking_histogram
from ..failures import Scenario
from ..report.hook import MissingModalityHook
from ..report.record import Report
from .base import SensorClassifier
from .pictures import draw_confusion, draw_coverage
from .washington import UNSEEN


@METRICS.register_module()
class KnownAccuracy(Accuracy):
    """The stock metric, on the classes that were trained on."""

    def compute_metrics(self, results: list[dict[str, Any]]) -> dict[str, Any]:
        return super().compute_metrics([r for r in results if r["gt_label"] != UNSEEN])


class _ClassifierScorer(Scorer):
    METRIC = "accuracy"

    def add(self, scenario: Scenario, samples: Sequence[BaseDataElement], plain: bool) -> None:
        if not samples:
            return
        probabilities = torch.stack([sample.pred_score for sample in samples], dim=1)
        predicted, label, uncertainty = (
            torch.cat([sample.get(name).cpu() for sample in samples])
            for name in ("pred_label", "gt_label", "uncertainty")
        )
        tally, unseen = self.tallies[scenario], (label == UNSEEN).int()
        tally.update(
            Prediction(probabilities, predicted, label, {"uncertainty": uncertainty}), UNSEEN
        )
        tally.add("novelty", ranking_histogram(uncertainty, unseen))
        tally.add("uncertainty", torch.bincount(unseen, uncertainty.double(), minlength=2))
        self.shapes.add(tuple(samples[0].ori_shape))

    def scores(self, scenario: Scenario) -> dict[str, Any]:
        tally = self.tallies[scenario]
        known, unseen = (tally.sums["uncertainty"] / tally.sums["novelty"].sum(1)).tolist()
        return {
            **tally.summary(),
            "mean_uncertainty": known,
            "unseen_uncertainty": unseen,
            "unseen_auroc": auroc(tally.sums["novelty"]),
        }


scorer_for.register(SensorClassifier, _ClassifierScorer)


@HOOKS.register_module()
class RecognitionReportHook(MissingModalityHook):
    """``MissingModalityHook`` that also draws ``confusion.png`` and ``coverage.png``."""

    def save(self, report: Report, folder: Path) -> None:
        # The plain run: all sensors, or those that `drop_modalities` leaves.
        label, entry = next(iter(report["failures"].items()))
        subset = max(entry["subsets"], key=len)
        confusion = entry["subsets"][subset]["confusion"]
        draw_confusion(confusion, report["classes"], subset, folder / "confusion.png")
        draw_coverage(entry["subsets"], label, folder / "coverage.png")
        super().save(report, folder)
