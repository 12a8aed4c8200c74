"""Multi-sensor segmentation that survives sensor failures, as an MMSegmentation plugin.

Importing this package, or :mod:`mmseg_ecolaf.belief`, neither loads nor changes the host. The
components are registered by :mod:`mmseg_ecolaf.plugin`, which every shipped config imports.
"""

from .compat.extension import supply_mmcv_extension_on_demand

__version__ = "0.5.0"

supply_mmcv_extension_on_demand()
