"""Running an exported model. Nothing here loads PyTorch or the host."""

from .inference.onnx import OnnxInferencer

__all__ = ["OnnxInferencer"]
