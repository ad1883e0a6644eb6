"""Rules that build an If, a Loop or a Scan; and `unroll`, which takes them apart."""

import numpy as np
import pytest
from support import apply, assert_same, dims, graph, op_counts, ops, refusal, result_of, rule, run

import onnxrecipe

ABS = graph("g (float[1] x) => (float[1] y) { y = Abs(x) }")
TANHS = "g (float[N,3] x) => (float[N,3] y) { a = Tanh(x) b = Tanh(a) y = Tanh(b) }"
CUMSUM = graph("g (float[T,3] x) => (float[T,3] y) <int64 a = {0}> { y = CumSum(x, a) }")


def branching(condition, then, otherwise):
    return rule("y = Abs(x)", f"y = If({condition}, then_branch=lambda: {then}, else_branch=lambda: {otherwise})")


def test_an_if_is_verified_in_both_branches():
    result = result_of(branching("Less(x, 0)", "Neg(x)", "x"), ABS, verify="rules", strict=True)
    assert "in both branches" in result.checks[0].line
    assert [run(result.model, {"x": np.float32([each])})[0][0] for each in (-2, 3)] == [2, 3]


@pytest.mark.parametrize(
    "wrong", [("Less(x, 0)", "x", "x"), ("Less(x, 0)", "Neg(x)", "Neg(x)"), ("Greater(x, 5000)", "Neg(x)", "Abs(x)")]
)
def test_a_wrong_branch_is_refused(wrong):
    assert "changed the result" in refusal(branching(*wrong), ABS, verify="rules")


def test_a_branch_that_no_input_takes_is_a_doubt_at_any_depth():
    inner = "If(Equal(Exp(x), 1.2345), then_branch=lambda: Neg(x), else_branch=lambda: x)"
    checks = result_of(branching("Less(x, 0)", "Neg(x)", inner), ABS, verify="rules", accept_doubts=True).checks
    assert [check.evidence for check in checks[:2]] == ["same", "doubt"]
    assert "takes the then_branch" in checks[1].line


def test_real_inputs_settle_that_doubt():
    steps = branching("Equal(Mul(x, x), 15129.0)", "Abs(x)", "Abs(x)")
    assert "doubt" in refusal(steps, ABS, verify="rules", strict=True)
    assert result_of(steps, ABS, verify="rules", strict=True, inputs={"x": np.float32([123])}).changed


def test_a_literal_takes_the_type_of_the_other_branch():
    before = graph("g (float16 x) => (float16 y) { y = Relu(x) }")
    steps = rule("y = Relu(x)", "y = If(Less(x, 0), then_branch=lambda: 0, else_branch=lambda: x)")
    assert result_of(steps, before, verify="rules").checks[0].evidence == "same"


@pytest.mark.parametrize("opset", [9, 13, 21])
@pytest.mark.parametrize(
    ("replace", "header"),
    [
        ("y = Loop(3, None, x, body=lambda i, go, v: (go, Tanh(v)))", ""),
        ("y = Loop(3, True, x, body=Round)", "define: |\n  def Round(i, go, v):\n      return go, Tanh(v)"),
        ("def Step(i, go, v):;     t = Tanh(v);     return Less(i, 2), t; y = Loop(None, True, x, body=Step)", ""),
    ],
)
def test_a_loop_is_built_and_unrolled(opset, replace, header):
    before = graph(TANHS, opset)
    result = result_of(rule("y = Tanh(Tanh(Tanh(x)))", replace), before, header, verify="rules", strict=True)
    assert ops(result.model) == ["Loop"]
    assert_same(before, result.model)
    unrolled = apply("- unroll: {}", result.model, verify="rules", strict=True)
    assert ops(unrolled) == ["Tanh"] * 3
    assert_same(before, unrolled)


@pytest.mark.parametrize(
    "replace",
    [
        "y = Neg(x) if Less(x, 0) else x",
        "c = Less(x, 0); y = x if not c else Neg(x)",
        "y = x; if Less(x, 0):;     y = Neg(x)",
        "y = Loop(1, True, x, body=lambda i, go, v: (go, Abs(v) if go else v))",
    ],
)
def test_a_condition_that_the_model_computes_is_not_taken_for_true(replace):
    assert "neither true nor false now" in refusal(rule("y = Abs(x)", replace), ABS)


