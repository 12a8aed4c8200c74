"""``IoUMetric``, faster and stricter."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mmseg.evaluation import IoUMetric
from mmseg.registry import METRICS

from ...errors import InputError
from ...files import ResultFolder, picture_bytes
from ..tally import confusion_matrix


@METRICS.register_module()
class SensorIoUMetric(IoUMetric):
    """The stock metric with exact counts. ``nan_to_num=0`` counts an absent class as 0.

    It refuses labels that are out of range, and ``--out`` keeps the dataset's subfolders, so that
    frames of one name do not overwrite each other.

    Args:
        labelled_only: Leave a class that no label has out of the mean, even if it is predicted.
    """

    def __init__(
        self, labelled_only: bool = False, keep_results: bool = False, **kwargs: Any
    ) -> None:
        self.labelled_only = labelled_only
        super().__init__(**kwargs)  # tools/test.py passes `keep_results`, which nothing reads
        self.folder = ResultFolder(self.output_dir or ".")
        self.saved: dict[str, str] = {}

    def process(self, data_batch: Any, data_samples: Sequence[dict[str, Any]]) -> None:
        for sample in data_samples:
            predicted = sample["pred_sem_seg"]["data"]
            if not self.format_only:
                classes = len(self.dataset_meta["classes"])
                counts = confusion_matrix(
                    predicted, sample["gt_sem_seg"]["data"], classes, self.ignore_index
                ).cpu()
                hits, guessed, labelled = counts.diagonal(), counts.sum(0), counts.sum(1)
                areas = torch.stack([hits, guessed + labelled - hits, guessed, labelled])
                # Plain numbers: a small tensor for each sample would fragment the heap.
                self.results.append(areas.tolist())
            if self.output_dir is not None:
                self._save(sample, predicted)

    def _save(self, sample: dict[str, Any], predicted: Tensor) -> None:
        path = Path(self.output_dir, f"{sample['sample_id']}.png")
        if (first := self.saved.setdefault(str(path), sample["img_path"])) != sample["img_path"]:
            raise InputError(
                f"{first} and {sample['img_path']} would both be saved as {path}. With --out, "
                "test one dataset at a time."
            )
        labels = predicted.cpu().numpy().reshape(predicted.shape[-2:])
        # As MMSeg saves them: from 1, if the dataset's own labels start there.
        picture = (labels + int(sample.get("reduce_zero_label", False))).astype(np.uint8)
        self.folder.write(path, picture_bytes(picture, "png"))

    def compute_metrics(self, results: list[Any]) -> dict[str, float]:
        totals = torch.tensor(results, dtype=torch.float64).sum(0)
        if self.labelled_only:
            totals[:, totals[3] == 0] = 0
        return super().compute_metrics([totals])
