"""From a model to an ONNX graph: tracing, skipping what is not needed, and lower precision."""
