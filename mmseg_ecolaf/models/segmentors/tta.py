"""Test-time augmentation that keeps every map."""

from collections.abc import Sequence

from mmseg.models.segmentors import SegTTAModel
from mmseg.registry import MODELS
from mmseg.structures import SegDataSample

from ..utils.maps import store, stored


@MODELS.register_module()
class SensorTTAModel(SegTTAModel):
    """Averages probabilities and the other maps over the views; the stock class keeps the last."""

    def merge_preds(
        self, data_samples_list: Sequence[Sequence[SegDataSample]]
    ) -> list[SegDataSample]:
        merged = []
        for first, *others in data_samples_list:
            sums = stored(first)
            for view in others:
                sums = {name: sums[name] + value for name, value in stored(view).items()}
            means = {name: total / (len(others) + 1) for name, total in sums.items()}
            merged.append(store(first, means, "seg_logits" in first))
        return merged
