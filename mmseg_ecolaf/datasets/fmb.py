"""FMB (Liu et al., ICCV 2023): visible and infrared street scenes; 14 classes."""

from typing import Any

from mmseg.registry import DATASETS

from .folders import MultiSensorDataset

CLASSES = (
    "road", "sidewalk", "building", "traffic_light", "traffic_sign", "vegetation", "sky", "person",
    "car", "truck", "bus", "motorcycle", "bicycle", "pole",
)  # fmt: skip


@DATASETS.register_module()
class FMBDataset(MultiSensorDataset):
    """The official download, with ``train/`` and ``test/`` in ``data_root``. Label 0 is ignored."""

    METAINFO = {"classes": CLASSES}
    LABELS = {"folder": "{split}/Label"}

    def __init__(self, reduce_zero_label: bool = True, **kwargs: Any) -> None:
        super().__init__(reduce_zero_label=reduce_zero_label, **kwargs)
