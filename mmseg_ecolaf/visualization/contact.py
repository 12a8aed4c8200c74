"""Training samples as the model will get them."""

from collections.abc import Sequence
from typing import Any

from PIL import Image

from ..sensors.normalize import SensorNormalizer, flipped_axes
from .panel import class_keys, sensor_row
from .sheet import sheet
from .tiles import label_tile, thumbnail


def contact_sheet(dataset: Any, samples: Sequence[dict[str, Any]]) -> Image.Image:
    """A row for each of a dataset's entries, after its pipeline."""
    modalities, metainfo = dataset.modalities, dataset.metainfo
    normalize = SensorNormalizer(modalities)
    rows, shown = [], []
    for entry in samples:
        packed = dataset.pipeline(dict(entry))
        sample = packed["data_samples"]
        image = thumbnail(normalize(packed["inputs"], flipped_axes(sample.metainfo)))
        present = [s for s in modalities if s.name not in sample.missing_modalities]
        row = sensor_row(modalities, {s.name: image[modalities.span(s)] for s in present})
        picture = None
        if "gt_sem_seg" in sample:
            shown.append(thumbnail(sample.gt_sem_seg.data[0]).long())
            picture = label_tile(shown[-1], metainfo["palette"])
        rows.append([*row, (sample.sample_id, picture)])
    return sheet(rows, class_keys(shown, metainfo) if shown else [])
