"""From files to samples."""

from .deliver import DeLiVERDataset
from .folders import MultiSensorDataset
from .mcubes import MCubeSDataset
from .transforms.hha import EncodeHHA
from .transforms.loading import LoadLabels, LoadRandomCrop, LoadSensors, PackSensors, SensorPaths
from .transforms.photometric import RandomColorBlur, RandomColorJitter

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
