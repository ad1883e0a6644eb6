"""Wrong rules whose fault shows only on some inputs, and right ones that hold only on those that the graph gives."""

import pytest
from support import graph, refusal, result_of, rule

MASKED = """g (float[B,S,S] s, int64[B,S] attention_mask) => (float[B,S,S] y)
    <float one = {1}, float low = {-10000}, int64[1] axis = {1}> {
      m = Cast<to=1>(attention_mask) row = Unsqueeze(m, axis) hidden = Sub(one, row) bias = Mul(hidden, low)
      t = Add(s, bias) y = Softmax(t)
    }"""
ROTARY = """<ir_version: 8, opset_import: ["": 17, "com.microsoft": 1]>
    g (float[1,2,3,4] x, int64[1,3] positions, float[8,2] cos, float[8,2] sin) => (float[1,2,3,4] y) {
      y = com.microsoft.RotaryEmbedding(x, positions, cos, sin)
    }"""
ROTATED = (
    "c = Unsqueeze(Gather(cos, positions), [1]); s = Unsqueeze(Gather(sin, positions), [1]); "
    "a = Slice(x, [0], [2], [3]); b = Slice(x, [2], [4], [3]); "
    "y = Concat(Sub(Mul(a, c), Mul(b, s)), {}(Mul(b, c), Mul(a, s)), axis=3)"
)


def unary(shape, body, constants="", result=None):
    return f"g (float[{shape}] x) => (float[{result or shape}] y) <{constants}> {{ {body} }}".replace("<>", "")


def looped(body, carried="float[4]"):
    return f"""g (float[4] x, {carried} start) => ({carried} y) <int64 n = {{7}}, int64 k = {{3}}> {{
      y = Loop(n, , start) <body = b (int64 i, bool go, {carried} v) => (bool on, {carried} w) {{
        on = Identity(go) {body}
      }}> }}"""


WRONG = {
    "a dropped mask": (MASKED, "y = Softmax(Add(s, _))", "y = Softmax(s)"),
    "a batch of 1": (
        unary("N,8,1,1", "y = Squeeze(x, axes)", "int64[2] axes = {2, 3}", "N,8"),
        "y = Squeeze(x, _)",
        "y = Squeeze(x)",
    ),
    "an odd size": (
        unary("1,1,H,W", "y = MaxPool<kernel_shape=[2,2], strides=[2,2], ceil_mode=1>(x)", result="1,1,?,?"),
        "y = MaxPool(x, kernel_shape=k, strides=s, ceil_mode=1)",
        "y = MaxPool(x, kernel_shape=k, strides=s)",
    ),
    "a size past a constant": (
        unary("N", "y = Slice(x, start, end)", "int64[1] start = {0}, int64[1] end = {512}", "?"),
        "y = Slice(x, **_)",
        "y = Identity(x)",
    ),
    "an empty cache": (
        "g (float[1,past,2] past_key) => (float[?,?,2] y) { y = Identity(past_key) }",
        "y = Identity(x)",
        "y = Concat(Slice(x, [0], [-1], [1]), Gather(x, [-1], axis=1), axis=1)",
    ),
    "a value past a constant": (
        unary("8", "y = Clip(x, low, high)", "float low = {0}, float high = {255}"),
        "y = Clip(x, _, _)",
        "y = Relu(x)",
    ),
    "a value at a constant": (
        unary("8", "over = Greater(x, k) y = Cast<to=1>(over)", "float k = {0.37}"),
        "y = Greater(x, k)",
        "y = GreaterOrEqual(x, k)",
    ),
    "a tie": (
        "g (float[8] a, float[8] c) => (bool[8] y) { less = Less(a, c) y = Not(less) }",
        "y = Not(Less(a, c))",
        "y = Greater(a, c)",
    ),
    "a tie with a weight": (
        "g (float[2,80,3] a, float[80,1] b) => (bool[2,80,3] y) { less = Less(a, b) y = Not(less) }",
        "y = Not(Less(a, b))",
        "y = Greater(a, b)",
    ),
    "a tie in an ArgMax": (
        "g (float[4,8] x) => (int64[4,1] y) { y = ArgMax<axis=1, select_last_index=1>(x) }",
        "y = ArgMax(x, **_)",
        "y = ArgMax(x, axis=1)",
    ),
    "a zero": (unary("8", "y = Sign(x)"), "y = Sign(x)", "y = Div(x, Abs(x))"),
    "tiny values": (
        unary("2,16", "y = LayerNormalization<epsilon=1e-12>(x, g)", "float[1] g = {1}"),
        "y = LayerNormalization(x, g, epsilon=_)",
        "y = LayerNormalization(x, g)",
    ),
    "huge values": (
        unary("2,16", "y = Softmax(x)"),
        "y = Softmax(x)",
        "e = Exp(x); y = Div(e, ReduceSum(e, axes=[-1]))",
    ),
    "negative values in a large input": (
        unary(
            "1,3,640,640",
            "p = Pad(x, pads) y = MaxPool<kernel_shape=[13,13]>(p)",
            "int64[8] pads = {0, 0, 6, 6, 0, 0, 6, 6}",
        ),
        "y = MaxPool(Pad(x, _), kernel_shape=k)",
        "y = MaxPool(x, kernel_shape=k, pads=[6, 6, 6, 6])",
    ),
    "a later match with steep slopes": (
        unary("8,2", "a = PRelu(x, k) y = PRelu(a, steep)", "float[2] k = {0.1, 0.2}, float[2] steep = {1.5, 2}"),
        "y = PRelu(x, k)",
        "y = Max(x, Mul(x, k))",
    ),
    "a later match whose bias is not 0": (
        "g (float[300] x, float[300] b) => (float[300] y) <int64[1] n = {300}> { zero = ConstantOfShape(n) "
        "t = Tanh(x) a = Add(t, zero) u = Tanh(a) y = Add(u, b) }",
        "y = Add(Tanh(x), b)",
        "y = Tanh(x)",
    ),
    "a later match that nothing bounds": (
        unary("8", "s = Sigmoid(x) a = Abs(s) n = Sub(a, x) y = Abs(n)"),
        "y = Abs(x)",
        "y = Identity(x)",
    ),
    "a later match that is no counter": (
        looped("m = Mod(i, k) r = Mod(v, k) w = Add(r, m)", "int64"),
        "y = Mod(x, k)",
        "y = Sub(x, Mul(Div(x, k), k))",
    ),
    "a carried value": (looped("w = Sub(v, x)"), "y = Sub(a, b)", "y = Sub(b, a)"),
    "an op that does not check its positions": (
        ROTARY,
        "y = com.microsoft.RotaryEmbedding(x, positions, cos, sin)",
        ROTATED.format("Sub"),
    ),
    "a small channel beside large ones": (
        unary("2,64", "y = Mul(x, k)", "float[2,1] k = {10000, 0.1}"),
        "y = Mul(x, k)",
        "y = Mul(x, k * array([[1], [1.1]]))",
    ),
    "a whole number that a type cannot hold": (
        "g (int32[8] x) => (int32[8] y) { narrow = Cast<to=3>(x) y = Cast<to=6>(narrow) }",
        "y = Cast(Cast(x, **_), **_)",
        "y = Identity(x)",
    ),
    "a negative dividend": (
        "g (int64[8] x) => (int64[8] y) <int64 k = {3}> { y = Mod(x, k) }",
        "y = Mod(x, k)",
        "y = Sub(x, Mul(Div(x, k), k))",
    ),
    "a dim that is named as a formula": (
        """g (float[1,past_length,4] past, float[1,1,4] x, float[1,"past_length + 1",1] gate) => (float[1,?,4] y) {
          all = Concat<axis=1>(past, x) y = Mul(all, gate) }""",
        "y = Mul(Concat(a, b, axis=1), gate)",
        "y = Mul(Concat(b, a, axis=1), gate)",
    ),
}

