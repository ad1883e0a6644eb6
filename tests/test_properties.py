"""Properties that hold for any input. The examples are seeded, so a run is repeatable."""

import contextlib
import re

import numpy as np
import onnx
import pytest
from google.protobuf.message import DecodeError
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import DETECTOR, assert_close, feed, graph, run

import onnxrecipe
from onnxrecipe import bundle
from onnxrecipe.graph import reading, wire
from onnxrecipe.graph.weights import Store
from onnxrecipe.lang.functions import FUNCTIONS
from onnxrecipe.runner import applying


def examples(number):
    return settings(
        max_examples=number, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
    )


@st.composite
def weighty_models(draw):
    """Weights wherever a model can hold them, in raw and in typed fields."""

    def tensor():
        values = np.arange(draw(st.sampled_from([0, 3, 16, 40])), dtype=draw(st.sampled_from(["f4", "f8", "i8"])))
        kind = onnx.helper.np_dtype_to_tensor_dtype(values.dtype)
        raw = draw(st.booleans())
        made = onnx.helper.make_tensor("w", kind, values.shape, values.tobytes() if raw else values, raw)
        made.MergeFrom(onnx.TensorProto(**draw(st.sampled_from([{}, {"doc_string": "after"}, {"data_location": 0}]))))
        return made

    def nested(depth):
        nodes = [onnx.helper.make_node("Constant", [], ["c"], value=tensor())]
        nodes += [onnx.helper.make_node("If", [], [], then_branch=nested(depth - 1))] if depth else []
        return onnx.helper.make_graph(nodes, "g", [], [], [tensor() for _ in range(draw(st.integers(0, 2)))])

    model = onnx.helper.make_model(nested(draw(st.integers(0, 2))))
    model.functions.add(name="f", node=nested(0).node)
    return model


def through_the_wire(data):
    """The model as it comes back, by each of the two ways that weights are put in again."""
    store = Store()
    skeleton = reading.skeleton(data, data, store)
    return onnx.ModelProto.FromString(store.inlined(skeleton.SerializeToString(), 1 << 30)), skeleton, store


@examples(600)
@given(weighty_models(), st.data())
def test_the_lazy_reader_agrees_with_the_protobuf_library(model, data):
    raw = bytearray(model.SerializeToString())
    for _ in range(data.draw(st.integers(0, 2))):
        raw[data.draw(st.integers(0, len(raw) - 1))] = data.draw(st.integers(0, 255))
    raw = bytes(raw[: data.draw(st.one_of(st.none(), st.integers(1, len(raw))))])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(wire, "LARGE", 48)
        try:
            expected = onnx.ModelProto.FromString(raw)
        except DecodeError:
            with pytest.raises(DecodeError):
                through_the_wire(raw)
            return
        actual, skeleton, store = through_the_wire(raw)
    assert actual.SerializeToString() == expected.SerializeToString()
    if expected == model:
        assert all(len(tensor.raw_data) < 48 for tensor in skeleton.graph.initializer)
        store.read_into(skeleton)
        assert skeleton == model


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
def test_random_graphs_stay_valid_and_equal(recipes, runtime, model, chosen):
    result = model
    for name in chosen:
        result = applying.run(recipes[name], result, None, "off", runtime).model
    onnx.checker.check_model(result, full_check=True)
    assert [info.name for info in result.graph.output] == [info.name for info in model.graph.output]
    for flag in (True, False):
        inputs = feed(model) | {"flag": np.array(flag)}
        expected = run(model, inputs)
        scale = max(1, *(abs(array).max() for array in expected))
        assert_close([array / scale for array in run(result, inputs)], [array / scale for array in expected])


def apply_text(path, text, runtime):
    path.write_text(text, encoding="utf-8")
    with contextlib.suppress(onnxrecipe.Error):  # any other exception fails the test
        applying.run(applying.load_recipe(str(path), None), DETECTOR, None, "off", runtime)


SPLINTERS = [
    "",
    "null",
    "[]",
    "{}",
    "-1",
    "0",
    "1e99",
    "x",
    "_",
    "*",
    "(",
    ":",
    "\n",
    "$batch",
    "''",
    "true",
    "Relu",
    "[[x]]",
    "é",
]


@examples(300)
@given(name=st.sampled_from(sorted(set(bundle.recipes()) - {"simplify"})), data=st.data())
def test_a_damaged_recipe_raises_only_our_error(tmp_path, runtime, name, data):
    text = re.sub(r"(?m)^ *#.*\n|^description:.*\n(  .*\n)*", "", bundle.recipes()[name].read_text(encoding="utf-8"))
    tokens = re.findall(r"[\w$.]+|\s+|.", text.partition("\ntests:")[0])
    spots = [index for index, token in enumerate(tokens) if not token.isspace()]
    for _ in range(data.draw(st.integers(1, 2))):
        tokens[data.draw(st.sampled_from(spots))] = data.draw(st.sampled_from(SPLINTERS + tokens))
    apply_text(tmp_path / "r.yaml", "".join(tokens), runtime)


ATOMS = [
    "0",
    "-1",
    "2.5",
    "10 ** 9",
    "None",
    "'a'",
    "[]",
    "[1, 2]",
    "{'a': 1}",
    "x",
    "w",
    "attrs",
    "producer(y)",
    "shape(x)",
    "inf",
]
CODE = st.recursive(
    st.sampled_from(ATOMS),
    lambda inner: st.one_of(
        st.builds("({} {} {})".format, inner, st.sampled_from("+ - * / // % ** @ == < in is and".split()), inner),
        st.builds(
            lambda name, items: f"{name}({', '.join(items)})",
            st.sampled_from(sorted(FUNCTIONS)),
            st.lists(inner, min_size=1, max_size=2),
        ),
        st.builds(
            str.format,
            st.sampled_from(
                ["({})[{}]", "({})[{}:]", "[{} for i in {}]", "Add({}, {})", "Concat({}, axis={})", "[*{}, {}]"]
            ),
            inner,
            inner,
        ),
    ),
    max_leaves=4,
)


@examples(600)
@given(code=CODE)
def test_any_expression_raises_only_our_error(tmp_path, runtime, code):
    text = f"version: 1\nsteps:\n- rewrite:\n    match: y = Conv(x, w, **attrs)\n    replace: |\n      y = {code}"
    apply_text(tmp_path / "r.yaml", text, runtime)
