"""The transforms that read a sample and hand it to the model.

In between, all sensors are one ``img``, so stock ``Resize``, ``RandomCrop`` and ``RandomFlip``
keep them aligned.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import cv2
import numpy as np
import torch
from mmcv.transforms import BaseTransform
from mmengine.structures import BaseDataElement, PixelData
from torch.nn.functional import interpolate

from mmseg.registry import TRANSFORMS
from mmseg.structures import SegDataSample

from ...errors import InputError
from ...io.geotiff import check_same_place
from ...io.sensors import check_size, read_sensors, resize, stack
from ...sensors.modality import IGNORE, Modalities
from ...sensors.units import parse_units

Results = dict[str, Any]


@TRANSFORMS.register_module()
class SensorPaths(BaseTransform):
    """Accept ``inference_model(model, dict(rgb=...))``, whose dict arrives as ``img_path``."""

    def transform(self, results: Results) -> Results:
        inputs = results.pop("img_path")
        return {**results, "sensor_inputs": inputs}


@TRANSFORMS.register_module()
class LoadSensors(BaseTransform):
    """Read a sample's sensors into ``img``.

    Args:
        columns: The part of the width to keep, as two fractions.
        modalities: Needed only where no dataset supplies them.
        units: Likewise: a checkpoint's record of its training frames.
    """

    def __init__(
        self,
        columns: tuple[float, float] = (0, 1),
        modalities: Sequence[Mapping[str, Any]] | None = None,
        units: Mapping[str, Any] | None = None,
    ) -> None:
        self.columns, self.units = columns, parse_units(units)
        self.modalities = Modalities(modalities) if modalities else None

    def _read(self, results: Results) -> dict[str, np.ndarray]:
        modalities = results["modalities"] = self.modalities or results["modalities"]
        if "img" in results:  # already stacked, by a caller of `inference_model`
            inputs = _unstack(modalities, results["img"])
        else:
            inputs = modalities.by_name(results["sensor_inputs"])
        units, labelled = self.units or results.get("units", {}), "seg_map_path" in results
        arrays, outside = read_sensors(modalities, inputs, units, labelled)
        results |= {} if outside is None or labelled else {"outside": outside}
        shape = next(iter(arrays.values())).shape[:2]
        absent = [name for name in modalities.names if name not in arrays]
        results["missing_modalities"] = absent + results.get("missing_modalities", [])
        results["file_shape"] = shape
        results["columns"] = slice(*(round(share * shape[1]) for share in self.columns))
        return {name: array[:, results["columns"]] for name, array in arrays.items()}

    def _store(self, results: Results, arrays: dict[str, np.ndarray]) -> Results:
        results["img"] = stack(results["modalities"], arrays)
        results["img_shape"] = results["ori_shape"] = results["img"].shape[:2]
        results.setdefault("seg_fields", [])
        return results

    def transform(self, results: Results) -> Results:
        return self._store(results, self._read(results))


def _unstack(modalities: Modalities, image: np.ndarray) -> dict[str, np.ndarray]:
    image = np.atleast_3d(image)
    if image.shape[2] != modalities.channels:
        raise InputError(
            f"The array has shape {image.shape}. Stack {', '.join(modalities.names)} into "
            f"(H, W, {modalities.channels}), or pass a dict of sensors."
        )
    return {sensor.name: image[..., modalities.span(sensor)] for sensor in modalities}


def _read_label(results: Results) -> np.ndarray:
    path = results["seg_map_path"]
    label = results["read_label"](path, results.get("void_path"))
    check_size(label.shape, path, results["file_shape"], results["img_path"])
    check_same_place([results["img_path"], path])
    results["seg_fields"] = ["gt_seg_map"]
    return label[:, results["columns"]]


def _pixel_of_a_class(label: np.ndarray) -> tuple[int, int] | None:
    """A random pixel of a random class, other than the frame's commonest."""
    counts = cv2.calcHist([label], [0], None, [IGNORE], (0, IGNORE)).ravel()
    counts[counts.argmax()] = 0
    if not counts.any():
        return None
    places = np.flatnonzero(label == np.random.choice(np.flatnonzero(counts)))
    return divmod(int(np.random.choice(places)), label.shape[1])


