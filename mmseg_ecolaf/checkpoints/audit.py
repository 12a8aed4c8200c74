"""The differences between a checkpoint and a config that the shapes of weights cannot show."""

from collections.abc import Iterator, Mapping
from typing import Any

from ..belief.fusion import LAMBDA
from ..belief.mass import EPSILON
from ..errors import InputError
from ..models.utils.audit import SAME_CONFIG
from ..sensors.modality import Modalities
from .description import as_data
from .reuse import Layout

# Settings that change what a network computes, but not the shape of any weight; with defaults.
_BEHAVIOUR: dict[str, Any] = {
    "discount": True, "lam": LAMBDA, "eps": EPSILON, "align_corners": False, "style": "pytorch",
    "join": "concat", "gain": 10.0, "strides": None, "dilations": None, "in_index": None,
    "out_indices": None, "pool_scales": None, "num_heads": None, "act_cfg": None,
    "input_size": 1.0, "rows": False,
}  # fmt: skip
_UNRELATED = ("modalities", "test_cfg", "data_preprocessor", "health", "norm_cfg")


def _behaviour(config: Mapping[str, Any], path: str = "model") -> Iterator[tuple[str, Any]]:
    for key, value in config.items():
        if key in _BEHAVIOUR or (key == "type" and path.endswith((".head", ".fusion"))):
            yield f"{path}.{key}", list(value) if isinstance(value, tuple) else value
        elif isinstance(value, Mapping) and key not in _UNRELATED:
            yield from _behaviour(value, f"{path}.{key}")


def check_behaviour(
    name: str, stored: Mapping[str, Any], config: Mapping[str, Any], resumes: bool
) -> None:
    theirs, ours = dict(_behaviour(stored)), dict(_behaviour(as_data(config.get("module", config))))
    # CompanyFusion also runs experts that were trained for the plain rule, but cannot resume them.
    before, now = (own.pop("model.fusion.type", "DempsterFusion") for own in (theirs, ours))
    if resumes or (before, now) != ("DempsterFusion", "CompanyFusion"):
        theirs["model.fusion.type"], ours["model.fusion.type"] = before, now
    for own in (theirs, ours) if before == "CompanyFusion" else ():
        own.setdefault("model.fusion.discount", "unset")
    # An input size may be given for each sensor, and only those of both models must agree.
    sensors = [
        Modalities(own["modalities"]).names for own in (stored, config.get("module", config))
    ]
    for own in (theirs, ours):
        sizes = own.pop("model.experts.input_size", 1.0)
        for sensor in set(sensors[0]) & set(sensors[1]):
            size = sizes.get(sensor, 1.0) if isinstance(sizes, Mapping) else sizes
            own[f"model.experts.input_size.{sensor}"] = (
                list(size) if isinstance(size, tuple) else size
            )
    for path in {**theirs, **ours}:
        default = _BEHAVIOUR.get(path.rpartition(".")[2])
        before, now = theirs.get(path, default), ours.get(path, default)
        if None not in (before, now) and before != now:
            raise InputError(
                f"{name} was trained with {path}={before}, but the config has {now}. {SAME_CONFIG}"
            )


def difference(name: str, old: Layout, new: Layout) -> str | None:
    """How the checkpoint's sensors or classes differ from the config's."""
    try:
        old.modalities.check_same(new.modalities, name, "the config", SAME_CONFIG)
    except InputError as error:
        return str(error)
    if list(old.classes) == new.classes:
        return None
    return (
        f"{name} was made for the classes {old.classes}, but the config has {new.classes}. "
        f"{SAME_CONFIG}"
    )
