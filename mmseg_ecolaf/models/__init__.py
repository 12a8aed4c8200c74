"""From a batch of frames to masses, labels and losses."""

from .base import Request
from .decode_heads.evidential import EvidentialHead
from .experts.base import Experts
from .experts.separate import SeparateExperts
from .fusion.base import Fused, Fusion
from .fusion.read_out import ReadOut
from .fusion.rules import AverageFusion, DempsterFusion
from .preprocessor import SensorDataPreProcessor
from .robust.calibrator import Calibrator
from .robust.check import Check, Trust
from .robust.gates import GateCheck
from .segmentors.base import SensorSegmentor
from .segmentors.ecolaf import ECoLaF
from .segmentors.late import LateFusion
from .segmentors.stacked import EarlyFusion, StackedSegmentor
from .segmentors.tta import SensorTTAModel

__all__ = [
    "AverageFusion",
    "Calibrator",
    "Check",
    "DempsterFusion",
    "ECoLaF",
    "EarlyFusion",
    "EvidentialHead",
    "Experts",
    "Fused",
    "Fusion",
    "GateCheck",
    "LateFusion",
    "ReadOut",
    "Request",
    "SensorDataPreProcessor",
    "SensorSegmentor",
    "SensorTTAModel",
    "SeparateExperts",
    "StackedSegmentor",
    "Trust",
]
