"""From files to samples."""

from .deliver import DeLiVERDataset
from .folders import MultiSensorDataset
from .hha import EncodeHHA
from .loading import LoadLabels, LoadRandomCrop, LoadSensors, PackSensors, SensorPaths
from .mcubes import MCubeSDataset
from .photometric import RandomColorBlur, RandomColorJitter

__all__ = [
    "DeLiVERDataset",
    "EncodeHHA",
    "LoadLabels",
    "LoadRandomCrop",
    "LoadSensors",
    "MCubeSDataset",
    "MultiSensorDataset",
    "PackSensors",
    "RandomColorBlur",
    "RandomColorJitter",
    "SensorPaths",
]
