"""Training samples as the model will get them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..sensors.normalize import SensorNormalizer, flipped_axes
from .panel import class_keys
from .seen import shown
from .sheet import Tile, sheet
from .tiles import greyed, label_tile, laid_over, sensor_tile, thumbnail


def contact_sheet(dataset: Any, samples: Sequence[dict[str, Any]]) -> np.ndarray:
    """A row for each of a dataset's entries, after its pipeline."""
    modalities, metainfo = dataset.modalities, dataset.metainfo
    normalize = SensorNormalizer(modalities)
    rows, labels = list[list[Tile]](), []
    for entry in samples:
        packed = dataset.pipeline(dict(entry))
        sample, picture = packed["data_samples"], None
        image = normalize(packed["inputs"], flipped_axes(sample.metainfo))
        present = [s for s in modalities if s.name not in sample.missing_modalities]
        tiles = {s.name: sensor_tile(s, shown(s, image[modalities.span(s)])) for s in present}
        if "gt_sem_seg" in sample:
            labels.append(thumbnail(sample.gt_sem_seg.data[0].numpy()))
            under = greyed(tiles[present[0].name])
            picture = laid_over(under, label_tile(labels[-1], metainfo["palette"]))
        row = [(n if n in tiles else f"{n}: absent", tiles.get(n)) for n in modalities.names]
        rows.append([*row, (sample.sample_id, picture)])
    return sheet(rows, class_keys(labels, metainfo) if labels else [])
