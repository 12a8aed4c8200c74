"""From a stacked image to masses, labels and losses."""

from .decode_heads.evidential import EvidentialHead
from .preprocessor import SensorDataPreProcessor
from .segmentors.baselines import EarlyFusion, LateFusion
from .segmentors.ecolaf import ECoLaF
from .segmentors.tta import SensorTTAModel

__all__ = [
    "ECoLaF",
    "EarlyFusion",
    "EvidentialHead",
    "LateFusion",
    "SensorDataPreProcessor",
    "SensorTTAModel",
]
