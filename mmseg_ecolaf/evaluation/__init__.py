"""Scores under sensor failures."""

from .metrics.iou import SensorIoUMetric
from .sweep import Sweep, sweep

__all__ = ["SensorIoUMetric", "Sweep", "sweep"]
