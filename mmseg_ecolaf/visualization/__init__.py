"""Pictures of sensors and predictions."""

from .hook import SensorVisualizationHook

__all__ = ["SensorVisualizationHook"]
