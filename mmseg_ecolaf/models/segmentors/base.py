"""The base class of every segmentor: whole and sliding inference, with several maps."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch
from mmengine.config import Config
from mmengine.structures import PixelData
from torch import Tensor
from torch.nn.functional import cross_entropy

from mmseg.models import BaseSegmentor
from mmseg.structures import SegDataSample

from ...belief.mass import widen
from ...errors import InputError
from ...pipelines import inference_pipeline
from ...sensors import Frames, Modalities
from ...sensors.modality import IGNORE
from ...windows import slide
from ..base import Request, Samples, SensorModel, check_finite
from ..decode_heads.evidential import stack_labels
from ..utils.audit import SAME_CONFIG
from ..utils.maps import Maps, in_original_frame, store, upsample, without

_OF_ECOLAF = ("check", "health", "fusion", "read_out", "calibrate", "expert_loss", "compiled")


def without_stages(settings: Mapping[str, Any], *more: str) -> dict[str, Any]:
    """So that a baseline can take ECoLaF's config with only its ``type`` changed."""
    return {key: value for key, value in settings.items() if key not in (*_OF_ECOLAF, *more)}


def softmax_at(logits: Tensor, size: Sequence[int], align_corners: bool) -> Tensor:
    return upsample(widen(logits).contiguous(), size, align_corners).softmax(dim=1)


def labelled_where(present: Sequence[bool], samples: Samples) -> list[SegDataSample]:
    """The batch's samples, with every label ignored in those that lack a sensor."""

    def unlabelled(sample: SegDataSample) -> SegDataSample:
        ignored = torch.full_like(sample.gt_sem_seg.data, IGNORE)
        return SegDataSample(gt_sem_seg=PixelData(data=ignored))

    return [s if has else unlabelled(s) for s, has in zip(samples, present, strict=True)]


