"""Attention masks that grow. One that was exported for a text shorter than its sliding window does not show it."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from onnxrecipe.errors import FitError
from onnxrecipe.spec import classes
from onnxrecipe.spec.dtypes import Array
from onnxrecipe.transforms.resizing.planning import Guess, Guesses, RepairPlan

OPEN, WINDOWED = "a mask without a window", "a sliding window"
_GUESS = Guess(
    "a mask grows, and may hide a sliding window that was longer than the exported text",
    "State the `sliding_window` of the model's config with `--set window=4096`, say, or `--set window=none`; in a "
    "step, that is `window: 4096`. If only some layers have one, export again with a text longer than it",
)


def reaches_attention(value: ir.Value) -> bool:
    """Whether a tensor is part of what a Softmax sees, and is not just an index into a table of biases."""
    pending = [value]
    for each in pending:  # grows
        for node, index in each.uses():
            if node.op_type == "Softmax" or "Attention" in node.op_type:
                return True
            if node.op_type not in (*classes.WEIGHTED, "Shape") and (node.op_type, index) != ("Gather", 1):
                pending += (result for result in node.outputs if result not in pending)
    return False


def is_open(line: Array, keys: int) -> bool:
    """Whether the last query sees each earlier key. `line` has the diagonals, from the lower left corner on."""
    return bool(np.all(line[..., : keys - 1] == line[..., :1]))


def with_window(line: Array, keys: int, window: int) -> tuple[Array, int]:
    """The diagonals of an open mask, where a token sees only those less than `window` places away.

    Also returns how many were added before the first. A mask that hides nothing has the window on both sides.
    """
    if window < keys:
        raise FitError(f"the exported mask is {keys} tokens long, and shows no window of {window}")
    seen, is_causal = line[..., :1], not np.all(line == line[..., :1])
    hidden, queries = line[..., -1:] if is_causal else ~seen, line.shape[-1] - keys + 1
    after = [] if is_causal else [np.repeat(seen, window - queries, -1), hidden]
    return np.concatenate([hidden, np.repeat(seen, window - keys, -1), line, *after], -1), window - keys + 1


def guesses(plan: RepairPlan) -> Guesses:
    """If one mask shows its window, the text was long enough, and the others have none."""
    if not any(WINDOWED in growth.kinds for growth in plan.growths.values()):
        yield from ((node, _GUESS) for (node, _), growth in plan.growths.items() if OPEN in growth.kinds)