@TRANSFORMS.register_module()
class LoadLabels(BaseTransform):
    """Read the labels, cut to the columns that :class:`LoadSensors` kept.

    Args:
        size: Score at this (height, width) instead of the file's own.
    """

    def __init__(self, size: tuple[int, int] | None = None) -> None:
        self.size = size

    def transform(self, results: Results) -> Results:
        label = _read_label(results)
        if self.size is not None:
            # PyTorch's plain `nearest`, as in DeLiVER's official scoring.
            planes = torch.from_numpy(np.ascontiguousarray(label))[None, None]
            label = interpolate(planes, tuple(self.size), mode="nearest")[0, 0].numpy()
        results.update(gt_seg_map=label, ori_shape=label.shape)
        return results


@TRANSFORMS.register_module()
class LoadRandomCrop(LoadSensors):
    """Read sensors and labels, rescale them at random and crop, resampling only the crop.

    Args:
        crop_size: (height, width). A smaller result is padded by the model's preprocessor.
        ratio_range: The range of the scale factor.
        short_side: The range of the rescaled short side, instead of ``ratio_range``.
        columns: As in :class:`LoadSensors`.
        focus: The share of crops that are placed on a class, with rare ones as likely as common.
    """

    def __init__(
        self,
        crop_size: tuple[int, int],
        ratio_range: tuple[float, float] = (1, 1),
        short_side: tuple[int, int] | None = None,
        columns: tuple[float, float] = (0, 1),
        focus: float = 0.0,
    ) -> None:
        super().__init__(columns)
        self.focus = focus
        self.crop_size, self.ratio_range, self.short_side = crop_size, ratio_range, short_side

    def transform(self, results: Results) -> Results:
        arrays, label = self._read(results), _read_label(results)
        if self.short_side is None:
            ratio = np.random.uniform(*self.ratio_range)
        else:
            ratio = np.random.uniform(*self.short_side) / min(label.shape)
        spans, sizes = [], []
        aim = _pixel_of_a_class(label) if self.focus and np.random.rand() < self.focus else None
        for axis, (length, crop) in enumerate(zip(label.shape, self.crop_size, strict=True)):
            sizes.append(max(1, min(crop, round(length * ratio))))
            taken = max(1, min(length, round(sizes[-1] / ratio)))
            first, last = (0, length) if aim is None else (aim[axis] - taken + 1, aim[axis])
            start = np.random.randint(max(first, 0), min(last, length - taken) + 1)
            spans.append(slice(start, start + taken))
        window, shape = tuple(spans), (sizes[0], sizes[1])
        cropped = resize(label[window][..., None], shape, cv2.INTER_NEAREST_EXACT)
        results["gt_seg_map"] = cropped[..., 0]
        crops = {name: resize(a[window], shape, cv2.INTER_LINEAR) for name, a in arrays.items()}
        return self._store(results, crops)


@TRANSFORMS.register_module()
class PackSensors(BaseTransform):
    """Like ``PackSegInputs``, but pixels and labels keep their narrow types until the device."""

    META_KEYS = (
        "img_path", "seg_map_path", "ori_shape", "img_shape", "scale_factor", "flip",
        "flip_direction", "reduce_zero_label", "sample_id", "sample_idx", "conditions",
        "missing_modalities", "input_files", "view", "outside",
    )  # fmt: skip

    def labelled(self, results: Results) -> BaseDataElement:
        """A data sample with the labels, if there are any."""
        sample = SegDataSample()
        if "gt_seg_map" in results:
            label = np.ascontiguousarray(results["gt_seg_map"])
            sample.gt_sem_seg = PixelData(data=torch.from_numpy(label)[None])
        return sample

    def transform(self, results: Results) -> Results:
        sample = self.labelled(results)
        sample.set_metainfo({key: results[key] for key in self.META_KEYS if key in results})
        planes = np.ascontiguousarray(np.atleast_3d(results["img"]).transpose(2, 0, 1))
        return {"inputs": torch.from_numpy(planes), "data_samples": sample}
