"""New nodes and constants suit the model."""

import pytest
from support import apply, assert_same, graph, refusal, rule

MODEL = graph("g (float[N,4] x) => (float[N,4] y) <float[2] w = {1, 4}> { r = Relu(x) y = Neg(r) u = Abs(w) }")


@pytest.mark.parametrize("dtype", ["float16", "double", "int32", "bfloat16"])
def test_a_literal_takes_the_type_that_the_op_requires(dtype):
    result = apply(rule("y = Neg(x)", "y = Mul(x, -1)"), graph(f"g ({dtype}[4] x) => ({dtype}[4] y) {{ y = Neg(x) }}"))
    [weight] = result.graph.initializer
    assert (weight.data_type, list(weight.dims)) == (result.graph.input[0].type.tensor_type.elem_type, [])


def test_a_literal_is_never_truncated():
    model = graph("g (int32[4] x) => (int32[4] y) { y = Neg(x) }")
    assert "0.5 does not fit into int32" in refusal("- append:\n    nodes: y = Mul(x, 0.5)", model)


def test_a_tensor_attribute():
    result = apply(rule("y = Neg(x)", "y = Sub(ConstantOfShape(Shape(x), value=0.0), x)"), MODEL)
    assert_same(MODEL, result)


def test_an_op_that_the_opset_lacks_says_what_to_add():
    assert "opset: {min: 20}" in refusal(rule("y = Relu(x)", "y = Gelu(x)"), MODEL)


def test_another_domain_is_imported():
    result = apply(rule("y = Relu(x)", "y = com.microsoft.Gelu(x)"), MODEL)
    assert [entry.domain for entry in result.opset_import] == ["", "com.microsoft"]
