"""The networks that a multi-sensor model has to beat, made from its own config."""

from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

from mmengine.config import Config

from ..errors import InputError
from ..files import atomic_path
from ..models.segmentors.base import without_stages
from ..sensors import Modalities
from .experiment import resolved_config, train_and_test

SENSOR_DROPOUT = 0.25
_OF_THE_WHOLE = ("modalities", "data_preprocessor", "test_cfg", "train_cfg", "init_cfg")


def _only(name: str, setting: Any) -> Any:
    """A setting that may be a dict by sensor, for one sensor."""
    return (
        {k: v for k, v in setting.items() if k == name} if isinstance(setting, Mapping) else setting
    )


def _single(model: Mapping[str, Any], name: str) -> dict[str, Any]:
    """The model's own expert, fusion and loss. Gates and the calibrator change no label."""
    inner = {k: v for k, v in without_stages(model).items() if k not in _OF_THE_WHOLE}
    inner |= {"fusion": model.get("fusion"), "overrides": _only(name, model.get("overrides"))}
    inner["experts"] = {k: _only(name, v) for k, v in (model.get("experts") or {}).items()}
    whole = {key: model[key] for key in _OF_THE_WHOLE if key in model}
    return {"type": "SingleSensor", "sensor": name, "model": inner, **whole}


def baseline_configs(config: Config) -> Iterator[tuple[str, Config]]:
    """Each baseline's name and config. Data, loss, optimiser and length stay those of the model."""
    model = config.to_dict()["model"]
    if model.get("type") != "ECoLaF" or model.get("freeze_experts") or config.get("load_from"):
        raise InputError(
            "Baselines are made from the config of an ECoLaF segmentor that trains its own "
            "experts, without `load_from`."
        )
    models = {f"{n}_alone": _single(model, n) for n in Modalities(model["modalities"]).names}
    plain = without_stages(model)
    models["early_fusion"] = {**plain, "type": "EarlyFusion", "sensor_dropout": SENSOR_DROPOUT}
    models["late_fusion"] = {**plain, "type": "LateFusion"}
    for name, settings in models.items():
        own = deepcopy(config)
        own.model = settings
        if "sensor" in settings:
            own.default_hooks.robustness.subsets = [settings["sensor"]]
        yield name, own


def train_baselines(
    config: Path,
    out: Path,
    options: Sequence[str] = (),
    environment: Mapping[str, str] | None = None,
) -> list[Path]:
    """Train and test whichever baselines are not yet done in ``out``; return their work_dirs."""
    folders = []
    for name, settings in baseline_configs(resolved_config(config, options, environment or {})):
        with atomic_path(out / f"{name}.py") as scratch:
            settings.dump(scratch)
        train_and_test(out / f"{name}.py", out / name, (), environment)
        folders.append(out / name)
    return folders
