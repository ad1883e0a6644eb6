"""What cannot be known is doubted by name, and the way to settle it works."""

import re
import shlex

import numpy as np
import onnx
import pytest
from support import assert_close, bundled, dims, feed, graph, ops, refusal, result_of, run, save


def doubts(steps, model):
    checks = result_of(steps, model, verify="rules", accept_doubts=True).checks
    return [check.text for check in checks if check.evidence == "doubt"]


def image(body, constants="", size=12):
    text = f"g (float[1,1,{size},{size}] x, float[1,1,3,3] w) => (float[1,A,B,C] y) <{constants}> {{ {body} }}"
    return graph(text.replace("<>", ""), weights="w")


SAME = image("[culprit] y = Conv<strides=[2,2], pads=[0,0,1,1]>(x, w)")
POOL = image("[culprit] y = AveragePool<kernel_shape=[4,4], strides=[4,4]>(x)")
DOUBTED = {
    "TensorFlow's SAME": SAME,
    "may have been adaptive": POOL,
    "the number 144 stays": image("s = ReduceSum(x) [culprit] y = Div(s, n)", "float n = {144}"),
    "the number 432 stays": image("s = ReduceSum(x) [culprit] y = Div(s, n)", "float n = {432}"),
    "the number 12 stays": image(
        "r = Reshape(x, flat) i = ArgMax<axis=3>(r) [culprit] c = Mod(i, n) y = Cast<to=1>(c)",
        "int64[4] flat = {1, 1, 1, 144}, int64 n = {12}",
    ),
    "the number 19 stays": image("c = Conv<pads=[5,5,5,5]>(x, w) [culprit] y = Div(c, n)", "float n = {19}"),
    "the bound -4 stays": image(
        "[culprit] y = Slice(x, s, e, a)", "int64[1] s = {0}, int64[1] e = {-4}, int64[1] a = {2}"
    ),
    "the bound 11 stays": image(
        "[culprit] y = Slice(x, s, e, a)", "int64[1] s = {0}, int64[1] e = {11}, int64[1] a = {2}"
    ),
    "its indices stay": image("[culprit] y = Gather<axis=2>(x, i)", "int64[2] i = {0, 10}"),
    "was taken for a ratio": image("[culprit] y = Resize(x, , , s)", "int64[4] s = {1, 1, 24, 24}"),
    "it takes the best 12": image("[culprit] y, i = TopK(x, k)", "int64[1] k = {12}"),
    "it takes the best 4": image("[culprit] y, i = TopK(x, k)", "int64[1] k = {4}"),
    "its length 12 stays": image("r = ReduceMax<axes=[3]>(x) [culprit] y = DFT<axis=2>(r, n)", "int64 n = {12}"),
    "the number 11 stays": image(
        "moved = Add(x, ramp) [culprit] y = Div(moved, n)",
        "float[12] ramp = {0,1,2,3,4,5,6,7,8,9,10,11}, float n = {11}",
    ),
    "calibrated at the old size": image(
        "a = Add(x, ramp) [culprit] q = QuantizeLinear(a, s) y = DequantizeLinear(q, s)",
        "float[12] ramp = {0,1,2,3,4,5,6,7,8,9,10,11}, float s = {0.05}",
    ),
}


@pytest.mark.parametrize("guess", DOUBTED)
def test_a_guess_is_doubted_by_name_until_the_node_is_left(guess):
    [doubt] = doubts("- shapes: {input: [1, 1, 15, 15]}", DOUBTED[guess])
    assert "at node culprit" in doubt
    assert guess in doubt
    assert doubts("- shapes: {input: [1, 1, 15, 15], leave: [culprit]}", DOUBTED[guess]) == []


def test_indices_that_are_written_to_are_doubted_too():
    model = graph("""g (float[12] x) => (float[A] y) <int64[1,1] last = {11}, float[1] zero = {0}> {
        [culprit] y = ScatterND(x, last, zero) }""")
    [doubt] = doubts("- shapes: {input: [15]}", model)
    assert "at node culprit, its indices stay" in doubt


