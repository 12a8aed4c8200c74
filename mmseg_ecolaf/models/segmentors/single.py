"""A model that is trained on one sensor alone, as a baseline."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor

from mmseg.registry import MODELS

from ...sensors import Frames, Modalities
from ..base import Request, Samples
from ..utils.maps import Maps
from .base import SensorSegmentor, labelled_where


@MODELS.register_module()
class SingleSensor(SensorSegmentor):
    """Reads the same samples as a multi-sensor model, and looks at one sensor only.

    Args:
        modalities: All sensors, as handed to the dataset.
        sensor: The one to use.
        model: A segmentor's config, without ``modalities``.
        **kwargs: Those of ``SensorSegmentor``.
    """

    def __init__(
        self,
        modalities: Sequence[Mapping[str, Any]],
        sensor: str,
        model: Mapping[str, Any],
        **kwargs: Any,
    ) -> None:
        sensors = Modalities(modalities)
        (self.sensor,) = sensors.select(sensor)
        inner = MODELS.build({**model, "modalities": [sensors[sensors.names.index(sensor)]]})
        super().__init__(modalities, inner.num_classes, **kwargs)
        self.model, self.align_corners = inner, inner.align_corners

    def _own(self, frames: Frames) -> Frames:
        name, index = self.sensor, self.modalities.names.index(self.sensor)
        presence = frames.presence[:, index : index + 1]
        return Frames({name: frames.pixels[name]}, presence, {name: frames.present[name]})

    def maps(self, frames: Frames, request: Request) -> Maps:
        return {"probabilities": self.model.maps(self._own(frames), request)["probabilities"]}

    def frame_losses(self, frames: Frames, samples: Samples) -> dict[str, Tensor]:
        labelled = labelled_where(frames.present[self.sensor], samples)
        return self.model.frame_losses(self._own(frames), labelled)
