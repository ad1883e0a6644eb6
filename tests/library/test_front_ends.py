"""What `ncnn` and `c_source` write, in the real ncnn and through a real compiler, against onnxruntime."""

# ruff: noqa: E501
import os
import re
import shutil

import numpy as np
import onnx
import pytest
from support import DETECTOR, graph

import onnxrecipe
from onnxrecipe import limits

NCNN = os.environ.get("NCNN_PYTHON")
STRICT_CC = "cc gcc -Wall -Wextra -Werror -pedantic"
needs_ncnn = pytest.mark.skipif(not NCNN, reason="NCNN_PYTHON names no Python that has ncnn")
needs_gcc = pytest.mark.skipif(not shutil.which("gcc"), reason="there is no gcc")


def model(shape, nodes, opset=17, **constants):
    """The outputs are y and its like. A tuple is the shape of a seeded weight; anything else is the values."""
    outputs = ", ".join(dict.fromkeys(re.findall(r"\by\d?\b", nodes)))
    proto = graph(f"g (float[{shape}] x) => ({outputs}) {{ {nodes} }}", opset)
    random = np.random.default_rng(0)
    for name, value in constants.items():
        array = random.standard_normal(value) / 2 if isinstance(value, tuple) else np.array(value)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        proto.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return onnx.shape_inference.infer_shapes(proto, strict_mode=True)


def both_ways(op, rest="", **more):
    gates, results = {"LSTM": (4, "y, y1, y2"), "GRU": (3, "y, y1")}[op]
    operands = ", ".join(["x, w, r, b", *(['""', *more] if more else [])])
    nodes = f'{results} = {op} <hidden_size = 5, direction = "bidirectional"{rest}> ({operands})'
    return model("6,1,3", nodes, w=(2, gates * 5, 3), r=(2, gates * 5, 5), b=(2, gates * 10), **more)


