"""A node's attributes and inputs by name, with defaults, whichever form the opset gives them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import onnx_ir as ir
from msgspec import Struct

from onnxrecipe.errors import UndecidedError
from onnxrecipe.spec import classes, dims, ops
from onnxrecipe.spec.dims import Dim, Shape
from onnxrecipe.spec.facts import Fact
from onnxrecipe.spec.kinds import is_attribute, is_tensor
from onnxrecipe.spec.ops import Op

# Ops that slide a window, and the input that holds their weight.
WINDOWED = dict.fromkeys(classes.CONVOLUTION, 1) | {"QLinearConv": 3}
WINDOWED |= dict.fromkeys((*classes.POOL, "MaxUnpool", "Col2Im"), 0)
# Inputs that are one number, though some exporters or opsets wrap it in a list.
SCALAR_INPUTS = {"K", "min", "max", "constant_value", "ratio"}
# An op without a later attribute behaves as that attribute's default says, but for these.
_BEFORE_IT_EXISTED = {
    ("Resize", "coordinate_transformation_mode"): "asymmetric",
    ("Resize", "nearest_mode"): "floor",
    ("Upsample", "coordinate_transformation_mode"): "asymmetric",
    ("Upsample", "nearest_mode"): "floor",
    ("RoiAlign", "coordinate_transformation_mode"): "output_half_pixel",
    ("HammingWindow", "alpha"): ops.shortest(25 / 46),
    ("HammingWindow", "beta"): ops.shortest(21 / 46),
}
# Defaults that the specification gives in prose only.
_STATED_IN_PROSE: dict[tuple[str, str], object] = {
    ("Pad", "constant_value"): 0,
    ("Dropout", "ratio"): 0.5,
    ("Dropout", "training_mode"): False,
    ("Trilu", "k"): 0,
    ("DFT", "axis"): -2,
    ("Concat", "axis"): 1,  # before opset 4, which requires it
    ("ConstantOfShape", "value"): np.zeros(1, np.float32),
}


class Call(Struct):
    """An op with its attributes, and what is known of its inputs."""

    op: Op
    attributes: Mapping[str, ir.Attr]
    input: Callable[[int], Fact | None]  # None for an absent input
    inputs: int
    outputs: int

    def shape(self, index: int = 0) -> Shape:
        fact = self.input(index)
        if fact is None or fact.shape is None:
            raise UndecidedError(f"the shape of an input of {self.op.name} is not known")
        return fact.shape

    def given(self, keyword: str) -> Any:
        """What the node itself says: a number or a list; None if it says nothing."""
        name = self.op.spelling(keyword) or keyword
        if name in self.attributes:
            if self.attributes[name].is_ref():
                raise UndecidedError(f"{name} is set by the caller of the function")
            return ops.plain_attribute(self.attributes[name])
        fact = self.input(self.op.positions[name]) if name in self.op.positions else None
        if fact is None or (fact.shape == (0,) and self.op.base == "Resize"):
            return None
        if fact.data is None:
            raise UndecidedError(f"the value of its input {name} is not known")
        return list(fact.data) if fact.shape else fact.data[0]

    def get(self, keyword: str) -> Any:
        given = self.given(keyword)
        return self.default(keyword) if given is None else given

    def default(self, keyword: str) -> Any:
        """What the node means when it does not give `keyword`."""
        op, name = self.op, self.op.spelling(keyword)
        if name is None and (op.base, keyword) in _BEFORE_IT_EXISTED:
            return _BEFORE_IT_EXISTED[op.base, keyword]
        versions = (op,) if name else ops.history((op.domain, op.name))
        spec = next(
            (each.attributes[name or keyword] for each in versions if (name or keyword) in each.attributes), None
        )
        if spec is not None and spec.default is not None:
            return spec.default
        return self._implied(name or keyword)

    def has_no_effect(self, name: str) -> bool:
        """Whether a setting makes no difference to this node, whatever its value."""
        try:
            if name == "allowzero":
                return all(size == -1 or dims.is_nonnegative(size - 1) for size in self.get("shape"))
            if name == "noop_with_empty_axes":
                return bool(self.get("axes"))
            if (self.op.base, name) == ("Resize", "roi"):
                return bool(self.get("coordinate_transformation_mode") != "tf_crop_and_resize")
        except UndecidedError:
            return False
        return name == "kernel_shape" and bool(WINDOWED.get(self.op.base))  # the weight says it too

    def _implied(self, name: str) -> Any:
        base = self.op.base
        if base in WINDOWED:
            if name == "kernel_shape":
                return self._kernel()
            if name in ("strides", "dilations", "output_padding"):
                return [int(name != "output_padding")] * len(self._kernel())
            if name == "pads":
                return self._automatic_pads()
        if (base, name) == ("Transpose", "perm"):
            return list(range(len(self.shape())))[::-1]
        if base == "Slice" and name in ("axes", "steps"):
            count = len(self.get("starts"))
            return list(range(count)) if name == "axes" else [1] * count
        if (base, name) == ("Split", "num_outputs"):
            return self.outputs
        return _STATED_IN_PROSE.get((base, name))

    def _kernel(self) -> list[Dim]:
        given = self.given("block_shape" if self.op.base == "Col2Im" else "kernel_shape")
        return list(given or self.shape(WINDOWED[self.op.base])[2:])

    def extents(self) -> list[Dim]:
        """The size of the window along each axis, with its dilation."""
        return [(size - 1) * gap + 1 for size, gap in zip(self._kernel(), self.get("dilations"), strict=True)]

    def _automatic_pads(self) -> list[Dim]:
        mode, strides = self.given("auto_pad"), self.get("strides")
        if self.op.base == "ConvTranspose" and self.given("output_shape"):
            raise UndecidedError("its pads follow from output_shape")
        if mode not in ("SAME_UPPER", "SAME_LOWER"):
            return [0] * (2 * len(strides))
        totals = []
        for axis, (extent, stride) in enumerate(zip(self.extents(), strides, strict=True)):
            if self.op.base == "ConvTranspose":
                total = extent - stride + self.get("output_padding")[axis]
            else:
                total = extent - 1 - (self.shape()[2 + axis] - 1) % stride if stride > 1 else extent - 1
            if dims.is_symbolic(total):
                raise UndecidedError(f"with auto_pad {mode}, its pads depend on a dynamic dim")
            totals.append(max(total, 0))
        small, large = [total // 2 for total in totals], [total - total // 2 for total in totals]
        return small + large if mode == "SAME_UPPER" else large + small


def same_setting(a: object, b: object) -> bool:
    """Whether two attributes or inputs are equal."""
    if isinstance(a, np.ndarray) or isinstance(b, np.ndarray):
        return isinstance(a, np.ndarray) and isinstance(b, np.ndarray) and a.dtype == b.dtype and np.array_equal(a, b)
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(same_setting, a, b))
    return a is b or (not is_tensor(a) and not is_attribute(a) and bool(a == b))