def space_to_depth(h, w):
    return graph(f"""g (float[1,{h},{w}] x) => (float[4,A,B] y)
        <int64[4] tiles = {{{h // 2}, 2, {w // 2}, 2}}, int64[3] deep = {{4, {h // 2}, {w // 2}}}> {{
        [culprit] r = Reshape(x, tiles) t = Transpose<perm=[1,3,0,2]>(r) y = Reshape(t, deep) }}""")


def results_of(model):
    inputs = feed(model)
    return inputs | {"y": run(model, inputs)[0]}


@pytest.mark.parametrize("shape", [[1, 6, 12], "[1, H, W]"])
def test_expected_results_at_a_new_size_settle_a_guess(shape):
    step, model = f"- shapes: {{input: {shape}}}", space_to_depth(8, 8)
    [doubt] = doubts(step, model)
    assert "at node culprit, a map is cut into tiles" in doubt
    assert "--expect" in doubt
    checks = result_of(step, model, verify="rules", strict=True, expect=results_of(space_to_depth(6, 12))).checks
    assert checks[-1].evidence == "same"


def test_expected_results_at_the_old_size_settle_nothing():
    model = space_to_depth(8, 8)
    message = refusal("- shapes: {input: [1, H, W]}", model, verify="rules", strict=True, expect=results_of(model))
    assert "a map is cut into tiles" in message


def test_a_shorter_table_without_features_may_have_counted_from_the_end():
    model = graph("""g (int64[1,4] ids) => (float[1,A] y) <float[4] decay = {0.001, 0.01, 0.1, 1}> {
        x = Cast<to=1>(ids) [culprit] y = Mul(x, decay) }""")
    [doubt] = doubts("- shapes: {input: [1, 3]}", model)
    assert "may have counted from the end" in doubt


@pytest.mark.parametrize("size", [[1, 1, 15, 22], "[N, 1, H, W]"])
def test_a_plain_convolutional_network_raises_none(size):
    model = image("""a = Conv<strides=[2,2], pads=[1,1,1,1]>(x, w) p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(a)
        b = Conv<pads=[1,1,1,1]>(p, w) y = GlobalAveragePool(b)""")
    assert doubts(f"- shapes: {{input: {size}}}", model) == []


def test_same_padding_is_no_doubt_at_a_size_where_it_stays():
    assert doubts("- shapes: {input: [1, 1, 16, 20]}", SAME) == []


def test_same_padding_settles_its_doubt():
    result = result_of("- use: same_padding\n- shapes: {input: [1, 1, 15, 15]}", SAME, verify="rules", strict=True)
    judge = image("y = Conv<strides=[2,2], pads=[1,1,1,1]>(x, w)", size=15)
    assert_close(run(result.model, feed(judge)), run(judge, feed(judge)))


def test_the_line_that_a_pool_is_doubted_with_settles_it():
    step = "- shapes: {input: [1, 1, 15, 15]}"
    line = doubts(step, POOL)[0].split("`")[3]
    result = result_of(f"- {line}\n{step}", POOL, verify="rules", strict=True).model
    x = feed(result)["x"]
    assert_close(run(result, {"x": x}), [x.reshape(1, 1, 3, 5, 3, 5).mean((3, 5))])


def test_one_token_that_grows_has_no_causal_mask():
    model = graph("""g (float[1,1,4] x, float[1,4,9] keys) => (float[1,A,9] y) {
        s = MatMul(x, keys) [culprit] y = Softmax(s) }""")
    [doubt] = doubts("- shapes: {inputs: {x: [1, 3, 4]}}", model)
    assert "at node culprit, one token grows to several" in doubt


