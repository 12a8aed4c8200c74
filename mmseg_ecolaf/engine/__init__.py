"""What mmengine's runner needs to train, save and resume these models."""

from .calibration import CalibrationHook
from .checkpoint import SensorCheckpointHook
from .folding import FoldBatchNormHook
from .sampler import TotalBatchSampler
from .setup_check import SetupCheckHook

__all__ = [
    "CalibrationHook",
    "FoldBatchNormHook",
    "SensorCheckpointHook",
    "SetupCheckHook",
    "TotalBatchSampler",
]
