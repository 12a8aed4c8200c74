"""A predicted data sample as plain arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from mmengine.structures import BaseDataElement
from torch import Tensor


def _tensor(sample: BaseDataElement, name: str) -> Tensor:
    value = sample.get(name)
    return value if isinstance(value, Tensor) else value.data


def is_segmentation(sample: BaseDataElement) -> bool:
    return "pred_sem_seg" in sample


def labels_of(sample: BaseDataElement) -> Tensor:
    return _tensor(sample, "pred_sem_seg" if is_segmentation(sample) else "pred_label")[0]


def _probabilities(sample: BaseDataElement) -> Tensor:
    return sample.probabilities.data if is_segmentation(sample) else sample.pred_score


def uncertainty_of(sample: BaseDataElement) -> Tensor:
    """The model's own measure, or else one minus the top probability."""
    if "uncertainty" in sample:
        return _tensor(sample, "uncertainty")[0]
    return 1 - _probabilities(sample).amax(0)


def as_arrays(sample: BaseDataElement, sensors: Sequence[str]) -> dict[str, Any]:
    """The keys are listed in ``docs/deployment.md``. Sensors that were not given are left out."""
    fused = {
        "predictions": labels_of(sample),
        "probabilities": _probabilities(sample),
        "uncertainty": uncertainty_of(sample),
    }
    if "ignorance" in sample:
        fused["ignorance"] = _tensor(sample, "ignorance")[0]
    own = {n: _tensor(sample, n) for n in ("conflict", "reliability", "health") if n in sample}
    if "expert_probabilities" in sample:
        experts = _tensor(sample, "expert_probabilities").unflatten(0, (len(sensors), -1))
        own["predictions"] = experts.max(1).indices

    def arrays(tensors: dict[str, Tensor]) -> dict[str, np.ndarray]:
        return {name: tensor.cpu().numpy() for name, tensor in tensors.items()}

    by_sensor = {
        sensor: arrays({name: planes[index] for name, planes in own.items()})
        for index, sensor in enumerate(sensors)
        if sensor not in sample.missing_modalities
    }
    return {**arrays(fused), "sensors": by_sensor}
