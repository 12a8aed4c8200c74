"""A predicted data sample as plain arrays, and as a file."""

from collections.abc import Mapping
from functools import singledispatch
from typing import Any, NamedTuple

import numpy as np
from mmengine.structures import BaseDataElement
from torch import Tensor

from ..evaluation.metrics.iou import label_image
from ..files import picture_bytes
from ..models.base import SensorModel
from ..models.utils.maps import Maps, stored
from ..sensors.modality import IGNORE


def uncertainty_of(maps: Maps) -> Tensor:
    """The model's own measure, or else one minus the top probability."""
    return maps["uncertainty"][0] if "uncertainty" in maps else 1 - maps["probabilities"].amax(0)


def as_arrays(model: SensorModel, sample: BaseDataElement) -> dict[str, Any]:
    """The keys are listed in ``docs/deployment.md``. Sensors that were not given are left out."""
    maps, sensors = stored(sample), model.modalities.names
    fused = {
        "predictions": model.labels_of(sample),
        "probabilities": maps["probabilities"],
        "uncertainty": uncertainty_of(maps),
    }
    if "ignorance" in maps:
        fused["ignorance"] = maps["ignorance"][0]
    own: Maps = {n: maps[n] for n in ("conflict", "reliability", "health") if n in maps}
    if "expert_probabilities" in maps:
        experts = maps["expert_probabilities"].unflatten(0, (len(sensors), -1))
        own["predictions"] = experts.max(1).indices

    def arrays(tensors: dict[str, Tensor]) -> dict[str, np.ndarray]:
        return {name: tensor.cpu().numpy() for name, tensor in tensors.items()}

    by_sensor = {
        sensor: arrays({name: planes[index] for name, planes in own.items()})
        for index, sensor in enumerate(sensors)
        if sensor not in sample.missing_modalities
    }
    if "stale" in sample:  # of a stream
        unhealthy = {"health": np.zeros(fused["predictions"].shape, np.float32)}
        by_sensor |= {sensor: dict(unhealthy) for sensor in sample.stale}
        for sensor, entry in by_sensor.items():
            entry["stale"] = np.asarray(sensor in sample.stale)
    return {**arrays(fused), "sensors": by_sensor}


class Answer(NamedTuple):
    """The ``content`` of a sample's result file, and any ``summary`` to print."""

    content: bytes
    summary: str = ""


@singledispatch
def answer(
    model: SensorModel, sample: BaseDataElement, description: Mapping[str, Any], unsure: float
) -> Answer:
    """A label picture, without a label above ``unsure``. Another kind of model has its own."""
    labels, shift = model.labels_of(sample), bool(description["reduce_zero_label"])
    if unsure < 1:
        labels = labels.masked_fill(uncertainty_of(stored(sample)) > unsure, IGNORE - shift)
    return Answer(picture_bytes(label_image(labels.byte().cpu().numpy(), shift), "png"))
