"""Prediction from Python."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.config import Config
from mmengine.dataset import Compose, pseudo_collate
from mmengine.device import get_device
from mmengine.infer import BaseInferencer
from mmengine.structures import BaseDataElement
from PIL import Image
from torch import Tensor, nn

from ..errors import InputError
from ..models import Request
from ..models.robust.staleness import StaleWatch
from ..models.utils.folding import fold_batch_norm
from ..sensors import Frames
from ..visualization.panel import panel, seen_frames
from .checkpoint import load_model
from .results import as_arrays

# A prediction, and thumbnails of its sensors if a panel is wanted.
Outcome = tuple[BaseDataElement, dict[str, Tensor]]


class SensorInferencer(BaseInferencer):
    """Runs a checkpoint on frames given by sensor: ``dict(rgb="a.png", depth=array)``.

    A frame is a path, an array, a Pillow picture or a tensor. None is an absent sensor.

    Args:
        weights: A checkpoint. It describes its own model, so no config is needed.
        device: By default, a GPU if there is one.
        test_cfg: Changes to ``model.test_cfg``, such as slide inference.
        amp: Run the experts in half precision. The fusion stays in float32.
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
        self.amp, self.explain = amp, explain
        self.model, description = load_model(weights, test_cfg)
        self.classes: list[str] = description.classes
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
            outcomes = self.forward(batch, return_vis)
            pictures = self.visualize(inputs, outcomes) if return_vis else []
            results += self.postprocess(outcomes, pictures, return_datasamples)
        return results if many else results[0]

    def stream(self, samples: Iterable[Any], return_vis: bool = False) -> Iterator[Any]:
        """Predict samples in time order, as they arrive, and yield a result for each.

        A sensor that repeats its frame while another moves is left out, and its entry in the
        result is ``stale``. A sample with no sensor at all yields None.
        """
        watch = StaleWatch()
        for sample in samples:
            if not self.model.modalities.by_name(sample):
                yield None
                continue
            outcomes = self.forward(self.collate_fn([self.pipeline(sample)]), return_vis, watch)
            pictures = self.visualize(sample, outcomes) if return_vis else []
            yield from self.postprocess(outcomes, pictures, False)

    def _leave_out_stale(self, watch: StaleWatch, stacked: Tensor, sample: BaseDataElement) -> None:
        frames = Frames.split(stacked, [sample], self.model.modalities)
        stale = watch({name: pixels[0] for name, pixels in frames.wanted.items()})
        sample.set_metainfo(
            {"stale": stale, "missing_modalities": sample.missing_modalities + stale}
        )

    @torch.no_grad()
    def forward(
        self, inputs: dict[str, Any], draw: bool = False, watch: StaleWatch | None = None
    ) -> list[Outcome]:
        stacked, samples = self.model.data_preprocessor(inputs, False).values()
        if watch is not None:
            self._leave_out_stale(watch, stacked, samples[0])
        request = Request("experts" if self.explain else "maps")
        frames = self.model.test_frames(stacked, samples, request)
        with torch.autocast(self.device.type, enabled=self.amp):
            samples = self.model.predict_frames(frames, samples, request)
        seen = seen_frames(frames, samples) if draw else [{}] * len(samples)
        return list(zip(samples, seen, strict=True))

    def draw(self, outcome: Outcome) -> Image.Image:
        sample, frames = outcome
        return panel(self.model, frames, sample, self.cfg)

    def visualize(self, inputs: Any, preds: Sequence[Outcome]) -> list[np.ndarray]:
        return [np.asarray(self.draw(outcome)) for outcome in preds]

    def postprocess(
        self, preds: Sequence[Outcome], visualization: list[np.ndarray], return_datasample: bool
    ) -> list[Any]:
        samples = [sample for sample, _ in preds]
        results: list[Any] = (
            samples if return_datasample else [as_arrays(self.model, s) for s in samples]
        )
        for result, picture in zip(results, visualization, strict=False):
            if return_datasample:
                result.visualization = picture
            else:
                result["visualization"] = picture
        return results
