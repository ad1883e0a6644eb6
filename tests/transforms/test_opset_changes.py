"""Ops that changed between opsets: the same results, or a refusal. No test here relies on `--verify`."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from support import apply, assert_close, assert_same, dims, feed, graph, op_counts, ops, refusal, run

X = np.random.default_rng(0).standard_normal((2, 3, 3, 3)).astype(np.float32)
S = np.array([0.5, 2, 3], np.float32)


def model_of(opset, inputs, body, constants="", output="float[A,B,C,D] y"):
    return graph(f"g ({inputs}) => ({output}) <{constants}> {{ {body} }}".replace("<>", ""), opset, ir=10)


def converted(model, opset):
    result = apply(f"- opset: {opset}", model)
    onnx.checker.check_model(result, full_check=True)
    return result


def reference(model, inputs):
    return ReferenceEvaluator(model).run(None, inputs)


# Opsets before 7, which onnxruntime does not run. The judge is numpy.


@pytest.mark.parametrize("target", [7, 13])
@pytest.mark.parametrize(
    ("old", "body", "expected"),
    [
        (6, "y = PRelu(x, s)", np.where(X < 0, X * S[:, None, None], X)),
        (6, "y = Add<broadcast=1, axis=1>(x, s)", X + S[:, None, None]),
        (6, "y = Sub<broadcast=1, axis=2>(x, s)", X - S[:, None]),
        (6, "y = Mul<broadcast=1, axis=3>(x, s)", X * S),
        (1, "y = Div<broadcast=1, consumed_inputs=[0]>(x, s)", X / S),
        (6, "a = Abs(x) y = Pow<broadcast=1, axis=1>(a, s)", abs(X) ** S[:, None, None]),
        (6, "b = Less<broadcast=1, axis=1>(x, s) y = Cast<to=1>(b)", np.less(X, S[:, None, None])),
        (
            6,
            "a = Greater<broadcast=1>(x, s) m = Cast<to=9>(s) b = Xor<broadcast=1, axis=1>(a, m) y = Cast<to=1>(b)",
            ~np.greater(X, S),
        ),
        (1, 'i = Cast<to="INT32">(x) y = Cast<to="FLOAT">(i)', np.trunc(X)),
        (1, "y = Concat(x, x)", np.concatenate([X, X], 1)),
        (1, "y = Reshape<shape=[1, 2, 9, 3]>(x)", X.reshape(1, 2, 9, 3)),
        (1, "y = Pad<paddings=[0,0,1,0,0,0,0,2]>(x)", np.pad(X, [(0, 0), (0, 0), (1, 0), (0, 2)])),
        (1, "y = GlobalLpPool<p=1.0>(x)", abs(X).sum((2, 3), keepdims=True)),
        (1, "y = Selu(x)", 1.0507 * np.where(X > 0, X, 1.6732 * np.expm1(X))),
        (1, "y = Upsample<height_scale=2.0, width_scale=3.0>(x)", X.repeat(2, 2).repeat(3, 3)),
        (6, "y = Dropout<is_test=1>(x)", X),
        (
            6,
            "y, a, b, c, d = BatchNormalization<is_test=1, spatial=0, epsilon=0.0>(x, s, s, s, s)",
            ((X.T - S[:, None]) * np.sqrt(S[:, None]) + S[:, None]).T,
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_op_of_the_first_opsets(old, target, body, expected):
    result = converted(model_of(old, "float[2,3,3,3] x", body, "float[3] s = {0.5, 2, 3}"), target)
    assert_close(run(result, {"x": X}), [expected], 3e-6)


def test_slopes_that_do_not_fit_the_channels_stay_on_the_last_axis():
    result = converted(model_of(6, "float[1,2,3,3] x, float[3] s", "y = PRelu(x, s)"), 13)
    assert ops(result) == ["PRelu"]


def test_a_dropout_without_is_test_goes_on_training():
    result = converted(model_of(6, "float[2,3,3,3] x", "y = Dropout(x)"), 13)
    [y] = run(result, {"x": X})
    assert set(np.unique(y / X)) == {0, 2}


def test_output_sequence_is_dropped():
    inputs = "float[2,1,3] x, float[1,3,3] w"
    model = model_of(6, inputs, "y = RNN<hidden_size=3, output_sequence=1>(x, w, w)")
    assert_same(model_of(7, inputs, "y = RNN<hidden_size=3>(x, w, w)"), converted(model, 7))


# Conversions that onnxruntime runs at both ends.

IMAGE = "float[1,2,4,6] x"
DYNAMIC = "float[N,2,H,W] x"
FLOOR = 'coordinate_transformation_mode="asymmetric", nearest_mode="floor"'
CEIL = 'coordinate_transformation_mode="asymmetric", nearest_mode="ceil"'
POOL = "kernel_shape=[2,3], strides=[2,2], ceil_mode=1"


@pytest.mark.parametrize(
    ("old", "new", "inputs", "constants", "body"),
    [
        (
            15,
            13,
            DYNAMIC,
            "",
            "s = Shape<start=-3, end=3>(x) t = Shape<end=2>(x) u = Concat<axis=0>(s, t) y = Tile(x, u)",
        ),
        (
            15,
            9,
            DYNAMIC,
            "",
            "s = Shape<start=-9>(x) t = Shape<start=3, end=1>(x) u = Concat<axis=0>(s, t) y = Tile(x, u)",
        ),
        (19, 13, IMAGE, "int32 i = {0}", "t = CastLike<saturate=1>(x, i) y = CastLike(t, x)"),
        (18, 13, DYNAMIC, "int64[4] p = {1,2,3,0}, int64[2] a = {-1,1}", "y = Pad(x, p, , a)"),
        (18, 10, DYNAMIC, "int64[2] p = {1,2}, int64[1] a = {2}, float v = {3}", "y = Pad(x, p, v, a)"),
        (18, 13, DYNAMIC, "int64[2] a = {3,0}", "p = Shape(x) y = Pad(x, p, , a)"),
        (18, 13, DYNAMIC, "float[2] s = {2,1.5}", 'y = Resize<axes=[-1,2], mode="linear">(x, , s)'),
        (18, 11, IMAGE, "int64[2] s = {5,7}", "y = Resize<axes=[3,2]>(x, , , s)"),
        (18, 13, DYNAMIC, "int64[2] s = {5,7}", "y = Resize<axes=[3,2]>(x, , , s)"),
        (18, 13, DYNAMIC, "", "s = Shape<start=2>(x) y = Resize<axes=[3,2]>(x, , , s)"),
        (
            18,
            13,
            IMAGE,
            "float[2] r = {0.2,0.7}, int64[1] s = {5}",
            'y = Resize<axes=[3], mode="linear", coordinate_transformation_mode="tf_crop_and_resize">(x, r, , s)',
        ),
        (13, 9, DYNAMIC, "float[4] s = {1,1,2,1.5}", f"y = Resize<{FLOOR}>(x, , s)"),
        (13, 7, DYNAMIC, "float[4] s = {1,1,2,3}", "y = Resize<cubic_coeff_a=-0.5>(x, , s)"),
        (19, 9, IMAGE, "int64[2] s = {8,9}", f"y = Resize<axes=[2,3], {FLOOR}>(x, , , s)"),
        (13, 9, DYNAMIC, "int64[4] k = {1,1,2,2}", "t = Shape(x) s = Mul(t, k) y = Resize(x, , , s)"),
        (10, 8, DYNAMIC, "float[4] s = {1,1,2,1.5}", 'y = Resize<mode="linear">(x, s)'),
        (13, 10, IMAGE, "float[4] s = {1,1,0.6,0.6}", f"y = Resize<{CEIL}>(x, , s)"),
        (10, 13, IMAGE, "float[4] s = {1,1,0.6,1.7}", "y = Resize(x, s)"),
        (10, 13, IMAGE, "float[4] s = {1,1,0.6,1.1}", "y = Resize(x, s)"),
        (13, 11, IMAGE, "int64 e = {3}", "y = Pow(x, e)"),
        (13, 11, f"{IMAGE}, float16 e", "", "a = Abs(x) y = Pow(a, e)"),
        (13, 11, IMAGE, "float s = {0.1}", "q = QuantizeLinear<axis=0>(x, s) y = DequantizeLinear<axis=2>(q, s)"),
        (
            21,
            13,
            IMAGE,
            "float s = {0.1}, int8 z = {3}",
            "q = QuantizeLinear<output_dtype=3, saturate=0>(x, s, z) y = DequantizeLinear(q, s, z)",
        ),
        (
            21,
            13,
            IMAGE,
            "float[2] s = {0.1,0.2}",
            "q = QuantizeLinear<output_dtype=3>(x, s) y = DequantizeLinear(q, s)",
        ),
        (
            23,
            10,
            IMAGE,
            "float s = {0.1}",
            "q = QuantizeLinear<output_dtype=2, precision=1>(x, s) y = DequantizeLinear<output_dtype=1>(q, s)",
        ),
        (13, 9, IMAGE, "int64[1,1,1,1] i = {2}, float[1,1,1,1] u = {9}", "y = ScatterElements<axis=-1>(x, i, u)"),
        (18, 11, IMAGE, "", "y = ReduceSum<noop_with_empty_axes=1>(x)"),
        (13, 10, f"{IMAGE}, float r", "float k = {0}", "z = Mul(r, k) y = Dropout(x, z)"),
        (12, 7, IMAGE, "", "y, i = MaxPool<kernel_shape=[2,2], storage_order=1>(x)"),
        (22, 13, "float[N,1,5,6] x", "", f"y = MaxPool<{POOL}, pads=[1,0,1,0]>(x)"),
        (22, 13, "float[N,1,5,W] x", "", f"y = AveragePool<{POOL}, pads=[1,1,1,1]>(x)"),
        (22, 13, IMAGE, "", 'y = MaxPool<kernel_shape=[1,1], strides=[2,3], auto_pad="VALID", ceil_mode=1>(x)'),
        (22, 11, "float[N,1,5,6] x", "", f"y = LpPool<{POOL}, pads=[1,0,1,0]>(x)"),
        (22, 13, "float[N,1,5,5] x", "", f"y = AveragePool<{POOL}, pads=[1,0,1,0], count_include_pad=1>(x)"),
    ],
)
def test_onnxruntime_gives_the_same_results(old, new, inputs, constants, body):
    model = model_of(old, inputs, body, constants)
    result = converted(model, new)
    assert_same(model, result, 1e-6, H=4, W=6)
    inferred = dims(onnx.shape_inference.infer_shapes(result).graph.output[0])
    [y] = run(result, feed(model, H=4, W=6))
    assert all(dim == size for dim, size in zip(inferred, y.shape, strict=True) if isinstance(dim, int))


@pytest.mark.parametrize("scales", [(0.6, 0.6), (1.7, 2), (0.7, 1.5), (1, 0.3), (0.7, 1.2)])
def test_a_nearest_resize_with_computed_scales_keeps_its_rounding(scales):
    model = model_of(10, "float[2,3,3,3] x, float[4] s", "y = Resize(x, s)")
    inputs = {"x": X, "s": np.array([1, 1, *scales], np.float32)}
    assert_close(run(converted(model, 13), inputs), run(model, inputs), 0)


@pytest.mark.parametrize(
    ("old", "body"),
    [(9, "y = Upsample(x, s)"), (10, "k = Constant<value=float[4]{1,1,2,2}>() y = Resize(x, k)")],
)
def test_a_nearest_resize_that_cannot_shrink_stays_one_node(old, body):
    assert op_counts(converted(model_of(old, f"{IMAGE}, float[4] s", body), 13))["Resize"] == 1


@pytest.mark.parametrize("bounds", ["<min=0.0, max=3.4028234e38>", "<min=-3.4028234e38, max=6.0>", "<min=0.0>"])
def test_a_float16_clip_at_the_largest_float32_lets_infinity_pass(bounds):
    model = model_of(10, "float16[4] x", f"y = Clip{bounds}(x)", output="float16[4] y")
    inputs = {"x": np.array([-np.inf, -2, 65504, np.inf], np.float16)}
    assert_close(run(converted(model, 13), inputs), run(model, inputs), 0)


@pytest.mark.parametrize(("old", "new", "body"), [(10, 13, "y = Clip<min=0.1>(x)"), (13, 10, "y = Clip(x, half)")])
def test_a_float64_clip_keeps_its_bounds_to_the_bit(old, new, body):
    model = model_of(old, "double[2] x", body, "double half = {0.5}", "double[2] y")
    inputs = {"x": np.array([0, 1e300])}
    assert_close(reference(converted(model, new), inputs), reference(model, inputs), 0)


def test_an_unused_mask_of_a_dropout_may_change_its_type():
    model = model_of(9, IMAGE, "y, mask = Dropout(x)", "float[1,2,4,6] mask")
    assert_same(model, converted(model, 13))


def test_a_sparse_constant_stays_where_the_opset_has_one():
    model = model_of(13, "", "y = Constant<value_float=0.0>()", output="float[3] y")
    values, indices = (onnx.numpy_helper.from_array(np.array([1], dtype)) for dtype in (np.float32, np.int64))
    sparse = onnx.helper.make_attribute("sparse_value", onnx.helper.make_sparse_tensor(values, indices, [3]))
    model.graph.node[0].attribute[0].CopyFrom(sparse)
    assert [converted(model, opset).graph.node[0].attribute[0] for opset in (11, 21)] == [sparse, sparse]
    assert "a sparse Constant needs opset 11" in refusal("- opset: 10", model)


def test_a_body_that_loses_its_last_reader_is_skipped():
    branch = "b () => (float[1,2,4,6] r) { r = Relu(x) }"
    body = f"t = If(c)<then_branch = {branch}, else_branch = {branch}> y = CastLike(x, t)"
    model = model_of(15, f"{IMAGE}, bool c", body)
    assert ops(converted(model, 13)) == ["Cast"]


# Conversions from or to an opset that only the reference evaluator runs.


@pytest.mark.parametrize(
    ("old", "new", "inputs", "body", "output"),
    [
        (
            29,
            13,
            "float[2,3,4] a, float[4,5] b, float[3,1] c",
            "y = Gemm<alpha=0.5, beta=2.0>(a, b, c)",
            "float[2,3,5]",
        ),
        (29, 9, "float[2,4,3] a, float[5,4] b", "y = Gemm<transA=1, transB=1>(a, b)", "float[2,3,5]"),
        (29, 13, "float[4] a, float[4,5] b, float c", "y = Gemm<transA=1>(a, b, c)", "float[5]"),
        (29, 13, "float[2,3] x, int32[2,1] i", "y = GatherND(x, i)", "float[2,3]"),
        (29, 13, "float[2,3] x, int32[1,1] i, float[1,3] u", "y = ScatterND(x, i, u)", "float[2,3]"),
        (29, 13, "float[2,3] x", "y = MeanVarianceNormalization<axes: ints = []>(x)", "float[2,3]"),
        (29, 13, "float[2,3,2,2] x", "y = MeanVarianceNormalization(x)", "float[2,3,2,2]"),
        (29, 13, "float16[2,3] x", "y = MeanVarianceNormalization<axes=[-1]>(x)", "float16[2,3]"),
        (24, 13, "float[8] x", 't = Cast<to=10, saturate=0, round_mode="down">(x) y = Cast<to=1>(t)', "float[8]"),
        (23, 21, "float16[8] x, float s", "q = QuantizeLinear(x, s) y = Cast<to=1>(q)", "float[8]"),
    ],
)
def test_the_reference_gives_the_same_results(old, new, inputs, body, output):
    model = model_of(old, inputs, body, output=f"{output} y")
    assert_close(run(converted(model, new), feed(model)), reference(model, feed(model)), 1e-3)


def test_a_hamming_window_keeps_its_coefficients():
    model = model_of(17, "", "y = HammingWindow(n)", "int64 n = {8}", "float[8] y")
    newer = converted(model, 29)
    assert_close(reference(newer, {}), run(model, {}), 1e-6)
    assert_close(run(converted(newer, 17), {}), run(model, {}), 0)


def test_a_group_normalization_gets_a_scale_for_each_channel():
    model = model_of(18, "float[1,6,2,2] x, float[2] s, float[2] b", "y = GroupNormalization<num_groups=2>(x, s, b)")
    assert_same(model, converted(model, 21))


def test_constant_indices_of_a_one_hot_count_from_the_front():
    constants = "int64[2] i = {-1, 0}, int64 depth = {3}, float[2] v = {0, 1}"
    result = converted(model_of(11, "", "y = OneHot(i, depth, v)", constants, "float[2,3] y"), 9)
    [indices] = [each for each in result.graph.initializer if each.name == result.graph.node[0].input[0]]
    assert onnx.numpy_helper.to_array(indices).tolist() == [2, 0]


# Refusals.

BRANCHES = (
    "then_branch = a () => (float[2] p) { p = Neg(x) }, else_branch = b () => (float[4] q) { q = Concat<axis=0>(x, x) }"
)
LOOP = "body = b (int64 i, bool c) => (bool d, float[2] p) { d = Identity(c) p = Neg(x) }"


@pytest.mark.parametrize(
    ("old", "new", "inputs", "body", "why"),
    [
        # Types: of inputs, of outputs, of containers, dropped by a newer version, and tied to each other.
        (14, 13, "int32[2] x", "y = Relu(x)", "Relu does not take int32"),
        (21, 19, "float[2] x", "y = Cast<to=22>(x)", "Cast does not give int4"),
        (15, 11, "float[2] x, bfloat16 t", "y = CastLike(x, t)", "Cast does not give bfloat16"),
        (22, 21, "float[2,2] x", "y = EyeLike<dtype=16>(x)", "EyeLike does not give bfloat16"),
        (21, 19, "float[2] x, float s", "y = QuantizeLinear<output_dtype=5>(x, s)", "does not take int16"),
        (14, 13, "seq(float[2]) x", "y = Identity(x)", "Identity does not take sequence(float32)"),
        (9, 13, "int32[2] x", "y = Erf(x)", "Erf does not take int32"),
        (18, 28, "int64[2] x", "y = ReduceLogSum(x)", "ReduceLogSum does not take int64"),
        (15, 14, "float16[1,2] x, float[2] s", "y = BatchNormalization(x, s, s, s, s)", "X and scale only of one type"),
        (13, 19, "int32[2] x, float s", "y = QuantizeLinear(x, s)", "x and y_scale only of one type"),
        (13, 11, "float[2] x, int64 e", "y = Pow(x, e)", "Pow does not take int64"),
        (13, 11, "float[2] x", "e = Constant<value_int=16777217>() [it] y = Pow(x, e)", "Pow does not take int64"),
        (13, 10, "double[2] x", "m = Constant<value=double{0.1}>() [it] y = Clip(x, m)", "cannot hold 0.1"),
        (28, 13, "float[2] x", "y = Mod(x, x)", "needs fmod=1"),
        # Values and defaults.
        (29, 18, "float[2] x, int64[2] i", 'y = ScatterElements<reduction="mean">(x, i, x)', 'no reduction="mean"'),
        (16, 9, "float[2] x, int64[2] i", 'y = ScatterElements<reduction="add">(x, i, x)', "needs opset 16"),
        (29, 17, "int64 n", "y = HammingWindow(n)", "alpha=0.54 needs opset 29"),
        (13, 10, "float[1,2] x, float[2] s", "y = QuantizeLinear(x, s)", "one scale for the whole tensor"),
        (13, 10, "int8[1,2] x, float[2] s", "y = DequantizeLinear(x, s)", "one scale for the whole tensor"),
        (13, 10, f"{IMAGE}, float[4] s", f"y = Resize<{FLOOR}>(x, , s)", "depends on its scales"),
        (10, 9, f"{IMAGE}, float[4] s", 'y = Resize<mode="linear">(x, s)', "may shrink needs opset 10"),
        (13, 9, IMAGE, "s = Constant<value_floats=[1.,1.,1.5,2.]>() [it] y = Resize(x, , s)", "at these scales"),
        (13, 9, IMAGE, f"s = Constant<value_ints=[1,2,4,8]>() [it] y = Resize<{FLOOR}>(x, , , s)", "no scales give"),
        (18, 13, f"{IMAGE}, int64[2] p, int64[1] a", "y = Pad(x, p, , a)", "its input axes is not known"),
        (22, 13, "float[1,1,5,6] x", f"y = AveragePool<{POOL}, pads=[1,0,1,0], count_include_pad=1>(x)", "padding"),
        # Shapes.
        (6, 13, "float[] x, float[3] s", "y = PRelu(x, s)", "shape of an input of PRelu is not known"),
        (13, 9, "float[] x", "y = Flatten<axis=-1>(x)", "no negative axes"),
        (29, 13, "float[] a, float[2,2] b", "y = Gemm<transA=1>(a, b)", "shape of an input of Gemm is not known"),
        (9, 8, "float[2] x, float[1] s", "y = BatchNormalization(x, s, s, s, s)", "needs an axis for the channels"),
        (24, 23, "float[1,1,3,2] x, float[3,2] m", "y = Attention(x, x, x, m)", "shorter than the keys"),
        (23, 24, "float[1,1,S,2] x, float[S,1] m", "y = Attention(x, x, x, m)", "shorter than the keys"),
        (11, 10, "float[2] x, bool c", f"y = If(c)<{BRANCHES}>", "same shapes"),
        (11, 10, "float[2] x, int64 n", f'y = Loop(n, "")<{LOOP}>', "has to carry a value"),
        (1, 7, "float[2] x, float n", "y = Tile(x, n, n)", "changed its meaning in opset 6"),
        # Outputs and training.
        (8, 7, IMAGE, "m, y = MaxPool<kernel_shape=[2,2]>(x)", "fewer outputs"),
        (9, 10, IMAGE, "d, y = Dropout(x)", "changed its type"),
        (6, 11, IMAGE, "y = Dropout(x)", "without is_test trains"),
        (9, 15, "float[2,2] x, float[2] s", "y, a, b, c, d = BatchNormalization(x, s, s, s, s)", "that trains"),
    ],
)
def test_a_refusal_says_why_and_names_the_node(old, new, inputs, body, why):
    model = model_of(old, inputs, body if "[it]" in body else f"[it] {body}", output="float[] y")
    model.graph.output[0].ClearField("type")
    message = refusal(f"- opset: {new}", model)
    assert why in message
    assert "(1 node: it)" in message
