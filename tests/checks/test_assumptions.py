"""What can reach a match is narrowed only by the graph and by `assume`; and all the rest is tried."""

import numpy as np
import pytest
from support import apply, assert_close, bundled, graph, ops, refusal, result_of, rule, run

import onnxrecipe
from onnxrecipe.checks import stretches

DROP_RELU = rule("y = Relu(x)", "y = x")


@pytest.fixture(autouse=True)
def only_the_matches(monkeypatch):
    """No comparison of the whole model comes to their help."""
    monkeypatch.setattr(stretches, "_MANY_NODES", 0)


def assume(text):
    return f"- assume: {text}\n"


def line(steps, model):
    return result_of(steps, model, verify="rules", strict=True).checks[0].line


def is_refused(steps, model):
    message = refusal(steps, model, verify="rules")
    return "changed the result" in message or "breaks the model" in message


@pytest.mark.parametrize("name", ["image", "masked_image", "attention_mask", "mask"])
def test_no_name_narrows_a_float(name):
    assert is_refused(DROP_RELU, graph(f"g (float[2,8] {name}) => (float[2,8] y) {{ a = Relu({name}) y = Neg(a) }}"))


SCALED = graph("""g (float[N,8] images) => (float[N,8] y) <float k = {255}, float low = {0}, float high = {1}> {
    a = Div(images, k) b = Clip(a, low, high) y = Neg(b) }""")
DROP_CLIP = rule("y = Clip(x, _, _)", "y = x")


@pytest.mark.parametrize(
    ("entry", "said"), [("range: [0, 255]", "lies within 0..255"), ("values: [0, 7]", "is 0 or 7")]
)
def test_a_check_that_needs_an_assumption_says_which(entry, said):
    assert is_refused(DROP_CLIP, SCALED)
    assert line(assume(f"{{inputs: {{'im*': {{{entry}}}}}}}") + DROP_CLIP, SCALED).endswith(
        f'assuming that "images" {said}'
    )


def test_a_check_that_needs_none_names_none():
    assert "assuming" not in line(
        assume("{inputs: {images: {range: [0, 1]}}}") + rule("y = Neg(x)", "y = Mul(x, -1)"), SCALED
    )


RANGE = assume("{inputs: {images: {range: [0, 255]}}}")


def test_an_assumption_is_tried_to_its_ends():
    assert is_refused(assume("{inputs: {images: {range: [0, 256]}}}") + DROP_CLIP, SCALED)


def test_an_assumption_holds_only_for_the_steps_after_it():
    assert is_refused(DROP_CLIP + RANGE, SCALED)


def test_an_assumption_follows_its_input_and_not_its_name():
    checks = result_of(RANGE + "- rename: {images: pixels}\n" + DROP_CLIP, SCALED, verify="full").checks
    assert any('"pixels" lies within' in check.line for check in checks)
    assert is_refused(RANGE + "- prepend: {nodes: 'y = Abs(x)'}\n" + DROP_CLIP, SCALED)


def test_a_dim_can_be_bounded():
    model, steps = (
        graph("g (float[batch,4] x) => (float[1,4] y) { y = ReduceMax<axes=[0]>(x) }"),
        rule("y = ReduceMax(x, **_)", "y = Add(x, 0)"),
    )
    assert is_refused(steps, model)
    assert line(assume("{dims: {batch: {max: 1}}}") + steps, model).endswith("assuming that batch is at most 1")


def test_a_recipe_overrides_a_habit_in_both_directions():
    model = "g (int64[1,{0},2] x) => (int64[?,?,2] y) {{ y = Identity(x) }}"
    needs_one = rule("y = Identity(x)", "y = Concat(Slice(x, [0], [-1], [1]), Gather(x, [-1], axis=1), axis=1)")
    assert is_refused(needs_one, graph(model.format("past")))
    assert line(assume("{dims: {past: {min: 1}}}") + needs_one, graph(model.format("past"))).startswith("verified")
    assert line(needs_one, graph(model.format("T"))).startswith("verified")
    assert is_refused(assume("{dims: {T: {min: 0}}}") + needs_one, graph(model.format("T")))


def test_a_name_that_matches_nothing_is_a_warning_and_the_model_stays():
    result = result_of(assume("{inputs: {image: {range: [0, 1]}}}"), SCALED)
    assert not result.changed
    assert result.warnings[0] == '`assume` finds no input "image". Did you mean "images"?'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{inputs: {x: {range: [2, 1]}}}", "no number lies within"),
        ("{inputs: {x: {range: [0, 1], values: [0]}}}", "only one of"),
        ("{inputs: {x: {rnge: [0, 1]}}}", "range"),
        ("{inputs: {x: {range: [0]}}}", "range"),
        ("{dims: {N: {max: 0}}}", "is below `min`"),
    ],
)
def test_a_mistake_needs_no_model(text, message):
    assert message in refusal(assume(text), SCALED, onnxrecipe.InputError)


