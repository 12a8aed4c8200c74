"""MFNet (Ha et al., IROS 2017): RGB and thermal street scenes, by day and night; 9 classes."""

from collections.abc import Mapping
from typing import Any

from mmseg.registry import DATASETS

from .folders import MultiSensorDataset

CLASSES = (
    "unlabeled", "car", "person", "bike", "curve", "car_stop", "guardrail", "color_cone", "bump",
)  # fmt: skip


@DATASETS.register_module()
class MFNetDataset(MultiSensorDataset):
    """The official download. ``RandomFlip`` stands in for the ``_flip`` copies that it lists."""

    METAINFO = {"classes": CLASSES, "conditions": ("day", "night")}

    def list_stems(self, found: Mapping[Any, Mapping[str, str]]) -> list[str]:
        return [stem for stem in super().list_stems(found) if not stem.endswith("_flip")]

    def conditions_of(self, stem: str) -> list[str]:
        return [name for name in ("day", "night") if stem.endswith(name[0].upper())]
