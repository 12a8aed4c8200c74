"""Named per-pixel outputs, and the geometry that takes them back to the original frame."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import cv2
import torch
from mmengine.structures import BaseDataElement, PixelData
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.nn.functional import interpolate

from mmseg.structures import SegDataSample

from ...belief.loss import PROBABILITY_FLOOR
from ...compat.copies import tensor_like
from ...sensors.frames import unpadded
from ...sensors.normalize import flipped_axes

# Each is (N, C, H, W), and can be averaged unless it holds labels. "offset" is for the whole frame:
# (N, 2 M, 1, 1), with dy and dx for each sensor.
Maps = dict[str, Tensor]
NAMES = (
    "probabilities", "ignorance", "uncertainty", "conflict", "reliability", "health",
    "expert_probabilities", "expert_labels", "disputed", "offset",
)  # fmt: skip
_WIDE = 64


def _is_plain_cpu(tensor: Tensor) -> bool:
    """Whether its values may pass through NumPy, unseen by autograd and by any tracer."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing() or type(tensor) is not Tensor:
        return False
    return tensor.is_cpu and tensor.dtype == torch.float32 and not tensor.requires_grad


def upsample(tensor: Tensor, size: Sequence[int], align_corners: bool = False) -> Tensor:
    # In a traced graph, two sizes that are equal for the example may differ for another frame.
    known = statically_known_true if torch.compiler.is_compiling() else bool
    if all(known(a == b) for a, b in zip(tensor.shape[2:], size, strict=True)):
        return tensor
    if not tensor.is_floating_point():
        return interpolate(tensor.float(), tuple(size), mode="nearest-exact").to(tensor.dtype)
    if align_corners or not (_is_plain_cpu(tensor) and tensor.is_contiguous() and size[1] >= _WIDE):
        return interpolate(tensor, tuple(size), mode="bilinear", align_corners=align_corners)
    # OpenCV gives the same values several times as fast.
    resized = tensor.new_empty(*tensor.shape[:2], *size)
    for plane, out in zip(*(x.flatten(0, 1).numpy() for x in (tensor, resized)), strict=True):
        cv2.resize(plane, out.shape[::-1], out)
    return resized


def with_gaps(maps: Mapping[str, Tensor], sensors: Sequence[str]) -> Tensor:
    """The sensors' maps joined on axis 1, with zeros for a sensor that has none."""
    absent = torch.zeros_like(next(iter(maps.values())))
    return torch.cat([maps.get(name, absent) for name in sensors], dim=1)


def planes_of(planes: Tensor, sensors: Sequence[str], names: Sequence[str]) -> Tensor:
    """Those of ``names``, from ``(N, M, *)`` with a plane for each of the ``sensors``."""
    if tuple(names) == tuple(sensors):
        return planes
    return torch.stack([planes[:, sensors.index(name)] for name in names], dim=1)


def top_class(values: Tensor, axis: int) -> Tensor:
    """``argmax``, which on a CPU is several times slower than these passes over whole planes."""
    classes = values.shape[axis]
    if not _is_plain_cpu(values) or classes > 255:
        return values.max(axis, keepdim=True).indices
    countdown = torch.arange(classes, 0, -1).byte().view(-1, *[1] * (values.ndim - axis - 1))
    # NumPy compares with vector instructions, and PyTorch does not.
    is_top = torch.from_numpy(values.numpy() == values.amax(axis, keepdim=True).numpy())
    is_top = is_top.view(torch.uint8)
    return (classes - is_top.mul_(countdown).amax(axis, keepdim=True)).long()


def without(maps: Maps, unread: Collection[str]) -> Maps:
    """Less the ``unread`` ones. Probabilities leave ``labels`` in their place."""
    if "probabilities" in unread:
        maps["labels"] = top_class(maps["probabilities"], 1).byte()
        if "uncertainty" not in maps:
            maps["uncertainty"] = 1 - maps["probabilities"].amax(1, keepdim=True)
    return {name: value for name, value in maps.items() if name not in unread}


def in_original_frame(maps: Maps, index: int, meta: Mapping[str, Any], align_corners: bool) -> Maps:
    """One sample's maps ``(C, H, W)``, with the padding, flip and resize undone."""
    undone, axes = {}, flipped_axes(meta)
    for name, value in ((name, value) for name, value in maps.items() if name != "offset"):
        value = value[index : index + 1][unpadded(meta, value.shape)]
        seen, shape = value.shape[2:], meta.get("ori_shape", value.shape[2:])[:2]
        undone[name] = upsample(value.flip(axes) if axes else value, shape, align_corners)[0]
    if "offset" in maps:
        factors = [(-1) ** (axis in axes) * shape[axis] / seen[axis] for axis in (-2, -1)]
        offset = maps["offset"][index]
        undone["offset"] = (offset.view(-1, 2) * tensor_like(factors, offset)).view_as(offset)
    return undone


def store(sample: SegDataSample, maps: Maps, logits: bool = True) -> SegDataSample:
    """Put a sample's maps on it, with the labels and, unless nobody will read them, the logits."""
    labels = maps.pop("labels").long() if "labels" in maps else top_class(maps["probabilities"], 0)
    sample.pred_sem_seg = PixelData(data=labels)
    if logits:
        sample.seg_logits = PixelData(
            data=maps["probabilities"].clamp_min(PROBABILITY_FLOOR).log_()
        )
    sample.set_data({name: PixelData(data=value) for name, value in maps.items()})
    return sample


def stored(sample: BaseDataElement) -> Maps:
    """The maps of a predicted sample: ``(C, H, W)`` each, or ``(C,)`` for a classifier."""
    fields = {name: sample.get(name) for name in NAMES if name in sample}
    return {name: v if isinstance(v, Tensor) else v.data for name, v in fields.items()}
