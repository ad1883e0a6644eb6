"""What we infer for onnxruntime's own ops, against what it computes."""

import re

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime import quantization
from support import ROOT, feed, graph, run

import onnxrecipe
from onnxrecipe.analysis import contrib

# An operand is spelled as its type and its dims; s and z are a scale and a zero point, and N is the batch.
TYPES = {"f": "float", "h": "float16", "u": "uint8", "c": "int8", "i": "int32", "l": "int64", "b": "bool"}
POOL = "kernel_shape=[3,2], strides=[2,2], pads=[1,0,0,0]"
CALLS = [
    *(f"{op}(f[N,3,4])" for op in ("Gelu", "FastGelu", "QuickGelu")),
    "BiasGelu(f[N,3,4], f[4])",
    "RotaryEmbedding(f[N,3,16], l[1], f[9,4], f[9,4])",
    "QLinearSigmoid(u[N,3], s, z, s, z)",
    "QLinearLeakyRelu(u[N,3], s, z, s, z)",
    "QLinearSoftmax<opset=13>(u[N,3], s, z, s, z)",
    *(f"{op}(u[N,1,3], s, z, u[4,1], s, z, s, z)" for op in ("QLinearAdd", "QLinearMul")),
    "QLinearWhere(b[5,1,1], u[N,1], s, z, u[3], s, z, s, z)",
    "QLinearConcat<axis=-1>(s, z, u[N,3], s, z, u[N,4], s, z)",
    f"QLinearAveragePool<{POOL}>(u[N,3,8,7], s, z, s, z)",
    f"QLinearAveragePool<{POOL}, ceil_mode=1, channels_last=1>(u[N,9,7,3], s, z, s, z)",
    "QLinearGlobalAveragePool<channels_last=0>(u[N,3,8,7], s, z, s, z)",
    "QLinearGlobalAveragePool<channels_last=1>(u[N,8,7,3], s, z, s, z)",
    f"NhwcMaxPool<{POOL}>(u[N,8,7,3])",
    "QLinearConv<strides=[2,1], channels_last=1>(u[N,8,7,3], s, z, u[5,3,3,2], s, z, s, z)",
    'FusedConv<activation="Relu", auto_pad="SAME_UPPER", strides=[2,2], group=2>(f[N,4,7,8], f[6,2,3,3])',
    'FusedGemm<activation="Relu", transB=1>(f[N,4], f[5,4], f[5])',
    "QGemm<transA=1>(u[4,N], s, z, u[4,3], s, z, , s, z)",
    "QGemm<transB=1>(u[N,4], s, z, u[3,4], s, z)",
    "FusedMatMul<transA=1>(f[N,4,3], f[4,5])",
    "FusedMatMul<transB=1>(f[N,3,4], f[4])",
    "FusedMatMul<transBatchA=1, transBatchB=1, transB=1>(f[3,N,6,4], f[5,N,6,4])",
    "TransposeMatMul<transB=1>(f[N,3,4], f[5,4])",
    "DynamicQuantizeMatMul(f[N,3,4], u[4,5], s, z)",
    "MatMulIntegerToFloat(u[N,3,4], u[4,5], s, s)",
    "MatMulNBits<K=32, N=5, bits=4, block_size=32>(f[N,3,32], u[5,1,16], f[5])",
    "MatMulBnb4<K=32, N=5, block_size=32, quant_type=1>(f[N,3,32], u[80], f[5])",
    "GatherBlockQuantized<block_size=32>(u[9,16], l[N,3], f[9,1])",
    "GatherBlockQuantized<block_size=32, bits=8>(u[9,32], l[N,3], h[9,1])",
    "QuantizeLinear(f[N,3], s, c[1])",
    "QuantizeLinear(f[N,3], s)",
    "DequantizeLinear(u[N,3], s, z)",
    "y1, y2 = DynamicQuantizeLSTM<hidden_size=2>(f[5,N,3], u[1,3,8], u[1,2,8], , , , , , f[1], u[1], f[1], u[1])",
    "y1, y2, y3 = SkipLayerNormalization(f[N,3,4], f[3,4], f[4], f[4])",
    "y1, y2, y3 = SkipSimplifiedLayerNormalization(h[N,3,4], h[N,3,4], h[4])",
    "y1, y2 = EmbedLayerNormalization(i[N,3], , f[9,4], f[9,4], , f[4], f[4], i[N,3])",
    "y1 = QEmbedLayerNormalization(i[N,3], , u[9,4], u[9,4], , u[4], u[4], i[N,3], s, s, , s, s, z, z, , z, z)",
    "Attention<num_heads=2, qkv_hidden_sizes=[4,4,6]>(f[N,3,5], f[5,14], f[14])",
    "y1 = Attention<num_heads=2>(f[N,3,5], f[5,12], f[12], , f[2,N,2,7,2])",
    "y1 = QAttention<num_heads=2>(u[N,3,4], u[4,12], f[12], s, s, , z, z, f[2,N,2,7,2])",
    "MultiHeadAttention<num_heads=2>(f[N,3,4], f[N,2,5,2], f[N,2,5,2])",
    "y1, y2 = MultiHeadAttention<num_heads=2>(f[N,3,4], f[N,5,4], f[N,5,6])",
    "y1, y2 = MultiHeadAttention<num_heads=2>(f[N,3,4], f[N,3,4], f[N,3,4], , , , f[N,2,7,2], f[N,2,7,2])",
    *(
        f"y1, y2 = GroupQueryAttention<num_heads=2, kv_num_heads=1>({operands}, f[N,1,7,8], f[N,1,7,8], i[N], total)"
        for operands in ("f[N,1,16], f[N,1,8], f[N,1,8]", "f[N,1,32], , ")
    ),
]


