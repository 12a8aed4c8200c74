"""What every multi-sensor dataset shares, whether it labels pixels or whole frames."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from copy import copy
from typing import Any
from zlib import crc32

import numpy as np
from mmengine.dataset import BaseDataset

from ..errors import InputError
from ..sensors.modality import Modalities
from ..sensors.units import Units
from .transforms.stock import check_pipeline


class SensorDataset(BaseDataset):
    """A subclass sets ``modalities``, and lists its samples in :meth:`survey`.

    Args:
        views: Give each frame only so many augmented versions, so that its features can be cached.
        **kwargs: The other arguments of the host's dataset.
    """

    modalities: Modalities
    split: str
    # Set by SetupCheckHook: frames in other units than these are refused.
    units: Mapping[str, Units] = {}

    def __init__(self, views: int | None = None, **kwargs: Any) -> None:
        if views is not None and (not isinstance(views, int) or views < 1):
            raise InputError(f"`views` is a number from 1, or None; not {views}.")
        self.views = views
        super().__init__(**kwargs)

    def view(self, idx: int, number: int) -> Any:
        """A sample through the pipeline, with random draws that depend only on it and ``number``.

        An even chance of a flip becomes a flip of every other view.
        """
        results, state = self.get_data_info(idx), np.random.get_state()
        results["view"] = number
        np.random.seed(crc32(f"{results['sample_id']}/{number}".encode()))
        try:
            for step in self.pipeline.transforms:
                if type(step).__name__ == "RandomFlip" and step.prob == 0.5:
                    step = copy(step)
                    step.prob = float(number % 2)
                results = step(results)
        finally:
            np.random.set_state(state)
        return results

    def prepare_data(self, idx: int) -> Any:
        if self.views is None:
            return super().prepare_data(idx)
        return self.view(idx, np.random.randint(self.views))

    @abstractmethod
    def survey(self) -> tuple[list[dict[str, Any]], list[str]]:
        """The split's samples, and a message for each file that is missing.

        A sample has a ``sample_id``, and ``sensor_inputs``: a list of paths for each sensor.
        """

    @property
    def readers(self) -> dict[str, Any]:
        """What the pipeline needs beside a sample's own entry."""
        return {"modalities": self.modalities, "units": self.units}

    def load_data_list(self) -> list[dict[str, Any]]:
        check_pipeline(self.pipeline, self.modalities)
        samples, problems = self.survey()
        if problems:
            raise InputError(
                f"{problems[0]}\nRun `ecolaf check-data CONFIG` to list every missing file "
                f"({len(problems)} in this split)."
            )
        return samples

    def get_data_info(self, idx: int) -> dict[str, Any]:
        return {**super().get_data_info(idx), **self.readers}


def members(dataset: Any) -> list[Any]:
    """The datasets inside any wrappers, such as ``ConcatDataset`` and ``RepeatDataset``."""
    if hasattr(dataset, "datasets"):
        return [member for inner in dataset.datasets for member in members(inner)]
    return members(dataset.dataset) if hasattr(dataset, "dataset") else [dataset]


def entries(dataset: Any) -> Iterator[dict[str, Any]]:
    """Each sample's entry, once, without reading its files."""
    for member in members(dataset):
        yield from map(member.get_data_info, range(len(member)))
