"""DeLiVER (Zhang et al., CVPR 2023): RGB, depth, events and LiDAR; 25 classes."""

from collections.abc import Sequence
from typing import Any

from mmseg.registry import DATASETS

from ..io.index import index_folder
from ..sensors.modality import Source
from .folders import MultiSensorDataset

CLASSES = (
    "Building", "Fence", "Other", "Pedestrian", "Pole", "RoadLine", "Road", "SideWalk",
    "Vegetation", "Cars", "Wall", "TrafficSign", "Sky", "Ground", "Bridge", "RailTrack",
    "GroundRail", "TrafficLight", "Static", "Dynamic", "Water", "Terrain", "TwoWheeler", "Bus",
    "Truck",
)  # fmt: skip
WEATHERS = ("cloud", "fog", "night", "rain", "sun")
FAULTS = ("motionblur", "overexposure", "underexposure", "lidarjitter", "eventlowres")


@DATASETS.register_module()
class DeLiVERDataset(MultiSensorDataset):
    """The official download's front views. A stem is ``<weather>/<split>/<scene>/<frame>``.

    Args:
        split: ``train``, ``val`` or ``test``.
    """

    METAINFO = {"classes": CLASSES, "conditions": WEATHERS + FAULTS}
    LABELS = {"folder": "semantic", "suffix": "_semantic_front.png", "channel": 0}

    def __init__(self, reduce_zero_label: bool = True, **kwargs: Any) -> None:
        super().__init__(reduce_zero_label=reduce_zero_label, **kwargs)

    def find_files(self, source: Source, sources: Sequence[Source]) -> dict[str, str]:
        found: dict[str, str] = {}
        for weather in WEATHERS:
            prefix = f"{weather}/{self.split}"
            files = index_folder(self.folder_of(source) / prefix, source.suffix)
            found |= {f"{prefix}/{stem}": path for stem, path in files.items()}
        return found

    def conditions_of(self, stem: str) -> list[str]:
        weather, _, scene, *_ = stem.split("/")
        return [weather, *(fault for fault in FAULTS if scene.endswith(f"_{fault}"))]
