"""ONNX facts: files, op schemas across opsets, shapes and constants. Nothing here knows of recipes."""
