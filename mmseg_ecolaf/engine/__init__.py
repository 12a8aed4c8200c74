"""What mmengine's runner needs to train, save and resume these models."""

from .hooks.agreement import AgreementHook
from .hooks.calibration import CalibrationHook
from .hooks.checkpoint import SensorCheckpointHook
from .hooks.feature_cache import FeatureCacheHook
from .hooks.folding import FoldBatchNormHook
from .hooks.setup_check import SetupCheckHook
from .sampler import TotalBatchSampler

__all__ = [
    "AgreementHook",
    "CalibrationHook",
    "FeatureCacheHook",
    "FoldBatchNormHook",
    "SensorCheckpointHook",
    "SetupCheckHook",
    "TotalBatchSampler",
]
