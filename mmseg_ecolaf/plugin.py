"""Importing this module registers every segmentation component in MMSeg's registries."""

from . import datasets, engine, evaluation, models, visualization
from .compat.extension import skip_broken_language_models
from .report import hook

skip_broken_language_models()

__all__ = ["datasets", "engine", "evaluation", "hook", "models", "visualization"]
