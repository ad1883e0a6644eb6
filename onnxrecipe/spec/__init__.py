"""ONNX's types, dims and op schemas across opsets. Nothing here knows a model."""
