"""Whole and sliding inference for segmentors that return several maps."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

from mmengine.config import Config
from torch import Tensor

from mmseg.models import BaseSegmentor, EncoderDecoder
from mmseg.structures import SegDataSample

from ...errors import InputError
from ...pipelines import inference_pipeline
from ...sensors.modality import Modalities
from ..experts.network import Expert
from ..sensor_model import SAME_CONFIG, SensorModel, check_finite
from ..utils import maps
from ..utils.maps import Maps
from ..view import View, Window


class SensorSegmentor(SensorModel, EncoderDecoder):
    """An ``EncoderDecoder`` whose networks are held by subclasses, and which predicts maps."""

    OPTIONAL_PARTS: tuple[str, ...] = ("auxiliary_head",)

    def __init__(
        self,
        modalities: Sequence[Mapping[str, Any]],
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
        # EncoderDecoder's own constructor would build a single network.
        BaseSegmentor.__init__(self, {**preprocessor, "modalities": modalities}, init_cfg)
        self.modalities = Modalities(modalities)
        self.train_cfg = train_cfg
        self._configure_test({"mode": "whole", **(test_cfg or {})}, "mode", "crop_size", "stride")
        sliding = self.test_cfg["mode"] == "slide" and {"crop_size", "stride"} <= set(self.test_cfg)
        if self.test_cfg["mode"] != "whole" and not sliding:
            raise InputError("test_cfg.mode is 'whole', or 'slide' with `crop_size` and `stride`.")

    def _adopt(self, expert: Expert) -> None:
        """Take on the attributes that stock code reads from a segmentor."""
        self.num_classes = self.out_channels = expert.num_classes
        self.align_corners = expert.align_corners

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

    @abstractmethod
    def window_maps(self, view: View, window: Window) -> Maps:
        """The maps of one window, at the window's size."""

    def view_maps(self, view: View) -> Maps:
        settings = self.test_cfg
        if settings["mode"] == "whole":
            return self.window_maps(view, view.whole)
        return maps.slide(
            lambda window: self.window_maps(view, window),
            view.inputs.shape[2:],
            settings["crop_size"],
            settings["stride"],
        )

    def predict(
        self, inputs: Tensor, data_samples: list[SegDataSample] | None = None
    ) -> list[SegDataSample]:
        samples = data_samples or [SegDataSample() for _ in inputs]
        batch = self.view_maps(self.test_view(inputs, samples))
        check_finite(batch, samples)
        for index, sample in enumerate(samples):
            own = maps.restore(batch, index, sample.metainfo, self.align_corners)
            maps.store(sample, own, logits=not self.replaying)
        return samples

    def inference(self, inputs: Tensor, batch_img_metas: list[dict[str, Any]]) -> Tensor:
        samples = [SegDataSample(metainfo=meta) for meta in batch_img_metas]
        return self.view_maps(self.test_view(inputs, samples))["probabilities"].log()

    encode_decode = inference

    def _forward(self, inputs: Tensor, data_samples: Any = None) -> Tensor:
        return self.inference(inputs, [{} for _ in inputs])
