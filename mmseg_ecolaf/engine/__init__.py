"""What mmengine's runner needs to train, save and resume these models."""

from .hooks.calibration import CalibrationHook
from .hooks.checkpoint import SensorCheckpointHook
from .hooks.folding import FoldBatchNormHook
from .hooks.setup_check import SetupCheckHook
from .sampler import TotalBatchSampler

__all__ = [
    "CalibrationHook",
    "FoldBatchNormHook",
    "SensorCheckpointHook",
    "SetupCheckHook",
    "TotalBatchSampler",
]
