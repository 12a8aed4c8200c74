"""Scores that are streamed in constant memory, and add up across ranks."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..belief.loss import PROBABILITY_FLOOR
from ..errors import InputError
from ..sensors.modality import IGNORE
from .overlap import Absent, mean_over_classes

CALIBRATION_BINS = 15
# Signals are binned by their logit, which resolves values that crowd at 0 or at 1.
RANKING_BINS, _LOGIT_RANGE = 8192, 32
_ERROR_BINS = 4096
COVERAGES = (100, 99, 98, 95, *range(90, 0, -10))  # in percent


class Prediction(NamedTuple):
    """One sample, flattened to P pixels.

    ``probabilities`` is ``(K, P)``; the rest are ``(P,)``. Each of the ``signals`` lies in
    [0, 1], and is meant to be high where the prediction is wrong.
    """

    probabilities: Tensor
    predicted: Tensor
    label: Tensor
    signals: Mapping[str, Tensor]

    def summable(self) -> "Prediction":
        """On a device that has float64, which Apple's MPS has not."""
        if self.probabilities.device.type != "mps":
            return self
        signals = {name: signal.cpu() for name, signal in self.signals.items()}
        return Prediction(self.probabilities.cpu(), self.predicted.cpu(), self.label.cpu(), signals)


def _count(index: Tensor, bins: int, weights: Tensor | None = None) -> Tensor:
    """A histogram that drops the index ``bins``, which is cheaper than selecting pixels."""
    return torch.bincount(index, weights, minlength=bins + 1)[:bins]


def confusion_matrix(
    predicted: Tensor, label: Tensor, classes: int, ignore: int = IGNORE
) -> Tensor:
    """Pixel counts ``(K, K)``: a row for each true class, a column for each predicted one."""
    predicted, label = predicted.flatten(), label.flatten().long()
    valid = label != ignore
    if (valid & ((label < 0) | (label >= classes)) | (predicted >= classes)).any():
        raise InputError(
            f"A label or prediction is out of range for the dataset's {classes} classes. "
            "Check the dataset's classes and the head's `num_classes`."
        )
    index = (label * classes + predicted).where(valid, classes**2)
    return _count(index, classes**2).view(classes, classes)


def mean_iou(confusion: Tensor, absent: Absent) -> float:
    return mean_over_classes(confusion.cpu().numpy(), absent)


def ranking_histogram(signal: Tensor, kind: Tensor) -> Tensor:
    """Counts ``(2, bins)`` of a signal where ``kind`` is 0 and 1; kind 2 is left out."""
    signal = signal.float().clamp(1e-20, 1)
    logit = (
        signal / (1 - signal).clamp_min_(1e-20)
    ).log_()  # `Tensor.logit` is far slower on a CPU
    position = logit.add_(_LOGIT_RANGE).mul_(RANKING_BINS / 2 / _LOGIT_RANGE)
    index = position.clamp_(0, RANKING_BINS - 1).int().add_(kind, alpha=RANKING_BINS)
    return _count(index.clamp_max_(2 * RANKING_BINS), 2 * RANKING_BINS).view(2, -1)


def auroc(histogram: Tensor) -> float:
    """The chance that a positive outranks a negative; ties count half. NaN without both."""
    negative, positive = histogram.double()
    below = negative.cumsum(0) - negative / 2
    return ((positive * below).sum() / (positive.sum() * negative.sum())).item()


def by_coverage(histogram: Tensor) -> tuple[dict[str, float], dict[str, float]]:
    """The accuracy on each share of the least uncertain pixels, and the uncertainty that ends it.

    Args:
        histogram: ``(2, bins)`` counts of right and of wrong pixels by rising uncertainty.
    """
    right, counts = histogram[0].double().cpu(), histogram.sum(0).double().cpu()
    accuracies, limits, below = {}, {}, counts.cumsum(0) - counts
    for coverage in COVERAGES:
        kept = counts.sum() * coverage / 100
        share = ((kept - below) / counts.clamp_min(1)).clamp(0, 1)
        accuracies[str(coverage)] = (100 * (right * share).sum() / kept).item()
        edge = (below < kept).sum() * 2 * _LOGIT_RANGE / RANKING_BINS - _LOGIT_RANGE
        limits[str(coverage)] = 1.0 if coverage == 100 else edge.sigmoid().item()
    return accuracies, limits


def error_histogram(pixels: float) -> Tensor:
    """One offset's error, in bins of a tenth of a pixel."""
    return _count(torch.tensor([min(round(10 * pixels), _ERROR_BINS - 1)]), _ERROR_BINS)


class Tally:
    """Named sums over the samples of one scenario."""

    def __init__(self) -> None:
        self.sums: dict[str, Tensor] = {}

    def add(self, name: str, value: Tensor) -> None:
        self.sums[name] = self.sums[name] + value if name in self.sums else value

    def merge(self, other: "Tally") -> None:
        for name, value in other.sums.items():
            self.add(name, value)

    def cpu(self) -> "Tally":
        self.sums = {name: value.cpu() for name, value in self.sums.items()}
        return self

    def update(self, prediction: Prediction, ignore: int = IGNORE) -> Tensor:
        """Add one sample, and return its own confusion matrix."""
        probabilities, predicted, label, signals = prediction.summable()
        confusion = confusion_matrix(predicted, label, len(probabilities), ignore)
        self.add("confusion", confusion)
        valid = label != ignore
        kind = (predicted != label).int().where(valid, 2)  # right, wrong, ignored
        true = probabilities.gather(0, (label * valid)[None])[0]
        top = probabilities.amax(0)
        brier = 1 - 2 * true
        for plane in probabilities:  # needs no second map of every class
            brier.addcmul_(plane, plane)
        self.add("nll", -(true.clamp_min(PROBABILITY_FLOOR).log() * valid).sum(dtype=torch.float64))
        self.add("brier", (brier * valid).sum(dtype=torch.float64))
        bins = (top * CALIBRATION_BINS).int().clamp_max_(CALIBRATION_BINS - 1)
        gap = (top - (kind == 0).float()).double()
        self.add("gap", _count(bins.where(valid, CALIBRATION_BINS), CALIBRATION_BINS, gap))
        for name, signal in {"top_probability": 1 - top, **signals}.items():
            self.add(f"auroc/{name}", ranking_histogram(signal, kind))
        return confusion

    def _alarms(self) -> dict[str, float]:
        """The shares of frames with an alarm and a dispute, and the offsets' median error."""
        counts = {name: x for name, x in self.sums.items() if name in ("alarms", "disputes")}
        found = {name: 100 * int(some) / int(every) for name, (some, every) in counts.items()}
        if (errors := self.sums.get("offset_errors")) is not None:
            found["offset_error"] = int((2 * errors.cumsum(0) < errors.sum()).sum()) / 10
        return found

    def summary(self) -> dict[str, Any]:
        """Accuracy in percent, and the uncertainty scores."""
        confusion = self.sums["confusion"]
        count = confusion.sum().double()
        ranked = self.sums.get("auroc/uncertainty", self.sums["auroc/top_probability"])
        return {
            **dict(zip(("coverage", "unsure"), by_coverage(ranked), strict=True)),
            "accuracy": (100 * confusion.trace() / count).item(),
            "ece": (self.sums["gap"].abs().sum() / count).item(),
            "nll": (self.sums["nll"] / count).item(),
            "brier": (self.sums["brier"] / count).item(),
            "auroc": {
                name.removeprefix("auroc/"): auroc(histogram)
                for name, histogram in self.sums.items()
                if name.startswith("auroc/")
            },
            **self._alarms(),
            "confusion": confusion.tolist(),
        }