def test_a_mask_that_may_be_absent_can_be_asked_for():
    steps = rule("y = Abs(x)", "m = Less(x, 0) if rank(x) else None; y = Where(m, Neg(x), x) if m else x")
    assert "Where" in ops(apply(steps, ABS, verify="rules"))


def test_a_loop_may_carry_nothing():
    before = graph("g (float[3] x) => (float[2,3] y) <int64[2] s = {2, 3}> { y = Expand(x, s) }")
    steps = rule("y = Expand(x, _)", "y = Loop(2, True, body=lambda i, go: (go, x))")
    assert_same(before, apply(steps, before, verify="rules"))


@pytest.mark.parametrize(
    ("axes", "message"),
    [
        ("scan_input_axes=[2]", "goes along axis 2"),
        ("scan_output_axes=[2]", "along axis 2"),
        ("scan_output_axes=[0, 0]", "needs 1 value"),
    ],
)
def test_the_axes_of_a_scan_have_to_exist(axes, message):
    steps = rule("y = CumSum(x, _)", f"y = Scan(x, body=lambda row: Neg(row), num_scan_inputs=1, {axes})")
    assert message in refusal(steps, CUMSUM)


def test_a_wrong_loop_is_refused():
    steps = rule("y = Tanh(Tanh(Tanh(x)))", "y = Loop(2, None, x, body=lambda i, go, v: (go, Tanh(v)))")
    assert "changed the result" in refusal(steps, graph(TANHS), verify="rules")


def test_a_scan_is_built():
    replace = "def Sum2(total, row):;     t = Add(total, row);     return t, t; "
    replace += "_, y = Scan(zeros([3]), x, body=Sum2, num_scan_inputs=1)"
    result = result_of(rule("y = CumSum(x, 0)", replace), CUMSUM, verify="rules", strict=True)
    assert_same(CUMSUM, result.model, T=5)
    assert "changed the result" in refusal(
        rule("y = CumSum(x, 0)", replace.replace("Add", "Max")), CUMSUM, verify="rules"
    )


def test_bodies_nest_and_read_what_is_around_them():
    inner = "If(Less(i, 1), then_branch=lambda: Add(v, k), else_branch=lambda: Mul(v, x))"
    nodes = f"k = Neg(x)\n      y = Loop(3, None, x, body=lambda i, go, v: (go, {inner}))"
    after = apply(f"- append:\n    nodes: |\n      {nodes.replace('Neg(x)', 'Add(x, 1)')}", ABS, verify="rules")
    assert (run(after, {"x": np.float32([2])})[0].tolist(), dims(after.graph.output[0])) == ([20], [1])


def test_a_carried_value_may_grow():
    steps = "- append: {shape: [n], nodes: 'y = Loop(2, None, x, body=lambda i, go, v: (go, Concat(v, v, axis=0)))'}"
    assert run(apply(steps, ABS, verify="rules"), {"x": np.float32([2])})[0].tolist() == [2] * 4


def test_a_body_is_built_inside_a_function():
    before = graph("""<ir_version: 8, opset_import: ["": 17, "f": 1]> g (float[1] x) => (float[1] y) { y = f.F(x) }
        <domain: "f", opset_import: ["": 17]> F (a) => (b) { b = Abs(a) }""")
    assert_same(before, apply(branching("Less(x, 0)", "Mul(x, -1)", "x"), before, verify="rules"))


def test_a_skipped_match_leaves_nothing_behind():
    result = result_of(branching("Less(x, 0)", "Neg(x)", "Add(x, sum(x))"), ABS)
    assert (result.changed, ops(result.model)) == (False, ["Abs"])


