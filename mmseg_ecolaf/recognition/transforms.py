"""The paper's preprocessing."""

import re
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from mmcv.transforms import BaseTransform

from mmpretrain.registry import TRANSFORMS
from mmpretrain.structures import DataSample

from ..datasets import EncodeHHA, PackSensors
from ..datasets.io.index import read_lines
from ..datasets.io.sensors import resize
from ..errors import InputError


def location_file(depth_path: str | Path) -> Path:
    """``apple_1_1_1_loc.txt``, for ``apple_1_1_1_depthcrop.png``."""
    path = Path(depth_path)
    return path.with_name(f"{path.stem.removesuffix('_depthcrop')}_loc.txt")


def read_location(path: Path) -> tuple[int, int]:
    """A crop's 0-based corner, from its 1-based ``x,y``."""
    lines = read_lines(path) or [(1, "")]
    number, line = lines[min(1, len(lines) - 1)]
    found = re.fullmatch(r"([1-9]\d{0,4})\s*,\s*([1-9]\d{0,4})", line)
    if found is None or len(lines) > 1:
        raise InputError(
            f"{path}, line {number}: expected one line with the crop's corner, such as 269,211, "
            f"but found '{line[:40]}'. Repair it, or copy the file again."
        )
    return int(found[1]) - 1, int(found[2]) - 1


@TRANSFORMS.register_module()
class EncodeCropHHA(EncodeHHA):
    """``EncodeHHA`` for ``*_depthcrop`` files, placed by the ``*_loc.txt`` beside them.

    Any other input is taken to be centred on the optical axis.
    """

    def origin(self, given: Any) -> tuple[int, int] | None:
        if not isinstance(given, str | Path) or not Path(given).stem.endswith("_depthcrop"):
            return None
        path = location_file(given)
        return read_location(path) if path.is_file() else None


@TRANSFORMS.register_module()
class FitSquare(BaseTransform):
    """Resize the long side to ``side``, and centre the result on a black square."""

    def __init__(self, side: int = 227) -> None:
        self.side = side

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        image = results["img"]
        scale = self.side / max(image.shape[:2])
        height, width = (max(1, round(length * scale)) for length in image.shape[:2])
        top, left = (self.side - height) // 2, (self.side - width) // 2
        square = np.zeros((self.side, self.side, image.shape[2]), image.dtype)
        method = cv2.INTER_LINEAR if scale > 1 else cv2.INTER_AREA
        square[top : top + height, left : left + width] = resize(image, (height, width), method)
        return {
            **results,
            "img": square,
            "img_shape": square.shape[:2],
            "ori_shape": square.shape[:2],
        }


@TRANSFORMS.register_module()
class PackObject(PackSensors):
    """``PackSensors`` with a class label."""

    def labelled(self, results: dict[str, Any]) -> DataSample:
        sample = DataSample()
        return sample.set_gt_label(results["gt_label"]) if "gt_label" in results else sample
