"""What a check changes in the nodes that it runs, so that their results mean something."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence

import onnx
import onnx_ir as ir
from msgspec import Struct, field
from onnx.helper import make_node

from onnxrecipe.analysis.inference import Inference
from onnxrecipe.errors import FitError
from onnxrecipe.graph import editor, walk
from onnxrecipe.graph.model import Model
from onnxrecipe.spec import classes, dtypes, ops

_SEEDED = classes.RANDOM | {"Dropout"}
_DROPOUT_WITH_SEED = 12
_MAX_BODY_DEPTH = 20
_ROUND_BY_THEMSELVES = {"Cast", "CastLike", "BitCast", "Identity", *classes.MEASURING, *classes.QUANTIZER}
# Each with the positions of its weight and of that one's zero point.
INTEGER_PRODUCTS = {
    ("", "QLinearConv"): (3, 5),
    ("", "QLinearMatMul"): (3, 5),
    ("", "ConvInteger"): (1, 3),
    ("", "MatMulInteger"): (1, 3),
    (ops.CONTRIB_DOMAIN, "QGemm"): (3, 5),
    (ops.CONTRIB_DOMAIN, "MatMulIntegerToFloat"): (1, 5),
    (ops.CONTRIB_DOMAIN, "DynamicQuantizeMatMul"): (1, 3),
}


class Instruments(Struct):
    model: Model
    inference: Inference
    rounds: bool  # whether to look for nodes in float16 and bfloat16
    sums_exactly: bool  # whether to keep sums of 8-bit products from saturating
    spell_out: bool = False  # declared ops as their bodies, for an engine that lacks them
    branches: Mapping[ir.Node, bool] = {}  # the conditions that some Ifs are to get
    trap: tuple[ir.Node, bool] | None = None  # an If, and the condition for which the run is to fail
    _serial: itertools.count[int] = field(default_factory=itertools.count)

    def nodes(self, nodes: Iterable[ir.Node], protos: Iterable[onnx.NodeProto], depth: int = 0) -> list[onnx.NodeProto]:
        """`protos` are the same nodes, serialised. They may be changed."""
        return [each for pair in zip(nodes, protos, strict=True) for each in self._node(*pair, depth)]

    def scope(self, graph: ir.Graph, proto: onnx.GraphProto | onnx.FunctionProto, depth: int = 0) -> None:
        changed = self.nodes(graph, list(proto.node), depth)
        proto.ClearField("node")
        proto.node.extend(changed)

    def _name(self) -> str:
        return f"onnxrecipe {next(self._serial)}"

    def _node(self, node: ir.Node, proto: onnx.NodeProto, depth: int) -> Sequence[onnx.NodeProto]:
        declaration = self.model.declaration_of(node) if self.spell_out and depth < _MAX_BODY_DEPTH else None
        if declaration and declaration.body:
            return self._spelled_out(node, depth)
        for attribute_proto in proto.attribute if walk.bodies(node) else ():
            if attribute_proto.HasField("g"):
                self.scope(node.attributes[attribute_proto.name].as_graph(), attribute_proto.g, depth)
        if node in self.branches:
            proto.input[0] = name = self._name()
            value = onnx.helper.make_tensor(name, onnx.TensorProto.BOOL, [], [self.branches[node]])
            return [make_node("Constant", [], [name], value=value), proto]
        if self.trap and node is self.trap[0]:
            return [*self._trapping(proto, self.trap[1]), proto]
        if node.op_type in _SEEDED and not node.domain and "seed" not in node.attributes:
            self._seed(node, proto)
        shifts = self._unsigned_weight(node, proto) if self.sums_exactly else []
        return [*shifts, *(self._rounded(node, proto) if self.rounds else [proto])]

    def _unsigned_weight(self, node: ir.Node, proto: onnx.NodeProto) -> list[onnx.NodeProto]:
        """Adds 128 to an int8 weight and to its zero point, which by ONNX changes nothing.

        On an x86 CPU without VNNI, onnxruntime adds pairs of uint8 x int8 products in 16 bits, where they saturate.
        Those of uint8 x uint8 do not.
        """
        if (positions := INTEGER_PRODUCTS.get(ops.key_of(node))) is None:
            return []
        types = [fact and fact.dtype for fact in self.inference.inputs_of(node)]
        if types[0] == ir.DataType.INT8 or types[positions[0]] != ir.DataType.INT8:
            return []
        proto.input.extend([""] * (positions[1] + 1 - len(proto.input)))
        half = self._name()
        nodes = [
            make_node("Constant", [], [half], value=onnx.helper.make_tensor(half, onnx.TensorProto.INT32, [], [128]))
        ]
        for index in positions:
            signed, wide, shifted, proto.input[index] = proto.input[index], self._name(), self._name(), self._name()
            if signed:
                nodes.append(make_node("Cast", [signed], [wide], to=onnx.TensorProto.INT32))
                nodes.append(make_node("Add", [wide, half], [shifted]))
            nodes.append(
                make_node("Cast", [shifted if signed else half], [proto.input[index]], to=onnx.TensorProto.UINT8)
            )
        return nodes

    def _trapping(self, proto: onnx.NodeProto, taken: bool) -> list[onnx.NodeProto]:
        """The If gets its condition from a table of one, by an index that is 1 where the branch would be taken."""
        given, table, opposite, index, passed = proto.input[0], *(self._name() for _ in range(4))
        proto.input[0] = passed
        return [
            make_node(
                "Constant", [], [table], value=onnx.helper.make_tensor(table, onnx.TensorProto.BOOL, [1], [not taken])
            ),
            make_node("Identity" if taken else "Not", [given], [opposite]),
            make_node("Cast", [opposite], [index], to=onnx.TensorProto.INT64),
            make_node("Gather", [table, index], [passed]),
        ]

    def _seed(self, node: ir.Node, proto: onnx.NodeProto) -> None:
        """One seed for all, so that two models draw the same numbers."""
        op = self.model.op_of(node)
        if node.op_type != "Dropout":
            proto.attribute.append(onnx.helper.make_attribute("seed", 1.0))
        elif op and op.version >= _DROPOUT_WITH_SEED:
            proto.attribute.append(onnx.helper.make_attribute("seed", 1))

    def _rounded(self, node: ir.Node, proto: onnx.NodeProto) -> list[onnx.NodeProto]:
        """A node in float16 or bfloat16, as one in float32 between Casts.

        On a CPU, onnxruntime computes a run of float16 nodes in float32 and does not round between them, so neither
        an overflow nor a loss of digits would show. It has few kernels for bfloat16. Casts that are written out stay.
        """
        op = self.model.op_of(node)
        if op is None or op.schema is None or node.op_type in _ROUND_BY_THEMSELVES or walk.bodies(node):
            return [proto]
        inputs = self.inference.inputs_of(node)
        if any(fact and fact.container for fact in (*inputs, *map(self.inference.__getitem__, node.outputs))):
            return [proto]
        slots = [op.input_at(index) for index in range(len(inputs))]
        narrow = {
            slot.type_name: fact.dtype
            for slot, fact in zip(slots, inputs, strict=True)
            if slot and fact and fact.dtype in dtypes.HALVES and ir.DataType.FLOAT in slot.dtypes
        }
        before, after = [], []
        for index, slot in enumerate(slots):
            if slot and slot.type_name in narrow and proto.input[index]:
                before.append(make_node("Cast", [proto.input[index]], [self._name()], to=onnx.TensorProto.FLOAT))
                proto.input[index] = before[-1].output[0]
        for index, name in enumerate(proto.output):
            if (slot := op.output_at(index)) and slot.type_name in narrow and name:
                proto.output[index] = self._name()
                after.append(make_node("Cast", [proto.output[index]], [name], to=int(narrow[slot.type_name] or 0)))
        return [*before, proto, *after]

    def _spelled_out(self, node: ir.Node, depth: int) -> list[onnx.NodeProto]:
        declaration = self.model.declaration_of(node)
        assert declaration is not None and declaration.body is not None
        try:
            fragment, results = declaration.body(self.model, node)
        except FitError as error:
            error.details.append(f"in the body of {node.op_type}, for node {walk.title(node)}")
            raise
        try:
            editor.assign_names(self.model, fragment, "onnxrecipe body")
            constants = [make_node("Constant", [], [str(each.name)], value=tensor(each)) for each in fragment.constants]
            inner = self.nodes(fragment.nodes, map(ir.serde.serialize_node, fragment.nodes), depth + 1)
        finally:
            fragment.discard()
        pairs = zip(results, node.outputs, strict=False)
        return [*constants, *inner, *(make_node("Identity", [str(a.name)], [b.name]) for a, b in pairs if b.name)]


def tensor(value: ir.Value) -> onnx.TensorProto:
    assert value.const_value is not None
    proto = ir.serde.serialize_tensor(value.const_value)
    proto.name = str(value.name)
    return proto
