"""PST900 (Shivakumar et al., ICRA 2020): RGB, thermal and depth, underground; 5 classes."""

from pathlib import Path
from typing import Any

from mmseg.registry import DATASETS

from .folders import MultiSensorDataset


@DATASETS.register_module()
class PST900Dataset(MultiSensorDataset):
    """The official download. ``data_root`` is ``PST900_RGBT_Dataset/`` or its parent."""

    METAINFO = {
        "classes": ("background", "fire_extinguisher", "backpack", "hand_drill", "survivor")
    }
    LABELS = {"folder": "{split}/labels"}

    def __init__(self, data_root: str, **kwargs: Any) -> None:
        inner = Path(data_root, "PST900_RGBT_Dataset").expanduser()
        super().__init__(data_root=str(inner) if inner.is_dir() else data_root, **kwargs)
