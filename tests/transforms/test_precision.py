"""`precision`."""

import numpy as np
import onnx
from support import (
    apply,
    assert_close,
    assert_same,
    feed,
    graph,
    ops,
    run,
)

CHAIN = graph(
    "g (float[1,4] x, float[4] w) => (float[1,4] y) { a = Relu(x) b = Add(a, w) c = Relu(b) y = Neg(c) }", weights="w"
)


def test_precision_after_an_op_of_unknown_type():
    text = (
        "g (float[1,1,2,2] x, float[1,1,1,1] w) => (float[1,1,2,2] y) { s = ImageScaler<scale=2.0, "
        "bias=[0.0]>(x) y = Conv(s, w) }"
    )
    model = graph(text, 7, "w")
    result = apply("- precision: float16", model)
    assert ops(result) == ["ImageScaler", "Cast", "Conv", "Cast"]
    assert_close(run(result, feed(model)), run(model, feed(model)), 1e-2)


def test_precision_with_exceptions():
    result = apply("- precision: {except_ops: [Add]}", CHAIN, verify="rules")
    assert ops(result) == ["Cast", "Relu", "Cast", "Add", "Cast", "Relu", "Neg", "Cast"]
    assert_same(CHAIN, result, 1e-2)
    half = apply("- precision: {keep_io: false}", CHAIN, verify="rules")
    assert ops(half) == ops(CHAIN)
    assert run(half, feed(half))[0].dtype == np.float16


def test_what_would_overflow_stays_float32():
    model = graph("g (float[64] x) => (float[64] y) <float k = {60000}> { m = Mul(x, k) y = Mul(m, k) }")
    assert ops(apply("- precision: float16", model, verify="rules")) == ["Mul", "Mul"]


def test_float16_leaves_the_scales_of_a_resize():
    model = graph("g (float[1,1,2,2] x) => (float[1,1,4,4] y) <float[4] s = {1, 1, 2, 2}> { y = Resize(x, , s) }")
    result = apply("- precision: float16", model)
    assert (ops(result), result.graph.initializer[0].data_type) == (["Cast", "Resize", "Cast"], onnx.TensorProto.FLOAT)
    assert_same(model, result, 1e-2)
