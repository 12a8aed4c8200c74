"""What checkpoints record of a split: the sensors' units."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import takewhile
from typing import Any

from ..errors import InputError
from ..io.decode import Raster
from ..io.sensors import read_sensor
from ..sensors.modality import Modalities
from ..sensors.units import Profile, Units
from .base import members
from .transforms.loading import LoadSensors

_SURVEYED = 64  # frames of each sensor, spread over the split


def before_loading(dataset: Any, entry: Mapping[str, Any]) -> dict[str, Any]:
    """A sample after the steps that precede the loading of its sensors, such as ``EncodeHHA``."""
    results = {**entry, **dataset.readers}
    for step in takewhile(lambda t: not isinstance(t, LoadSensors), dataset.pipeline.transforms):
        results = step(results)
    return results


def agreed_units(
    profiles: Mapping[str, Sequence[Profile]], modalities: Modalities
) -> dict[str, Units]:
    found = {s.name: Units.of(profiles.get(s.name, ()), s) for s in modalities}
    return {name: units for name, units in found.items() if units is not None}


def measure_units(dataset: Any, modalities: Modalities) -> dict[str, Units]:
    """The units of each sensor, from a sample of the frames of each member of ``dataset``."""
    profiles: dict[str, list[Profile]] = defaultdict(list)
    for member in members(dataset):
        holders: dict[str, list[int]] = defaultdict(list)
        for index in range(len(member)):
            for name in member.get_data_info(index).get("sensor_inputs", ()):
                holders[name].append(index)
        chosen = {i for own in holders.values() for i in own[:: -(-len(own) // _SURVEYED)]}
        for index in sorted(chosen):
            inputs = before_loading(member, member.get_data_info(index))["sensor_inputs"]
            decoded: dict[str, Raster] = {}
            for sensor in (s for s in member.modalities if s.name in inputs):
                reading = read_sensor(sensor, inputs[sensor.name], decoded)
                profiles[sensor.name] += [found for _, found in reading.profiles]
    return agreed_units(profiles, modalities)


def check_recorded(samples: Iterable[Mapping[str, Any]], names: Iterable[str], split: str) -> None:
    """Refuse an optional sensor that no sample has: its expert would stay random, or unscored."""
    unseen = list(names)
    for sample in samples:
        unseen = [name for name in unseen if name not in sample.get("sensor_inputs", unseen)]
        if not unseen:
            return
    raise InputError(
        f"No sample of the {split} split has a file for '{unseen[0]}'. Check the sensor's "
        "`folder` and `suffix`. To test without it, set model.test_cfg.drop_modalities."
    )
