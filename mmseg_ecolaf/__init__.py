"""Multi-sensor segmentation that survives sensor failures, as an MMSegmentation plugin.

Import this package before ``mmseg.models`` or ``mmseg.apis``. That costs next to nothing, so that
the command line and :mod:`mmseg_ecolaf.belief` do not pay for the host. The components are
registered by :mod:`mmseg_ecolaf.plugin`, which every shipped config imports.
"""

import sys
from importlib import import_module

from .compat.extension import supply_mmcv_extension

__version__ = "0.2.0"

supply_mmcv_extension()
if "mmengine" in sys.modules:  # as when a config names this package in `custom_imports`
    import_module(".plugin", __name__)
