"""The base class of the classifiers."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from mmengine.model import BaseDataPreprocessor
from torch import Tensor

from mmpretrain.models import BaseClassifier
from mmpretrain.structures import DataSample

from ..compat.private import copy_without_waiting
from ..models.base import Request, Samples, SensorModel, check_finite
from ..sensors import Frames, Modalities
from ..sensors.normalize import SensorNormalizer, flipped_axes


class _Preprocessor(BaseDataPreprocessor):
    def __init__(self, modalities: Modalities) -> None:
        super().__init__()
        self.normalize = SensorNormalizer(modalities)

    def forward(self, data: dict[str, Any], training: bool = False) -> dict[str, Any]:
        copy_without_waiting(self)
        pairs = zip(self.cast_data(data["inputs"]), data["data_samples"], strict=True)
        images = [self.normalize(image, flipped_axes(sample.metainfo)) for image, sample in pairs]
        return {"inputs": torch.stack(images), "data_samples": data["data_samples"]}


class SensorClassifier(SensorModel, BaseClassifier):
    """A subclass implements :meth:`maps`, each ``(N, C)``, and :meth:`frame_losses`.

    Args:
        modalities: The sensors, as handed to the dataset.
        num_classes: K.
        test_cfg: ``drop_modalities``, ``failure`` and ``failure_seed``.
        init_cfg: As in MMPreTrain.
    """

    SAMPLE, LABEL_FIELDS = DataSample, ("pred_label", "gt_label")
    ANY_SIZE = False

    def __init__(
        self,
        modalities: Sequence[Mapping[str, Any]],
        num_classes: int,
        test_cfg: Mapping[str, Any] | None = None,
        init_cfg: Mapping[str, Any] | None = None,
    ) -> None:
        sensors = Modalities(modalities)
        super().__init__(init_cfg=init_cfg, data_preprocessor=_Preprocessor(sensors))
        self.modalities, self.num_classes = sensors, num_classes
        self._configure_test(test_cfg)

    @abstractmethod
    def frame_losses(self, frames: Frames, samples: Samples, label: Tensor) -> dict[str, Tensor]:
        """The losses of a training batch with the labels ``(N,)``."""

    def predict_frames(self, frames: Frames, samples: Samples, request: Request) -> list[Any]:
        # A few numbers a sample: one copy now spares the device a wait for each later.
        maps = {name: values.cpu() for name, values in self.maps(frames, request).items()}
        check_finite(maps, samples)
        for index, sample in enumerate(samples):
            own = {name: values[index] for name, values in maps.items()}
            sample.set_pred_score(own["probabilities"]).set_data(own)
            sample.set_pred_label(own["probabilities"].argmax())
        return list(samples)

    def predict(
        self, inputs: Tensor, data_samples: Samples | None = None, request: Request | None = None
    ) -> list[DataSample]:
        samples, request = data_samples or [DataSample() for _ in inputs], request or Request()
        return self.predict_frames(self.test_frames(inputs, samples, request), samples, request)

    def forward(
        self, inputs: Tensor, data_samples: list[DataSample] | None = None, mode: str = "tensor"
    ) -> Any:
        samples = data_samples or [DataSample() for _ in inputs]
        if mode == "loss":
            label = torch.cat([sample.gt_label for sample in samples]).to(inputs.device)
            return self.frame_losses(Frames.split(inputs, samples, self.modalities), samples, label)
        if mode == "predict":
            return self.predict(inputs, samples)
        frames = self.test_frames(inputs, samples, Request())
        return self.maps(frames, Request())["probabilities"].log()

    def extract_feat(self, inputs: Tensor) -> tuple[Tensor, ...]:
        """Each sensor's last feature map."""
        frames = Frames.split(inputs, [{}] * len(inputs), self.modalities)
        return tuple(own[-1] for own in self.experts.features(frames.pixels).values())