@pytest.mark.parametrize(
    ("replace", "message"),
    [
        ("If(true, then_branch=lambda: x, else_branch=lambda: (x, x))", "one branch gives 1 result, and the other 2"),
        ("If(true, then_branch=lambda: x, else_branch=lambda: Shape(x))", "is float32 and then int64"),
        ("If(true, then_branch=lambda: x)", "for then_branch and else_branch"),
        ("If(true, then_branch=lambda t: x, else_branch=lambda: x)", "gets nothing, and this one takes 1 parameter"),
        ("Loop(3, None, x, body=lambda i, v: v)", "gets the round, the condition and 1 carried value"),
        ("Loop(3, None, x, body=lambda i, go, v: Neg(v))", "has to return the condition and 1 carried value"),
        ("Loop(None, True, x, body=lambda i, go, v: (go, v))", "never ends"),
        ("Scan(x, body=lambda v: v, num_scan_inputs=2)", "num_scan_inputs is 2"),
        ("Relu(lambda: x)", "a lambda is only for the body of a node"),
        ("LeakyRelu(x, alpha=lambda: x)", "and not those of LeakyRelu"),
    ],
)
def test_a_mistake_in_a_body(replace, message):
    assert message in refusal(rule("y = Abs(x)", f"y = {replace}"), ABS, onnxrecipe.Error)


def looped(count, inputs="", body="on = Identity(go) w = Add(v, one)", stacked="float[T,2] all"):
    return graph(f"""g (float[2] x{inputs}) => (float[2] y, {stacked}) <int64 n = {{{count}}}, bool yes = {{1}}> {{
        y, all = Loop({"m" if inputs else "n"}, yes, x)
          <body = b (int64 i, bool go, float[2] v) => (bool on, float[2] w, float[2] s)
          <float one = {{1}}> {{ {body} f = Cast<to=1>(i) s = Mul(v, f) }}> }}""")


@pytest.mark.parametrize("count", [0, 1, 4])
def test_unroll_stacks_what_each_round_gives(count):
    after = apply("- unroll: {}", looped(count), verify="rules")
    assert "Loop" not in ops(after)
    assert_same(looped(count), after)


@pytest.mark.parametrize(
    ("before", "why"),
    [
        (looped(3, ", int64 m"), "its count is not known"),
        (
            looped(3, body="w = Add(v, one) t = ReduceSum<keepdims=0>(w) on = Less(t, one)"),
            "its condition is not known",
        ),
        (looped(3, body="on = Identity(go) w = RandomNormalLike(v)"), "it draws random numbers"),
        (looped(9), "it has over 8 rounds"),
    ],
)
def test_unroll_says_what_it_leaves(before, why):
    result = result_of("- unroll: {max_length: 8}", before)
    assert (result.changed, why in result.steps[0].notes[0]) == (False, True)


def nested(outer, inner):
    return graph(f"""g (float[2] x) => (float[2] y) <int64 n = {{{outer}}}> {{
      y = Loop(n, , x) <body = b (int64 i, bool go, float[2] v) => (bool on, float[2] w) {{
        on = Identity(go)
        w = Loop({inner}, , v) <body = c (int64 j, bool g2, float[2] u) => (bool o2, float[2] t) {{
          o2 = Identity(g2) f = Cast<to=1>(i) a = Tanh(u) t = Add(a, f) }}> }}> }}""")


def test_an_inner_loop_may_count_to_the_outer_round():
    after = apply("- unroll: {}", nested(4, "i"), verify="rules")
    assert (op_counts(after)["Tanh"], op_counts(after)["Loop"]) == (6, 0)
    assert_same(nested(4, "i"), after)


@pytest.mark.parametrize("before", [looped(10**9), nested(1000, "n")])
def test_unroll_refuses_past_its_limits(before):
    assert "too long to unroll" in refusal("- unroll: {}", before)


def test_unroll_follows_the_axes_and_directions_of_a_scan():
    before = graph("""g (float[N] h, float[N,3] x, float[3,N] z) => (float[N] last, float[N,3] y) {
        last, y = Scan(h, x, z) <num_scan_inputs=2, scan_input_axes=[-1, 0], scan_input_directions=[1, 0],
          scan_output_axes=[1], scan_output_directions=[1],
          body = b (float[N] s, float[N] a, float[N] c) => (float[N] t, float[N] o) {
            m = Mul(s, a) t = Add(m, c) o = Neg(t) }> }""")
    after = apply("- unroll: {}", before, verify="rules", strict=True)
    assert "Scan" not in ops(after)
    assert_same(before, after)
