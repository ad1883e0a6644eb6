"""Each spelling of a pattern: a graph that it matches, and one that it must not."""

import onnx
import pytest
from support import apply, assert_same, graph, names, ops, refusal, result_of, rule

SIGNATURE = "g (float[2,4] x, float[2,4] z) => (float[A,B] y)"


def matches(pattern, body, opset=17, constants="", **keys):
    model = graph(f"{SIGNATURE} {f'<{constants}>' if constants else ''} {{ {body} }}", opset)
    return result_of(rule(pattern, "y = Identity(y)", **keys), model).steps[0].matches


@pytest.mark.parametrize(
    ("pattern", "fits", "does_not"),
    [
        ("y = Mul(x, Sigmoid(x))", "s = Sigmoid(x) y = Mul(x, s)", "s = Sigmoid(z) y = Mul(x, s)"),
        ("y = Mul(x, Sigmoid(x))", "s = Sigmoid(x) y = Mul(s, x)", "s = Tanh(x) y = Mul(s, x)"),
        ("y = Sub(x, Sigmoid(x))", "s = Sigmoid(x) y = Sub(x, s)", "s = Sigmoid(x) y = Sub(s, x)"),
        ("y = Add(_, _)", "y = Add(x, z)", "y = Sub(x, z)"),
        ("y = Sum(Relu(a), *rest)", "r = Relu(x) y = Sum(x, z, r)", "y = Sum(x, z, x)"),
        ("a, b = Split(x); y = Add(a, b)", "a, b = Split(x) y = Add(a, b)", "a, b = Split(x) y = Add(a, a)"),
        ("y, _ = Split(x, **_)", "y, b = Split<axis=1>(x)", "y, b, c, d = Split<axis=1>(x)"),
        ("y = Concat(*xs, axis=1)", "y = Concat<axis=1>(x, z, x)", "y = Concat<axis=0>(x, z)"),
        ("y = Concat(a, b, axis=1)", "y = Concat<axis=1>(x, z)", "y = Concat<axis=1>(x, z, x)"),
        ("y = Gemm(a, b, optional(c), **_)", "y = Gemm<transB=1>(x, z)", "y = Add(x, z)"),
        (
            "y = Gemm(a, b, c, **_)",
            "c = Constant<value_float=1.0>() y = Gemm<transB=1>(x, z, c)",
            "y = Gemm<transB=1>(x, z)",
        ),
        (
            "y = Gemm(a, b, transB=1)",
            "y = Gemm<transB=1>(x, z)",
            "c = Constant<value_float=1.0>() y = Gemm<transB=1>(x, z, c)",
        ),
        ("y = (Relu | Tanh)(x)", "y = Tanh(x)", "y = Sigmoid(x)"),
        ("y = Neg(Abs(x) | Relu(x)) | Sub(x, x)", "r = Relu(x) y = Neg(r)", "y = Sub(x, z)"),
        ("y = Add(x, Relu(x) | x)", "y = Add(x, x)", "y = Add(x, z)"),
        ("y = _(Relu(x))", "r = Relu(x) y = Neg(r)", "r = Abs(x) y = Neg(r)"),
        ("a = (F := Relu | Abs)(x); y = F(a)", "a = Abs(x) y = Abs(a)", "a = Relu(x) y = Abs(a)"),
        ("y = Softmax(x, axis=-1)", "y = Softmax(x)", "y = Softmax<axis=0>(x)"),
        ("y = LeakyRelu(x, alpha=0.01)", "y = LeakyRelu(x)", "y = LeakyRelu<alpha=0.02>(x)"),
        ("y = LeakyRelu(x)", "y = LeakyRelu<alpha=0.01>(x)", "y = LeakyRelu<alpha=0.2>(x)"),
        ("y = HardSigmoid(x, alpha=_)", "y = HardSigmoid<alpha=0.3>(x)", "y = HardSigmoid<beta=0.3>(x)"),
        ("y = Elu(Elu(x, alpha=a), alpha=a)", "e = Elu<alpha=1.0>(x) y = Elu(e)", "e = Elu<alpha=2.0>(x) y = Elu(e)"),
        ("y = Elu(Elu(x, **attrs), **attrs)", "e = Elu<alpha=1.0>(x) y = Elu(e)", "e = Elu(x) y = Elu<alpha=2.0>(e)"),
        ("y = Transpose(x, perm=[1, 0])", "y = Transpose(x)", "y = Transpose<perm=[0,1]>(x)"),
        ('y = Cast(x, to="float32")', "y = Cast<to=1>(x)", "h = Cast<to=10>(x) y = CastLike(h, x)"),
    ],
)
def test_spelling(pattern, fits, does_not):
    assert (matches(pattern, fits), matches(pattern, does_not)) == (1, 0)


