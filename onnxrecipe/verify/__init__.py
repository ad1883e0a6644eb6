"""Numeric comparison in onnxruntime."""
