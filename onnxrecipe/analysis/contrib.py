"""The outputs of the com.microsoft ops that onnxruntime's quantizers and optimizers write.

Most are those of a standard op on some of their inputs. A test holds each entry against onnxruntime, so an op that is
not listed stays unknown, as does any output or dim that its entry leaves out.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import onnx_ir as ir
from msgspec import Struct

from onnxrecipe.analysis.shape_rules import ConflictError, broadcast
from onnxrecipe.spec import dims
from onnxrecipe.spec.dims import Dim, Shape
from onnxrecipe.spec.facts import UNKNOWN, Fact

Infer = Callable[[ir.Node, Sequence[Fact]], Sequence[Fact]]
_WINDOW = ("auto_pad", "kernel_shape", "pads", "strides", "dilations", "group", "ceil_mode")


class _UnknownError(Exception):
    pass


class _Node(Struct, frozen=True):
    attributes: Mapping[str, ir.Attr]
    inputs: Sequence[Fact | None]
    infer: Infer

    def has(self, index: int) -> bool:
        return index < len(self.inputs) and self.inputs[index] is not None

    def dtype(self, index: int) -> ir.DataType | None:
        return (self.inputs[index] or UNKNOWN).dtype if self.has(index) else None

    def shape(self, index: int) -> Shape:
        if not self.has(index) or (shape := (self.inputs[index] or UNKNOWN).shape) is None:
            raise _UnknownError
        return shape

    def get(self, name: str, default: int = 0) -> Any:
        return self.attributes[name].value if name in self.attributes else default

    def like(self, op: str, shapes: Sequence[Shape], *names: str) -> Shape:
        """What a standard op gives, with these of the node's attributes."""
        node = ir.Node("", op, [], [self.attributes[name] for name in names if name in self.attributes])
        if (shape := self.infer(node, [Fact(ir.DataType.FLOAT, each) for each in shapes])[0].shape) is None:
            raise _UnknownError
        return shape


Shapes = Callable[[_Node], Sequence[Sequence["Dim | None"]]]


def _of(index: int) -> Shapes:
    return lambda node: [node.shape(index)]


def _broadcast(*indices: int) -> Shapes:
    return lambda node: [broadcast([node.shape(index) for index in indices])]


def _like(op: str, indices: Sequence[int], *names: str) -> Shapes:
    return lambda node: [node.like(op, [node.shape(index) for index in indices], *names)]


def _windowed(op: str, *weights: int, channels_last: int = 0) -> Shapes:
    def shapes(node: _Node) -> list[Shape]:
        x, is_turned = node.shape(0), node.get("channels_last", channels_last)
        y = node.like(op, [(x[0], x[-1], *x[1:-1]) if is_turned else x, *map(node.shape, weights)], *_WINDOW)
        return [(y[0], *y[2:], y[1]) if is_turned else y]

    return shapes


def _concat(node: _Node) -> list[Shape]:
    return [node.like("Concat", [node.shape(index) for index in range(2, len(node.inputs), 3)], "axis")]


def _gemm(weight: int) -> Shapes:
    return lambda node: [(node.shape(0)[node.get("transA")], node.shape(weight)[1 - node.get("transB")])]


def _fused_matmul(node: _Node) -> list[Shape]:
    def operand(index: int, letter: str) -> Shape:
        shape = node.shape(index)
        if node.get(f"transBatch{letter}"):
            shape = (*shape[1:-1], shape[0], shape[-1])
        return (*shape[:-2], shape[-1], shape[-2]) if node.get(f"trans{letter}") and len(shape) > 1 else shape

    return [node.like("MatMul", [operand(0, "A"), operand(1, "B")])]


def _packed_matmul(node: _Node) -> list[Shape]:
    return [(*node.shape(0)[:-1], node.get("N"))]


