"""NYU Depth V2 (Silberman et al., ECCV 2012), with the 40 classes of Gupta et al. (CVPR 2013)."""

from typing import Any

from mmseg.registry import DATASETS

from .folders import MultiSensorDataset

CLASSES = (
    "wall", "floor", "cabinet", "bed", "chair", "sofa", "table", "door", "window", "bookshelf",
    "picture", "counter", "blinds", "desk", "shelves", "curtain", "dresser", "pillow", "mirror",
    "floor_mat", "clothes", "ceiling", "books", "refrigerator", "television", "paper", "towel",
    "shower_curtain", "box", "whiteboard", "person", "night_stand", "toilet", "sink", "lamp",
    "bathtub", "bag", "other_structure", "other_furniture", "other_prop",
)  # fmt: skip


@DATASETS.register_module()
class NYUv2Dataset(MultiSensorDataset):
    """What ``ecolaf convert-nyuv2 --full`` writes. Label 0 is ignored."""

    METAINFO = {"classes": CLASSES}

    def __init__(self, reduce_zero_label: bool = True, **kwargs: Any) -> None:
        super().__init__(reduce_zero_label=reduce_zero_label, **kwargs)
