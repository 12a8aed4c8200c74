"""The pipeline for frames without labels, taken from a config."""

from collections.abc import Mapping
from typing import Any

from mmengine.config import Config

_LOADERS = ("LoadSensors", "LoadRandomCrop")


def _steps(dataset: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    inner = dataset.get("dataset") or next(iter(dataset.get("datasets", ())), None)
    return dataset["pipeline"] if inner is None else _steps(inner)


def inference_pipeline(config: Config) -> list[dict[str, Any]]:
    """The test split's steps, else those of val or train, keeping the whole frame."""
    loaders = (config.get(f"{split}_dataloader") for split in ("test", "val", "train"))
    steps = _steps(next(filter(None, loaders))["dataset"])
    load = {"type": "LoadSensors", "modalities": config.model.modalities}
    return [
        load if step["type"] in _LOADERS else dict(step)
        for step in steps
        if step["type"] != "LoadLabels" and not str(step["type"]).startswith("Random")
    ]
