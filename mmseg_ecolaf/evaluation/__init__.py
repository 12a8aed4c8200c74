"""Scores under sensor failures."""

from .hook import MissingModalityHook
from .metric import SensorIoUMetric

__all__ = ["MissingModalityHook", "SensorIoUMetric"]
