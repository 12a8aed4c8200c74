"""The host's private names that we read or call. Those that we override stay in their classes."""

from collections.abc import Mapping
from typing import Any

from mmengine.config import Config, ConfigDict

from .copies import can_overlap


def merged(base: Mapping[str, Any], override: Mapping[str, Any]) -> ConfigDict:
    """Merge as config files do: key by key, unless a dict says ``_delete_=True``."""
    child, parent = (Config(dict(config)).to_dict() for config in (override, base))
    return ConfigDict(Config._merge_a_into_b(child, parent))


def auxiliary_losses(segmentor: Any, features: Any, samples: Any) -> dict[str, Any]:
    return segmentor._auxiliary_head_forward_train(features, samples)


def copy_without_waiting(preprocessor: Any) -> None:
    """Where that is safe. ``SegDataPreProcessor`` has no argument for it."""
    preprocessor._non_blocking = can_overlap(preprocessor.device)


def editable_metainfo(dataset: Any) -> dict[str, Any]:
    """``metainfo`` is a copy, and reading it before the dataset is loaded is too early."""
    return dataset._metainfo


def accumulate_more(optim_wrapper: Any, factor: int) -> int:
    """Multiply ``accumulative_counts``, before the training begins, and return the result."""
    optim_wrapper._accumulative_counts *= factor
    return optim_wrapper._accumulative_counts
