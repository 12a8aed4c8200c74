"""From predicted samples to the scores of each scenario."""

from collections import defaultdict
from collections.abc import Sequence
from functools import singledispatch
from typing import Any

import torch
from mmengine.dist import all_gather_object
from mmengine.structures import BaseDataElement
from torch import Tensor

from ..failures import Scenario
from ..models.base import SensorModel
from ..models.utils.maps import stored
from .tally import Prediction, Tally, class_iou, mean_iou, ranking_histogram

_HEALTH_STRIDE = 4  # health varies slowly, so a sixteenth of the pixels is plenty
_SIGNALS = ("ignorance", "uncertainty", "conflict")


class Scorer:
    """Sums a segmentor's samples by scenario, by failure and by condition.

    Args:
        ignore: The label that does not count.
        absent: The IoU of an absent class. None leaves it out of the mean.
    """

    METRIC = "mIoU"

    def __init__(self, model: SensorModel, ignore: int, absent: float | None) -> None:
        self.model, self.ignore, self.absent = model, ignore, absent
        self.tallies: dict[Any, Tally] = defaultdict(Tally)
        self.shapes: set[tuple[int, ...]] = set()

    def prediction(self, sample: BaseDataElement) -> Prediction:
        maps = stored(sample)
        return Prediction(
            maps["probabilities"].reshape(self.model.num_classes, -1),
            self.model.labels_of(sample).flatten(),
            self.model.labels_of(sample, true=True).flatten(),
            {name: maps[name].mean(0).flatten() for name in _SIGNALS if name in maps},
        )

    def add(self, scenario: Scenario, samples: Sequence[BaseDataElement], plain: bool) -> None:
        """Add a batch's outputs. Those of the ``plain`` run also count for their conditions."""
        for sample in samples:
            confusion = self.tallies[scenario].update(self.prediction(sample), self.ignore)
            if "health" in sample and scenario.failed and not scenario.failure.removes:
                self.tallies[scenario.failure].add("health", self._health(scenario, sample))
            if plain:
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

    def gather(self) -> None:
        """Add every other rank's sums to this one's."""
        local = {key: tally.cpu() for key, tally in self.tallies.items()}
        self.tallies = defaultdict(Tally)
        for tallies, shapes in all_gather_object((local, self.shapes)):
            self.shapes |= shapes
            for key, tally in tallies.items():
                self.tallies[key].merge(tally)

    def scores(self, scenario: Scenario) -> dict[str, Any]:
        """A subset's entry in the report. It holds ``METRIC``."""
        tally = self.tallies[scenario]
        confusion = tally.sums["confusion"]
        iou = {"mIoU": mean_iou(confusion, self.absent), "IoU": class_iou(confusion).tolist()}
        return {**iou, **tally.summary()}

    def conditions(self) -> dict[str, Any]:
        sums = {name: tally.sums for name, tally in self.tallies.items() if isinstance(name, str)}
        return {
            name: {
                "samples": own["samples"].item(),
                "mIoU": mean_iou(own["confusion"], self.absent),
            }
            for name, own in sums.items()
        }


@singledispatch
def scorer_for(model: SensorModel, ignore: int, absent: float | None) -> Scorer:
    """Another kind of model registers its own."""
    return Scorer(model, ignore, absent)
