"""What users call: the inferencer, loading a checkpoint, and export."""

from .checkpoint import load_model
from .inferencer import SensorInferencer

__all__ = ["SensorInferencer", "load_model"]
