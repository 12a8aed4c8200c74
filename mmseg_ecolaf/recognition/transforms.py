"""The paper's preprocessing."""

from typing import Any

from mmcv.transforms import BaseTransform

from mmpretrain.registry import TRANSFORMS
from mmpretrain.structures import DataSample

from ..datasets import EncodeHHA, PackSensors
from ..io.hha import CropHHAEncoder
from ..io.sensors import fit_square


@TRANSFORMS.register_module()
class EncodeCropHHA(CropHHAEncoder, EncodeHHA):
    """``EncodeHHA`` for ``*_depthcrop`` files, placed by the ``*_loc.txt`` beside them.

    Any other input is taken to be centred on the optical axis.
    """


@TRANSFORMS.register_module()
class FitSquare(BaseTransform):
    """Resize the long side to ``side``, and centre the result on a black square."""

    def __init__(self, side: int = 227) -> None:
        self.side = side

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        square = fit_square(results["img"], self.side)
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