def _packed_gather(node: _Node) -> list[Shape]:
    """In bytes, the last axis holds several values in each."""
    table, axis = node.shape(0), node.get("gather_axis") % len(node.shape(0))
    if node.dtype(0) == ir.DataType.UINT8:
        table = (*table[:-1], table[-1] * (8 // node.get("bits", 4)))
    return [(*table[:axis], *node.shape(1), *table[axis + 1 :])]


def _lstm(node: _Node) -> list[Shape]:
    (length, batch, _), directions, size = node.shape(0), node.shape(1)[0], node.get("hidden_size")
    return [(length, directions, batch, size), *[(directions, batch, size)] * 2]


def _skip_norm(node: _Node) -> list[Shape]:
    x = node.shape(0)
    return [x, (*x[:-1], 1), (*x[:-1], 1), x]


def _embedding_norm(node: _Node) -> list[Shape]:
    states = (*node.shape(0), node.shape(2)[1])
    return [states, node.shape(0)[:1], states]


def _attention(past: int) -> Shapes:
    def shapes(node: _Node) -> list[Sequence[Dim | None]]:
        batch, length, _ = node.shape(0)
        width = node.get("qkv_hidden_sizes")[2] if node.get("qkv_hidden_sizes") else dims.floor_div(node.shape(1)[1], 3)
        cache = node.shape(past) if node.has(past) else None
        if cache is None or node.get("past_present_share_buffer"):
            return [(batch, length, width), *([cache] if cache else [])]
        return [(batch, length, width), (*cache[:3], dims.tidy(cache[3] + length), cache[4])]

    return shapes


def _multi_head_attention(node: _Node) -> list[Sequence[Dim | None]]:
    query, values, heads = node.shape(0), node.shape(2), node.get("num_heads")
    width = values[2] if len(values) == 3 else dims.tidy(values[1] * values[3])
    caches = [(query[0], heads, None, dims.floor_div(each, heads)) for each in (query[2], width)]
    return [(*query[:2], width), *caches]


def _group_query_attention(node: _Node) -> list[Sequence[Dim | None]]:
    """Whether a cache grows or has room to spare is up to the caller, and a quantized one may be packed."""
    (batch, length, width), heads, groups = node.shape(0), node.get("num_heads"), node.get("kv_num_heads")
    size = dims.floor_div(width, heads if node.has(1) else heads + 2 * groups)
    cache = (batch, groups, None, node.shape(3)[3] if node.has(3) else size)
    return [(batch, length, dims.tidy(size * heads)), cache, cache]


_Type = ir.DataType
Types = Sequence[int | ir.DataType | tuple[int | ir.DataType, ...]]

# For each op, the shapes of its outputs and their types. A type is given as the input that has it, or as the first of
# several that the node has.
_RULES: dict[str, tuple[Shapes, Types]] = {
    **dict.fromkeys("Gelu FastGelu BiasGelu QuickGelu RotaryEmbedding".split(), (_of(0), [0])),
    **dict.fromkeys("QLinearSigmoid QLinearLeakyRelu QLinearSoftmax".split(), (_of(0), [0])),
    **dict.fromkeys(["QLinearAdd", "QLinearMul"], (_broadcast(0, 3), [0])),
    **dict.fromkeys(["FusedMatMul", "TransposeMatMul"], (_fused_matmul, [0])),
    **dict.fromkeys(["MatMulNBits", "MatMulBnb4"], (_packed_matmul, [0])),
    **dict.fromkeys(
        ["SkipLayerNormalization", "SkipSimplifiedLayerNormalization"], (_skip_norm, [0, _Type.FLOAT, _Type.FLOAT, 0])
    ),
    "Attention": (_attention(4), [0, 0]),
    "DequantizeLinear": (_of(0), [1]),
    "DynamicQuantizeLSTM": (_lstm, [0, 0, 0]),
    "DynamicQuantizeMatMul": (_like("MatMul", [0, 1]), [0]),
    "EmbedLayerNormalization": (_embedding_norm, [2, _Type.INT32, 2]),
    "FusedConv": (_windowed("Conv", 1), [0]),
    "FusedGemm": (_gemm(1), [0]),
    "GatherBlockQuantized": (_packed_gather, [2]),
    "GroupQueryAttention": (_group_query_attention, [0, (3, 0), (4, 0)]),
    "MatMulIntegerToFloat": (_like("MatMul", [0, 1]), [2]),
    "MultiHeadAttention": (_multi_head_attention, [0, 0, 0]),
    "NhwcMaxPool": (_windowed("MaxPool", channels_last=1), [0]),
    "QAttention": (_attention(8), [2, 2]),
    "QEmbedLayerNormalization": (_embedding_norm, [_Type.FLOAT, _Type.INT32]),
    "QGemm": (_gemm(3), [(8, _Type.FLOAT)]),
    "QLinearAveragePool": (_windowed("AveragePool"), [0]),
    "QLinearConcat": (_concat, [1]),
    "QLinearConv": (_windowed("Conv", 3), [7]),
    "QLinearGlobalAveragePool": (_windowed("GlobalAveragePool"), [0]),
    "QLinearWhere": (_broadcast(0, 1, 4), [1]),
    "QuantizeLinear": (_of(0), [(2, _Type.UINT8)]),
}
KNOWN = frozenset(_RULES)


def outputs(op: str, attributes: Mapping[str, ir.Attr], inputs: Sequence[Fact | None], infer: Infer) -> list[Fact]:
    """As many as are known. `infer` is for a standard op."""
    node, (rule, types) = _Node(attributes, inputs, infer), _RULES[op]
    try:
        shapes: list[Shape | None] = [tuple(shape) for shape in rule(node)]
    except (_UnknownError, ConflictError, IndexError, ValueError, TypeError, ArithmeticError):
        shapes = []  # too little is known, or the node is malformed
    padded = [*shapes, *[None] * len(types)]
    return [Fact(_dtype(node, each), shape) for each, shape in zip(types, padded, strict=False)]


def _dtype(node: _Node, source: int | ir.DataType | tuple[int | ir.DataType, ...]) -> ir.DataType | None:
    for each in source if isinstance(source, tuple) else [source]:
        if isinstance(each, ir.DataType):
            return each
        if node.has(each):
            return node.dtype(each)
    return None
