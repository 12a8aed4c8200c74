"""What users call: the inferencer, and the work behind each command."""

from .inferencer import SensorInferencer

__all__ = ["SensorInferencer"]
