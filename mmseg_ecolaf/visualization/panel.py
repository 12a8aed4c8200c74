"""One picture of all that a model saw and concluded."""

from collections.abc import Iterable, Mapping, Sequence
from functools import singledispatch
from typing import Any

import torch
from mmengine.structures import BaseDataElement
from PIL import Image
from torch import Tensor

from ..models.base import SensorModel
from ..models.utils.maps import in_original_frame
from ..sensors import Frames, Modalities
from .sheet import Key, Tile, sheet
from .tiles import UNLABELLED, label_tile, sensor_tile, thumbnail, unit_tile


def seen_frames(frames: Frames, samples: Sequence[BaseDataElement]) -> list[dict[str, Tensor]]:
    """For each sample of a batch, thumbnails of the sensors that the model was given."""
    seen = []
    for index, sample in enumerate(samples):
        given = {name: x for name, x in frames.pixels.items() if frames.present[name][index]}
        meta = {key: value for key, value in sample.metainfo.items() if key != "ori_shape"}
        own = in_original_frame(given, index, meta, False)
        seen.append({name: thumbnail(frame) for name, frame in own.items()})
    return seen


def sensor_row(
    modalities: Modalities, frames: Mapping[str, Tensor], stale: Sequence[str] = ()
) -> list[Tile]:
    return [
        (s.name, sensor_tile(s, frames[s.name]))
        if s.name in frames
        else (f"{s.name}: {'stale' if s.name in stale else 'absent'}", None)
        for s in modalities
    ]


def class_keys(shown: Iterable[Tensor], metainfo: Mapping[str, Any]) -> list[Key]:
    """A legend of the classes that occur in some label maps."""
    classes, palette = metainfo["classes"], metainfo["palette"]
    found = sorted({min(k, len(classes)) for labels in shown for k in labels.unique().tolist()})
    names, colours = [*classes, "unlabelled"], [*palette, UNLABELLED]
    return [(names[k], colours[k]) for k in found]


@singledispatch
def panel(
    model: SensorModel,
    frames: Mapping[str, Tensor],
    sample: BaseDataElement,
    metainfo: Mapping[str, Any],
) -> Image.Image:
    """A column for each sensor, and one for the fusion. Another kind of model registers its own.

    Args:
        frames: One sample's entry of :func:`seen_frames`.
        metainfo: The ``classes`` and their ``palette``.
    """
    modalities, shown = model.modalities, list[Tensor]()

    def small(name: str) -> Tensor:
        return thumbnail(sample.get(name).data)

    def labelled(title: str, labels: Tensor) -> Tile:
        shown.append(labels)
        return title, label_tile(labels, metainfo["palette"])

    def per_sensor(what: str, planes: Tensor) -> list[Tile]:
        def tile(title: str, plane: Tensor) -> Tile:
            return (
                (title, unit_tile(plane)) if plane.is_floating_point() else labelled(title, plane)
            )

        pairs = zip(modalities.names, planes, strict=True)
        return [tile(f"{name}: {what}", p) if name in frames else ("", None) for name, p in pairs]

    rows = [sensor_row(modalities, frames, sample.get("stale", ()))]
    if "gt_sem_seg" in sample:
        rows[0].append(labelled("ground truth", small("gt_sem_seg")[0]))
    fused = labelled("fused prediction", small("pred_sem_seg")[0])
    if "expert_probabilities" not in sample:
        rows[0].append(fused)
        return sheet(rows, class_keys(shown, metainfo))
    experts = small("expert_probabilities").unflatten(0, (len(modalities), -1)).max(1).indices
    rows.append([*per_sensor("prediction", experts), fused])
    uncertainty = ("uncertainty", unit_tile(small("uncertainty")[0]))
    rows.append([*per_sensor("reliability", small("reliability")), uncertainty])
    scale = ("0 to 1: reliability, uncertainty", unit_tile(torch.linspace(0, 1, 80)[None]))
    return sheet(rows, [*class_keys(shown, metainfo), scale])
