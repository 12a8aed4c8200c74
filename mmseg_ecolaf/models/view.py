"""A batch as the experts see it under a sensor failure, with their answers remembered."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch
from mmengine.structures import BaseDataElement
from torch import Tensor

from ..errors import InputError
from ..failures import Failure, FailureContext
from ..sensors.modality import NO_SENSOR, Modalities, Modality
from ..sensors.normalize import flipped_axes

# ((top, bottom), (left, right))
Window = tuple[tuple[int, int], tuple[int, int]]
T = TypeVar("T")


def unpadded(meta: Mapping[str, Any], shape: Sequence[int]) -> tuple[Any, slice, slice]:
    """The index of a sample's own pixels in a padded ``(..., H, W)`` tensor."""
    left, right, top, bottom = meta.get("img_padding_size") or meta.get("padding_size", (0,) * 4)
    return ..., slice(top, shape[-2] - bottom), slice(left, shape[-1] - right)


@dataclass(frozen=True)
class Scenario:
    """Which sensors have failed, and how."""

    failure: Failure
    failed: tuple[str, ...] = ()
    seed: int = 0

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


@dataclass
class Replay:
    """What a model remembers while one batch is tested under several scenarios.

    Its owner drops it at the end of the loop, before any weight can change.
    """

    scenario: Scenario | None = None
    # A normalised frame (C, H, W) of another scene for each sample of the batch.
    other_frames: list[Tensor] | None = None
    # For each of the batch's TTA views: its preprocessed data and the experts' answers.
    views: dict[int, dict[Hashable, Any]] = field(default_factory=dict)
    current: dict[Hashable, Any] = field(default_factory=dict)
    _constants: dict[Hashable, Any] = field(default_factory=dict)
    _previous_constants: dict[Hashable, Any] = field(default_factory=dict)

    def constant(self, key: Hashable, compute: Callable[[], T]) -> T:
        """An answer that does not depend on the sample."""
        if key not in self._constants:
            known = self._previous_constants
            self._constants[key] = known[key] if key in known else compute()
        return self._constants[key]

    def end_batch(self) -> None:
        """Forget the batch. Constants last one batch more, which bounds them when sizes vary."""
        self.scenario, self.views, self.current = None, {}, {}
        self._previous_constants, self._constants = self._constants, {}


class View:
    """Hands each sensor's frames to its expert, failed as the scenario says.

    Args:
        inputs: The normalised, stacked batch ``(N, C, H, W)``.
    """

    def __init__(
        self,
        inputs: Tensor,
        samples: Sequence[BaseDataElement],
        modalities: Modalities,
        scenario: Scenario | None = None,
        replay: Replay | None = None,
    ) -> None:
        self.inputs, self.samples, self.modalities = inputs, samples, modalities
        self.scenario = scenario or Scenario(Failure.parse("zeroed"))
        self.replay = replay or Replay()
        self.batch = inputs.shape[0]
        self.whole: Window = ((0, inputs.shape[2]), (0, inputs.shape[3]))
        self._frames: dict[str, Tensor] = {}

    def recorded(self, sensor: Modality) -> list[bool]:
        """Which samples have this sensor at all."""
        return [sensor.name not in s.get("missing_modalities", ()) for s in self.samples]

    def present(self, sensor: Modality) -> list[bool]:
        """Which samples the sensor's expert has a say in."""
        removed = self.scenario.failure.removes and sensor.name in self.scenario.failed
        return [recorded and not removed for recorded in self.recorded(sensor)]

    def full_presence(self) -> Tensor:
        """:meth:`present` as ``(N, M)`` of 0 and 1."""
        rows = [self.present(sensor) for sensor in self.modalities]
        return torch.tensor(rows, dtype=torch.float32).T.to(self.inputs.device, non_blocking=True)

    def presence(self) -> Tensor | None:
        """The same, or None if no expert that runs lacks a sample."""
        mixed = any(len(set(self.present(sensor))) > 1 for sensor in self.modalities)
        return self.full_presence() if mixed else None

    def own_pixels(self, sensor: Modality) -> Tensor:
        """``(N, 1, H, W)``: 1 where the sensor recorded something, 0 on padding and gaps."""
        mask = torch.zeros_like(self.inputs[:, :1])
        for plane, sample, has in zip(mask, self.samples, self.recorded(sensor), strict=True):
            plane[unpadded(sample.metainfo, plane.shape)] = float(has)
        return mask

    def _fail(self, sensor: Modality, frames: Tensor) -> Tensor:
        frames = frames.clone()
        for index, (frame, sample) in enumerate(zip(frames, self.samples, strict=True)):
            context = self.scenario.context(sensor, sample)
            if self.replay.other_frames is not None:
                context.other_frame = self.replay.other_frames[index][self.modalities.span(sensor)]
            # A sensor fails before its frame is mirrored or padded.
            own, axes = unpadded(sample.metainfo, frame.shape), flipped_axes(sample.metainfo)
            frame[own] = self.scenario.failure.apply(frame[own].flip(axes), context).flip(axes)
        return frames

    def frames(self, sensor: Modality, window: Window | None = None) -> Tensor:
        """``(N, channels, h, w)``; zeros for the samples that lack the sensor."""
        if sensor.name not in self._frames:
            frames = self.inputs[:, self.modalities.span(sensor)]
            if sensor.name in self.scenario.failed:
                frames = self._fail(sensor, frames)
            if not all(recorded := self.recorded(sensor)):
                frames = frames * frames.new_tensor(recorded).view(-1, 1, 1, 1)
            self._frames[sensor.name] = frames
        rows, columns = window or self.whole
        return self._frames[sensor.name][..., slice(*rows), slice(*columns)]

    def stand_ins(self, sensor: Modality) -> Tensor:
        """Like :meth:`frames`, but a gap holds another sample, so batch norm sees real data."""
        frames, recorded = self.frames(sensor), self.recorded(sensor)
        if all(recorded) or not any(recorded):
            return frames
        real = [index for index, has in enumerate(recorded) if has]
        return frames[[i if has else real[i % len(real)] for i, has in enumerate(recorded)]]

    def ask(
        self, sensor: Modality, expert: Callable[[Tensor], T], window: Window | None = None
    ) -> T | None:
        """The expert's answer, computed once for each distinct input; None if it has no say.

        The answer to a constant frame has a batch size of 1.
        """
        if not any(self.present(sensor)):
            return None
        return self.answer(sensor, expert, window)

    def answer(
        self, sensor: Modality, expert: Callable[[Tensor], T], window: Window | None = None
    ) -> T:
        """Like :meth:`ask`, for a network that cannot leave a sensor out and gets zeros instead."""
        window = window or self.whole
        failure = self.scenario.failure if sensor.name in self.scenario.failed else None
        padded = any(self.samples[0].get("img_padding_size", ()))
        if failure is not None and failure.constant and not padded and all(self.recorded(sensor)):
            size = tuple(stop - start for start, stop in window)
            blank = self.inputs.new_zeros(sensor.channels, *size)
            context = FailureContext(sensor, "")
            return self.replay.constant(
                (sensor.name, failure, size), lambda: expert(failure.apply(blank, context)[None])
            )
        key = (sensor.name, failure, window)
        if key not in self.replay.current:
            self.replay.current[key] = expert(self.frames(sensor, window))
        return self.replay.current[key]
