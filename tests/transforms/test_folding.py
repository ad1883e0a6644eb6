"""`fold`."""

import numpy as np
from support import (
    apply,
    assert_same,
    graph,
    op_counts,
    ops,
    run,
)


def test_fold_leaves_dynamic_dims_and_quantized_weights():
    model = graph("""g (float[N,4] x) => (float[N,2] y, int64 n)
        <int8[4,2] q = {1,2,3,4,5,6,7,8}, float s = {0.5}, int64 zero = {0}, int64 one = {1}> {
        d = Shape(x) n = Gather(d, zero) four = Gather(d, one) k = Cast<to=1>(four) root = Sqrt(k)
        w = DequantizeLinear(q, s) m = MatMul(x, w) y = Div(m, root) }""")
    result = apply("- fold: {}", model, verify="full")
    assert ops(result) == ["Shape", "Gather", "DequantizeLinear", "MatMul", "Div"]
    assert_same(model, result, N=3)


def test_fold_keeps_the_test_for_an_empty_tensor():
    model = graph("g (float[N] x) => (bool[1] y) <int64 zero = {0}> { s = Shape(x) y = Equal(s, zero) }")
    assert run(apply("- fold: {}", model), {"x": np.zeros(0, np.float32)})[0].all()


def test_fold_takes_a_known_branch_and_merges_equal_weights():
    model = graph("""g (float[2] x) => (float[2] y) <bool c = {1}, float[2] v = {1, 2}> {
        t = If(c) <then_branch = a () => (float[2] u) <float[2] w = {1, 2}> { u = Add(x, w) },
                   else_branch = b () => (float[2] u) { u = Neg(x) }>
        y = Mul(t, v) }""")
    result = apply("- fold: {deduplicate: true}", model)
    assert (ops(result), len(result.graph.initializer)) == (["Add", "Mul"], 1)
    assert_same(model, result)


def test_equal_constant_nodes_become_one_weight_and_outputs_stay():
    model = graph("""g (float[2,3] x) => (float[A,B,C,D] y, int64[1] axis, float[3] row) {
        first = Constant<value=int64[1] {0}>() second = Constant<value_ints=[0]>() scalar = Constant<value_int=0>()
        axis = Constant<value=int64[1] {0}>() a = Unsqueeze(x, first) y = Unsqueeze(a, second)
        row = Gather(x, scalar) }""")
    result = apply("- fold: {deduplicate: true}", model)
    assert [list(node.input[1:]) for node in result.graph.node] == [[], ["first"], ["first"], ["scalar"]]
    assert_same(model, result)


def test_of_equal_constants_the_first_that_outlives_the_fold_keeps_its_name():
    model = graph("""g (int64[2] x) => (int64[2] y) {
        dead = Constant<value_ints=[1,2]>() folded = Constant<value_ints=[1,2]>() negated = Neg(folded)
        bias = Constant<value_ints=[1,2]>() again = Constant<value_ints=[1,2]>()
        a = Mul(x, negated) b = Add(a, bias) y = Sub(b, again) }""")
    result = apply("- fold: {deduplicate: true}", model)
    assert [node.input[1] for node in result.graph.node] == ["negated", "bias", "bias"]
    assert_same(model, result)


def test_folding_does_not_bloat():
    model = graph("""g (float[4096,4096] x) => (float[4096,4096] y) <float[1,1] c = {1}, int64[2] n = {4096, 4096}> {
        t = Tile(c, n) y = Add(x, t) }""")
    assert ops(apply("- fold: {}", model)) == ["Tile", "Add"]


def test_duplicates_are_merged_in_bodies_and_among_many_readers():
    readers = " ".join(f"r{index} = Elu<alpha={index % 2}.5>(x) n{index} = Neg(r{index})" for index in range(300))
    results = ", ".join(f"n{index}" for index in range(300))
    model = graph(f"""g (float[2] x, bool c) => (float[2] y) {{ {readers} s = Sum({results})
        y = If(c) <then_branch = a () => (float[2] u) {{ p = Add(s, n0) q = Add(s, n2) u = Mul(p, q) }},
                   else_branch = b () => (float[2] v) {{ v = Add(s, n0) }}> }}""")
    result = apply("- fold: {deduplicate: all}", model)
    assert op_counts(result) == {"Elu": 2, "Neg": 2, "Sum": 1, "If": 1}
    assert [len(branch.g.node) for branch in result.graph.node[-1].attribute] == [2, 1]
    assert_same(model, result)


def test_a_fourier_transform_is_folded_though_the_runtime_rounds_it_more():
    values = ", ".join(map(str, range(100)))
    model = graph(f"g () => (float[1,10,10,2] y) <float[1,10,10,1] x = {{{values}}}> {{ y = DFT<axis=2>(x) }}")
    [folded] = run(apply("- fold: {}", model, verify="rules"), {})
    exact = np.fft.fft(np.arange(100).reshape(1, 10, 10))
    np.testing.assert_allclose(folded, np.stack([exact.real, exact.imag], -1), atol=1e-4)