POSITIONS = """g (int64[2,6] MASK) => (int64[2,6] y) <int64 one = {1}> {
    c = CumSum(MASK, one) p = Sub(c, one) y = Mul(p, MASK) }"""
COUNTING = rule("y = Mul(Sub(CumSum(m, 1), 1), m)", "y = Mul(arange(0, shape(m)[1], 1), m)")


@pytest.mark.parametrize("name", ["attention_mask", "keep"])
def test_padding_in_front_is_tried_unless_it_is_ruled_out(name):
    model = graph(POSITIONS.replace("MASK", name))
    assert is_refused(COUNTING, model)
    assert "padded on the right" in line(assume(f"{{inputs: {{{name}: {{padding: right}}}}}}") + COUNTING, model)


def test_any_number_will_do_for_a_token_of_padding_in_front():
    model = graph(POSITIONS.replace("MASK", "attention_mask").replace("Mul(p, attention_mask)", "Max(p, p)"))
    steps = rule("y = Max(Sub(CumSum(m, 1), 1), _)", "y = Max(Sub(CumSum(m, 1), 1), 0)", shared="allow")
    assert line(steps, model).endswith("is a mask of 0 and 1 and results at tokens of padding do not count")


def test_a_row_of_padding_only_is_tried():
    model = graph("""g (int64[2,6] attention_mask) => (float[2,1] y) <float tiny = {1e-9}, int64[1] axis = {1}> {
        m = Cast<to=1>(attention_mask) n = ReduceSum(m, axis) safe = Max(n, tiny) y = Div(n, safe) }""")
    steps = rule("y = Div(n, Max(n, _))", "y = Div(n, n)")
    assert "was 0.0, and is nan" in refusal(steps, model, verify="rules")
    assert line(assume("{inputs: {attention_mask: {padding: right}}}") + steps, model).startswith("verified")


WRONG = {
    "an additive mask": (
        "g (float[2,4] s, float[2,4] bias) => (float[2,4] y) { t = Add(s, bias) y = Softmax(t) }",
        rule("y = Add(s, bias)", "y = Sub(Add(s, Mul(bias, 2)), bias)"),
    ),
    "a NaN that the nodes before can give": (
        """g (float[2,4] s, bool[2,4] keep) => (float[2,4] y) <float zero = {0}, float low = {-inf}> {
          m = Where(keep, s, low) p = Softmax(m) n = IsNaN(p) y = Where(n, zero, p) }""",
        rule("y = Where(IsNaN(x), 0, x)", "y = Identity(x)"),
    ),
    "an infinity that the nodes before can give": (
        "g (float[8] x) => (float[8] y) { a = Abs(x) l = Log(a) y = Tanh(l) }",
        rule("y = Tanh(x)", "y = Add(Tanh(x), Sub(x, x))"),
    ),
    "an infinity that turns into a number": (
        "g (float[8] x) => (float[8] y) { y = Exp(x) }",
        rule("y = Exp(x)", "y = Exp(Min(x, 88.7228))"),
    ),
    "one dim at 1 while another is not": (
        """g (float[1,4] a, float[N,4] x, float[M,4] b) => (float[?,4] y) {
          s = Shape(x) e = Expand(a, s) y = Add(e, b) }""",
        rule("y = Add(Expand(a, _), b)", "y = Add(a, b)"),
    ),
    "two inputs that reuse a dim's name": (
        "g (float[T] a, float[T] b) => (float[?] y) <int64[1] zero = {0}> { n = Shape(a) y = Slice(b, zero, n) }",
        rule("y = Slice(b, **_)", "y = Identity(b)"),
    ),
    "a later call of a function": (
        """<ir_version: 8, opset_import: ["": 17, "local": 1]>
        g (float[4] a) => (float[4] y, float[4] z) { y = local.F<s=0.01>(a) z = local.F<s=0.3>(a) }
        <domain: "local", opset_import: ["": 17]> F<s>(x) => (r) { r = LeakyRelu<alpha: float = @s>(x) }""",
        rule("y = LeakyRelu(x, alpha=_)", "y = LeakyRelu(x, alpha=0.01)"),
    ),
    "a later round of a Loop": (
        """g (float[1,4] x) => (float[?,4] y) <int64 n = {3}> {
          y = Loop(n, , x) <body = b (int64 i, bool c, float[?,4] v) => (bool d, float[?,4] o) {
            d = Identity(c) m = ReduceMean<axes=[0]>(v) h = Tanh(m) o = Concat<axis=0>(v, h) }> }""",
        rule("y = ReduceMean(x, axes=[0], keepdims=1)", "y = Identity(x)"),
    ),
}


