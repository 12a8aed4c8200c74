"""Published mIoU with failed sensors zeroed. We did not measure these.

Source: Deregnaucourt, Laghmara, Lechervy and Ainouz, "A Conflict-Guided Evidential Multimodal
Fusion for Semantic Segmentation", WACV 2025, Tables 1, 3, 4 and 5.
"""

from itertools import combinations
from typing import Any

from ..errors import InputError
from .record import Report, failure_entry

NOTE = (
    "Columns marked (published) are quoted from Deregnaucourt et al., WACV 2025. "
    "They were not measured here."
)
# Each dataset's sensors, the size of its test split, and each method's scores: for one sensor,
# then two, three and four, in the order of `itertools.combinations`.
_TABLES = {
    "MCubeSDataset": (("rgb", "aolp", "dolp", "nir"), 102, {
        "MCubeSNet": (
            30.79, 3.63, 1.66, 1.00, 38.10, 35.98, 33.16, 4.60, 1.67, 1.12,
            41.54, 40.61, 39.53, 2.74, 43.26,
        ),
        "CMNeXt": (
            42.32, 2.1, 3.42, 2.15, 48.81, 49.00, 48.36, 1.43, 1.74, 3.15,
            49.06, 49.78, 50.02, 5.05, 51.54,
        ),
        "ECoLaF-DeepLabV3+": (
            43.49, 21.45, 35.44, 32.81, 43.36, 44.95, 44.39, 36.35, 36.81, 41.53,
            45.26, 44.25, 45.57, 41.72, 45.74,
        ),
        "ECoLaF-SegFormer": (
            46.48, 10.45, 19.84, 16.79, 46.48, 48.11, 45.01, 27.61, 23.14, 27.19,
            48.75, 47.77, 49.85, 33.31, 49.85,
        ),
        "ECoLaF-DeepLabV3+, no discount": (
            43.48, 5.74, 14.42, 7.86, 43.70, 44.96, 44.49, 15.86, 8.05, 20.89,
            45.61, 45.03, 45.93, 21.58, 46.20,
        ),
        "ECoLaF-SegFormer, no discount": (
            48.11, 2.49, 3.29, 2.11, 48.11, 48.38, 48.29, 3.29, 2.11, 3.36,
            48.38, 48.29, 48.29, 3.36, 49.28,
        ),
    }),
    "DeLiVERDataset": (("rgb", "depth", "event", "lidar"), 1897, {
        "CMNeXt": (
            20.62, 40.29, 2.82, 2.76, 52.96, 20.37, 20.79, 40.46, 40.29, 2.81,
            53.11, 52.88, 20.54, 40.39, 53.01,
        ),
        "ECoLaF-DeepLabV3+": (
            25.20, 40.35, 0.39, 0.12, 46.25, 22.93, 24.93, 40.40, 40.34, 0.39,
            46.39, 46.25, 22.79, 40.40, 46.39,
        ),
        "ECoLaF-SegFormer": (
            31.44, 38.77, 1.87, 2.40, 49.23, 31.44, 31.72, 38.77, 38.86, 2.40,
            49.23, 49.25, 31.72, 38.86, 49.25,
        ),
        "ECoLaF-DeepLabV3+, no discount": (
            1.13, 41.53, 1.13, 1.13, 45.51, 1.13, 1.13, 42.69, 41.60, 1.13,
            46.41, 45.50, 1.13, 42.77, 46.42,
        ),
        "ECoLaF-SegFormer, no discount": (
            12.67, 41.70, 1.99, 1.99, 49.81, 12.67, 12.67, 41.70, 41.69, 1.99,
            49.81, 49.81, 12.67, 41.69, 49.81,
        ),
    }),
}  # fmt: skip


def published_scores(dataset: str) -> dict[str, Any]:
    """A ``zeroed`` failure entry for each published method."""
    sensors, _, methods = _TABLES[dataset]
    subsets = ["+".join(c) for size in range(1, 5) for c in combinations(sensors, size)]
    return {
        f"{method} (published)": failure_entry(
            {subset: {"mIoU": score} for subset, score in zip(subsets, scores, strict=True)},
            "mIoU",
            len(sensors),
        )
        for method, scores in methods.items()
    }


def published_beside(report: Report) -> dict[str, Any]:
    """The published columns, if ``report`` was scored on the same data."""
    if report["dataset"] not in _TABLES:
        raise InputError("Published scores exist only for MCubeS and DeLiVER. Drop --published.")
    samples = _TABLES[report["dataset"]][1]
    if (report["split"], report["samples"]) != ("test", samples):
        raise InputError(
            f"The published scores are for the official test split of {samples} samples, but this "
            f"run has {report['samples']} of split '{report['split']}'. Drop --published."
        )
    return published_scores(report["dataset"])