@pytest.mark.parametrize(
    ("constant", "declared", "expected"),
    [
        ("0", "float c = {0}", 1),
        ("0", "float c = {1e-9}", 0),
        ("0.1", "float c = {0.1}", 1),
        ("0", "float[1,4] c = {0,0,0,0}", 1),
        ("0", "float[1,4] c = {0,0,1,0}", 0),
        ("[1, 2, 3, 4]", "float[4] c = {1,2,3,4}", 1),
        ("[1]", "float c = {1}", 0),
        ("1.4142", "float c = {1.41421356}", 0),
        ("approx(1.4142)", "float c = {1.41421356}", 1),
        ("approx(1.4142)", "float c = {1.42}", 0),
        ("approx(1.4142, 1e-6)", "float c = {1.41421356}", 0),
    ],
)
def test_constants(constant, declared, expected):
    assert matches(f"y = Add(x, {constant})", "y = Add(c, x)", constants=declared) == expected


@pytest.mark.parametrize(("x", "zeros"), [("1,2", "2,2"), ("4", "1,4"), ("N,2", "2,2")])
def test_a_uniform_tensor_that_shapes_the_result_is_no_scalar(x, zeros):
    model = graph(f"g (float[{x}] x) => (float[A,B] y) <float[{zeros}] c = {{0,0,0,0}}> {{ y = Add(x, c) }}")
    assert ops(apply(rule("y = Add(x, 0)", "y = x"), model)) == ["Add"]


@pytest.mark.parametrize(
    ("opset", "body"),
    [(11, "u = Unsqueeze<axes=[%d]>(x)"), (13, "a = Constant<value_ints=[%d]>() u = Unsqueeze(x, a)")],
)
@pytest.mark.parametrize("pattern", ["Unsqueeze(x, axes=[0])", "Unsqueeze(x, [0])"])
def test_a_keyword_is_an_attribute_or_an_input(opset, body, pattern):
    found = [matches(f"y = Flatten({pattern})", f"{body % axis} y = Flatten(u)", opset) for axis in (0, 1)]
    assert found == [1, 0]


@pytest.mark.parametrize(
    ("opset", "text"),
    [
        (10, "{ y = Clip<min=-0.5, max=0.25>(x) }"),
        (13, "<float lo = {-0.5}, float hi = {0.25}> { y = Clip(x, lo, hi) }"),
    ],
)
def test_one_rule_builds_for_every_opset(opset, text):
    model = graph(f"g (float[9] x) => (float[9] y) {text}", opset)
    steps = rule("y = Clip(x, min=lo, max=hi)", "y = Neg(Clip(Neg(x), min=-hi, max=-lo))", where="lo == -0.5")
    result = apply(steps, model)
    assert ops(result) == ["Neg", "Clip", "Neg"]
    assert result.opset_import[0].version == opset
    assert_same(model, result)


@pytest.mark.parametrize(
    ("attributes", "pattern", "expected"),
    [
        ("<kernel_shape=[3,3], strides=[1,1], group=1, pads=[0,0,0,0]>", "Conv(x, w)", 1),
        ("<strides=[2,2]>", "Conv(x, w)", 0),
        ("", "Conv(x, w, group=1, dilations=[1, 1], kernel_shape=[3, 3])", 1),
        ('<auto_pad="SAME_UPPER", strides=[2,2]>', "Conv(x, w, pads=[0, 0, 1, 1], strides=_)", 1),
        ('<auto_pad="SAME_UPPER">', "Conv(x, w, pads=[0, 0, 0, 0], **_)", 0),
    ],
)
def test_implied_defaults(attributes, pattern, expected):
    model = graph(f"g (float[1,1,6,6] x, float[1,1,3,3] w) => (float[1,1,H,W] y) {{ y = Conv{attributes}(x, w) }}")
    assert result_of(rule(f"y = {pattern}", "y = Identity(y)"), model).steps[0].matches == expected


