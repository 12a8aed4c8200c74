"""One ONNX file, from raw sensor values to the fused prediction."""

import copy
import json
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config
from torch import Tensor, nn

from ..errors import InputError
from ..files import atomic_path
from ..models.base import Request, SensorModel
from ..sensors import Frames
from ..sensors.modality import Modalities, Modality
from .checkpoint import load_model

PRESENCE = "presence"
LEAST_AGREEMENT = 0.999
# (batch, height, width): traced at the first, and checked at the second.
_SHAPES = ((2, 160, 224), (1, 128, 192))


def _filled(sensor: Modality, values: Tensor) -> Tensor:
    """Holes take the mean, as they do when a file is read."""
    if sensor.nodata is None:
        return values
    return torch.where(
        sensor.holes(values), values.new_tensor(sensor.hole_values).view(-1, 1, 1), values
    )


class _AdaptivePool(nn.Module):
    """``AdaptiveAvgPool2d`` as two matrix products, which ONNX can hold at any input size."""

    def __init__(self, size: Any) -> None:
        super().__init__()
        self.size = (size, size) if isinstance(size, int) else size

    @staticmethod
    def _averages(cells: int, length: int, like: Tensor) -> Tensor:
        # Pixel p lies in cell c if the spans [p, p + 1) and [c, c + 1) * length / cells overlap.
        cell, pixel = torch.arange(cells)[:, None], torch.arange(length)
        inside = ((pixel + 1) * cells > cell * length) & (pixel * cells < (cell + 1) * length)
        return inside.to(like) / inside.sum(1, keepdim=True)

    def forward(self, features: Tensor) -> Tensor:
        rows, columns = (
            self._averages(cells, length, features)
            for cells, length in zip(self.size, features.shape[2:], strict=True)
        )
        return rows @ features @ columns.T


def _replace_pools(model: nn.Module) -> None:
    for parent in list(model.modules()):
        for name, child in parent.named_children():
            if isinstance(child, nn.AdaptiveAvgPool2d) and child.output_size not in (1, (1, 1)):
                setattr(parent, name, _AdaptivePool(child.output_size))


class _Graph(nn.Module):
    def __init__(self, model: SensorModel) -> None:
        super().__init__()
        self.model = model

    def forward(self, sensors: list[Tensor], presence: Tensor) -> dict[str, Tensor]:
        modalities = self.model.modalities
        stacked = torch.cat([_filled(*pair) for pair in zip(modalities, sensors, strict=True)], 1)
        inputs = self.model.data_preprocessor.normalize(stacked)
        # Absence is told by a tensor, so that one graph serves every subset.
        pixels = {
            s.name: inputs[:, modalities.span(s)].where(presence[:, i, None, None, None] > 0, 0)
            for i, s in enumerate(modalities)
        }
        maps = self.model.maps(Frames(pixels, presence, dict.fromkeys(pixels, (True,))), Request())
        return {"labels": maps["probabilities"].argmax(1), **maps}


def _example(modalities: Modalities, shape: tuple[int, int, int]) -> tuple[list[Tensor], Tensor]:
    """Smooth random scenes around each sensor's mean, with every sensor present."""
    generator, sensors = torch.Generator().manual_seed(0), []
    for sensor in modalities:
        coarse = torch.randn(shape[0], sensor.channels, 6, 6, generator=generator)
        scene = nn.functional.interpolate(coarse, shape[1:], mode="bicubic")
        scene += 0.1 * torch.randn(scene.shape, generator=generator)
        mean, std = (torch.tensor(values).view(-1, 1, 1) for values in (sensor.mean, sensor.std))
        sensors.append((scene * std + mean) * (sensor.scale or 1))
    return sensors, torch.ones(shape[0], len(modalities))


def _agreement(graph: _Graph, path: Path, shape: tuple[int, int, int]) -> float:
    """The least share of pixels with the same outputs: with all sensors, and with each alone."""
    from onnxruntime import InferenceSession

    session = InferenceSession(path, providers=["CPUExecutionProvider"])
    modalities = graph.model.modalities
    sensors, everything = _example(modalities, shape)
    shares = []
    for presence in (everything, *torch.eye(len(modalities))[:, None]):
        feed = zip((*modalities.names, PRESENCE), (*sensors, presence), strict=True)
        outputs = session.run(None, {name: tensor.numpy() for name, tensor in feed})
        labels, *maps = map(torch.from_numpy, outputs)
        _, *expected = graph(sensors, presence).values()
        # Rounding decides a tie, so any label that shares the top probability is right.
        same = expected[0].gather(1, labels[:, None])[:, 0] > expected[0].amax(1) - 1e-6
        for theirs, ours in zip(maps, expected, strict=True):
            same &= (theirs - ours).abs().amax(1) < 1e-2
        shares.append(same.float().mean().item())
    return min(shares)


def _write(graph: _Graph, description: Config, shape: tuple[int, int, int], path: Path) -> None:
    names = graph.model.modalities.names
    example = _example(graph.model.modalities, shape)
    outputs = list(graph(*example))
    if taken := set(names) & {PRESENCE, *outputs}:
        raise InputError(f"The ONNX file needs the name {sorted(taken)}. Rename that sensor.")
    graph = copy.deepcopy(graph)  # the check afterwards runs the layers as they were
    _replace_pools(graph)
    axes: dict[int, Any] = {0: "batch"}
    if graph.model.ANY_SIZE:
        axes |= {2: "height", 3: "width"}
    try:
        program = torch.onnx.export(
            graph,
            example,
            dynamo=True,
            dynamic_shapes=([axes] * len(names), {0: "batch"}),
            input_names=[*names, PRESENCE],
            output_names=outputs,
            verbose=False,
        )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise InputError(
            f"A layer of this model has no ONNX form at a dynamic size ({cause}). "
            "Choose another backbone or head."
        ) from None
    assert program is not None
    facts = {"sensors": names, "classes": description.classes}
    program.model.metadata_props.update({key: json.dumps(v) for key, v in facts.items()})
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with the paths of this machine
    program.save(path, external_data=False)


@torch.no_grad()
def export_onnx(checkpoint: Path, out: Path) -> float:
    """Write ``out``, and return the least share of pixels on which it agrees with PyTorch."""
    if not all(map(find_spec, ("onnxruntime", "onnxscript"))):
        raise InputError("Export needs more packages: pip install onnx onnxruntime onnxscript")
    if torch.__version__ < "2.7":  # a TorchVersion, which compares by number
        raise InputError(f"Export needs PyTorch 2.7 or later, not {torch.__version__}. Upgrade it.")
    if out.resolve() == checkpoint.resolve():
        raise InputError(f"--out would overwrite the checkpoint {out}. Choose another name.")
    model, description = load_model(checkpoint)
    graph, shapes = _Graph(model).eval(), _SHAPES
    if not model.ANY_SIZE:
        side = next(step["side"] for step in description.pipeline if "side" in step)
        shapes = ((2, side, side), (1, side, side))
    with atomic_path(out) as scratch:
        _write(graph, description, shapes[0], scratch)
        agreement = _agreement(graph, scratch, shapes[1])
        if agreement < LEAST_AGREEMENT:
            raise InputError(
                f"ONNX Runtime agrees with PyTorch on only {agreement:.2%} of pixels, so nothing "
                "was written. A layer exports wrongly: choose another backbone or head."
            )
    return agreement
