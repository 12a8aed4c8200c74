"""What a new config takes over from the checkpoint that it builds on."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..checkpoints.description import description_of
from ..checkpoints.migration import open_checkpoint
from ..datasets.findings import Findings
from ..errors import InputError
from ..io.labels import code_of
from ..io.sensors import check_units
from ..sensors import Modalities
from ..sensors.units import parse_units

# The settings that decide what a sensor's expert sees.
_UNITS = ("kind", "scale", "mean", "std", "nodata", "mirror_x", "mirror_y", "mirror_origin")
# These follow from the new data.
_NOT_INHERITED = (
    "type",
    "modalities",
    "data_preprocessor",
    "test_cfg",
    "freeze_experts",
    "from_scratch",
)
# Each of the first is the long form of the second, and a model may have only one.
_LONG_FORMS = {"check": ("health", None), "read_out": ("calibrate", False)}


class Start:
    """A checkpoint's description."""

    def __init__(self, path: Path) -> None:
        self.path, self.stored = path, description_of(open_checkpoint(path)) or {"model": {}}
        self.model = self.stored["model"]
        if (
            self.model.get("decode_head", {}).get("type") != "FineHead"
            or "experts" not in self.model
        ):
            raise InputError(
                f"--from takes a checkpoint of the DINOv2 recipe, and {path} is none. Set "
                "`load_from` in a copy of its own config instead."
            )
        self.trained_on = set(self.stored["trained_on"])
        self.sensors = {(own["name"], own["channels"]): own for own in self.model["modalities"]}

    @property
    def class_names(self) -> dict[int, str]:
        """By the value, or the code of the colour, that its labels had."""
        values = self.stored["labels"].get("values", ())
        return dict(zip(map(code_of, values), self.stored["classes"], strict=False))

    def _kept(self, sensors: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
        return [own for own in sensors if (own["name"], own["channels"]) in self.sensors]

    def give_units(self, sensors: Sequence[dict[str, Any]]) -> None:
        """The ``sensors`` that it knows get the settings that their experts learnt with."""
        if not self._kept(sensors):
            known = ", ".join(f"{name} ({channels} channels)" for name, channels in self.sensors)
            raise InputError(
                f"{self.path} has none of these sensors. Its own are {known}. Use those names."
            )
        for own in self._kept(sensors):
            before = {"mean": 0.0, **self.sensors[own["name"], own["channels"]]}
            for key in _UNITS:
                own.pop(key, None)
            own |= {key: before[key] for key in (*_UNITS, "enlarge", "any_range") if key in before}

    def check_units(self, sensors: Sequence[dict[str, Any]], found: Findings) -> None:
        units = parse_units(self.stored["units"])
        for sensor in Modalities(self._kept(sensors)):
            if sensor.name in units:
                check_units(sensor, found.profiles[sensor.name], units[sensor.name])

    def model_for(
        self, sensors: Sequence[dict[str, Any]], classes: Sequence[str], input_size: float
    ) -> dict[str, Any]:
        """Its model's settings. If sensors are only added, the others stay frozen."""
        kept = [own["name"] for own in self._kept(sensors)]
        model = {key: value for key, value in self.model.items() if key not in _NOT_INHERITED}

        def of(name: str, key: str, default: Any) -> Any:
            setting = self.model["experts"].get(key, default)
            return setting.get(name, default) if isinstance(setting, Mapping) else setting

        sizes = {own["name"]: input_size for own in sensors}
        model["experts"] = model["experts"] | {
            "input_size": sizes | {name: of(name, "input_size", 1.0) for name in kept},
            "adapter_rank": {name: of(name, "adapter_rank", 0) for name in kept},
        }
        if overrides := model.get("overrides"):
            model["overrides"] = {name: own for name, own in overrides.items() if name in kept}
        model["decode_head"] = {k: v for k, v in model["decode_head"].items() if k != "num_classes"}
        model["backbone"] = {"_delete_": True, **model["backbone"]}
        model |= dict(short for long, short in _LONG_FORMS.items() if model.get(long))
        adds = len(kept) < len(sensors) and list(classes) == self.stored["classes"]
        return model | ({"freeze_experts": kept} if adds else {})
