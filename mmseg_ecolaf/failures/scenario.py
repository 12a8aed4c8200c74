"""Which sensors of a batch have failed, and their frames as the model then gets them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from mmengine.structures import BaseDataElement
from torch import Tensor

from ..errors import InputError
from ..sensors.frames import Frames, repeated, unpadded
from ..sensors.modality import NO_SENSOR, Modalities, Modality
from ..sensors.normalize import flipped_axes
from .modes import Failure, FailureContext


@dataclass(frozen=True)
class Scenario:
    """Which sensors have failed, and how; and whether the model is ``blind``, with no check."""

    failure: Failure
    failed: tuple[str, ...] = ()
    seed: int = 0
    blind: bool = False

    @classmethod
    def from_test_cfg(
        cls, test_cfg: Mapping[str, Any] | None, modalities: Modalities
    ) -> "Scenario":
        settings = test_cfg or {}
        failure = Failure.parse(settings.get("failure", "zeroed"))
        failed = modalities.select(settings.get("drop_modalities"))
        if failure.mode.all_at_once:
            failed = failed or tuple(modalities.names)
        elif len(failed) == len(modalities):
            raise InputError(
                f"drop_modalities leaves no sensor. Keep one of: {', '.join(modalities.names)}."
            )
        return cls(failure, failed, settings.get("failure_seed", 0))

    def subset(self, modalities: Modalities) -> str:
        """The survivors, as reports name them."""
        return "+".join(name for name in modalities.names if name not in self.failed) or NO_SENSOR

    def context(self, sensor: Modality, sample: BaseDataElement) -> FailureContext:
        """Seeded by the sample alone, so that batches and ranks cannot change a score."""
        identity = sample.get("sample_id", sample.get("sample_idx"))
        return FailureContext(sensor, f"{self.seed}/{identity}/{sensor.name}/{self.failure.name}")


class FailureInjector:
    """Fails one batch's frames, computing each sensor's failure once for all scenarios.

    Args:
        other_frames: For each failure that needs them, another sample's normalised ``(C, H, W)``
            for each sample.
    """

    def __init__(
        self,
        frames: Frames,
        samples: Sequence[BaseDataElement],
        modalities: Modalities,
        other_frames: Mapping[Failure, Sequence[Tensor]] | None = None,
    ) -> None:
        self.frames, self.samples = frames, samples
        self.modalities, self.other_frames = modalities, other_frames
        self._failed: dict[tuple[str, Failure, int], Tensor] = {}

    def _fail(self, sensor: Modality, scenario: Scenario) -> Tensor:
        frames, has = self.frames.pixels[sensor.name], self.frames.present[sensor.name]
        padded = any(self.samples[0].get("img_padding_size", ()))
        if scenario.failure.constant and not padded and all(has):
            failed = scenario.failure.apply(frames[0], FailureContext(sensor, ""))
            return repeated(failed[None], len(frames))
        frames = frames.clone()
        for index in (index for index, there in enumerate(has) if there):
            frame, sample = frames[index], self.samples[index]
            context = scenario.context(sensor, sample)
            if others := (self.other_frames or {}).get(scenario.failure):
                context.other_frame = others[index][self.modalities.span(sensor)]
            # A sensor fails before its frame is mirrored or padded.
            own, axes = unpadded(sample.metainfo, frame.shape), flipped_axes(sample.metainfo)
            frame[own] = scenario.failure.apply(frame[own].flip(axes), context).flip(axes)
        return frames

    def __call__(self, scenario: Scenario) -> Frames:
        changed = {}
        for sensor in (s for s in self.modalities if s.name in scenario.failed):
            key = (sensor.name, scenario.failure, scenario.seed)
            if key not in self._failed:
                self._failed[key] = self._fail(sensor, scenario)
            changed[sensor.name] = self._failed[key]
        frames = self.frames.with_pixels(changed)
        # Only a removal is announced to the model.
        return frames.without(changed) if scenario.failure.removes and changed else frames
