"""A classifier's result file and panel."""

import json
from collections.abc import Mapping
from typing import Any

from mmengine.structures import BaseDataElement
from PIL import Image
from torch import Tensor

from ..apis.results import Answer, answer
from ..visualization.panel import panel, sensor_row
from ..visualization.sheet import sheet
from .base import SensorClassifier


@answer.register
def _json_answer(
    model: SensorClassifier, sample: BaseDataElement, description: Mapping[str, Any], unsure: float
) -> Answer:
    classes, uncertainty = description["classes"], float(sample.uncertainty)
    label = "unsure" if uncertainty > unsure else classes[int(model.labels_of(sample))]
    probabilities = dict(zip(classes, sample.pred_score.tolist(), strict=True))
    content = {"label": label, "uncertainty": uncertainty, "probabilities": probabilities}
    text = json.dumps(content, indent=1) + "\n"
    return Answer(text.encode(), f"{label} (uncertainty {uncertainty:.2f})")


@panel.register
def _labelled_sensors(
    model: SensorClassifier,
    frames: Mapping[str, Tensor],
    sample: BaseDataElement,
    metainfo: Mapping[str, Any],
) -> Image.Image:
    name = metainfo["classes"][int(model.labels_of(sample))]
    caption = f"{name}, uncertainty {float(sample.uncertainty):.2f}"
    return sheet([sensor_row(model.modalities, frames)], [(caption, (255, 255, 255))])