def skip_connection(middle, last):
    return image(
        f"""p = MaxPool<kernel_shape=[5,5], strides=[4,4], pads=[2,2,2,2]>(x) u = Resize(p, , four) {middle}
        [join] y = Concat<axis=1>(x, {last})""",
        "float[4] four = {1, 1, 4, 4}, int64[8] none = {0, 0, 0, 0, 0, 0, 0, 0}",
    )


def test_a_dynamic_size_says_which_multiples_it_takes():
    step = "- shapes: {input: [1, 1, H, 12]}"
    plain = result_of(step, skip_connection("", "u"), verify="rules", strict=True)
    assert "H works only for multiples of 4, as node join needs" in plain.steps[0].notes
    [doubt] = doubts(step, skip_connection("f = Pad(u, none)", "f"))
    assert "at node join, H works only for multiples of 4" in doubt


def decoder(past, total):
    return graph(f"""g (float[1,{past}] cache, float[1,1] new, float[1,{total}] mask, int64[1] positions)
        => (float[1,A] y) {{ all = Concat<axis=1>(cache, new) y = Mul(all, mask) }}""")


def test_a_dynamic_dim_says_which_other_it_has_to_follow():
    result = result_of("- shapes: {inputs: {cache: [1, P], mask: [1, total]}}", decoder(7, 8), verify="rules")
    assert "total has to be P + 1" in result.steps[0].notes
    assert run(result.model, feed(result.model, P=3, total=4))[0].shape == (1, 4)


def test_pinning_a_dim_pins_a_sum_with_it():
    model = decoder("past", "total")
    model.graph.input[2].type.tensor_type.shape.dim[1].dim_param = "past + 1"
    assert dims(bundled("static_shapes", model, dims={"past": 24}).model.graph.input[2]) == [1, 25]


def test_static_shapes_folds_to_the_end():
    model = graph("""g (float[T] x) => (float[T] y) <int64 zero = {0}, int64 one = {1}> {
        n = Size(x) r = Range(zero, n, one) c = Cast<to=1>(r) s = Sin(c) y = Add(x, s) }""")
    result = bundled("static_shapes", model, shape=[300]).model
    assert ops(result) == ["Add"]
    assert_close(run(result, {"x": np.zeros(300, np.float32)}), [np.sin(np.arange(300))])


def test_a_plain_pool_whose_result_flows_on_raises_none():
    pooled = "p = AveragePool<kernel_shape=[2,2], strides=[2,2]>(x)"
    dense = image(
        f"{pooled} c = Conv<pads=[1,1,1,1]>(p, w) j = Concat<axis=1>(p, c) y = Resize(j, , two)",
        "float[4] two = {1, 1, 2, 2}",
    )
    for model in (dense, image(f"{pooled} r = Relu(p) y = GlobalAveragePool(r)")):
        assert doubts("- shapes: {input: [1, 1, 16, 16]}", model) == []


@pytest.mark.parametrize("scale", [np.log(12), np.log(12) / 2, 12**-0.5, np.log(12) / np.log(512)])
def test_a_scale_that_is_worked_out_from_the_length_is_doubted(scale):
    model = graph(f"g (float[1,12,4] x) => (float[1,A,4] y) <float k = {{{scale}}}> {{ [culprit] y = Mul(x, k) }}")
    [doubt] = doubts("- shapes: {input: [1, 20, 4]}", model)
    assert "may have come from the old size 12" in doubt


@pytest.mark.parametrize("guess", DOUBTED)
def test_each_command_that_a_doubt_names_settles_it(cli, guess):
    size = "--set", "height=15", "--set", "width=15", "--dry-run"
    said = cli("apply", "set_size", save("m.onnx", DOUBTED[guess]), *size).err
    commands = [shlex.split(each) for each in re.findall("`((?:--set|onnxrecipe) .*?)`", said)]
    assert commands
    for words in commands:
        if words[0] == "--set":
            assert cli("apply", "set_size", "m.onnx", *size, *words).status == 0
        else:
            assert cli(*["m.onnx" if word == "MODEL" else word for word in words[1:]], "-o", "first.onnx").status == 0
            assert cli("apply", "set_size", "first.onnx", *size).status == 0