@pytest.mark.parametrize("name", WRONG)
def test_a_wrong_rule_is_refused_for(name):
    text, steps = WRONG[name]
    assert is_refused(steps, graph(text))


def test_a_guard_against_nan_may_go_where_none_can_come():
    model = graph("""g (float[2,4] x, float[4,4] w) => (float[2,4] y) <float zero = {0}> {
        s = MatMul(x, w) t = Tanh(s) p = Softmax(t) n = IsNaN(p) y = Where(n, zero, p) }""")
    assert line(rule("y = Where(IsNaN(x), 0, x)", "y = Identity(x)"), model).startswith("verified")


def test_any_result_will_do_where_the_original_gives_nan():
    model = graph("g (float[8] x) => (float[8] y) { y = Sqrt(x) }")
    assert line(rule("y = Sqrt(x)", "y = Sqrt(Abs(x))"), model).startswith("verified")


def test_an_original_that_gives_only_nan_shows_nothing():
    model = graph("g (float[8] x) => (float[8] y) { d = Sub(x, x) y = Div(d, d) }")
    assert "gives only NaN" in refusal(
        rule("y = Div(Sub(x, x), _)", "y = Neg(x)", shared="allow"), model, verify="rules"
    )


REUSED = """g (float[1,seq] x, float[1,seq] b) => (float[1,?] y) <int64[1] zero = {0}, int64[1] one = {1}> {
    n = Shape<start=1>(x) own = Slice(b, zero, n, one) NODES }"""


def test_dims_of_one_name_are_equal_only_if_a_node_needs_that_or_it_is_assumed():
    model = graph(REUSED.replace("NODES", "y = Tanh(own)"))
    feed = {"x": np.ones((1, 2), np.float32), "b": np.ones((1, 5), np.float32)}
    assert_close(run(bundled("simplify", model).model, feed), run(model, feed))
    assert "Slice" not in ops(
        bundled("simplify", graph(REUSED.replace("NODES", "t = Add(x, b) y = Mul(t, own)"))).model
    )
    assert "Slice" not in ops(apply(assume("{dims: {seq: {shared: true}}}") + "- use: simplify", model, verify="rules"))


def test_lengths_that_contradict_each_other_are_not_fed():
    model = graph("""<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>
    g (float[1,1,96] x, float[1,2,3,16] k, float[1,2,3,16] v, int32[1] last, int32 total) => (float[1,1,32] y) {
      y, keys, values = com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=2>(x, , , k, v, last, total) }""")
    assert bundled("expand_microsoft_ops", model).checks[0].verified


@pytest.mark.parametrize(
    ("nodes", "match", "replace"),
    [
        ("n = ReduceL2 <axes = [1]> (x) c = Max(n, e) y = Div(x, c)", "y = Max(n, e)", "y = n"),
        ("p = Mul(x, x) c = Add(p, e) y = Log(c)", "y = Add(p, e)", "y = p"),
        ("p = Mul(x, x) c = Add(p, e) s = Sqrt(c) y = Div(x, s)", "y = Add(p, e)", "y = Add(p, 1e-5)"),
    ],
)
def test_an_epsilon_counts_before_a_division_or_a_log(nodes, match, replace):
    model = graph(f"g (float[N,4] x) => (float[N,4] y) <float e = {{1e-6}}> {{ {nodes} }}")
    assert is_refused(rule(match, replace, where="is_const(e)"), model)


def test_an_input_that_is_tested_for_nan_gets_some():
    model = graph("g (float[N,4] x) => (float[N,4] y) <float z = {0}> { k = IsNaN(x) y = Where(k, z, x) }")
    assert is_refused(rule("y = Where(IsNaN(x), 0, x)", "y = Identity(x)"), model)


def test_what_differs_at_padding_must_not_reach_other_results():
    model = graph("""g (float[B,T] h, int64[B,T] attention_mask) => (float[B,1] y)
        <int64 one = {1}, int64 z = {0}, float f = {0}> {
        c = CumSum(attention_mask, one) k = Greater(c, z) p = Where(k, h, f) y = ReduceMean <axes = [1]> (p) }""")
    assert is_refused(rule("y = Where(Greater(CumSum(m, 1), 0), h, 0)", "y = Identity(h)"), model)


