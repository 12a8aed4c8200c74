"""An exported model, from files to results."""

import json
import re
from collections.abc import Collection, Mapping
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from ..errors import InputError, not_finite
from ..io.sensors import resize
from ..results import as_result
from ..sensors import Modalities
from ..sensors.modality import full_scale
from ..visualization.tiles import thumbnail
from ..windows import Maps, Window, slide
from .predictor import Loaded, Outcome, Predictor, Wanted
from .steps import Steps

PRESENCE, KEY, VERSION = "presence", "ecolaf", 1
_PROVIDERS = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider"}
_TOO_NEW = re.compile(
    r"Unsupported model IR version.*|Opset \d+ is under development|Current official support.*"
    r"|\S+ is not a registered function/op|No Op registered for \S+"
    r"|Could not find an implementation.*"
)


def open_session(path: str | Path, device: str | None = None, threads: int = 0) -> Any:
    if not find_spec("onnxruntime"):
        raise InputError("An ONNX file needs one more package: pip install onnxruntime")
    import onnxruntime

    there = [d for d, name in _PROVIDERS.items() if name in onnxruntime.get_available_providers()]
    kind, _, number = (device or there[-1]).partition(":")
    if kind not in there:
        raise InputError(f"ONNX Runtime has no device '{device}' here. Try 'cpu'.")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    # Its idle threads would otherwise keep the cores from the threads that read and write files.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    provider = _PROVIDERS[kind], {"device_id": number} if number else {}
    try:
        # From bytes, so that the file cannot name others to read its weights from.
        session = onnxruntime.InferenceSession(Path(path).read_bytes(), options, [provider])
    except FileNotFoundError:
        raise InputError(f"There is no file {path}. Check the path.") from None
    except Exception as error:  # its errors have no common base
        cause = str(error).partition("\n")[0]
        if newer := _TOO_NEW.search(str(error)):
            raise InputError(
                f"{path} needs a newer version of ONNX Runtime than {onnxruntime.__version__} "
                f"({newer[0][:200]}). Upgrade it, or export again with --plain."
            ) from None
        raise InputError(
            f"{path} is damaged or no ONNX file ({cause[:200]}). Copy it again."
        ) from None
    # It lists the providers that it was built with, and falls back to the CPU if one cannot start.
    if device and provider[0] not in session.get_providers():
        raise InputError(
            f"ONNX Runtime could not start on '{device}'. Install the CUDA and cuDNN versions that "
            "its build needs, or pass --device cpu."
        )
    session.disable_fallback()
    return session


def feed_of(modalities: Modalities, image: np.ndarray, missing: Any) -> dict[str, np.ndarray]:
    """The graph's inputs for one stacked image ``(C, H, W)``."""
    feed = {PRESENCE: np.array([[s.name not in missing for s in modalities]], np.float32)}
    for sensor in modalities:
        divisor = 1 if sensor.scale else full_scale(image.dtype)
        feed[sensor.name] = np.divide(image[None, modalities.span(sensor)], divisor, dtype="f4")
    return feed


def _finished(maps: Maps, unread: Collection[str]) -> Maps:
    """The windows' means with their labels, less the ``unread`` maps."""
    maps["labels"] = maps["probabilities"].argmax(1)[:, None].astype(np.uint8)
    if "uncertainty" not in maps:
        maps["uncertainty"] = 1 - maps["probabilities"].max(1, keepdims=True)
    return {name: value for name, value in maps.items() if name not in unread}


def _at_size(maps: Maps, shape: tuple[int, int]) -> Maps:
    """One sample's maps, with the pipeline's resizing undone."""
    seen, resized = maps["labels"].shape[1:], dict(maps)
    for name, planes in ((name, planes) for name, planes in maps.items() if name != "offset"):
        labels = name.endswith("labels")
        values = (planes.astype(np.uint8) if labels else planes).transpose(1, 2, 0)
        method = cv2.INTER_NEAREST_EXACT if labels else cv2.INTER_LINEAR
        resized[name] = resize(values, shape, method).transpose(2, 0, 1)
    if "offset" in maps:
        resized["offset"] = maps["offset"].reshape(-1, 2) * np.divide(shape, seen, dtype="f4")
    if "probabilities" in maps:
        resized["labels"] = resized["probabilities"].argmax(0)[None]
    return resized


