"""Starting from a checkpoint that has other classes, or other sensors."""

import re
from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any, NamedTuple

from torch import Tensor

from ..errors import InputError
from ..models.base import SensorModel
from ..models.staged import StagedModel
from ..models.utils.audit import ADDABLE
from ..sensors import Modalities

_OF_A_SENSOR = re.compile(r"(?:experts(?:\.heads|\.shared\.adapters)?|check\.gates)\.(\w+)\.")
_LAST_LAYER = re.compile(r"\.(conv|coarse)_seg\.(weight|bias)$")
# These are fitted to the whole set of sensors and classes, and training fits them again.
_REFITTED = ("check.agreement.", "check.swaps.", "read_out.")
_OMEGA = None


class Layout(NamedTuple):
    """What a model was made for."""

    modalities: Modalities
    classes: Sequence[str]

    def rows(self, sensor: str, count: int) -> list[tuple[str, str | None]]:
        """The term and the class of each of the ``count`` outputs of a sensor's last layer."""
        terms = [sensor, *(name for name in self.modalities.names if name != sensor)]
        return [(term, name) for term in terms for name in (*self.classes, _OMEGA)][:count]


def _last_layer(sensor: str, stored: Tensor, fresh: Tensor, old: Layout, new: Layout) -> Tensor:
    """Known outputs are copied. A new sensor's correction starts at 0, and a new class afresh."""
    known = dict(zip(old.rows(sensor, len(stored)), stored, strict=True))
    layer = fresh.clone()
    for index, (term, name) in enumerate(new.rows(sensor, len(fresh))):
        layer[index] = known.get((term, name), fresh[index] if term == sensor else 0)
    return layer


def _sensor_of(key: str) -> str:
    return match[1] if (match := _OF_A_SENSOR.match(key)) else ""


def _kept(old: Layout, new: Layout) -> list[str]:
    before = {(sensor.name, sensor.channels) for sensor in old.modalities}
    return [sensor.name for sensor in new.modalities if (sensor.name, sensor.channels) in before]


def _summary(old: Layout, new: Layout) -> str:
    kept = _kept(old, new)
    same = [name for name in new.classes if name in old.classes]
    parts = {
        "reused the networks of": kept,
        "started afresh for": [name for name in new.modalities.names if name not in kept],
        "left out": [name for name in old.modalities.names if name not in new.modalities.names],
    }
    said = [f"{what} {', '.join(names)}" for what, names in parts.items() if names]
    return f"{'; '.join(said)}; reused the outputs of {len(same)} of {len(new.classes)} classes"


def _check_frozen(model: StagedModel, old: Layout, new: Layout) -> None:
    remedy = "Take it out of `model.freeze_experts`."
    for sensor in (sensor for sensor in new.modalities if sensor.name in model.frozen):
        if sensor.name not in _kept(old, new) or not set(new.classes) <= set(old.classes):
            raise InputError(
                f"The checkpoint has no expert for '{sensor.name}' and these classes, so a frozen "
                f"one would stay untrained. {remedy}"
            )
        trained = Modalities([own for own in old.modalities if own.name == sensor.name])
        trained.check_same(
            Modalities([sensor]),
            "The checkpoint",
            "the config",
            "A frozen expert needs the checkpoint's value.",
        )


def adapt(weights: MutableMapping[str, Any], model: StagedModel, old: Layout, new: Layout) -> str:
    """Change ``weights`` in place to fit ``model``, and say what was reused.

    A layer that differs for any other reason is left as it is, and so is refused as it loads.
    """
    _check_frozen(model, old, new)
    kept, own = _kept(old, new), model.state_dict()
    changed = {*old.modalities.names, *new.modalities.names} - set(kept)

    weights.update(model.fusion_state_for(weights))
    for key in list(weights):
        counts = key.endswith("shares.total") and list(old.classes) != list(new.classes)
        trust = key.startswith("fusion.trust.") and old.modalities.names != new.modalities.names
        if _sensor_of(key) in changed or key.startswith(_REFITTED) or counts or trust:
            del weights[key]
    for key, fresh in own.items():
        sensor = _sensor_of(key)
        if key not in weights and (sensor in changed or _may_start_afresh(key, model)):
            weights[key] = fresh
        elif key in weights and sensor in kept and _LAST_LAYER.search(key):
            same_inputs = weights[key].shape[1:] == fresh.shape[1:]
            if same_inputs:
                weights[key] = _last_layer(sensor, weights[key], fresh.cpu(), old, new)
    return _summary(old, new)


def _may_start_afresh(key: str, model: SensorModel) -> bool:
    """Whether a weight that the checkpoint lacks can be trained or counted from nothing."""
    if key.startswith(ADDABLE):
        return model.all_frozen or _sensor_of(key) not in model.frozen
    return key.startswith("fusion.") or key.endswith("shares.total")


def start_missing_parts(weights: MutableMapping[str, Any], model: SensorModel) -> None:
    """Training may add a check, trust and a calibrator, which start from their initial weights."""
    for key, fresh in model.state_dict().items():
        if key.startswith(ADDABLE) and _may_start_afresh(key, model):
            weights.setdefault(key, fresh)


def layout_of(description: Mapping[str, Any]) -> Layout:
    return Layout(Modalities(description["model"]["modalities"]), description["classes"])
