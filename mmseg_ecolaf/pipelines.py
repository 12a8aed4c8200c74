"""Reading datasets' configs, and the pipeline for frames without labels."""

from collections.abc import Mapping
from typing import Any

from mmengine.config import Config

_LOADERS = ("LoadSensors", "LoadRandomCrop")


def member_configs(config: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """The configs of the datasets inside any wrappers, such as ``ConcatDataset``."""
    if "datasets" in config:
        return [member for inner in config["datasets"] for member in member_configs(inner)]
    return member_configs(config["dataset"]) if "dataset" in config else [config]


def inference_pipeline(config: Config) -> list[dict[str, Any]]:
    """The test split's steps, else those of val or train, keeping the whole frame."""
    loaders = (config.get(f"{split}_dataloader") for split in ("test", "val", "train"))
    steps = member_configs(next(filter(None, loaders))["dataset"])[0]["pipeline"]
    load = {"type": "LoadSensors", "modalities": config.model.modalities}
    return [
        load if step["type"] in _LOADERS else dict(step)
        for step in steps
        if step["type"] != "LoadLabels" and not str(step["type"]).startswith("Random")
    ]