ORDERS = [[1, 0, 2, 3], [3, 1, 0, 2], [2, 3, 1, 0], [0, 3, 1, 2]]
FOR_BOTH = {
    "convolutions": model(
        "1,4,9,10",
        """a = Conv <strides = [2, 1], dilations = [1, 2], pads = [1, 0, 2, 3]> (x, w, b)  y = LeakyRelu <alpha = 0.1> (a)
        c = Conv <group = 2, auto_pad = "SAME_LOWER", strides = [2, 2]> (x, v)  y1 = Clip (c, low, high)""",
        w=(3, 4, 3, 3), b=(3,), v=(6, 2, 2, 3), low=-0.5, high=0.75,
    ),
    "pools": model(
        "1,3,8,9",
        """y = MaxPool <kernel_shape = [3, 2], strides = [2, 2], ceil_mode = 1, pads = [0, 1, 0, 0]> (x)
        y1 = AveragePool <kernel_shape = [3, 3], strides = [2, 2], pads = [1, 0, 1, 1], ceil_mode = 1> (x)
        y2 = AveragePool <kernel_shape = [2, 3], pads = [1, 1, 0, 1], count_include_pad = 1> (x)
        y3 = GlobalAveragePool (x)  y4 = GlobalMaxPool (x)""",
    ),
    "attention": model(
        "1,6,16",
        """n = LayerNormalization (x, g, b)  m = MatMul (n, w)  a = Add (m, c)  r = Reshape (a, heads)
        t = Transpose <perm = [2, 0, 3, 1, 4]> (r)  q, k, v = Split (t)  u = Transpose <perm = [0, 1, 2, 4, 3]> (k)
        s = MatMul (q, u)  p = Softmax (s)  y = MatMul (p, v)""",
        g=(16,), b=(16,), w=(16, 48), c=(48,), heads=[1, 6, 3, 2, 8],
    ),
    "rows": model(
        "1,7", "a = Gemm <transB = 1> (x, w, b)  y = Relu (a)  c = MatMul (x, v)  y1 = Sigmoid (c)  t = Transpose (x)  y2 = MatMul (w, t)",
        w=(5, 7), b=(5,), v=(7, 3),
    ),
    "broadcasts": model(
        "2,3,4,5",
        "y = Sub (k, x)  y1 = Div (x, k)  y2 = Mul (c, x)  y3 = Sub (w, x)  m = ReduceMean <axes = [1, 3]> (x)  y4 = Add (x, m)",
        k=1.5, c=(3, 1, 1), w=(5,),
    ),
    "orders": model("2,3,4,5", " ".join(f"y{k} = Transpose <perm = {each}> (x)" for k, each in enumerate(ORDERS))),
    "parts": model(
        "1,4,6,5",
        """y = Slice (x, starts, ends, axes)  y1 = Slice (x, ends, starts, axes, back)  y2 = Concat <axis = -2> (x, c, x)
        y3 = Gather <axis = 2> (x, last)  y4 = Concat <axis = 0> (x, x)""",
        starts=[1, -4], ends=[3, 99], axes=[1, 3], back=[-1, -2], c=(1, 4, 2, 5), last=-1,
    ),
    "an output that is read, and one that is the input": model("1,3,4", "y = Relu (x)  y1 = Exp (y)  y2 = Identity (x)"),
}  # fmt: skip
FOR_NCNN = {
    "infinities, a power of 0, and a batch in a pool": model(
        "2,2,4,4",
        """r = Relu (x)  y = Pow (r, k)  y1 = Clip (x, k, top)  y2 = Min (x, top)  y3 = MaxPool <kernel_shape = [2, 2]> (x)""",
        k=1.5, top=np.inf,
    ),
    "a second input, behind one that is read twice": graph(
        "g (float[1,4] a, float[1,4] b) => (float[1,4] y) { square = Mul (a, a)  y = Add (square, b) }"
    ),
    "one and three spatial axes": model(
        "1,4,24",
        """y = Conv <strides = [2], pads = [2, 1], dilations = [2]> (x, w)  y1 = Conv <group = 4> (x, d)
        y2 = ConvTranspose <strides = [2], output_padding = [1]> (x, w)  y3 = MaxPool <kernel_shape = [3], pads = [0, 1]> (x)
        r = Reshape (x, cube)  y4 = Conv <pads = [1, 0, 0, 0, 1, 2], strides = [1, 2, 1]> (r, v)
        y5 = AveragePool <kernel_shape = [2, 1, 3], pads = [1, 0, 0, 0, 0, 1], strides = [1, 2, 1]> (r)
        y6 = ConvTranspose <strides = [2, 1, 2], output_padding = [1, 0, 0]> (r, v)""",
        w=(4, 4, 3), d=(4, 1, 3), v=(4, 4, 2, 1, 3), cube=[1, 4, 2, 3, 4],
    ),
    "deconvolutions": model(
        "1,4,5,6",
        """a = ConvTranspose <strides = [2, 3], pads = [1, 0, 0, 2], output_padding = [1, 0]> (x, w, b)  y = HardSwish (a)
        y1 = ConvTranspose <group = 2, dilations = [2, 1]> (x, w)""",
        w=(4, 3, 3, 3), b=(3,),
    ),
    "norms": model(
        "1,4,5,6",
        """y = BatchNormalization (x, g, b, m, var)  y1 = InstanceNormalization <epsilon = 0.1> (x, g, b)
        y2 = LayerNormalization <axis = 2> (x, w)  y3 = LRN <size = 3, alpha = 0.5> (x)  y4 = Softmax <axis = 1> (x)
        y5 = PRelu (x, slope)  y6 = ReduceSum <keepdims = 0> (x, axes)  y7 = ReduceMax <axes = [2]> (x)""",
        g=(4,), b=(4,), m=(4,), var=[1.0, 2.0, 0.5, 3.0], w=(5, 6), slope=(4, 1, 1), axes=[1, -1],
    ),
    "functions": model(
        "1,40",
        """a = Tanh (x)  b = Elu <alpha = 0.5> (x)  c = Selu (x)  d = Gelu (x)  e = Gelu <approximate = "tanh"> (x)
        f = HardSigmoid <alpha = 0.3> (x)  g = Mish (x)  h = Erf (x)  i = Pow (x, two)  j = Pow (x, three)  k = Abs (x)
        l = Pow (k, part)  m = Sqrt (k)  n = Sin (x)  o = Cos (x)  p = Atan (x)  q = Round (x)  r = Floor (x)  s = Ceil (x)
        t = Softplus (x)  u = Max (x, a)  v = Min (x, part)  w = Clip (x, "", part)
        y = Concat <axis = 0> (a, b, c, d, e, f, g, h, i, j, l, m, n, o, p, q, r, s, t, u, v, w)""",
        20, two=2.0, three=3.0, part=0.3,
    ),
    "resizes": model(
        "1,2,5,6",
        """y = Resize <coordinate_transformation_mode = "asymmetric", nearest_mode = "floor"> (x, "", k)
        y1 = Resize <mode = "linear"> (x, "", "", sizes)  y2 = Resize <mode = "cubic"> (x, "", k)
        y3 = Resize <mode = "linear", coordinate_transformation_mode = "align_corners"> (x, "", "", sizes)
        y4 = Resize (x, "", "", sizes)  r = Reshape (x, line)  y5 = Resize <mode = "linear"> (r, "", longer)""",
        k=[1.0, 1.0, 3.0, 2.0], sizes=[1, 2, 8, 5], line=[1, 2, 30], longer=[1.0, 1.0, 2.0],
    ),
    "pads and tiles": model(
        "1,4,4,6",
        """y = Pad (x, all, k)  y1 = Pad <mode = "reflect"> (x, frame)  y2 = Pad <mode = "edge"> (x, frame)
        y3 = Tile (x, times)  y4 = Expand (x, more)""",
        all=[0, 1, 0, 2, 0, 2, 3, 1], k=0.5, frame=[0, 0, 1, 2, 0, 0, 3, 0], times=[1, 2, 1, 3], more=[3, 1, 1, 1],
    ),
    "shuffles": model(
        "1,8,4,6",
        """y = DepthToSpace <blocksize = 2> (x)  y1 = DepthToSpace <blocksize = 2, mode = "CRD"> (x)
        y2 = SpaceToDepth <blocksize = 2> (x)  a = Reshape (x, five)  b = Transpose <perm = [0, 2, 1, 3, 4]> (a)
        y3 = Reshape (b, back)  c = Reshape (x, six)  d = Transpose <perm = [0, 1, 4, 2, 5, 3]> (c)  y4 = Reshape (d, large)""",
        five=[1, 2, 4, 4, 6], back=[1, 8, 4, 6], six=[1, 2, 2, 2, 4, 6], large=[1, 2, 8, 12],
    ),
    "an LSTM": both_ways("LSTM"),
    "an LSTM with a state": both_ways("LSTM", h=(2, 1, 5), c=(2, 1, 5)),
    "torch's GRU": both_ways("GRU", ", linear_before_reset = 1", h=(2, 1, 5)),
    "ONNX's default GRU": both_ways("GRU"),
}  # fmt: skip


