"""From a batch of frames to masses, labels and losses."""

from .base import Request
from .check.base import Check, Trust
from .check.gate_check import GateCheck
from .decode_heads.balanced_loss import BalancedLoss
from .decode_heads.evidential import EvidentialHead
from .decode_heads.fine import FineHead
from .experts.base import Experts
from .experts.separate import SeparateExperts
from .experts.shared import SharedExperts
from .experts.timm_backbone import TimmBackbone
from .fusion.base import Fused, Fusion
from .fusion.company import CompanyFusion
from .fusion.rules import AverageFusion, DempsterFusion
from .preprocessor import SensorDataPreProcessor
from .read_out.base import ReadOut
from .read_out.calibrator import Calibrator
from .segmentors.base import SensorSegmentor
from .segmentors.ecolaf import ECoLaF
from .segmentors.late import LateFusion
from .segmentors.single import SingleSensor
from .segmentors.stacked import EarlyFusion, StackedSegmentor
from .segmentors.tta import SensorTTAModel

__all__ = [
    "AverageFusion",
    "BalancedLoss",
    "Calibrator",
    "Check",
    "CompanyFusion",
    "DempsterFusion",
    "ECoLaF",
    "EarlyFusion",
    "EvidentialHead",
    "Experts",
    "FineHead",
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
    "SharedExperts",
    "SingleSensor",
    "StackedSegmentor",
    "TimmBackbone",
    "Trust",
]
