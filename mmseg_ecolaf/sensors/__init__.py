"""What a sensor is, and a batch of its frames."""

from .frames import Frames
from .modality import Modalities, Modality

__all__ = ["Frames", "Modalities", "Modality"]
