"""A stored test pipeline, run without the host."""

from collections.abc import Mapping, Sequence
from typing import Any

import cv2
import numpy as np

from ..errors import InputError
from ..io.hha import CropHHAEncoder, HHAEncoder
from ..io.sensors import fit_square, read_sensors, resize, stack
from ..sensors import Modalities
from ..sensors.units import parse_units
from .predictor import Loaded

_ENCODERS = {"EncodeHHA": HHAEncoder, "EncodeCropHHA": CropHHAEncoder}
_KNOWN = (*_ENCODERS, "LoadSensors", "Resize", "FitSquare", "PackSensors", "PackObject")
_METHODS = {
    "nearest": cv2.INTER_NEAREST, "bilinear": cv2.INTER_LINEAR, "bicubic": cv2.INTER_CUBIC,
    "area": cv2.INTER_AREA, "lanczos": cv2.INTER_LANCZOS4,
}  # fmt: skip


def _resized(image: np.ndarray, step: Mapping[str, Any]) -> np.ndarray:
    """To the size that the host's ``Resize`` takes from these settings, which give width first."""
    own = np.array(image.shape[1::-1])
    size = np.broadcast_to(step.get("scale") or own * step["scale_factor"] + 0.5, 2).astype(int)
    if step.get("keep_ratio"):
        size = (own * min(size.max() / own.max(), size.min() / own.min()) + 0.5).astype(int)
    method = _METHODS[step.get("interpolation", "bilinear")]
    return resize(image, (int(size[1]), int(size[0])), method)


def unknown_step(pipeline: Sequence[Mapping[str, Any]]) -> str | None:
    """The first step that only the host can run."""
    foreign = (s for s in pipeline if s["type"] not in _KNOWN or s.get("backend", "cv2") != "cv2")
    return next((step["type"] for step in foreign), None)


class Steps:
    """Calling it reads a sample, as the checkpoint's own pipeline does."""

    def __init__(self, description: Mapping[str, Any], modalities: Modalities) -> None:
        self.pipeline, self.modalities = description["pipeline"], modalities
        if name := unknown_step(self.pipeline):
            raise InputError(
                f"The model's test pipeline has the step {name}, which needs the host. Predict "
                "with the checkpoint, or prepare the frames yourself and run the ONNX graph."
            )
        self.units = parse_units(description["units"])
        self.encoders = [
            _ENCODERS[step["type"]](**{key: v for key, v in step.items() if key != "type"})
            for step in self.pipeline
            if step["type"] in _ENCODERS
        ]

    def __call__(self, sample: Any) -> Loaded:
        found: dict[str, Any] = {"sensor_inputs": self.modalities.by_name(sample)}
        for encoder in self.encoders:
            found = encoder.transform(found)
        arrays, outside = read_sensors(self.modalities, found["sensor_inputs"], self.units)
        missing = [name for name in self.modalities.names if name not in arrays]
        image = stack(self.modalities, arrays)
        shape = image.shape[0], image.shape[1]
        for step in self.pipeline:
            if step["type"] == "Resize":
                image = _resized(image, step)
            elif step["type"] == "FitSquare":
                image = fit_square(image, step.get("side", 227))
        planes = np.ascontiguousarray(image.transpose(2, 0, 1))
        return Loaded(planes, missing + found.get("missing_modalities", []), shape, outside)
