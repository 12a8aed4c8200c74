"""From a result to the file that holds its labels."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ..errors import InputError
from ..files import picture_bytes
from ..io.geotiff import coordinates_of, tiff_bytes
from ..results import NO_LABEL, Result
from ..sensors.modality import IGNORE


def _values(description: Mapping[str, Any], form: str) -> tuple[list[Any], list[Any]]:
    """What to write for each class, and the dataset's own marks for a pixel without one."""
    if form == "indices":
        first = int(description["reduce_zero_label"])
        return [*range(first, first + len(description["classes"]))], []
    stored = description["labels"]
    if form == "colours" and not (stored and np.ndim(stored["values"]) == 2):
        return description["palette"], []
    if not stored:
        raise InputError(
            "This checkpoint is older than the record of its dataset's label values. Use "
            "--labels indices or colours."
        )
    return stored["values"], stored["ignore"]


class LabelFiles:
    """Writes labels as ``indices``, ``values`` or ``colours``. Above ``limit``, as ``unsure``."""

    def __init__(self, description: Mapping[str, Any], form: str, limit: float) -> None:
        values, ignored = _values(description, form)
        shape = np.shape(values)[1:]
        greys = (0, IGNORE) if shape else (IGNORE,)
        # Mid-grey stands out from the 0 and 255 of a mask.
        candidates = [
            *ignored,
            *(np.full(shape, v).tolist() for v in (*greys, *range(128, -128, -1))),
        ]
        taken = np.array(values).tolist()
        if limit == 1:  # a mark that may never be written must not change the type of the files
            candidates.sort(key=lambda value: np.min(value) < 0 or np.max(value) > IGNORE)
        self.unsure = next(value for value in np.array(candidates).tolist() if value not in taken)
        table = np.array([*taken, self.unsure])
        kind = np.result_type(*map(np.min_scalar_type, (table.min(), table.max())))
        self.table, self.limit = table.astype(np.int32 if kind.kind == "i" else kind), limit
        self.extension = "png" if self.table.dtype in ("u1", "u2") else "tif"

    def __call__(self, result: Result, inputs: Iterable[str]) -> dict[str, bytes]:
        """The files' contents by extension. A GeoTIFF among the ``inputs`` adds a GeoTIFF."""
        labels = result["predictions"]
        if self.limit < 1:
            labels = np.where(result["uncertainty"] > self.limit, NO_LABEL, labels)
        pixels, files = self.table.take(labels, 0, mode="clip"), {}
        if self.extension == "png":
            files["png"] = picture_bytes(pixels, "png")
        if (tags := coordinates_of(inputs, labels.shape)) or not files:
            has_gaps = pixels.ndim == 2 and (self.limit < 1 or labels.max() == NO_LABEL)
            files["tif"] = tiff_bytes(pixels, tags, self.unsure if has_gaps else None)
        return files


def class_file(result: Result, classes: list[str], limit: float) -> tuple[bytes, str]:
    """A classifier's answer as JSON, and as a line to print."""
    uncertainty = float(result["uncertainty"])
    label = "unsure" if uncertainty > limit else classes[int(result["predictions"])]
    probabilities = dict(zip(classes, result["probabilities"].tolist(), strict=True))
    content = {"label": label, "uncertainty": uncertainty, "probabilities": probabilities}
    return (
        json.dumps(content, indent=1) + "\n"
    ).encode(), f"{label} (uncertainty {uncertainty:.2f})"
