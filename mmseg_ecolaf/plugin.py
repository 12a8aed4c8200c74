"""Importing this module registers every segmentation component in MMSeg's registries."""

from . import datasets, engine, evaluation, models
from .compat.extension import skip_broken_language_models
from .report import hook as report_hook
from .visualization import hook, visualizer

skip_broken_language_models()

__all__ = ["datasets", "engine", "evaluation", "hook", "models", "report_hook", "visualizer"]
