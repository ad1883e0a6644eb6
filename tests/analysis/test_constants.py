"""What counts as a constant."""

import pytest
from support import apply, assert_same, graph, ops, rule


def test_constants_behind_identity_and_constant_of_shape():
    model = graph("""g (float[2] x) => (float[2] y) <int64[1] n = {2}> {
        c = ConstantOfShape<value=float[1]{4}>(n) i = Identity(c) e = Exp(i) y = Div(x, e) }""")
    result = apply(rule("y = Div(x, k)", "y = Mul(x, 1 / k)", where="is_const(k)"), model)
    assert ops(result) == ["Mul"]
    assert_same(model, result)


@pytest.mark.parametrize("op", ["Exp", "Log", "Sin", "Cos"])
@pytest.mark.parametrize(
    ("dtype", "bounds"), [("int64", (20, 1, -2)), ("float", (0.5, 5.5, 0.5)), ("double", (1, 11, 1))]
)
def test_a_table_of_positions_is_folded(op, dtype, bounds):
    scalars = ", ".join(f"{dtype} {name} = {{{each}}}" for name, each in zip("abc", bounds, strict=True))
    model = graph(f"""g (float[10] x) => (float[10] y) <{scalars}> {{
        r = Range(a, b, c) f = Cast<to=1>(r) t = {op}(f) y = Mul(x, t) }}""")
    result = apply("- fold: {}", model)
    assert ops(result) == ["Mul"]
    assert_same(model, result)


def test_a_random_tensor_is_no_constant():
    model = graph("g (float[2] x) => (float[2] y) { k = RandomNormal<shape=[2]>() y = Div(x, k) }")
    assert "Div" in ops(apply(rule("y = Div(x, k)", "y = Mul(x, 1 / k)") + "- fold: {}", model))


def test_a_dequantized_weight_can_be_read_at_opset_13():
    text = """g (float[2,2] x) => (float[2,2] y) <int8[2,2] q = {1,2,3,4}, float[2] s = {0.5, 2}, int8[2] z = {1, 0}> {
        w = DequantizeLinear<axis=0>(q, s, z) y = Mul(x, w) }"""
    result = apply(rule("y = Mul(x, w)", "y = Mul(x, array(w) * 1)", where="is_const(w)"), graph(text, 13))
    assert ops(result) == ["Mul"]
    assert_same(graph(text, 13), result)
