"""Prediction from Python."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.config import Config
from mmengine.dataset import Compose, pseudo_collate
from mmengine.device import get_device
from mmengine.infer import BaseInferencer
from mmengine.structures import BaseDataElement
from torch import nn

from ..compat.precision import half_is_fast
from ..errors import InputError
from ..inference.predictor import Loaded, Outcome, Predictor, Wanted
from ..models import Request
from ..models.utils.folding import fold_batch_norm
from ..visualization.seen import seen_frames
from .checkpoint import load_model

# A predicted sample, and thumbnails of its sensors if a panel is wanted.
Predicted = tuple[BaseDataElement, dict[str, np.ndarray]]


class SensorInferencer(Predictor, BaseInferencer):
    """Runs a checkpoint on frames given by sensor: ``dict(rgb="a.png", depth=array)``.

    A frame is a path, an array, a Pillow picture or a tensor. None is an absent sensor.

    Args:
        weights: A checkpoint. It describes its own model, so no config is needed.
        device: By default, a GPU if there is one.
        test_cfg: Changes to ``model.test_cfg``, such as slide inference.
        amp: Run the experts in half precision, if the device has it. The fusion stays in float32.
        explain: Add each sensor's own prediction.
    """

    def __init__(
        self,
        weights: str | Path,
        device: str | None = None,
        test_cfg: Mapping[str, Any] | None = None,
        amp: bool = False,
        explain: bool = True,
    ) -> None:
        try:
            self.device = torch.empty(0, device=device or get_device()).device
        except (RuntimeError, AssertionError):
            raise InputError(f"There is no device '{device}' here. Try 'cpu'.") from None
        self.amp, self.explain = amp and half_is_fast(self.device.type), explain
        self.model, description = load_model(weights, test_cfg)
        self.classes: list[str] = description.classes
        self.modalities, self.description = self.model.modalities, description
        self.segments = self.model.ANY_SIZE
        super().__init__(description, scope=description.scope, show_progress=False)

    def _init_model(self, cfg: Config, weights: None, device: str) -> nn.Module:
        self.model.to(self.device)
        fold_batch_norm(
            self.model, torch.get_autocast_dtype(self.device.type) if self.amp else None
        )
        return self.model

    def _init_pipeline(self, cfg: Config) -> Any:
        steps, modalities = Compose(cfg.pipeline), self.model.modalities
        return lambda inputs: steps({"sensor_inputs": modalities.by_name(inputs)})

    def _init_collate(self, cfg: Config) -> Any:
        return pseudo_collate

    def __call__(
        self,
        inputs: Any,
        return_datasamples: bool = False,
        batch_size: int = 1,
        return_vis: bool = False,
    ) -> Any:
        """Predict one sample, or a list of them. A list gives a list of results.

        Args:
            return_datasamples: Return the host's data samples instead of dicts of arrays.
            batch_size: The samples of a batch must be of one size.
            return_vis: Add each sample's panel, as ``visualization``.
        """
        many = isinstance(inputs, list | tuple)
        results = []
        for batch in self.preprocess(inputs if many else [inputs], batch_size):
            outcomes = self.forward(batch, Wanted(return_vis), return_datasamples)
            pictures = self.visualize(inputs, outcomes) if return_vis else []
            results += self.postprocess(outcomes, pictures, return_datasamples)
        return results if many else results[0]

    def load(self, sample: Any) -> Loaded:
        packed = self.pipeline(sample)
        own = packed["data_samples"]
        image = packed["inputs"].numpy()
        return Loaded(image, own.missing_modalities, own.ori_shape[:2], own.get("outside"))

    def run(self, loaded: Loaded, wanted: Wanted) -> Outcome:
        meta: dict[str, Any] = {"ori_shape": loaded.shape, "img_shape": loaded.image.shape[1:]}
        meta |= {"missing_modalities": loaded.missing, "sample_id": loaded.name}
        meta |= {} if loaded.outside is None else {"outside": loaded.outside}
        sample = self.model.SAMPLE(metainfo=meta)
        batch = {"inputs": [torch.from_numpy(loaded.image)], "data_samples": [sample]}
        return self._outcome(self.forward(batch, wanted)[0])

    def _request(self, image: Any, resized: bool, wanted: Wanted, logits: bool) -> Request:
        unread = [] if logits else wanted.unread(self.model.num_classes * image[0].numel(), resized)
        slides = self.model.test_cfg.get("mode") == "slide"
        if self.explain and wanted.arrays and not (unread and slides):
            return Request("experts", logits=logits)
        explains = self.explain and (wanted.panel or wanted.arrays) and self.segments
        return Request("panel" if explains else "maps", logits=logits, unread=unread)

    @torch.no_grad()
    def forward(
        self, inputs: dict[str, Any], wanted: Wanted | None = None, logits: bool = False
    ) -> list[Predicted]:
        wanted = wanted or Wanted()
        stacked, samples = self.model.data_preprocessor(inputs, False).values()
        resized = tuple(samples[0].ori_shape[:2]) != stacked.shape[2:]
        request = self._request(stacked[0], resized, wanted, logits)
        frames = self.model.test_frames(stacked, samples, request)
        with torch.autocast(self.device.type, enabled=self.amp):
            samples = self.model.predict_frames(frames, samples, request)
        seen = (
            seen_frames(self.modalities, frames, samples) if wanted.panel else [{}] * len(samples)
        )
        return list(zip(samples, seen, strict=True))

    def _outcome(self, predicted: Predicted) -> Outcome:
        return Outcome(self.model.result_of(predicted[0]), predicted[1])

    def visualize(self, inputs: Any, preds: Sequence[Predicted]) -> list[np.ndarray]:
        return [self.draw(self._outcome(predicted)) for predicted in preds]

    def postprocess(
        self, preds: Sequence[Predicted], visualization: list[np.ndarray], return_datasample: bool
    ) -> list[Any]:
        samples = [sample for sample, _ in preds]
        results: list[Any] = samples if return_datasample else [*map(self.model.result_of, samples)]
        for result, picture in zip(results, visualization, strict=False):
            if return_datasample:
                result.visualization = picture
            else:
                result["visualization"] = picture
        return results
