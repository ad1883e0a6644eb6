"""The opsets and IR versions at which something changed that concerns many ops."""

from __future__ import annotations

import onnx

OLDEST = 7  # that onnxruntime runs, and so the oldest that a model is converted to
FIRST_SCAN_WITHOUT_BATCH = 9
FIRST_WITH_NEGATIVE_AXES = 11
FIRST_IR_WITHOUT_LISTED_WEIGHTS = 4
FIRST_IR_WITH_FUNCTIONS = 8


def ir_version_for(opset: int) -> int:
    return onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", opset)], ignore_unknown=True)
