"""The visualiser that MMSeg's ``browse_dataset.py`` draws with."""

from pathlib import Path
from typing import Any

import cv2
import numpy as np

from mmseg.registry import VISUALIZERS
from mmseg.visualization import SegLocalVisualizer


@VISUALIZERS.register_module()
class SensorVisualizer(SegLocalVisualizer):
    """Lays the labels over the first three stacked channels, whatever their type."""

    def add_datasample(
        self, name: str, image: np.ndarray, *args: Any, out_file: str | None = None, **kwargs: Any
    ) -> None:
        # The script takes the channels for BGR, and has reversed them.
        picture = np.ascontiguousarray(image[..., ::-1])
        if picture.dtype != np.uint8:
            picture = cv2.normalize(picture, picture, 0, 255, cv2.NORM_MINMAX).astype(np.uint8)
        out_file = out_file and str(Path(out_file).with_suffix(".png"))
        super().add_datasample(name, picture, *args, out_file=out_file, **kwargs)
