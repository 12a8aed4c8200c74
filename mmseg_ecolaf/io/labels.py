"""From a label file to class indices."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from ..errors import InputError
from ..sensors.modality import IGNORE, Source, from_settings
from .decode import Raster, decode
from .sensors import check_size, colour_or_grey, is_grey

_UNKNOWN = 254
MAX_CLASSES = 254

Value = int | tuple[int, int, int]


@dataclass(frozen=True)
class LabelFormat:
    """Where the labels are and how they are stored. ``docs/data.md`` describes each setting."""

    folder: str = "labels"
    suffix: str = ""
    values: tuple[Value, ...] | None = None
    ignore: tuple[Value, ...] | None = None
    channel: int | None = None
    void: Mapping[str, Any] | None = None
    class_of: tuple[int, ...] | None = None
    pattern: str = ""

    @property
    def sources(self) -> dict[str, Source]:
        """The files of one sample's labels, by their key in the sample."""
        sources = {"seg_map_path": Source(self.folder, self.suffix, pattern=self.pattern)}
        if self.void is not None:
            sources["void_path"] = from_settings(Source, self.void, "`labels.void`")
        return sources


def code_of(value: Any) -> Any:
    """One integer for a colour, whose channels come first, or for an index."""
    return value if isinstance(value, int) else (value[0] << 16) + (value[1] << 8) + value[2]


def lossless(path: str, indices: bool = False) -> Raster:
    raster = decode(path, indices=indices)
    if raster.lossy:
        raise InputError(
            f"{path} is compressed with loss, which invents labels along every edge. "
            "Export the labels again, as PNG."
        )
    return raster


def label_bands(path: str, raster: Raster, channel: int | None) -> np.ndarray:
    """One ``channel``; or all but alpha, if the colours alone tell what is transparent."""
    pixels = raster.pixels
    if channel is not None:
        return pixels[..., [min(channel, pixels.shape[2] - 1)]]
    colours = colour_or_grey(pixels)
    if (
        colours is pixels
        or raster.masked is not None
        or (clear := pixels[..., -1] == 0).all()
        or not clear.any()
    ):
        return colours
    hidden = (colours == colours[clear][0]).all(2)
    if (hidden != clear).any():
        raise InputError(
            f"{path} has transparent pixels that its colours do not tell from the others. Flatten "
            "the masks onto a colour of no class, or read the alpha band alone: "
            f"--labels 'PATTERN[{colours.shape[2]}]', or labels=dict(channel={colours.shape[2]})."
        )
    return colours


class LabelReader:
    """Reads label files of one format into indices below ``classes``, and 255 where ignored."""

    def __init__(
        self,
        form: LabelFormat,
        classes: int,
        reduce_zero_label: bool = False,
        label_map: Mapping[int, int] | None = None,
    ) -> None:
        if not 2 <= classes <= MAX_CLASSES:
            raise InputError(
                f"A dataset needs 2 to {MAX_CLASSES} classes, not {classes}. "
                "Name them in metainfo=dict(classes=[...])."
            )
        stored = len(label_map) if label_map else classes
        first = int(reduce_zero_label)
        values = form.values or tuple(range(first, first + stored))
        owners = form.class_of or range(stored)
        distinct = len({code_of(value) for value in values}) == len(values) == len(owners)
        if not distinct or set(owners) != set(range(stored)):
            raise InputError(
                f"`labels.values` needs {stored} different values, one for each class. Or give "
                f"more, with each one's class from 0 to {stored - 1} in `labels.class_of`."
            )
        self.colour = not isinstance(values[0], int)
        self.channel = form.channel
        ignore = form.ignore
        if ignore is None:
            ignore = () if self.colour else (0, IGNORE) if reduce_zero_label else (IGNORE,)
        if any(isinstance(value, int) == self.colour for value in (*values, *ignore)):
            raise InputError(
                "`labels.values` and `labels.ignore` take numbers or colours, not both."
            )
        self.table = dict.fromkeys(map(code_of, ignore), IGNORE)
        mapped = [(label_map or {}).get(k, k) for k in owners]
        self.table |= dict(zip(map(code_of, values), mapped, strict=True))
        # What checkpoints record, so that predictions can be written as the labels were.
        firsts = [values[mapped.index(k)] for k in range(classes)]
        self.record = {"values": firsts, "ignore": list(ignore)}
        # With two classes, a file of 0 and 255 may be a mask, or background with holes.
        self.mask_unclear = stored == 2 and form.values is None and form.ignore is None
        self.explicit = form.values is not None or form.ignore is not None

    def _table(self, path: str, raster: Raster) -> Mapping[Any, int]:
        """Each stored value's class. What the file tags as a hole is ignored."""
        nodata = raster.nodata
        if nodata is None or self.colour:
            return self.table
        if self.table.get(nodata, IGNORE) != IGNORE and not self.explicit:
            raise InputError(
                f"{path} tags {nodata:g} as no data, and a class has that value. If it is a class, "
                "list the classes' values in the dataset: labels=dict(values=[...])."
            )
        return {nodata: IGNORE, **self.table}

    def _stored(self, path: str, raster: Raster) -> np.ndarray:
        array = label_bands(path, raster, self.channel)
        if self.colour and array.shape[2] in (1, 3):
            return code_of(np.broadcast_to(array, (*array.shape[:2], 3)).astype(int).T).T
        if not is_grey(array):
            raise InputError(
                f"{path} is a colour mask. Give each class's colour in the dataset's "
                "labels=dict(values=[(r, g, b), ...])."
            )
        return array[..., 0]

    def __call__(self, path: str, void_path: str | None = None) -> np.ndarray:
        raster = lossless(path, indices=not self.colour)
        stored, known = self._stored(path, raster), self._table(path, raster)
        if raster.nodata is not None and math.isnan(raster.nodata):
            stored, known = np.where(np.isnan(stored), np.inf, stored), {**known, np.inf: IGNORE}
        if stored.dtype == np.uint8:
            table = np.array([known.get(value, _UNKNOWN) for value in range(256)], np.uint8)
            label = cv2.LUT(stored, table)
        else:
            found, where = np.unique(stored, return_inverse=True)
            table = np.array([known.get(value, _UNKNOWN) for value in found.tolist()], np.uint8)
            label = table[where].reshape(stored.shape)
        if raster.masked is not None:
            label[raster.masked] = IGNORE
        if (unknown := label == _UNKNOWN).any():
            value = stored[unknown][0].item()
            shown = tuple(value.to_bytes(6, "big")[3:]) if self.colour else value
            raise InputError(
                f"{path} has the label {shown}, which is out of range: no class has that value. "
                "Repair the file, or add the value to the dataset's `labels.values` or "
                "`labels.ignore`."
            )
        if (
            self.mask_unclear
            and raster.nodata != 255
            and (stored == 255).any()
            and not (stored == 1).any()
        ):
            raise InputError(
                f"{path} has 255 and no 1, so 255 could be the second class or unlabelled. Say "
                "which in the dataset: labels=dict(values=[0, 255]) or labels=dict(ignore=[255])."
            )
        if void_path is not None:
            void = colour_or_grey(lossless(void_path).pixels)
            check_size(void.shape, void_path, label.shape, path)
            label[void.any(axis=2)] = IGNORE
        return label
