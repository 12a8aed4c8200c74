"""The test frames with the most wrong pixels, as pictures."""

import base64
import heapq
from collections.abc import Mapping, Sequence
from typing import Any

from mmengine.dist import all_gather_object

from ..files import picture_bytes
from ..models.base import SensorModel
from ..visualization.seen import Drawing, drawings_of

_KEPT = 6


class WorstFrames:
    """It holds only thumbnails, and draws them at the end."""

    def __init__(self, model: SensorModel, metainfo: Mapping[str, Any], ignore: int) -> None:
        self.model, self.metainfo, self.ignore = model, metainfo, ignore
        self.kept: dict[tuple[float, str], Drawing] = {}

    def _wrong(self, sample: Any) -> float:
        predicted, true = self.model.labels_of(sample), self.model.labels_of(sample, true=True)
        counted = true != self.ignore
        return float(100 * ((predicted != true) & counted).sum() / counted.sum().clamp_min(1))

    def add(self, batch: Mapping[str, Any], outputs: Sequence[Any]) -> None:
        keys = [(self._wrong(sample), str(sample.get("sample_id"))) for sample in outputs]
        worst = heapq.nlargest(_KEPT, {*self.kept, *keys})
        if not set(worst).isdisjoint(keys):
            drawings = drawings_of(self.model, batch, outputs, self.metainfo)
            every = self.kept | dict(zip(keys, drawings, strict=True))
            self.kept = {key: every[key] for key in worst}

    def entries(self) -> list[dict[str, Any]]:
        """The report's ``worst``. Every rank must call it."""
        own = {key: picture_bytes(draw(), "jpg") for key, draw in self.kept.items()}
        every = {key: jpeg for rank in all_gather_object(own) for key, jpeg in rank.items()}
        return [
            {
                "sample": name,
                "wrong": wrong,
                "picture": base64.b64encode(every[wrong, name]).decode(),
            }
            for wrong, name in heapq.nlargest(_KEPT, every)
        ]
