"""The test frames with the most wrong pixels, as pictures."""

import heapq
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mmengine.dist import all_gather_object, is_main_process

from ..files import atomic_path, picture_bytes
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

    def save(self, log_dir: Path) -> list[dict[str, Any]]:
        """Write the pictures, and return the report's ``worst``. Every rank must call it.

        They stay out of the report itself, so that sharing its scores shares no frame.
        """
        own = {key: picture_bytes(draw(), "jpg") for key, draw in self.kept.items()}
        every = {key: jpeg for rank in all_gather_object(own) for key, jpeg in rank.items()}
        entries = []
        for place, (wrong, name) in enumerate(heapq.nlargest(_KEPT, every)):
            file = f"{log_dir.name}/worst_frames/{place}.jpg"
            entries.append({"sample": name, "wrong": wrong, "file": file})
            if is_main_process():
                with atomic_path(log_dir.parent / file) as scratch:
                    scratch.write_bytes(every[wrong, name])
        return entries