def test_attrs_keeps_attributes_and_optional_inputs():
    text = (
        "g (float[1,1,6,6] x, float[1,1,3,3] w, float[1] b) => (float[1,1,2,2] y) { y = Conv<strides=[2,2]>(x, w, b) }"
    )
    model = graph(text, weights="w b")
    result = apply(rule("y = Conv(x, w, **attrs)", "y = Conv(Neg(x), -w, **attrs)"), model)
    assert ops(result) == ["Neg", "Conv"]
    assert_same(model, result)


def test_a_guard_is_tried_on_both_orders_of_a_commutative_op():
    assert matches("y = Mul(a, k)", "y = Mul(c, x)", constants="float c = {2}", where="is_const(k)") == 1


def test_two_calls_may_bind_one_node():
    body, pattern = "r = Relu(x) y = Add(r, r)", "a = Relu(x); b = Relu(x); y = Add(a, b)"
    assert (matches(pattern, body), matches(pattern, body, where="a is not b")) == (1, 0)


@pytest.mark.parametrize("guard", ["shape(x)[0] == 1", "shape(x)[0] != 1", "not shape(x)[0] > 3", "shape(x)[5] == 1"])
def test_a_guard_that_cannot_be_decided_is_no_match(guard):
    model = graph("g (float[N,4] x) => (float[N,4] y) { y = Relu(x) }")
    assert ops(apply(rule("y = Relu(x)", "y = Abs(x)", where=guard), model)) == ["Relu"]


def test_two_unknown_dims_are_not_equal():
    model = graph("g (float[?] x, float[?] z) => (float[?] y) { y = Add(x, z) }")
    assert ops(apply(rule("y = Add(x, z)", "y = Sum(x, z)", where="shape(x) == shape(z)"), model)) == ["Add"]


SHARED_INNER = "g (float[4] x) => (float[4] y, float[4] other) { n = Neg(x) y = Abs(n) other = Relu(n) }"


@pytest.mark.parametrize(
    ("replace", "keys", "expected"),
    [
        ("y = Abs(x)", {}, ["n", "n"]),
        ("y = Abs(x)", {"shared": "allow"}, ["x", "n"]),
        ("y = Max(x, n)", {}, ["x", "n"]),
    ],
)
def test_an_inner_result_that_is_used_elsewhere(replace, keys, expected):
    result = apply(rule("n = Neg(x); y = Abs(n)", replace, **keys), graph(SHARED_INNER))
    assert [node.input[0] for node in result.graph.node[1:]] == expected
    assert_same(graph(SHARED_INNER), result)


def test_a_rewrite_with_two_roots_stays_sorted():
    model = graph("g (float[4] x) => (float[4] p, float[4] b) { a = Relu(x) p = Neg(a) b = Abs(x) }")
    result = apply(rule("a = Relu(x); b = Abs(x)", "b = Max(x, Neg(x)); a = Mul(Add(x, b), 0.5)"), model)
    assert "Relu" not in ops(result)
    assert_same(model, result)


def test_a_rewrite_that_would_make_a_cycle_is_no_match():
    model = graph("g (float[4] x) => (float[4] b) { a = Relu(x) m = Neg(a) b = Add(x, m) }")
    assert not result_of(rule("a = Relu(x); b = Add(x, m)", "a = Max(x, m); b = Add(m, x)"), model).changed


def test_two_results_can_swap():
    model = graph("g (float[4] x) => (float[4] y) { p = Relu(x) q = Abs(x) y = Sub(p, q) }")
    swapped = graph("g (float[4] x) => (float[4] y) { p = Relu(x) q = Abs(x) y = Sub(q, p) }")
    assert_same(swapped, apply(rule("a = Relu(x); b = Abs(x)", "a, b = b, a"), model))


def test_a_replacement_may_read_a_later_tensor_but_not_its_own_result():
    model = graph("g (float[4] x) => (float[4] y) { c = Relu(x) w = Neg(x) y = Add(c, w) }")
    assert_same(model, apply(rule("y = Relu(x)", "y = Neg(Min(tensor('w'), 0))"), model))
    assert not result_of(rule("y = Relu(x)", "y = Add(x, outputs[0])"), model).changed


def test_arithmetic_on_a_tensor_that_is_no_constant_is_reported():
    [step] = result_of(rule("y = Relu(x)", "y = x * 2"), graph(RELUS)).steps
    assert step.notes[0].startswith("5 matches skipped")
    assert "is not a constant" in step.notes[0]


