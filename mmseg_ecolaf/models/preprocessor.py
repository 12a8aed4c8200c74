"""Batching for stacked sensors."""

from collections.abc import Mapping, Sequence
from typing import Any

from mmseg.models import SegDataPreProcessor
from mmseg.registry import MODELS

from ..compat.private import copy_without_waiting
from ..errors import InputError
from ..sensors.modality import Modalities
from ..sensors.normalize import SensorNormalizer, flipped_axes


@MODELS.register_module()
class SensorDataPreProcessor(SegDataPreProcessor):
    """Normalises each sensor on the device, then pads and batches as the stock class does.

    Args:
        modalities: The sensors. Our segmentors pass on their own.
        size: Pad training samples to this (height, width); by default, to the batch's largest.
        size_divisor: Pad training samples to a multiple of this, instead of ``size``.
        test_cfg: ``size`` or ``size_divisor`` for testing.
        pad_black: Pad training samples with raw zeros, as the official loaders of MCubeS and
            DeLiVER do, and not with each sensor's mean.
    """

    def __init__(
        self,
        modalities: Sequence[Mapping[str, Any]],
        size: tuple[int, int] | None = None,
        size_divisor: int | None = None,
        test_cfg: dict[str, Any] | None = None,
        pad_black: bool = False,
    ) -> None:
        super().__init__(
            size=size, size_divisor=None if size else size_divisor or 1, test_cfg=test_cfg
        )
        self.pad_black = pad_black
        self.modalities = Modalities(modalities)
        self.normalize = SensorNormalizer(self.modalities)

    def forward(self, data: dict[str, Any], training: bool = False) -> dict[str, Any]:
        copy_without_waiting(self)
        images = self.cast_data(data["inputs"])
        samples = data.get("data_samples")
        if samples and "pad_shape" in samples[0] and "missing_modalities" not in samples[0]:
            # MMSeg's get_flops.py probes every model with three random channels.
            images = [image[:1].expand(self.modalities.channels, -1, -1) for image in images]
        if any(len(image) != self.modalities.channels for image in images):
            raise InputError(
                f"The data has {len(images[0])} channels, but the model's sensors "
                f"{self.modalities.names} have {self.modalities.channels}. "
                "Hand the same `modalities` to the dataset and the model."
            )
        if not training and any(image.shape != images[0].shape for image in images):
            raise InputError(
                "A test batch holds images of different sizes, and padding them would change "
                "their scores. Set the dataloader's `batch_size` to 1."
            )
        flips = [flipped_axes(s.metainfo) for s in samples] if samples else [()] * len(images)
        images = [self.normalize(*pair) for pair in zip(images, flips, strict=True)]
        batch = super().forward({"inputs": images, "data_samples": samples}, training)
        if training and self.pad_black:
            black = -self.normalize.mean / self.normalize.std
            for padded, image in zip(batch["inputs"], images, strict=True):
                padded[:, image.shape[1] :], padded[:, :, image.shape[2] :] = black, black
        for sample in batch["data_samples"] or ():
            if "gt_sem_seg" in sample:
                sample.gt_sem_seg.data = sample.gt_sem_seg.data.long()
        return batch
