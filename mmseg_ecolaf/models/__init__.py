"""From a stacked image to masses, labels and losses."""

from .baselines import EarlyFusion, LateFusion
from .ecolaf import ECoLaF
from .head import EvidentialHead
from .preprocessor import SensorDataPreProcessor
from .tta import SensorTTAModel

__all__ = [
    "ECoLaF",
    "EarlyFusion",
    "EvidentialHead",
    "LateFusion",
    "SensorDataPreProcessor",
    "SensorTTAModel",
]
