"""Named per-pixel outputs, and the geometry that takes them back to the original frame."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import product
from typing import Any

from mmengine.structures import BaseDataElement, PixelData
from torch import Tensor
from torch.nn.functional import interpolate

from mmseg.structures import SegDataSample

from ...belief.loss import PROBABILITY_FLOOR
from ...errors import InputError
from ...sensors.frames import Window, unpadded
from ...sensors.normalize import flipped_axes

# Each is (N, C, H, W), and can be averaged. "probabilities" is always there.
Maps = dict[str, Tensor]
NAMES = (
    "probabilities", "ignorance", "uncertainty", "conflict", "reliability", "health",
    "expert_probabilities",
)  # fmt: skip


def upsample(tensor: Tensor, size: Sequence[int], align_corners: bool = False) -> Tensor:
    if tuple(tensor.shape[2:]) == tuple(size):
        return tensor
    return interpolate(tensor, tuple(size), mode="bilinear", align_corners=align_corners)


def _windows(shape: Sequence[int], crop: Sequence[int], stride: Sequence[int]) -> Iterator[Any]:
    if any(step > size for step, size in zip(stride, crop, strict=True)):
        raise InputError("test_cfg.stride exceeds crop_size, which leaves gaps. Lower the stride.")
    spans = []
    for length, size, step in zip(shape, crop, stride, strict=True):
        last = max(length - size, 0)
        spans.append(
            [(start, min(start + size, length)) for start in (*range(0, last, step), last)]
        )
    return product(*spans)


def slide(
    compute: Callable[[Window], Maps],
    shape: Sequence[int],
    crop: Sequence[int],
    stride: Sequence[int],
) -> Maps:
    """Average every map over MMSeg's sliding windows, in time linear in the pixels."""
    sums: Maps = {}
    for window in _windows(shape, crop, stride):
        maps = compute(window)
        maps["count"] = maps["probabilities"].new_ones(1, 1, 1, 1)
        for name, value in maps.items():
            if name not in sums:
                sums[name] = value.new_zeros(*value.shape[:2], *shape)
            sums[name][..., slice(*window[0]), slice(*window[1])] += value
    count = sums.pop("count")
    return {name: total.div_(count) for name, total in sums.items()}


def in_original_frame(maps: Maps, index: int, meta: Mapping[str, Any], align_corners: bool) -> Maps:
    """One sample's maps ``(C, H, W)``, with the padding, flip and resize undone."""
    undone = {}
    for name, value in maps.items():
        value = value[index : index + 1][unpadded(meta, value.shape)]
        if axes := flipped_axes(meta):
            value = value.flip(axes)
        undone[name] = upsample(value, meta.get("ori_shape", value.shape[2:]), align_corners)[0]
    return undone


def store(sample: SegDataSample, maps: Maps, logits: bool = True) -> SegDataSample:
    """Put a sample's maps on it, with the labels and, unless nobody will read them, the logits."""
    probabilities = maps["probabilities"]
    # `max` is several times faster than `argmax` across channels on a CPU.
    sample.pred_sem_seg = PixelData(data=probabilities.max(0, keepdim=True).indices)
    if logits:
        sample.seg_logits = PixelData(data=probabilities.clamp_min(PROBABILITY_FLOOR).log_())
    sample.set_data({name: PixelData(data=value) for name, value in maps.items()})
    return sample


def stored(sample: BaseDataElement) -> Maps:
    """The maps of a predicted sample: ``(C, H, W)`` each, or ``(C,)`` for a classifier."""
    fields = {name: sample.get(name) for name in NAMES if name in sample}
    return {name: v if isinstance(v, Tensor) else v.data for name, v in fields.items()}
