"""One ONNX file that is the whole model, checked before it is written."""

import json
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

import torch
from mmengine.config import Config
from mmengine.dataset import Compose, pseudo_collate
from tqdm import tqdm

from ..checkpoints.description import as_data
from ..errors import InputError
from ..export.checks import Comparison, cases_of, check_exact, check_rounded
from ..export.trace import trace
from ..files import atomic_path
from ..inference.onnx import KEY, VERSION
from ..models.base import SensorModel
from ..sensors import Frames
from .checkpoint import load_model

# (batch, height, width): traced at the first, and checked at the second, which nothing divides.
_SHAPES = ((2, 160, 224), (1, 125, 187))
# So many of the user's frames are read, and windows of at most this side are cut from them.
_FRAMES, _SIDE = 24, 512
_IR_VERSION = 8
_BAR = "{desc} ({n} of {total} steps done, {elapsed})"
_CARRIED = (
    "pipeline",
    "classes",
    "palette",
    "reduce_zero_label",
    "units",
    "label_suffixes",
    "labels",
)


def _metadata(model: SensorModel, description: Config) -> dict[str, str]:
    own = {key: description[key] for key in _CARRIED}
    if getattr(model.data_preprocessor, "test_cfg", None):  # it pads, and the graph does not
        own["pipeline"] = [*own["pipeline"], {"type": "data_preprocessor.test_cfg"}]
    own |= {"version": VERSION, "segments": model.ANY_SIZE, "test_cfg": model.test_cfg}
    facts = {KEY: own | {"modalities": description.model.modalities}}
    facts |= {"sensors": model.modalities.names, "classes": description.classes}  # type: ignore[dict-item]
    return {key: json.dumps(as_data(value)) for key, value in facts.items()}


def _frames(model: SensorModel, description: Config, samples: Sequence[Any]) -> Iterator[Frames]:
    pipeline = Compose(description.pipeline)
    for sample in samples[:: -(-len(samples) // _FRAMES)]:
        batch = model.data_preprocessor(
            pseudo_collate([pipeline({"sensor_inputs": sample})]), False
        )
        frames = Frames.split(batch["inputs"], batch["data_samples"], model.modalities)
        sides = model.test_cfg.get("crop_size", (_SIDE, _SIDE))
        top, left = (max(n - side, 0) // 2 for n, side in zip(frames.size, sides, strict=True))
        yield frames.crop(((top, top + sides[0]), (left, left + sides[1])))


def _finish(path: Path, metadata: dict[str, str], plain: bool) -> None:
    import onnx_ir

    from ..export.branches import add_branches

    model = onnx_ir.load(path)
    model.graph.sort()
    model.metadata_props.update(metadata)
    for node in model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with the paths of this machine
    if not plain:
        add_branches(model)
    # The exporter writes its newest format, which older runtimes refuse, though nothing needs it.
    model.ir_version = min(model.ir_version, _IR_VERSION)
    onnx_ir.save(model, path)


@torch.no_grad()
def export_onnx(
    checkpoint: Path,
    out: Path,
    plain: bool = False,
    precision: Literal["float32", "half", "int8"] = "float32",
    samples: Sequence[Any] = (),
) -> Comparison:
    """Write ``out``. A lower ``precision`` needs ``samples``, to calibrate on and to check on."""
    if not all(map(find_spec, ("onnxruntime", "onnxscript", "onnx_ir"))):
        raise InputError(
            "Export needs more packages: pip install --upgrade onnx onnxruntime onnxscript"
        )
    if torch.__version__ < "2.7":  # a TorchVersion, which compares by number
        raise InputError(f"Export needs PyTorch 2.7 or later, not {torch.__version__}. Upgrade it.")
    if out.resolve() == checkpoint.resolve():
        raise InputError(f"--out would overwrite the checkpoint {out}. Choose another name.")
    import onnx_ir

    from ..export.precision import to_half, to_int8

    model, description = load_model(checkpoint)
    frames, shapes = list(_frames(model, description, samples)) if samples else [], _SHAPES
    if precision != "float32" and len(frames) < 2:
        raise InputError("Lower precision needs two frames or more. Name folders that have them.")
    if not model.ANY_SIZE:
        side = next(step["side"] for step in description.pipeline if "side" in step)
        shapes = ((2, side, side), (1, side, side))
    steps = tqdm(desc="Tracing", total=3 + (precision != "float32"), bar_format=_BAR)

    def begin(step: str) -> None:
        steps.n += 1
        steps.set_description_str(step)

    with atomic_path(out) as scratch, steps:
        portable = plain or precision != "int8" or not hasattr(torch.onnx, "ops")
        onnx_ir.save(trace(model, shapes[0], portable), scratch, format="protobuf")
        if precision != "float32":
            begin("Lowering the precision")
        if precision == "int8":
            to_int8(scratch, [feed for _, feed in cases_of(model.modalities, frames[::2])])
        elif precision == "half":
            to_half(scratch)
        begin("Writing")
        _finish(scratch, _metadata(model, description), plain)
        begin("Comparing with PyTorch")
        if precision == "float32":
            found = check_exact(model, scratch, shapes[1])
        else:
            found = check_rounded(model, scratch, cases_of(model.modalities, frames[1::2]))
        begin("Exported")
    return found
