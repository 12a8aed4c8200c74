"""From the host's tensors and samples to what a panel shows."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from mmengine.structures import BaseDataElement
from torch import Tensor

from ..models.base import SensorModel, views_of
from ..models.utils.maps import in_original_frame
from ..results import Result
from ..sensors import Frames, Modalities, Modality
from .panel import panel
from .tiles import thumbnail

Drawing = Callable[[], np.ndarray]


def shown(sensor: Modality, frame: Tensor) -> np.ndarray:
    """A thumbnail of a normalised frame, in the sensor's scaled values."""
    mean, std = (np.array(values, "f4").reshape(-1, 1, 1) for values in (sensor.mean, sensor.std))
    return thumbnail(frame).float().cpu().numpy() * std + mean


def seen_frames(
    modalities: Modalities, frames: Frames, samples: Sequence[BaseDataElement]
) -> list[dict[str, np.ndarray]]:
    """For each sample of a batch, thumbnails of the sensors that the model was given."""
    seen = []
    for index, sample in enumerate(samples):
        given = {name: x for name, x in frames.pixels.items() if frames.present[name][index]}
        meta = {key: value for key, value in sample.metainfo.items() if key != "ori_shape"}
        own = in_original_frame(given, index, meta, False)
        seen.append({s.name: shown(s, own[s.name]) for s in modalities if s.name in own})
    return seen


def _small(result: Result) -> Result:
    """Without the classes' probabilities, and with a thumbnail of each other map."""
    return {
        name: _small(own) if isinstance(own, dict) else thumbnail(own) if own.ndim == 2 else own
        for name, own in result.items()
        if isinstance(own, dict) or name != "probabilities"
    }


def drawings_of(
    model: SensorModel,
    batch: Mapping[str, Any],
    outputs: Sequence[BaseDataElement],
    metainfo: Mapping[str, Any],
) -> list[Drawing]:
    """For each of the ``outputs`` that a test step gave for ``batch``, what draws its panel."""
    view, drawings = views_of(batch)[0], list[Drawing]()
    inputs, samples = model.data_preprocessor(view, False).values()
    frames = model.test_frames(inputs, samples, view["request"])
    for seen, sample in zip(seen_frames(model.modalities, frames, samples), outputs, strict=True):
        result = _small(model.result_of(sample))
        result["sensors"] = {name: own for name, own in result["sensors"].items() if name in seen}
        truth = (
            thumbnail(sample.gt_sem_seg.data[0]).cpu().numpy() if "gt_sem_seg" in sample else None
        )
        drawings.append(partial(panel, model.modalities, seen, result, metainfo, truth))
    return drawings
