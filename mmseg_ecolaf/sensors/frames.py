"""A batch of frames by sensor, with who is present."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from ..compat.copies import tensor_like
from ..windows import Window
from .modality import Modalities


def unpadded(meta: Mapping[str, Any], shape: Sequence[int]) -> tuple[Any, slice, slice]:
    """The index of a sample's own pixels in a padded ``(..., H, W)`` tensor."""
    left, right, top, bottom = meta.get("img_padding_size") or meta.get("padding_size", (0,) * 4)
    return ..., slice(top, shape[-2] - bottom), slice(left, shape[-1] - right)


def repeated(tensor: Tensor, count: int) -> Tensor:
    """A batch of one as a batch of ``count``, marked as the same in every sample by its stride."""
    return tensor.as_strided((count, *tensor.shape[1:]), (0, *tensor.stride()[1:]))


@dataclass(frozen=True)
class Frames:
    """What a model is given.

    Args:
        pixels: Every sensor's normalised frames ``(N, C, H, W)``, in the config's order. They are
            zeros where a sample lacks the sensor.
        presence: ``(N, M)``: 1 where a sample has the sensor, else 0.
        present: The same for each sensor's name, to branch on without waiting for the device.
    """

    pixels: Mapping[str, Tensor]
    presence: Tensor
    present: Mapping[str, tuple[bool, ...]]

    @classmethod
    def of(cls, pixels: Mapping[str, Tensor], present: Mapping[str, tuple[bool, ...]]) -> "Frames":
        like = next(iter(pixels.values())).new_empty(0, dtype=torch.float32)
        return cls(pixels, tensor_like(list(present.values()), like).T, present)

    @classmethod
    def split(cls, inputs: Tensor, samples: Sequence[Any], modalities: Modalities) -> "Frames":
        """From the stacked batch ``(N, C, H, W)``, and its samples' ``missing_modalities``."""
        pixels, present = {}, {}
        for sensor in modalities:
            has = tuple(sensor.name not in s.get("missing_modalities", ()) for s in samples)
            frames = inputs[:, modalities.span(sensor)]
            pixels[sensor.name] = frames if all(has) else frames * _column(has, frames)
            present[sensor.name] = has
        return cls.of(pixels, present)

    @property
    def size(self) -> torch.Size:
        """Height and width."""
        return next(iter(self.pixels.values())).shape[2:]

    @property
    def wanted(self) -> dict[str, Tensor]:
        """The frames of the sensors that some sample has; the first sensor's if there is none."""
        names = [name for name, has in self.present.items() if any(has)] or [*self.pixels][:1]
        return {name: self.pixels[name] for name in names}

    def stacked(self) -> Tensor:
        """All sensors on one channel axis."""
        return torch.cat(list(self.pixels.values()), dim=1)

    def with_pixels(self, changed: Mapping[str, Tensor]) -> "Frames":
        return replace(self, pixels={**self.pixels, **changed})

    def crop(self, window: Window) -> "Frames":
        rows, columns = (slice(*span) for span in window)
        return self.with_pixels({name: x[..., rows, columns] for name, x in self.pixels.items()})

    def random_crop(self, size: Sequence[int]) -> "Frames":
        """A window of at most this height and width."""
        sides = [min(pair) for pair in zip(size, self.size, strict=True)]
        top, left = (
            int(torch.randint(n - s + 1, ())) for n, s in zip(self.size, sides, strict=True)
        )
        return self.crop(((top, top + sides[0]), (left, left + sides[1])))

    def without(self, names: Collection[str]) -> "Frames":
        """With these sensors absent from every sample."""
        absent = dict.fromkeys(names, (False,) * len(self.presence))
        return Frames.of(self.pixels, {**self.present, **absent})

    def without_gaps(self, name: str) -> Tensor:
        """A sensor's frames, with another sample's in each gap, so batch norm sees real data."""
        frames, has = self.pixels[name], self.present[name]
        if all(has) or not any(has):
            return frames
        real = [index for index, there in enumerate(has) if there]
        return torch.stack(
            [frames[i if there else real[i % len(real)]] for i, there in enumerate(has)]
        )


def _column(values: Sequence[bool], like: Tensor) -> Tensor:
    return tensor_like(values, like).view(-1, 1, 1, 1)
