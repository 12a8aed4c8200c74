"""EMDL (Gour and Patil, 2025): evidential RGB-D object recognition on MMPreTrain.

Importing this package registers its components, and those it shares with segmentation, in
MMPreTrain's registries.
"""

from .. import datasets, engine, plugin  # noqa: F401
from ..visualization.hook import SensorVisualizationHook
from .base import SensorClassifier
from .classifiers import EvidentialLateClassifier, JointClassifier
from .evaluation import KnownAccuracy, RecognitionReportHook
from .heads import DirichletHead, SoftmaxHead
from .neighbours import MemoryHook, NeighbourClassifier, NeighbourHead
from .stages import StagedTrainingHook
from .streams import AlexNetNeck
from .transforms import EncodeCropHHA, FitSquare, PackObject
from .washington import WashingtonRGBDDataset

from mmpretrain.registry import HOOKS, TRANSFORMS  # isort: skip

TRANSFORMS.register_module(module=datasets.LoadSensors)
for _hook in (
    engine.FeatureCacheHook,
    engine.FoldBatchNormHook,
    engine.SensorCheckpointHook,
    engine.SetupCheckHook,
    SensorVisualizationHook,
):
    HOOKS.register_module(module=_hook)

__all__ = [
    "AlexNetNeck",
    "DirichletHead",
    "EncodeCropHHA",
    "EvidentialLateClassifier",
    "FitSquare",
    "JointClassifier",
    "KnownAccuracy",
    "MemoryHook",
    "NeighbourClassifier",
    "NeighbourHead",
    "PackObject",
    "RecognitionReportHook",
    "SensorClassifier",
    "SoftmaxHead",
    "StagedTrainingHook",
    "WashingtonRGBDDataset",
]
