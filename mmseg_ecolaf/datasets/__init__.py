"""From files to samples."""

from .deliver import DeLiVERDataset
from .fmb import FMBDataset
from .folders import MultiSensorDataset
from .mcubes import MCubeSDataset
from .mfnet import MFNetDataset
from .nyuv2_40 import NYUv2Dataset
from .pst900 import PST900Dataset
from .transforms.hha import EncodeHHA
from .transforms.loading import LoadLabels, LoadRandomCrop, LoadSensors, PackSensors, SensorPaths
from .transforms.photometric import RandomColorBlur, RandomColorJitter

__all__ = [
    "DeLiVERDataset",
    "EncodeHHA",
    "FMBDataset",
    "LoadLabels",
    "LoadRandomCrop",
    "LoadSensors",
    "MCubeSDataset",
    "MFNetDataset",
    "MultiSensorDataset",
    "NYUv2Dataset",
    "PST900Dataset",
    "PackSensors",
    "RandomColorBlur",
    "RandomColorJitter",
    "SensorPaths",
]