RIGHT = {
    "the counter of a Loop is not negative": (
        looped("m = Mod(i, k) w = Add(v, m)", "int64"),
        "y = Mod(x, k)",
        "y = Sub(x, Mul(Div(x, k), k))",
    ),
    "a mask is 0 or 1": (MASKED, "y = Mul(Sub(1, m), low)", "y = Where(Greater(m, 0.5), 0.0, low)"),
    "two tensors are made from one mask": (
        MASKED,
        "y = Softmax(Add(s, _))",
        'hidden = Unsqueeze(Equal(tensor("attention_mask"), 0), [1]); y = Softmax(Where(hidden, -10000.0, s))',
    ),
    "a Sigmoid gives no negative value": (unary("8", "s = Sigmoid(x) y = Abs(s)"), "y = Abs(x)", "y = Identity(x)"),
    "positions stay in their table": (
        ROTARY,
        "y = com.microsoft.RotaryEmbedding(x, positions, cos, sin)",
        ROTATED.format("Add"),
    ),
    "an op that onnxruntime lacks": (
        "g (int16[8] x) => (int16[8] y) { y = Relu(x) }",
        "y = Relu(x)",
        "y = Max(x, 0)",
    ),
}


@pytest.mark.parametrize("name", WRONG)
def test_a_wrong_rule_is_refused_for(name):
    text, match, replace = WRONG[name]
    message = refusal(rule(match, replace, id="wrong"), graph(text, weights="b cos sin"), verify="rules")
    assert 'rule "wrong" changed the result' in message or 'rule "wrong" breaks the model' in message
    assert "counterexample, with " in message


@pytest.mark.parametrize("name", RIGHT)
def test_a_right_rule_is_verified_since(name):
    text, match, replace = RIGHT[name]
    result = result_of(rule(match, replace), graph(text, weights="cos sin"), verify="rules")
    assert result.checks[0].evidence == "same"


def test_a_counterexample_shows_the_input_and_both_results():
    text, match, replace = WRONG["a value past a constant"]
    message = refusal(rule(match, replace), graph(text.replace("[8]", "[1]")), verify="rules")
    assert "x: float32[1] = 255.51\n    y[0] was 255.0, and is 255.51" in message


def test_the_reference_refuses_where_onnxruntime_lacks_the_op():
    text, match, _ = RIGHT["an op that onnxruntime lacks"]
    assert "changed the result" in refusal(rule(match, "y = Max(x, 1)"), graph(text), verify="rules")


def test_text_among_the_constants_is_tried():
    model = graph('g (string[N] x) => (bool[N] y) <string k = {"male"}> { y = Equal (x, k) }', 19, ir=9)
    assert 'with the text "male"' in refusal(rule("y = Equal(x, _)", 'y = Equal(x, "Male")'), model, verify="rules")


def test_large_ids_that_a_float_cannot_tell_apart_are_tried():
    model = graph("g (int64[N] a, int64[N] b) => (bool[N] y) { y = Equal (a, b) }")
    steps = rule("y = Equal(a, b)", 'y = Equal(Cast(a, to="float32"), Cast(b, to="float32"))')
    assert "large values that lie close together" in refusal(steps, model, verify="rules")