class OnnxInferencer(Predictor):
    """Runs a file of ``ecolaf export`` as ``SensorInferencer`` runs a checkpoint, without PyTorch.

    Args:
        path: The ONNX file.
        device: ``cpu`` or ``cuda``. By default a GPU, if ONNX Runtime was built for one.
        test_cfg: Changes to the model's ``mode``, ``crop_size`` and ``stride``.
        threads: How many to compute with. By default, one for each core.
    """

    def __init__(
        self,
        path: str | Path,
        device: str | None = None,
        test_cfg: Mapping[str, Any] | None = None,
        threads: int = 0,
    ) -> None:
        self.session = open_session(path, device, threads)
        self.description = json.loads(
            self.session.get_modelmeta().custom_metadata_map.get(KEY, "{}")
        )
        if self.description.get("version") != VERSION:
            raise InputError(
                f"{path} does not describe its model in the way that this release reads. Run "
                "`ecolaf export` on its checkpoint again."
            )
        self.modalities = Modalities(self.description["modalities"])
        self.classes: list[str] = self.description["classes"]
        self.segments, self.steps = (
            self.description["segments"],
            Steps(self.description, self.modalities),
        )
        self.test_cfg = {**self.description["test_cfg"], **(test_cfg or {})}
        if unknown := sorted(set(self.test_cfg) - {"mode", "crop_size", "stride"}):
            raise InputError(f"test_cfg has no {unknown}. Choose from: mode, crop_size, stride.")

    def __call__(self, inputs: Any, return_vis: bool = False) -> Any:
        """Predict one sample, or a list of them. ``return_vis`` adds each one's panel."""
        if isinstance(inputs, list | tuple):
            return [self(sample, return_vis) for sample in inputs]
        return self._result(self.run(self.load(inputs), Wanted(return_vis)))

    def load(self, sample: Any) -> Loaded:
        return self.steps(sample)

    def _maps(self, image: np.ndarray, missing: Any) -> Maps:
        names = [output.name for output in self.session.get_outputs()]
        try:
            outputs = self.session.run(names, feed_of(self.modalities, image, missing))
        except Exception as error:  # as PyTorch's would be, for a frame too small or too large
            raise RuntimeError(str(error)) from error
        maps = dict(zip(names, outputs, strict=True))
        return maps | {"labels": maps["labels"][:, None]}

    def _slid(self, loaded: Loaded, wanted: Wanted) -> Maps:
        def compute(window: Window) -> Maps:
            maps = self._maps(loaded.image[:, slice(*window[0]), slice(*window[1])], loaded.missing)
            return {name: value for name, value in maps.items() if name != "labels"}

        values = len(self.classes) * loaded.image[0].size
        unread = wanted.unread(values, loaded.shape != loaded.image.shape[1:])
        return slide(
            compute,
            loaded.image.shape[1:],
            self.test_cfg,
            lambda like, shape: np.empty(shape, like.dtype),
            partial(_finished, unread=unread),
        )

    def run(self, loaded: Loaded, wanted: Wanted) -> Outcome:
        if self.test_cfg.get("mode") == "slide":
            batch = self._slid(loaded, wanted)
        else:
            batch = self._maps(loaded.image, loaded.missing)
        maps = {name: values[0] for name, values in batch.items()}
        if self.segments and loaded.shape != loaded.image.shape[1:]:
            maps = _at_size(maps, loaded.shape)
        result = as_result(maps, self.modalities.names, loaded.missing, loaded.outside)
        if not np.isfinite(result["uncertainty"].sum()):
            raise not_finite(loaded.name)
        given = [s for s in self.modalities if wanted.panel and s.name not in loaded.missing]
        small = thumbnail(loaded.image) if given else loaded.image
        return Outcome(result, {s.name: s.scaled(small[self.modalities.span(s)]) for s in given})