def in_ncnn(source, folder, recipe="ncnn", **options):
    return onnxrecipe.apply(recipe, source, output=folder / "net.param", runtime="ncnn", runtime_python=NCNN, **options)


def is_right(result):
    return result.checks[-1].subject.startswith("in ") and result.checks[-1].evidence == "same"


@needs_ncnn
@pytest.mark.parametrize("name", [*FOR_BOTH, *FOR_NCNN])
def test_in_the_real_ncnn(name, tmp_path):
    assert is_right(in_ncnn((FOR_BOTH | FOR_NCNN)[name], tmp_path))


@needs_gcc
@pytest.mark.parametrize("name", FOR_BOTH)
def test_through_gcc(name, tmp_path):
    assert is_right(onnxrecipe.apply("c_source", FOR_BOTH[name], output=tmp_path / "net.c", runtime=STRICT_CC))


@needs_ncnn
def test_weights_in_float16_are_padded_to_words(tmp_path):
    odd = model("1,3,4,4", "a = Conv (x, w, b)  t = Tanh (a)  y = Conv (t, w, b)", w=(3, 3, 1, 1), b=(3,))
    assert is_right(in_ncnn(odd, tmp_path, params={"weights": "float16"}, runtime_tolerance=0.01))
    assert (tmp_path / "net.bin").stat().st_size == 2 * (4 + 2 * 10 + 4 * 3)


def with_hostile_names():
    proto = model("1,4", "a = Add (x, w)  b = Relu (a)  y = Mul (a, b)  y1 = Exp (b)", w=(4,))
    names = {
        "x": "an input\n0=1",
        "w": '*/ system("x"); /*',
        "a": "图" * 200,
        "b": "图" * 201,
        "y": "int",
        "y1": "output_1",
    }
    for each in (*proto.graph.input, *proto.graph.output, *proto.graph.initializer, *proto.graph.value_info):
        each.name = names[each.name]
    for node in proto.graph.node:
        node.input[:], node.output[:] = [names[each] for each in node.input], [names[each] for each in node.output]
    return proto


@needs_ncnn
def test_no_name_breaks_the_param_file(tmp_path):
    assert is_right(in_ncnn(with_hostile_names(), tmp_path))


@needs_gcc
def test_no_name_becomes_code(tmp_path):
    assert is_right(onnxrecipe.apply("c_source", with_hostile_names(), output=tmp_path / "net.c", runtime=STRICT_CC))
    assert "system" not in (tmp_path / "net.c").read_text()


@needs_ncnn
def test_a_wrong_field_is_traced_to_its_record(tmp_path):
    table = {"extends": "ncnn", "ops": {"ncnn.Swish": {"op": "Sigmoid"}}}
    with pytest.raises(onnxrecipe.FitError, match=r"record \d+ \(Sigmoid\), of node fine/Swish, is computed wrongly"):
        in_ncnn(DETECTOR, tmp_path, {"version": 1, "steps": [{"export": table}]})
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("recipe", "output"), [("ncnn", "net.param"), ("c_source", "net.c")])
def test_each_node_earns_twice_the_budget_that_it_needs(recipe, output, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "RUN_STEPS", 0)
    monkeypatch.setattr(limits, "EXPORT_STEPS_PER_NODE", limits.EXPORT_STEPS_PER_NODE // 2)
    layers = [f"c{k} = Conv <pads = [1, 1, 1, 1]> (t{k}, w)  t{k + 1} = Add (c{k}, t{k})" for k in range(20)]
    deep = model("1,4,8,8", f"t0 = Relu (x)  {' '.join(layers)}  y = Sigmoid (t20)", w=(4, 4, 3, 3))
    onnxrecipe.apply(recipe, deep, output=tmp_path / output, verify="off")
    assert len(list(tmp_path.iterdir())) == 2
