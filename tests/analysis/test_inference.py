"""Inference, held against onnxruntime."""

import numpy as np
import onnx
import pytest
from support import (
    REAL_MODELS,
    feed,
    graph,
    needs_shared,
    real,
    run,
)

from onnxrecipe.analysis import shapes
from onnxrecipe.graph import serialization
from onnxrecipe.spec import dims as symbolic


def assert_inference_is_true(proto, inputs):
    """Returns the share of dims that inference knew."""
    model = serialization.load(proto)
    values = [value for node in model.graph for value in node.outputs if value.name and shapes.fact(model, value).dtype]
    exposed = onnx.ModelProto.FromString(proto.SerializeToString())
    exposed.graph.ClearField("output")
    exposed.graph.output.extend(onnx.ValueInfoProto(name=value.name) for value in values)
    sizes = {}
    for value in model.inputs:
        sizes |= {
            dim: size
            for dim, size in zip(shapes.fact(model, value).shape, inputs[value.name].shape, strict=True)
            if symbolic.is_symbolic(dim)
        }
    known = total = 0
    for value, array in zip(values, run(exposed, inputs), strict=True):
        fact = shapes.fact(model, value).substitute(sizes)
        assert fact.dtype.numpy() == array.dtype, value.name
        total += array.ndim
        for dim, size in zip(fact.shape, array.shape, strict=True) if fact.shape is not None else ():
            known += isinstance(dim, int)
            assert sizes.setdefault(dim, size) == size if symbolic.is_symbolic(dim) else dim == size, (
                value.name,
                fact,
                array.shape,
            )
        if fact.is_concrete:
            np.testing.assert_allclose(fact.array(), array, 1e-6, err_msg=value.name)
    return known / total


@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (9, "y = Slice<starts=[2, -5], ends=[6, 99], axes=[2, 3]>(x)"),
        (
            13,
            (
                "s = Constant<value_ints=[1]>() e = Constant<value_ints=[-2]>() a "
                "= Constant<value_ints=[3]>() y = Slice(x, s, e, a, a)"
            ),
        ),
        (9, "s = Constant<value=float[4]{1,1,1.5,2}>() y = Upsample(x, s)"),
        (10, "s = Constant<value=float[4]{1,1,0.5,3}>() y = Resize(x, s)"),
        (11, "y = MaxPool<kernel_shape=[2,3], strides=[2,3], pads=[1,1,1,1], ceil_mode=1>(x)"),
        (7, 'y = AveragePool<kernel_shape=[3,3], strides=[2,2], auto_pad="SAME_LOWER">(x)'),
        (
            7,
            """d = Shape(x) i = Constant<value=int64{2}>() h = Gather(d, i)
                u = Unsqueeze<axes=[0]>(h) two = Constant<value=int64[1]{2}>()
               w = Mul(u, two) half = Div(w, two) rest = Constant<value=int64[1]{-1}>()
                   t = Concat<axis=0>(rest, half) y = Reshape(x, t)""",
        ),
        (
            17,
            """d = Shape<start=2>(x) f = Cast<to=1>(d) k = Constant<value_float=0.5>() m = Mul(f, k) l = Floor(m)
                n = Cast<to=7>(l) y = ConstantOfShape(n)""",
        ),
        (18, "c = Concat<axis=2>(x, x) a, b = Split<axis=2, num_outputs=2>(c) y = Flatten<axis=2>(b)"),
    ],
)
def test_inference_follows_dynamic_dims(opset, body):
    model = graph(f"g (float[N,2,H,W] x) => (float[] y) {{ {body} }}", opset)
    for height, width in ((3, 4), (4, 3), (5, 9), (12, 17)):
        assert assert_inference_is_true(model, feed(model, H=height, W=width)) == 1


def test_equal_nodes_keep_the_dims_and_values_of_their_own_inputs():
    """onnx is asked once for each kind of node, and its answer is used again."""
    model = graph(
        """g (float[A,B] p, float[B,A] q, float[A,A] r) => (float[] a, float[] b, float[] c, float[] d, float[] e)
        <int64[1] one = {1}, int64[1] two = {2}> {
            a = Hardmax(p) b = Hardmax(q) c = Hardmax(r) d, i = TopK(p, one) e, j = TopK(p, two)
        }"""
    )
    assert assert_inference_is_true(model, feed(model, A=3, B=5)) == 1


def real_feed(name, proto, size):
    if name.startswith("silero"):
        return {
            "input": np.zeros((size, 512), np.float32),
            "state": np.zeros((2, size, 128), np.float32),
            "sr": np.array(16000),
        }
    lengths = {"T": 9 * size, "length": 5 * size, "?": 48 * size, "total_seq_len": 4, "total_sequence_length": 4}
    if name.startswith("tiny_llama"):  # its mask is built for a first step only
        lengths |= {"past_sequence_length": 0, "total_sequence_length": 2}
    return feed(proto, **({"batch_size": size, "N": size, "batch": size, "": size, "None": 1} | lengths))


@needs_shared
@pytest.mark.parametrize("name", [name for name in REAL_MODELS if not name.startswith(("superres", "fns_candy"))])
def test_inference_is_never_wrong_on_real_models(name):
    proto = onnx.load(real(name))
    shares = [assert_inference_is_true(proto, real_feed(name, proto, size)) for size in (1, 3)]
    assert min(shares) > 0.9 or name.startswith(("silero", "skl_", "unit_loop", "winmltools"))