class SensorSegmentor(SensorModel, BaseSegmentor):
    """Subclass this, and a model gets the robustness table, panels, ``predict`` and export.

    Implement :meth:`logits`. For other losses or more maps, override :meth:`frame_losses` and
    :meth:`maps` instead.

    Args:
        modalities: The sensors, as handed to the dataset.
        num_classes: K.
        data_preprocessor: The settings of ``SensorDataPreProcessor``.
        train_cfg: As in MMSeg.
        test_cfg: ``mode``, ``crop_size`` and ``stride`` as in MMSeg; ``drop_modalities``,
            ``failure`` and ``failure_seed``.
        pretrained: Must be None. Give the backbone an ``init_cfg``.
        init_cfg: As in MMSeg.
    """

    SAMPLE, LABEL_FIELDS = SegDataSample, ("pred_sem_seg", "gt_sem_seg")
    ANY_SIZE = True
    align_corners = False

    def __init__(
        self,
        modalities: Sequence[Mapping[str, Any]],
        num_classes: int,
        data_preprocessor: Mapping[str, Any] | None = None,
        train_cfg: Mapping[str, Any] | None = None,
        test_cfg: Mapping[str, Any] | None = None,
        pretrained: str | None = None,
        init_cfg: Mapping[str, Any] | None = None,
    ) -> None:
        if pretrained is not None:
            raise InputError(
                "Give pretrained weights in the backbone, so that they reach every expert: "
                "backbone=dict(init_cfg=dict(type='Pretrained', checkpoint=...))."
            )
        preprocessor = {"type": "SensorDataPreProcessor", **(data_preprocessor or {})}
        super().__init__({**preprocessor, "modalities": modalities}, init_cfg)
        self.modalities, self.train_cfg = Modalities(modalities), train_cfg
        self.num_classes = self.out_channels = num_classes
        self._configure_test({"mode": "whole", **(test_cfg or {})}, "mode", "crop_size", "stride")
        sliding = self.test_cfg["mode"] == "slide" and {"crop_size", "stride"} <= set(self.test_cfg)
        if self.test_cfg["mode"] != "whole" and not sliding:
            raise InputError("test_cfg.mode is 'whole', or 'slide' with `crop_size` and `stride`.")

    def logits(self, frames: Frames) -> Tensor:
        """Class logits ``(N, K, h, w)``, at any resolution."""
        return self.maps(frames, Request())["probabilities"].log()

    def maps(self, frames: Frames, request: Request) -> Maps:
        if type(self).logits is SensorSegmentor.logits:
            raise NotImplementedError(f"{type(self).__name__} must implement `logits` or `maps`.")
        return {"probabilities": softmax_at(self.logits(frames), frames.size, self.align_corners)}

    def frame_losses(self, frames: Frames, samples: Samples) -> dict[str, Tensor]:
        """The losses of a training batch. By default, the cross-entropy of :meth:`logits`."""
        label = stack_labels(samples)
        logits = upsample(widen(self.logits(frames)), label.shape[1:], self.align_corners)
        total = cross_entropy(logits, label, ignore_index=IGNORE, reduction="sum")
        return {"loss_ce": total / (label != IGNORE).sum().clamp_min(1)}

    @property
    def window(self) -> Sequence[int] | None:
        """The height and width that slide inference works in."""
        return self.test_cfg["crop_size"] if self.test_cfg["mode"] == "slide" else None

    def _full_maps(self, frames: Frames, request: Request) -> Maps:
        if self.test_cfg["mode"] == "whole":
            return self.maps(frames, request)
        return slide(
            lambda window: self.maps(frames.crop(window), request),
            frames.size,
            self.test_cfg,
            Tensor.new_empty,
            partial(without, unread=request.unread),
        )

    def predict_frames(self, frames: Frames, samples: Samples, request: Request) -> list[Any]:
        maps = self._full_maps(frames, request)
        check_finite(maps, samples)
        for index, sample in enumerate(samples):
            own = in_original_frame(maps, index, sample.metainfo, self.align_corners)
            store(sample, own, request.logits and request.detail != "scores")
        return list(samples)

    # MMSeg's interface, on the stacked channels.

    def _split(self, inputs: Tensor, samples: Samples | None = None) -> Frames:
        return Frames.split(inputs, samples or [{}] * len(inputs), self.modalities)

    def loss(self, inputs: Tensor, data_samples: Samples) -> dict[str, Tensor]:
        return self.frame_losses(self._split(inputs, data_samples), data_samples)

    def predict(
        self, inputs: Tensor, data_samples: Samples | None = None, request: Request | None = None
    ) -> list[SegDataSample]:
        samples, request = data_samples or [SegDataSample() for _ in inputs], request or Request()
        return self.predict_frames(self.test_frames(inputs, samples, request), samples, request)

    def extract_feat(self, inputs: Tensor) -> list[Tensor]:
        """The model's feature maps. By default, only its logits."""
        return [self.logits(self._split(inputs))]

    def encode_decode(self, inputs: Tensor, batch_img_metas: list[dict[str, Any]]) -> Tensor:
        """Log probabilities at the input's size."""
        samples, request = [SegDataSample(metainfo=meta) for meta in batch_img_metas], Request()
        frames = self.test_frames(inputs, samples, request)
        return self._full_maps(frames, request)["probabilities"].log()

    inference = encode_decode

    def _forward(self, inputs: Tensor, data_samples: Any = None) -> Tensor:
        return self.encode_decode(inputs, [{} for _ in range(len(inputs))])

    @property
    def cfg(self) -> Config:
        return self._cfg

    @cfg.setter
    def cfg(self, config: Config) -> None:
        # Stock `init_model` sets this, and `inference_model` runs its `test_pipeline`.
        pipeline = inference_pipeline(config)
        if stored := getattr(self, "dataset_meta", {}).get("sensors"):
            Modalities(stored["modalities"]).check_same(
                self.modalities, "The checkpoint", "the config", SAME_CONFIG
            )
            for step in (step for step in pipeline if step["type"] == "LoadSensors"):
                step["units"] = stored["units"]
        config.test_pipeline = [{"type": "SensorPaths"}, *pipeline]
        self._cfg = config
