"""Importing this module registers every segmentation component in MMSeg's registries."""

from . import datasets, engine, evaluation, models, visualization

__all__ = ["datasets", "engine", "evaluation", "models", "visualization"]