def test_keep_gives_the_name_and_the_place():
    model = graph("g (float[4] x) => (float[4] y) { [first] c = Neg(x) o = Tanh(x) r = Neg(c) y = Add(r, o) }")
    result = apply(rule("c = Neg(x); r = Neg(c)", "r = Identity(x)", keep="{name: c, place: c}"), model)
    assert (result.graph.node[0].op_type, result.graph.node[0].name, result.graph.node[0].output) == (
        "Identity",
        "first",
        ["c"],
    )


def test_a_rule_converts_the_opset_only_if_it_matches():
    steps = rule("y = Mul(x, HardSigmoid(x, alpha=approx(1 / 6)))", "y = HardSwish(x)", opset="{min: 14}")
    for alpha, opset in ((0.166667, 14), (0.2, 11)):
        model = graph(f"g (float[4] x) => (float[4] y) {{ h = HardSigmoid<alpha={alpha}>(x) y = Mul(x, h) }}", 11)
        assert apply(steps, model).opset_import[0].version == opset


RELUS = "g (float[4] x) => (float[4] y) { a = Relu(x) b = Relu(a) c = Relu(b) d = Relu(c) y = Relu(d) }"


def test_repeat_runs_to_a_fixed_point():
    once, repeated = (
        apply(rule("y = Relu(Relu(x))", "y = Relu(x)", repeat=flag), graph(RELUS)) for flag in ("false", "true")
    )
    assert (len(ops(once)), len(ops(repeated))) == (3, 1)


@pytest.mark.parametrize(
    ("expect", "wanted"), [("4", "expects 4"), ("{min: 6}", "at least 6"), ("{max: 2}", "at most 2")]
)
def test_expect_fails_the_run_on_another_count(expect, wanted):
    message = refusal(rule("y = Relu(x)", "y = Max(x, 0)", id="relu", expect=expect), graph(RELUS))
    assert 'rule "relu" has 5 matches' in message
    assert wanted in message


def test_a_rule_that_never_settles_is_named():
    assert 'rule "again" never settles' in refusal(
        rule("y = Relu(x)", "y = Relu(Abs(x))", id="again", repeat="true"), graph(RELUS)
    )


def test_rules_that_undo_each_other_are_named():
    steps = """
    - repeat: true
      rewrite:
        - {id: there, match: y = Relu(x), replace: y = Abs(x)}
        - {id: back, match: y = Abs(x), replace: y = Relu(x)}
    """
    assert 'never settles: rule "there" and "back"' in refusal(steps, graph(RELUS))


def test_rules_reach_into_bodies_and_functions():
    model = graph("""
        <ir_version: 8, opset_import: ["": 17, "local": 1]>
        g (float[4] x) => (float[4] y) <int64 n = {2}, bool go = {1}> {
          f = local.f(x)
          y = Loop(n, go, f) <body = b (int64 i, bool c, float[4] v) => (bool c2, float[4] v2) {
            c2 = Identity(c) v2 = Neg(v) }>
        }
        <domain: "local", opset_import: ["": 17]>
        f (a) => (b) { b = Neg(a) }
    """)
    result = result_of(rule("y = Neg(x)", "y = Mul(x, -1)"), model, verify="rules")
    assert result.steps[0].matches == 2
    assert "Neg" not in onnx.printer.to_text(result.model)
    assert_same(model, result.model)


def test_new_names_never_collide():
    model = graph("g (float[4] x) => (float[4] y) { t = Tanh(x) y = Abs(t) }")
    model.graph.node[0].output[0] = model.graph.node[1].input[0] = "y/n"
    result = apply(rule("y = Abs(x)", "n = Neg(x); y = Max(x, n)"), model)
    assert len(set(names(result.graph.node))) == 3
    assert_same(model, result)


def test_the_inputs_of_a_com_microsoft_op_go_by_name():
    text = """<ir_version: 8, opset_import: ["": 17, "com.microsoft": 1]>
        g (float[1,2,4] x, float[4,12] w, float[12] b, float[1,1,2,2] m) => (float[1,2,4] y) {
          n = Neg(m) y = com.microsoft.Attention<num_heads=1>(x, w, b, , , n) }"""
    model = graph(text, weights="w b")
    steps = rule(
        "y = com.microsoft.Attention(x, w, attention_bias=Neg(m), **rest)",
        "y = com.microsoft.Attention(x, w, attention_bias=Mul(m, -1), **rest)",
    )
    result = apply(steps, model, verify="rules")
    assert (ops(result), len(result.graph.node[1].input)) == (["Mul", "Attention"], 6)
    assert_same(model, result)
