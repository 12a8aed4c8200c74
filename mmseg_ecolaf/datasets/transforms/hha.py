"""The transform that turns a raw depth file into a three-channel sensor."""

from mmcv.transforms import BaseTransform

from mmseg.registry import TRANSFORMS

from ...io.hha import HHAEncoder


@TRANSFORMS.register_module()
class EncodeHHA(HHAEncoder, BaseTransform):
    """Put it before the step that loads the sensors, and give the sensor ``channels=3``.

    A frame without a single reading counts as a missing sensor.

    Args:
        sensor: The sensor whose file holds raw depth.
        cache: The folder that keeps a dataset's encoded frames, named by their content; or None.
        **settings: Those of :class:`HHASettings`.
    """
