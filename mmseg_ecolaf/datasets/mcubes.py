"""MCubeS (Liang et al., CVPR 2022): RGB, polarisation and near infrared; 20 materials."""

from pathlib import Path
from typing import Any

from mmseg.registry import DATASETS

from .folders import MultiSensorDataset

CLASSES = (
    "asphalt", "concrete", "metal", "road_marking", "fabric", "glass", "plaster", "plastic",
    "rubber", "sand", "gravel", "ceramic", "cobblestone", "brick", "grass", "wood", "leaf",
    "water", "human", "sky",
)  # fmt: skip


@DATASETS.register_module()
class MCubeSDataset(MultiSensorDataset):
    """The official download. ``data_root`` is ``multimodal_dataset/`` or its parent.

    Args:
        split: ``train``, ``val`` or ``test``.
        nir_mask: Leave out the pixels that the NIR camera did not see, as MCubeSNet does.
    """

    METAINFO = {"classes": CLASSES}
    LABELS = {"folder": "GT", "suffix": ".png"}

    def __init__(self, data_root: str, split: str, nir_mask: bool = False, **kwargs: Any) -> None:
        inner = Path(data_root, "multimodal_dataset").expanduser()
        if nir_mask:
            kwargs["labels"] = {"void": {"folder": "NIR_warped_mask"}, **kwargs.get("labels", {})}
        kwargs.setdefault("ann_file", f"list_folder/{split}.txt")
        super().__init__(
            data_root=str(inner) if inner.is_dir() else data_root, split=split, **kwargs
        )
