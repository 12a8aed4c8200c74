"""Pictures of sensors and predictions."""

from .hook import SensorVisualizationHook
from .visualizer import SensorVisualizer

__all__ = ["SensorVisualizationHook", "SensorVisualizer"]
