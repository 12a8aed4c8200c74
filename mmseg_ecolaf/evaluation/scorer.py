"""From predicted samples to the scores of each scenario."""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import singledispatch
from typing import Any

import torch
from mmengine.dist import all_gather_object
from mmengine.structures import BaseDataElement
from torch import Tensor

from ..failures import Scenario
from ..failures.builtin import shift_of
from ..models.base import SensorModel
from ..models.utils.maps import stored
from ..results import ALARM, is_disputed
from .overlap import Absent, by_class
from .tally import Prediction, Tally, error_histogram, mean_iou, ranking_histogram

_HEALTH_STRIDE = 4  # health varies slowly, so a sixteenth of the pixels is plenty
_SIGNALS = ("ignorance", "uncertainty", "conflict")


def _mean_plane(planes: Tensor) -> Tensor:
    return planes[0] if len(planes) == 1 else planes.mean(0)


class Scorer:
    """Sums a segmentor's samples by scenario, by failure and by condition.

    Args:
        ignore: The label that does not count.
        absent: The rule for a class that no label has.
    """

    METRIC = "mIoU"

    def __init__(self, model: SensorModel, ignore: int, absent: Absent) -> None:
        self.model, self.ignore, self.absent = model, ignore, absent
        self.tallies: dict[Any, Tally] = defaultdict(Tally)
        self.shapes: set[tuple[int, ...]] = set()

    def prediction(self, sample: BaseDataElement) -> Prediction:
        maps = stored(sample)
        return Prediction(
            maps["probabilities"].reshape(self.model.num_classes, -1),
            self.model.labels_of(sample).flatten(),
            self.model.labels_of(sample, true=True).flatten(),
            {name: _mean_plane(maps[name]).flatten() for name in _SIGNALS if name in maps},
        )

    def add(self, scenario: Scenario, samples: Sequence[BaseDataElement], plain: bool) -> None:
        """Add a batch's outputs. Those of the ``plain`` run also count for their conditions."""
        for sample in samples:
            confusion = self.tallies[scenario].update(self.prediction(sample), self.ignore)
            if "health" in sample and scenario.failed and not scenario.failure.removes:
                self.tallies[scenario.failure].add("health", self._health(scenario, sample))
            if "health" in sample:
                self._add_alarms(scenario, sample)
            for condition in sample.get("conditions", ()):
                self.tallies[scenario].add(f"condition/{condition}", confusion)
            if plain:
                self.shapes.add(tuple(sample.ori_shape[:2]))
                for condition in sample.get("conditions", ()):
                    self.tallies[condition].add("confusion", confusion)
                    self.tallies[condition].add("samples", torch.tensor(1))

    def _add_alarms(self, scenario: Scenario, sample: BaseDataElement) -> None:
        """Count the frames with a dispute, or a sensor unhealthy or moved; and shifts' errors."""
        gone = {*sample.get("missing_modalities", ())}
        gone |= set(scenario.failed) if scenario.failure.removes else set()
        sensors, maps = self.model.modalities, stored(sample)
        health = maps["health"].flatten(1).mean(1).tolist()
        offsets = (
            maps["offset"].view(-1, 2).tolist() if "offset" in maps else [[0, 0]] * len(health)
        )
        given = [
            own for own in zip(sensors, health, offsets, strict=True) if own[0].name not in gone
        ]
        disputed = is_disputed(maps)
        alarm = disputed or any(level < ALARM or any(offset) for _, level, offset in given)
        if "disputed" in maps:
            self.tallies[scenario].add("disputes", torch.tensor([disputed, True]).long())
        self.tallies[scenario].add("alarms", torch.tensor([alarm, True]).long())
        if "offset" in maps and scenario.failure.name == "misaligned":
            for sensor, _, offset in (own for own in given if own[0].name in scenario.failed):
                context, size = scenario.context(sensor, sample), maps["health"].shape[1:]
                error = math.dist(offset, shift_of(size, scenario.failure.severity, context))
                self.tallies[scenario].add("offset_errors", error_histogram(error))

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
        iou = {
            "mIoU": mean_iou(confusion, self.absent),
            "IoU": by_class(confusion.cpu().numpy()).tolist(),
        }
        conditions = {
            name.removeprefix("condition/"): mean_iou(own, self.absent)
            for name, own in tally.sums.items()
            if name.startswith("condition/")
        }
        return {**iou, **({"conditions": conditions} if conditions else {}), **tally.summary()}

    def conditions(self) -> dict[str, Any]:
        sums = {name: tally.sums for name, tally in self.tallies.items() if isinstance(name, str)}
        return {
            name: {
                "samples": own["samples"].item(),
                "mIoU": mean_iou(own["confusion"], self.absent),
                "confusion": own["confusion"].tolist(),
            }
            for name, own in sums.items()
        }


@singledispatch
def scorer_for(model: SensorModel, ignore: int, absent: Absent) -> Scorer:
    """Another kind of model registers its own."""
    return Scorer(model, ignore, absent)
