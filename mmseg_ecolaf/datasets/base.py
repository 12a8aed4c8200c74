"""What every multi-sensor dataset shares, whether it labels pixels or whole frames."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any

from mmengine.dataset import BaseDataset

from ..errors import InputError
from ..sensors.modality import Modalities
from ..sensors.units import Units
from .transforms.stock import check_pipeline


class SensorDataset(BaseDataset):
    """A subclass sets ``modalities``, and lists its samples in :meth:`survey`."""

    modalities: Modalities
    split: str
    # Set by SetupCheckHook: frames in other units than these are refused.
    units: Mapping[str, Units] = {}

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


def member_configs(config: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """Like :func:`members`, for a dataset's config."""
    if "datasets" in config:
        return [member for inner in config["datasets"] for member in member_configs(inner)]
    return member_configs(config["dataset"]) if "dataset" in config else [config]


def entries(dataset: Any) -> Iterator[dict[str, Any]]:
    """Each sample's entry, once, without reading its files."""
    for member in members(dataset):
        yield from map(member.get_data_info, range(len(member)))
