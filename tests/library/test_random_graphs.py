"""The recipes that keep results do so on any graph."""

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import assert_close, examples, feed, graph, run

from onnxrecipe.checks.verifier import Options
from onnxrecipe.commands import applying

# Each takes {a} and {b}, both [N,4,6,6], and gives {y} of that shape. A pair is for old and new opsets.
LAYERS = [
    "{y} = Relu({a})",
    "{y} = Identity({a})",
    "{y} = Dropout({a})",
    "{y} = Add({a}, {b})",
    "{y} = Mul({a}, one)",
    "{y} = Mul(channel, {a})",
    "{y} = Add({a}, channel)",
    "{y} = Conv<pads=[1,1,1,1]>({a}, w)",
    '{y} = Conv<auto_pad="SAME_UPPER">({a}, w, bias)',
    "{y} = ConvTranspose<pads=[1,1,1,1]>({a}, w)",
    "{y} = BatchNormalization({a}, bias, bias, bias, var)",
    "{y} = Transpose<perm=[0,1,3,2]>({a})",
    "{y} = MaxPool<kernel_shape=[5,5], pads=[2,2,2,2]>({a})",
    "{y}h = HardSigmoid<alpha=0.16666667>({a}) {y} = Mul({a}, {y}h)",
    "{y}c = Cast<to=11>({a}) {y} = Cast<to=1>({y}c)",
    "{y}f = Flatten({a}) {y}s = Shape({b}) {y} = Reshape({y}f, {y}s)",
    "{y}f = Reshape({a}, rows) {y}m = MatMul({y}f, square) {y}a = Add({y}m, six) {y} = Reshape({y}a, back)",
    "{y} = Gather<axis=1>({a}, order)",
    ("{y}p = Pad<pads=[0,0,1,1,0,0,1,1]>({a}) {y} = Conv({y}p, w)", "{y}p = Pad({a}, pads) {y} = Conv({y}p, w)"),
    """{y} = If(flag) <then_branch = t () => (float[] {y}t) {{ {y}i = Identity({a}) {y}t = Add({y}i, channel) }},
                       else_branch = e () => (float[] {y}e) {{ {y}e = Identity({b}) }}>""",
]


@st.composite
def random_graphs(draw):
    opset, batch = draw(st.sampled_from([9, 11, 13, 18])), draw(st.sampled_from(["1", "N"]))
    tensors, lines = ["x"], []
    for index, layer in enumerate(draw(st.lists(st.sampled_from(LAYERS), min_size=1, max_size=9))):
        text = layer if isinstance(layer, str) else layer[opset >= 11]
        lines.append(
            text.format(y=f"t{index}", a=draw(st.sampled_from(tensors[:-3:-1])), b=draw(st.sampled_from(tensors)))
        )
        tensors.append(f"t{index}")
    outputs = ", ".join(
        f"float[{batch},4,6,6] {name}" for name in sorted({tensors[-1], draw(st.sampled_from(tensors[1:]))})
    )
    text = f"""g (float[{batch},4,6,6] x, bool flag, float[4,4,3,3] w, float[4] bias,
        float[4] var, float[4,1,1] channel,
        float[6,6] square, float[6] six) => ({outputs}) <float one = {{1}}, int64[2] rows = {{-1, 6}},
        int64[4] back = {{-1, 4, 6, 6}}, int64[8] pads = {{0,0,1,1,0,0,1,1}},
            int64[4] order = {{0, 1, 2, 3}}> {{ {" ".join(lines)} }}"""
    return graph(text, opset, "w bias var channel square six")


KEEPING = ["simplify", "fold_batchnorm", "expand_hardswish", "fuse_hardswish", "gather_to_slice", "split_large_maxpool"]


@pytest.fixture(scope="module")
def recipes():
    return {name: applying.load_recipe(name, {}) for name in KEEPING}


@examples(120)
@given(model=random_graphs(), chosen=st.lists(st.sampled_from(KEEPING), min_size=1, max_size=3))
def test_random_graphs_stay_valid_and_equal(recipes, worker, model, chosen):
    result = model
    for name in chosen:
        result = applying.run(recipes[name], result, None, Options("off"), worker).model
    onnx.checker.check_model(result, full_check=True)
    assert [info.name for info in result.graph.output] == [info.name for info in model.graph.output]
    for flag in (True, False):
        inputs = feed(model) | {"flag": np.array(flag)}
        expected = run(model, inputs)
        scale = max(1, *(abs(array).max() for array in expected))
        assert_close([array / scale for array in run(result, inputs)], [array / scale for array in expected])