def test_expected_results_settle_any_guess_about_a_fixed_size_that_they_bear_out():
    step, plain = (
        "- shapes: {input: [1, 1, 16, 16]}",
        image("y = AveragePool<kernel_shape=[4,4], strides=[4,4]>(x)", size=16),
    )
    assert result_of(step, POOL, strict=True, verify="rules", expect=results_of(plain)).changed
    assert "adaptive" in refusal("- shapes: {input: [1, 1, H, W]}", POOL, expect=results_of(plain))


def attention(length, window, form):
    """The mask is a constant, as an exporter folds it."""
    apart = np.arange(length)[:, None] - np.arange(length)
    seen = (abs(apart) < window) & (apart >= 0 if form != "on both sides" else True)
    masking = "a = Add(s, mask)" if form == "additive" else "a = Where(mask, s, low)"
    model = graph(f"""g (float[1,{length},4] x) => (float[1,A,4] y) <float low = {{-1e9}}> {{
        t = Transpose<perm=[0,2,1]>(x) s = MatMul(x, t) [culprit] {masking} p = Softmax(a) y = MatMul(p, x) }}""")
    mask = np.where(seen, 0, -1e9).astype(np.float32) if form == "additive" else seen
    model.graph.initializer.append(onnx.numpy_helper.from_array(mask, "mask"))
    return model


@pytest.mark.parametrize("form", ["additive", "truth values", "on both sides"])
@pytest.mark.parametrize("length", [20, "T"])
def test_a_mask_that_grows_needs_its_window_stated(form, length):
    short, step = attention(12, 14, form), f"- shapes: {{input: [1, {length}, 4]"
    [doubt] = doubts(step + "}", short)
    assert "at node culprit, a mask grows, and may hide a sliding window" in doubt
    for stated, window in ((12, 12), (14, 14), ("none", 99)):
        result, judge = result_of(f"{step}, window: {stated}}}", short).model, attention(20, window, form)
        assert_close(run(result, feed(judge)), run(judge, feed(judge)))
    assert "shows no window of 8" in refusal(step + ", window: 8}", short)


def test_a_mask_that_shrinks_or_shows_its_window_raises_none():
    assert doubts("- shapes: {input: [1, 7, 4]}", attention(12, 14, "additive")) == []
    assert doubts("- shapes: {input: [1, 20, 4]}", attention(12, 5, "additive")) == []


def test_a_mask_over_half_of_the_width_is_doubted_and_a_thin_border_is_not():
    def masked(zeros):
        return image("y = Mul(x, mask)", f"float[12] mask = {{{', '.join('0' * zeros + '1' * (12 - zeros))}}}")

    steps = "- shapes: {input: [1, 1, 16, 16]}"
    assert ["a share of the old size" in each for each in doubts(steps, masked(6))] == [True]
    assert not doubts(steps, masked(2))


def test_a_grid_times_a_stride_that_equals_its_size_is_no_doubt():
    model = image(
        "a = Add(x, ramp) y = Mul(a, stride)", "float[12] ramp = {0,1,2,3,4,5,6,7,8,9,10,11}, float stride = {12}"
    )
    assert not doubts("- shapes: {input: [1, 1, 16, 16]}", model)


def test_the_usual_scale_of_attention_is_no_doubt_where_a_logarithm_gives_it_too():
    model = graph(
        """g (float[1,100,128] x, float[128,32] w) => (float[1,A,B] y) <float scale = {0.17677669}> {
        r = Relu (x)  q = MatMul (r, w)  k = Transpose <perm = [0, 2, 1]> (q)
        scores = MatMul (q, k)  y = Mul (scores, scale) }""",
        weights="w",
    )
    assert not doubts("- shapes: {input: [1, 96, 128]}", model)