def test_the_keys_of_padding_count():
    model = graph("""g (float[B,T,T] s, int64[B,T] attention_mask) => (float[B,T,T] y)
        <int64[1] axes = {1}, float one = {1}, float low = {-10000}> {
        u = Unsqueeze(attention_mask, axes) m = Cast <to = 1> (u) n = Sub(one, m)
        k = Mul(n, low) a = Add(s, k) y = Softmax(a) }""")
    steps = assume("{inputs: {attention_mask: {padding: left}}}") + rule("y = Add(s, Mul(n, c))", "y = s")
    assert is_refused(steps, model)


def test_positions_are_tried_beyond_a_constant():
    model = graph("""g (float[1,T] x) => (float[1,T] y) <int64 z = {0}, int64 one = {1}, int64 last = {511}> {
        n = Shape <start = 1> (x) t = Squeeze(n) p = Range(z, t, one)
        c = Min(p, last) e = Cast <to = 1> (c) y = Add(x, e) }""")
    assert is_refused(rule("y = Min(p, 511)", "y = p"), model)


def test_a_token_that_the_graph_compares_with_is_fed():
    model = graph("""g (int64[B,T] ids, float[B,T] h) => (float[B,T] y) <int64 pad = {50256}, float low = {-10000}> {
        q = Equal(ids, pad) m = Cast <to = 1> (q) k = Mul(m, low) a = Add(h, k) y = Softmax(a) }""")
    assert is_refused(rule("y = Softmax(Add(h, Mul(m, c)))", "y = Softmax(h)", where="is_const(c)"), model)


def test_a_loop_gets_the_infinity_that_it_starts_with():
    model = graph("""g (float[4] x) => (float[4] y)
        <int64 n = {3}, bool t = {1}, float[4] s = {-inf, -inf, -inf, -inf}> {
        y = Loop(n, t, s) <body = b (int64 i, bool c, float[4] v) => (bool d, float[4] o) {
            d = Identity(c) o = Max(v, x) }> }""")
    assert is_refused(rule("y = Max(a, b)", "y = Mul(Add(Add(a, b), Abs(Sub(a, b))), 0.5)"), model)


def test_a_late_round_of_a_loop_is_tried():
    model = graph("""g (float[1,4] x) => (float[?,4] y)
        <int64 n = {20}, bool t = {1}, int64[1] from = {-8}, int64[1] to = {999}, int64[1] axes = {0}> {
        y = Loop(n, t, x) <body = b (int64 i, bool c, float[?,4] v) => (bool d, float[?,4] o) {
            d = Identity(c) w = Slice(v, from, to, axes)
            m = ReduceMean <axes = [0]> (w) o = Concat <axis = 0> (v, m) }> }""")
    assert is_refused(rule("y = Slice(v, *_)", "y = v"), model)


def test_an_expand_does_not_make_two_dims_of_one_name_equal():
    model = graph(
        "g (float[batch,4] a, float[batch,4] x) => (float[?,4] y) { s = Shape(x) e = Expand(a, s) y = Relu(e) }"
    )
    assert "Expand" in ops(bundled("simplify", model).model)


WHOLE = graph("g (uint8[N,4] x) => (uint8[N,4] y) { y = Abs(x) }")


@pytest.mark.parametrize("entry", ["range: [0.2, 0.8]", "range: [-9, -1]", "values: [256]", "values: [0, -.inf]"])
def test_an_assumption_that_the_type_rules_out_is_refused(entry):
    assert '"x" is of type uint8, so it never' in refusal(assume(f"{{inputs: {{x: {{{entry}}}}}}}"), WHOLE)


def test_assumptions_that_contradict_each_other_are_refused():
    assert "at least 4 and at most 1" in refusal(
        assume("{dims: {N: {min: 4}}}") + assume("{dims: {N: {max: 1}}}"), WHOLE
    )


def test_inputs_that_break_an_assumption_are_named():
    message = refusal(RANGE + DROP_CLIP, SCALED, verify="rules", inputs={"images": -np.ones((1, 8), np.float32)})
    assert 'assumes that "images" lies within 0..255' in message


def test_a_refusal_tells_of_an_assumption_that_found_nothing():
    steps = assume("{inputs: {imgs: {range: [0, 255]}}}") + DROP_CLIP
    assert '`assume` finds no input "imgs"' in refusal(steps, SCALED, verify="rules")
