"""Which nodes have to stay in float32, and why.

Some tensors are *wide*: 16 bits cannot hold them. A node that reads one stays in float32, and its result is wide in
turn, until an op bounds it or applies it to ordinary data. In an RMS norm, x * x is wide, and so are its mean, the
sum with epsilon and the root; x divided by that root is not.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping

import numpy as np
import onnx_ir as ir

from onnxrecipe.analysis import constants, normal_form, shapes
from onnxrecipe.errors import UndecidedError
from onnxrecipe.graph import stash, walk
from onnxrecipe.graph.model import Model
from onnxrecipe.spec import classes, dims
from onnxrecipe.spec.dtypes import Array

_STATISTICS = "norm statistics"
_OPEN_SUM = "a sum over dynamic dims"
_POSITIONS = "arithmetic on positions, lengths and phases"
_SPECTRUM = "a spectrum, up to its logarithm"
_CONSTANT = "a constant does not fit"
_RANGE = "a tensor comes near an end of the range"

_SUMS = ("ReduceMean", "ReduceSum", "GlobalAveragePool", "AveragePool")
_TOTALS = ("ReduceSum", "ReduceL1")
_SUMS_OF_SQUARES = ("ReduceL2", "ReduceSumSquare")
_BOUNDING = {*classes.NORMALIZATION, *classes.SATURATING, "Softmax", "Sin", "Cos", "Log", "Atan", "BatchNormalization"}
_OF_A_SPECTRUM = frozenset(
    [
        *"Add Sub Mul Div Pow Sqrt Abs Clip Max Cast Pad STFT DFT".split(),
        *_SUMS,
        *_SUMS_OF_SQUARES,
        *classes.REARRANGING,
    ]
)
_SPECTRUM_LAYERS = 2  # the Fourier basis, and the filter bank
_HEADROOM = 2  # real data may reach further than the inputs that were tried
_SMALLEST = 3e-6  # float16 rounds anything smaller by over 1%
_LAYER_BYTES = 16 << 10  # a MatMul with more weights is a layer, and no longer arithmetic on positions
_COMPUTED_BYTES = 16 << 20  # a constant that is not stored is worked out up to this size
_MAX_CALL_DEPTH = 20


def find(
    model: Model, dtype: ir.DataType, data: Collection[ir.Value], peaks: Mapping[str, float]
) -> dict[ir.Node, str]:
    """`data` depends on the values of the inputs. `peaks` are magnitudes that tensors were seen to reach."""
    finder = _Finder(model, dtype, data)
    finder.visit(model.graph, 0)
    for name, peak in peaks.items():
        if peak * _HEADROOM > dtype.max or 0 < peak < _SMALLEST:
            value = model.tensor(name)
            for node in filter(None, (value.producer(), *value.consumers())):
                finder.kept.setdefault(node, _RANGE)
    return finder.kept


class _Finder:
    def __init__(self, model: Model, dtype: ir.DataType, data: Collection[ir.Value]) -> None:
        self.model, self.dtype, self.data = model, dtype, data
        self.kept: dict[ir.Node, str] = {}
        self._wide: dict[ir.Value | None, str] = {}
        self._fitting: dict[ir.Value, bool] = {}
        self._visited: set[ir.Graph] = set()

    def visit(self, graph: ir.Graph, depth: int) -> None:
        self._visited.add(graph)
        for node in graph:
            function = self.model.ir.functions.get(node.op_identifier())
            if function is not None and depth < _MAX_CALL_DEPTH:
                self._call(node, function, depth)
            elif bodies := walk.bodies(node):
                for body in bodies:
                    self.visit(body, depth)
                    self._pass_on(body.outputs[::-1], node.outputs[::-1])
            else:
                self._node(node)

    def _call(self, node: ir.Node, function: ir.Function, depth: int) -> None:
        for value in filter(None, node.inputs):
            if not self._fits(value):
                self._wide[value] = _CONSTANT
        if self._pass_on(node.inputs, function.inputs) or function.graph not in self._visited:
            self.visit(function.graph, depth + 1)
        self._pass_on(function.outputs, node.outputs)

    def _pass_on(self, sources: Collection[ir.Value | None], targets: Collection[ir.Value]) -> bool:
        """Returns whether that makes a tensor wide that was not."""
        pairs = zip(sources, targets, strict=False)
        new = {
            target: self._wide[source] for source, target in pairs if source in self._wide and target not in self._wide
        }
        self._wide.update(new.items())
        return bool(new)

    def _node(self, node: ir.Node) -> None:
        if node.op_type in classes.MEASURING:
            return
        read = walk.reads(node)[:1] if node.op_type == "CastLike" else walk.reads(node)
        reason = next((self._wide[value] for value in read if value in self._wide), None) or self._source(node)
        if reason is None and not all(map(self._fits, read)):
            reason = _CONSTANT
            self._keep_upstream(node, reason)  # whatever meets such a constant is of its size
        if node.op_type in ("Sin", "Cos"):  # a large angle needs all its digits
            reason = reason or _POSITIONS
            self._keep_upstream(node, reason)
        if node.op_type == "Log" and (spectrum := self._spectrum(read[0])):
            reason = reason or _SPECTRUM
            self.kept |= dict.fromkeys(spectrum, _SPECTRUM)
        if reason or node.op_type in classes.NORMALIZATION:
            self.kept[node] = reason or _STATISTICS
        if reason and not self._ends_it(node):
            self._wide.update((value, reason) for value in node.outputs if self._may_be_float(value))

    def _source(self, node: ir.Node) -> str | None:
        """Why a node's result is wide, whatever it reads."""
        model, result = self.model, node.outputs[0]
        if node.op_type in _SUMS_OF_SQUARES or (self._is_square(node) and self._is_summed(result)):
            return _STATISTICS
        if node.op_type in _TOTALS and self.dtype == ir.DataType.FLOAT16 and self._sums_dynamic_dims(node):
            return _OPEN_SUM
        if node.op_type in ("Cast", "CastLike", "Range") and not shapes.fact(model, result).is_concrete:
            source = shapes.fact(model, walk.reads(node)[0]).dtype
            is_counted = node.op_type == "Range" or (source is not None and source.is_integer() and source.bitwidth > 8)
            return _POSITIONS if is_counted and not constants.is_const(model, result) else None
        filling = node.attributes.get("value") if node.op_type == "ConstantOfShape" else None
        if filling and not filling.is_ref() and not self._holds(model.store.slices(filling.as_tensor())):
            return _CONSTANT
        return None

    def _sums_dynamic_dims(self, node: ir.Node) -> bool:
        """Then no run at some size tells how large the result gets."""
        try:
            shape = shapes.call_of(self.model, node).shape()
            return any(dims.is_symbolic(shape[axis]) for axis in normal_form.value_of(self.model, node, "axes") or ())
        except UndecidedError:
            return False

    def _is_square(self, node: ir.Node) -> bool:
        return node.op_type == "Pow" or (node.op_type == "Mul" and node.inputs[0] is node.inputs[-1])

    def _adds_squares(self, node: ir.Node | None) -> bool:
        """As for the magnitude of a complex number."""
        makers = [each.producer() for each in walk.reads(node)] if node and node.op_type == "Add" else [None]
        return all(each is not None and self._is_square(each) for each in makers)

    def _is_summed(self, value: ir.Value) -> bool:
        readers = list(value.consumers())
        for node in readers:  # grows
            if node.op_type in _SUMS or self._adds_squares(node):
                return True
            if node.op_type in (*classes.REARRANGING, "Cast", "CastLike"):
                readers += [each for each in node.successors() if each not in readers]
        return False

    def _spectrum(self, value: ir.Value) -> list[ir.Node]:
        """The nodes that make a power from a signal. Its logarithm is taken since it may have any size."""
        layers = {value: 0}  # between each tensor and the logarithm
        pending, found = [value], []
        for each in pending:  # grows
            node = each.producer()
            passed = layers[each] + (node is not None and node.op_type in classes.WEIGHTED)
            if node is not None and node.op_type in _OF_A_SPECTRUM | classes.WEIGHTED and passed <= _SPECTRUM_LAYERS:
                found.append(node)
                new = [
                    operand for operand in walk.reads(node) if self._is_float_data(operand) and operand not in layers
                ]
                layers |= dict.fromkeys(new, passed)
                pending += new
        return found if any(self._is_square(node) or node.op_type in _SUMS_OF_SQUARES for node in found) else []

    def _ends_it(self, node: ir.Node) -> bool:
        if node.op_type in _BOUNDING or (node.op_type == "Sqrt" and self._adds_squares(walk.reads(node)[0].producer())):
            return True
        if node.op_type in classes.WEIGHTED and constants.weight_bytes(self.model, [node]) > _LAYER_BYTES:
            return True
        operands = [value for value in walk.reads(node) if value in self._wide or self._is_float_data(value)]
        is_product = node.op_type in ("Mul", "Div", *classes.WEIGHTED)
        return is_product and len({self._wide.get(value) for value in operands}) > 1

    def _keep_upstream(self, node: ir.Node, reason: str) -> None:
        """The chain of light nodes that lead from one tensor to `node`."""
        maker: ir.Node | None = node
        while maker and len(operands := set(filter(self._is_float_data, walk.reads(maker)))) == 1:
            maker = operands.pop().producer()
            if (
                maker is None
                or maker in self.kept
                or maker.op_type in classes.WEIGHTED | _BOUNDING
                or walk.bodies(maker)
            ):
                return
            self.kept[maker] = reason

    def _may_be_float(self, value: ir.Value) -> bool:
        return shapes.fact(self.model, value).dtype in (None, ir.DataType.FLOAT, ir.DataType.DOUBLE)

    def _is_float_data(self, value: ir.Value) -> bool:
        return value in self.data and self._may_be_float(value)

    def _fits(self, value: ir.Value) -> bool:
        """False for a constant that float16 cannot hold. bfloat16 has the range of float32."""
        model = self.model
        if self.dtype != ir.DataType.FLOAT16 or not self._may_be_float(value) or not constants.is_const(model, value):
            return True
        if value not in self._fitting:
            stored = constants.stored(model, walk.past_copies(value))
            try:
                if stored is not None:
                    self._fitting[value] = stash.is_sparse(stored) or self._holds(model.store.slices(stored))
                else:
                    is_small = shapes.fact(model, value).nbytes <= _COMPUTED_BYTES
                    self._fitting[value] = not is_small or self._holds(iter([constants.read(model, value)]))
            except UndecidedError:
                self._fitting[value] = True
        return self._fitting[value]

    def _holds(self, parts: Iterator[Array]) -> bool:
        sizes = (np.abs(part) for part in parts if part.dtype.kind == "f")
        peak = max((float(each.max(initial=0, where=np.isfinite(each))) for each in sizes), default=0)
        return self.dtype != ir.DataType.FLOAT16 or peak == 0 or _SMALLEST <= peak <= float(self.dtype.max)
