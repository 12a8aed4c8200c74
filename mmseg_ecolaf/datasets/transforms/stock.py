"""Which of the host's transforms are right for stacked sensors."""

from collections.abc import Iterable, Iterator
from typing import Any

from ...errors import InputError
from ...sensors.modality import Modalities

_HOSTS = ("mmcv", "mmseg", "mmpretrain")
# These only move pixels. The others assume one 8-bit picture, in BGR order.
GEOMETRIC = (
    "Resize", "RandomResize", "RandomChoiceResize", "ResizeShortestEdge", "ResizeToMultiple",
    "ResizeEdge", "RandomCrop", "CenterCrop", "RandomResizedCrop", "RandomFlip",
)  # fmt: skip
_WRAPPERS = ("Compose", "RandomChoice", "RandomApply", "TestTimeAug")
_LABELS_ONLY = ("SegRescale", "GenerateEdge")
_INSTEAD = {
    "PhotoMetricDistortion": "Use RandomColorJitter.",
    "ColorJitter": "Use RandomColorJitter.",
    "Pad": "The model pads by itself: set model.data_preprocessor.size.",
    "Normalize": "Give each sensor its `mean` and `std`.",
    "LoadImageFromFile": "Use LoadSensors.",
    "LoadAnnotations": "Use LoadLabels.",
    "PackSegInputs": "Use PackSensors.",
    "PackInputs": "Use PackObject.",
}


def _inner(step: Any) -> list[Any]:
    inner = getattr(step, "subroutines", None) or getattr(step, "transforms", None) or []
    return inner if isinstance(inner, list) else [inner]


def _walk(steps: Iterable[Any]) -> Iterator[Any]:
    for step in steps:
        yield step
        yield from _walk(_inner(step))


def _flips(step: Any) -> int:
    """The most flips that one sample can meet."""
    counts = [_flips(inner) for inner in _inner(step)]
    alternatives = type(step).__name__ in ("RandomChoice", "TestTimeAug")
    return (type(step).__name__ == "RandomFlip") + (max(counts) if alternatives else sum(counts))


def check_pipeline(pipeline: Any, modalities: Modalities) -> None:
    """Refuse a stock step of a built ``Compose`` that would damage the sensors."""
    for step in _walk(pipeline.transforms):
        name = type(step).__name__
        if type(step).__module__.partition(".")[0] not in _HOSTS:
            continue
        if name not in (*GEOMETRIC, *_WRAPPERS, *_LABELS_ONLY):
            remedy = _INSTEAD.get(name, f"These stock ones are safe: {', '.join(GEOMETRIC)}.")
            raise InputError(
                f"The stock transform {name} is made for one 8-bit picture, and would damage "
                f"stacked sensors. {remedy}"
            )
        settings = getattr(step, "resize", step)
        if getattr(settings, "interpolation", None) == "area" and modalities.channels > 4:
            raise InputError(f"{name} cannot resize over 4 channels by 'area'. Use 'bilinear'.")
        if getattr(step, "auto_pad", False) or getattr(step, "padding", None):
            raise InputError(f"{name} cannot pad stacked sensors. {_INSTEAD['Pad']}")
    if _flips(pipeline) > 1 and any(s.mirror_x or s.mirror_y for s in modalities):
        raise InputError(
            "A second RandomFlip hides the first, so mirrored channels would keep the wrong sign. "
            "Use one, with direction=['horizontal', 'vertical', 'diagonal']."
        )