def model_of(call):
    inputs = []

    def declare(found):
        inputs.append(f"{TYPES[found[1]]}[{found[2]}] x{len(inputs)}")
        return f"x{len(inputs) - 1}"

    others, _, node = re.sub(r"\b([a-z])\[([\w,]+)\]", declare, call).rpartition(" = ")
    outputs = ["y0", *filter(None, others.split(", "))]
    model = graph(f"""<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]> g ({", ".join(inputs)}) => ()
        <float s = {{0.1}}, uint8 z = {{128}}, int32 total = {{4}}>
        {{ {", ".join(outputs)} = com.microsoft.{node} }}""")
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
    return model


def contrib_outputs(model):
    """What we infer for each, and what onnxruntime gives."""
    del model.graph.value_info[:]
    nodes = onnxrecipe.inspect(model, shapes=True).nodes
    inferred = [each for node in nodes if node.op.startswith("com.microsoft.") for each in node.outputs if each.name]
    del model.graph.output[:]
    model.graph.output.extend(onnx.ValueInfoProto(name=each.name) for each in inferred)
    return list(zip(inferred, run(model, feed(model, N=2)), strict=True))


def assert_agrees(inferred, actual, may_be_unknown):
    sizes = [
        size if dim is None and may_be_unknown else dim for dim, size in zip(inferred.shape, actual.shape, strict=True)
    ]
    assert (inferred.dtype, [2 if dim == "N" else dim for dim in sizes]) == (str(actual.dtype), list(actual.shape))


@pytest.mark.parametrize("call", CALLS)
def test_an_op(call):
    for index, (inferred, actual) in enumerate(contrib_outputs(model_of(call))):
        if actual is not None:  # the CPU's kernels leave out the statistics of a norm
            assert_agrees(inferred, actual, may_be_unknown=index > 0)


def test_each_entry_is_tried():
    assert {model_of(call).graph.node[0].op_type for call in CALLS} == contrib.KNOWN


class Images(quantization.CalibrationDataReader):
    def __init__(self, model):
        self.feeds = iter([feed(model)])

    def get_next(self):
        return next(self.feeds, None)


@pytest.mark.parametrize("name", ["detector", "mobilenetv2_tiny"])
def test_what_the_quantizer_and_the_optimizer_write(tmp_path, name):
    source, options = ROOT / f"models/{name}.onnx", onnxruntime.SessionOptions()
    copy = onnx.load(source)
    quantization.quantize_static(
        copy,
        tmp_path / "integers.onnx",
        Images(onnx.load(source)),
        quantization.QuantFormat.QOperator,
        activation_type=quantization.QuantType.QUInt8,
        weight_type=quantization.QuantType.QUInt8,
    )
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "fused.onnx")
    onnxruntime.InferenceSession(source, options)
    pairs = [pair for each in ("integers", "fused") for pair in contrib_outputs(onnx.load(tmp_path / f"{each}.onnx"))]
    assert pairs
    for inferred, actual in pairs:
        assert_agrees(inferred, np.asarray(actual), may_be_unknown=False)
