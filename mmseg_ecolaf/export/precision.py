"""Experts in 8 bits, or in half precision. The check and the fusion stay in float32."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import onnx
from onnxruntime import quantization
from onnxruntime.transformers.float16 import convert_float_to_float16

from .trace import Feed

_SCOPES = "pkg.torch.onnx.name_scopes"
# What lies between a network's convolutions, and can stay in 8 bits with them.
_CONVOLUTIONAL = ["Conv", "Add", "Relu", "MaxPool", "Concat"]
# With 7 bits a weight, no sum overflows on a processor without VNNI, so all give the same result.
_WEIGHTS = {"per_channel": True, "reduce_range": True, "weight_type": quantization.QuantType.QInt8}


def _scope(node: Any) -> str:
    return next((entry.value for entry in node.metadata_props if entry.key == _SCOPES), "")


def _of_experts(model: Any) -> list[Any]:
    """Their nodes, but for the last layers, whose errors nothing would average out."""
    return [n for n in model.graph.node if ".experts" in _scope(n) and "_seg" not in _scope(n)]


def _others(model: Any, nodes: Iterable[Any]) -> list[str]:
    names = {node.name for node in nodes}
    return [node.name for node in model.graph.node if node.name not in names]


class _Frames(quantization.CalibrationDataReader):
    def __init__(self, feeds: Iterable[Feed]) -> None:
        self.feeds = ({name: x.numpy() for name, x in feed.items()} for feed in feeds)

    def get_next(self) -> Any:
        return next(self.feeds, None)


@contextmanager
def _without_advice() -> Iterator[None]:
    """The quantiser recommends, on the root logger, steps that export has already taken."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(before)


def _convolutions(model: Any) -> list[Any]:
    """Those of separate experts, with what joins them. A shared backbone's heads are too light."""
    own = [node for node in _of_experts(model) if ".heads." not in _scope(node)]
    made: set[str] = set()
    chosen = []
    for node in (node for node in own if ".shared." not in _scope(node)):
        if node.op_type == "Conv" or (node.op_type in _CONVOLUTIONAL and made >= set(node.input)):
            made.update(node.output)
            chosen.append(node)
    return chosen


def to_int8(path: Path, calibration: Sequence[Feed]) -> None:
    """Convolutions get ranges from the frames. Linear layers find theirs as they run."""
    with _without_advice():
        model = onnx.load(path)
        if nodes := _convolutions(model):
            quantization.quantize_static(
                path,
                path,
                _Frames(calibration),
                op_types_to_quantize=_CONVOLUTIONAL,
                nodes_to_quantize=[node.name for node in nodes],
                activation_type=quantization.QuantType.QUInt8,
                **_WEIGHTS,
            )
        others = _others(model, _of_experts(model))
        quantization.quantize_dynamic(path, path, ["MatMul"], nodes_to_exclude=others, **_WEIGHTS)


def _skip_round_trips(graph: Any) -> None:
    """The converter passes every value through half precision, even between float32 nodes."""

    def casts(to: int) -> list[Any]:
        wanted = onnx.helper.make_attribute("to", to)
        return [node for node in graph.node if node.op_type == "Cast" and wanted in node.attribute]

    narrowing = casts(onnx.TensorProto.FLOAT16)
    sources = {node.output[0]: node.input[0] for node in narrowing}
    for node in casts(onnx.TensorProto.FLOAT):
        node.input[0] = sources.get(node.input[0], node.input[0])
    unused = sources.keys() - {name for node in graph.node for name in node.input}
    kept = [node for node in graph.node if unused.isdisjoint(node.output)]
    graph.ClearField("node")
    graph.node.extend(kept)


def to_half(path: Path) -> None:
    model = onnx.load(path)
    others = _others(model, _of_experts(model))
    with _without_advice():
        half = convert_float_to_float16(model, keep_io_types=True, node_block_list=others)
    _skip_round_trips(half.graph)
    onnx.save(half, path)
