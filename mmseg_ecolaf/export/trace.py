"""The graph from raw sensor values to the fused prediction."""

import copy
import warnings
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from ..errors import InputError
from ..inference.onnx import PRESENCE
from ..models.base import Request, SensorModel
from ..models.utils.folding import fold_batch_norm
from ..sensors import Frames, Modalities, Modality
from .forms import CubicAsProducts, FusedAttention, replace_pools

# Each input by its name: a sensor's raw values (N, C, H, W), and the presence (N, M).
Feed = dict[str, Tensor]
_LARGEST_WEIGHT = 2**26
# The lowest that the exporter writes directly.
_OPSET = 18


def _filled(sensor: Modality, values: Tensor) -> Tensor:
    """Holes take the mean, as they do when a file is read."""
    if sensor.nodata is None:
        return values
    return torch.where(
        sensor.holes(values), values.new_tensor(sensor.hole_values).view(-1, 1, 1), values
    )


class Graph(nn.Module):
    """The model with its normalisation. With ``forms``, it is to be traced."""

    def __init__(self, model: SensorModel, forms: Sequence[Any] = ()) -> None:
        super().__init__()
        self.model, self.forms = model, forms
        self.request = Request("panel" if model.ANY_SIZE else "maps")

    def run(self, feed: Feed) -> dict[str, Tensor]:
        return self([feed[name] for name in self.model.modalities.names], feed[PRESENCE])

    def forward(self, sensors: list[Tensor], presence: Tensor) -> dict[str, Tensor]:
        modalities = self.model.modalities
        stacked = torch.cat([_filled(*pair) for pair in zip(modalities, sensors, strict=True)], 1)
        inputs = self.model.data_preprocessor.normalize(stacked)
        # Absence is told by a tensor, so that one graph serves every subset.
        pixels = {
            s.name: inputs[:, modalities.span(s)].where(presence[:, i, None, None, None] > 0, 0)
            for i, s in enumerate(modalities)
        }
        frames = Frames(pixels, presence, dict.fromkeys(pixels, (True,)))
        with ExitStack() as stack:
            for form in self.forms:
                stack.enter_context(form())
            maps = self.model.maps(frames, self.request)
        return {"labels": maps["probabilities"].argmax(1), **maps}


def raw_values(sensor: Modality, normalised: Tensor) -> Tensor:
    mean, std = (torch.tensor(values).view(-1, 1, 1) for values in (sensor.mean, sensor.std))
    return (normalised * std + mean) * (sensor.scale or 1)


def example(modalities: Modalities, shape: tuple[int, int, int]) -> Feed:
    """Smooth random scenes around each sensor's mean, with every sensor present."""
    generator, sensors = torch.Generator().manual_seed(0), {}
    for sensor in modalities:
        coarse = torch.randn(shape[0], sensor.channels, 6, 6, generator=generator)
        scene = nn.functional.interpolate(coarse, shape[1:], mode="bicubic")
        scene += 0.1 * torch.randn(scene.shape, generator=generator)
        sensors[sensor.name] = raw_values(sensor, scene)
    return sensors | {PRESENCE: torch.ones(shape[0], len(modalities))}


def _of_weights(node: Any) -> bool | None:
    return node.op_type in ("Transpose", "MatMul", "Add", "Reshape") or None


def _simplify(model: Any) -> None:
    """The exporter's own optimiser takes time quadratic in the nodes: minutes for SegFormer."""
    from onnx_ir.passes import common
    from onnxscript import optimizer

    common.InlinePass()(model)
    # Transposed weights, and weights plus adapters, are computed now, however large they are.
    limits = {"input_size_limit": _LARGEST_WEIGHT, "output_size_limit": _LARGEST_WEIGHT}
    common.CommonSubexpressionEliminationPass()(model)
    optimizer.fold_constants(model, **limits, should_fold=_of_weights, onnx_shape_inference=True)
    for step in (
        common.RemoveUnusedNodesPass(),
        common.RemoveUnusedFunctionsPass(),
        common.RemoveUnusedOpsetsPass(),
        common.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0),
        common.DeduplicateInitializersPass(),
        common.CommonSubexpressionEliminationPass(),
        common.NameFixPass(),
    ):
        step(model)


def trace(model: SensorModel, shape: tuple[int, int, int], portable: bool) -> Any:
    """The ONNX model without branches. A ``portable`` one has only standard operators."""
    names, feed = model.modalities.names, example(model.modalities, shape)
    outputs = list(Graph(model).run(feed))
    if taken := {PRESENCE, *outputs} & set(names):
        raise InputError(f"The ONNX file needs the name {sorted(taken)}. Rename that sensor.")
    forms = [CubicAsProducts, *([] if portable else [FusedAttention])]
    graph = Graph(copy.deepcopy(model), forms).eval()  # the checks run the layers as they were
    replace_pools(graph)
    fold_batch_norm(graph)
    axes: dict[int, Any] = {0: "batch"}
    if graph.model.ANY_SIZE:
        axes |= {2: "height", 3: "width"}
    try:
        warnings.filterwarnings("ignore", "# The axis name")  # the sensors share their axes
        program = torch.onnx.export(
            graph,
            ([feed[name] for name in names], feed[PRESENCE]),
            dynamo=True,
            dynamic_shapes=([axes] * len(names), {0: "batch"}),
            input_names=[*names, PRESENCE],
            output_names=outputs,
            verbose=False,
            optimize=False,
            opset_version=_OPSET,
        )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise InputError(
            f"A layer of this model has no ONNX form at a dynamic size ({cause}). "
            "Choose another backbone or head."
        ) from None
    assert program is not None
    _simplify(program.model)
    return program.model
