"""The PIMCOMP front end, which is written with the export step."""

import subprocess
import sys

import numpy as np
import pytest
from support import LIGHT, SHARED, assert_close, bundled, feed, graph, needs_shared, real, run

import onnxrecipe


@needs_shared
@pytest.mark.parametrize(("recipe", "ending"), [("pimcomp", "json"), ("pimcomp_flat", "flat.json")])
@pytest.mark.parametrize(
    "name", ["light_bvlc_alexnet", "light_inception_v1", "light_shufflenet", "light_squeezenet", "mobilenetv2_7_light"]
)
def test_the_original_front_end_is_reproduced(tmp_path, name, recipe, ending):
    onnxrecipe.apply(
        recipe, LIGHT / f"{name}.onnx" if name.startswith("light") else real(name), tmp_path / "out.json", verify="off"
    )
    command = [
        sys.executable,
        SHARED / "pimcomp/compare.py",
        tmp_path / "out.json",
        SHARED / f"pimcomp/expected/{name}.{ending}",
    ]
    assert subprocess.run(command, capture_output=True, text=True).stdout == "same\n"


@needs_shared
def test_the_quirk_as_a_recipe_gives_what_inference_gives():
    assert (
        bundled("mobilenetv2", real("mobilenetv2_7_light")).document
        == bundled("pimcomp", real("mobilenetv2_7_light"), "off").document
    )


@needs_shared
def test_two_exporters_give_the_same_records():
    lists = [
        bundled("mobilenetv2", real(f"mobilenetv2_w025_{kind}")).document["node_list"] for kind in ("opset10", "dynamo")
    ]
    old, new = (
        [{k: v for k, v in record.items() if k not in ("name", "provider", "consumer")} for record in each]
        for each in lists
    )
    assert len(old) == 102
    assert old == new


@needs_shared
def test_all_unsupported_ops_are_named_at_once():
    with pytest.raises(onnxrecipe.FitError, match=r"(?s)Slice, 8 nodes.*Mul, 104 nodes.*Resize, 2 nodes"):
        bundled("pimcomp", real("yolox_nano_focus"))


def records(body, constants="", inputs="float[N,4,6,6] x", opset=19, **params):
    text = (
        f"g (float[4,4,3,3] w, {inputs}) => (float[] y) <float zero = "
        f"{{0}}{constants and ', ' + constants}> {{ {body} }}"
    )
    model = graph(text, opset, "w", ir=3 if opset < 9 else 9)
    return bundled("pimcomp", model, **params).document["node_list"]


def operations(*arguments, **options):
    return " ".join(record["operation"].removeprefix("OP_") for record in records(*arguments, **options)[1:])


def test_the_real_input_gets_the_batch():
    assert [(record["name"], record["output_dim"]) for record in records("y = Conv(x, w)", opset=8)] == [
        ("x", [1, 4, 6, 6]),
        ("y", [1, 4, 4, 4]),
    ]


def test_defaults_and_resolved_pads_are_written():
    param = records('y = Conv<auto_pad="SAME_LOWER", strides=[2,2]>(x, w)')[1]["param"]
    assert [param[key] for key in ("pad_h0", "pad_h1", "dilation_w", "group", "kernel_h")] == [1, 0, 1, 1, 3]


def test_mul_is_written_only_on_request():
    assert records("y = Mul(x, x)", mul_as_add=True)[1]["param"] == {"eletype": 2}


SHUFFLE = "a = Reshape(x, s) t = Transpose<perm=[%s]>(a) y = Reshape(t, back)"

HW = "int64[8] p = {0,0,1,1,0,0,1,1}"


@pytest.mark.parametrize(
    ("body", "constants", "expected"),
    [
        (SHUFFLE % "0,2,1,3,4", "int64[5] s = {1,2,2,6,6}, int64[4] back = {1,4,6,6}", "SHUFFLE"),
        ("q = Pad(x, p, zero) y = Conv(q, w)", HW, "CONV"),
        ("q = Pad(x, p) y = Conv(q, w)", "int64[8] p = {1,0,1,1,0,0,1,1}", "PAD CONV"),
        ("q = Pad(x, p) y = MaxPool<kernel_shape=[3,3]>(q)", HW, "PAD POOL"),
        ("r = Relu(x) q = Pad(r, p) y = MaxPool<kernel_shape=[3,3]>(q)", HW, "RELU POOL"),
        ("q = Pad(x, p) y = AveragePool<kernel_shape=[3,3]>(q)", HW, "PAD POOL"),
        ("q = Pad(x, p) y = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(q)", HW, "PAD POOL"),
        ("c = Conv(x, w) r = Relu(c) y = Tanh(r)", "", "CONV TANH"),
        ("c = Conv(x, w) r = Relu(c) y = Add(r, c)", "", "CONV RELU ELTWISE"),
        ("c = Conv(x, w) six = Constant<value_float=6.0>() y = Clip(c, zero, six)", "", "CONV CLIP"),
        ("y = ReduceMean(x, axes)", "int64[2] axes = {-1, -2}", "POOL"),
        ("f = Flatten(x) m = Reshape(w, s) y = Gemm(f, m)", "int64[2] s = {144, 1}", "FLATTEN FC"),
    ],
)
def test_what_is_fused_and_what_is_not(body, constants, expected):
    assert operations(body, constants) == expected


@pytest.mark.parametrize(
    ("body", "constants", "inputs"),
    [
        ("[culprit] y = Concat<axis=2>(x, x)", "", None),
        ("f = Flatten(x) [culprit] y = Gemm<alpha=2.0, transB=1>(f, f)", "", None),
        ("f = Flatten(x) [culprit] y = Gemm<beta=2.0, transB=1>(f, f, zero)", "", None),
        ("f = Flatten(x) [culprit] y = Gemm<transA=1>(f, f)", "", None),
        ("[culprit] y = Conv(x, k)", "float[1,1,1] k = {1}", "float[1,1,6] x"),
        ("[culprit] y = MaxPool<kernel_shape=[2]>(x)", "", "float[1,1,6] x"),
        ("[culprit] y = GlobalAveragePool(x)", "", "float[1,1,6] x"),
        ("[culprit] y = MaxPool<kernel_shape=[2,2], dilations=[2,2]>(x)", "", None),
        ('[culprit] q = Pad<mode="reflect">(x, p) y = Conv(q, w)', HW, None),
        ("[culprit] q = Pad(x, p, one) y = Conv(q, w)", HW + ", float one = {1}", None),
        ("[culprit] y = Relu(x)", "", "float[1,4,H,W] x"),
    ],
)
def test_what_the_format_cannot_say_is_refused(body, constants, inputs):
    with pytest.raises(onnxrecipe.FitError, match=r"(?s)cannot be exported.*culprit"):
        records(body, constants, inputs or "float[N,4,6,6] x")


@pytest.mark.parametrize(
    ("body", "constants", "expected"),
    [
        (SHUFFLE % "0,1,2,4,3", "int64[5] s = {1,2,2,6,6}, int64[4] back = {1,4,6,6}", "RESHAPE TRANSPOSE RESHAPE"),
        (SHUFFLE % "0,2,1,3,4", "int64[5] s = {1,4,2,3,6}, int64[4] back = {1,4,6,6}", "RESHAPE TRANSPOSE RESHAPE"),
        ("r = Reshape(x, s) y = MaxPool<kernel_shape=[2,2]>(r)", "int64[4] s = {1,2,12,6}", "RESHAPE POOL"),
        ("y = Softmax<axis=2>(x)", "", "SOFTMAX"),
        ("y = LRN<size=3>(x)", "", "LRN"),
        ("y = Gather<axis=1>(x, i)", "int64[2] i = {1, 0}", "GATHER"),
        ("y = Dropout(x, half, yes)", "float half = {0.5}, bool yes = {1}", "DROPOUT"),
    ],
)
def test_attributes_are_dropped_only_on_request(body, constants, expected):
    with pytest.raises(onnxrecipe.FitError, match="drop_attributes=true"):
        records(body, constants)
    assert operations(body, constants, drop_attributes=True) == expected


def by_the_back_end(record, x):
    """A pool there has no ceil_mode, and leaves its pads out of the maximum and the mean."""
    p = record["param"]
    if record["operation"] == "OP_PAD":
        return np.pad(x, [(p[f"pad_{axis}_h"], p[f"pad_{axis}_w"]) for axis in range(4)])
    x = np.pad(x, [(0, 0), (0, 0), (p["pad_h0"], p["pad_h1"]), (p["pad_w0"], p["pad_w1"])], constant_values=np.nan)
    windows = np.lib.stride_tricks.sliding_window_view(x, (p["kernel_h"], p["kernel_w"]), (2, 3))
    return (np.nanmean if p["pool_method"] else np.nanmax)(windows[:, :, :: p["stride_h"], :: p["stride_w"]], (4, 5))


@pytest.mark.parametrize("opset", [11, 19])
@pytest.mark.parametrize("ceil_mode", [0, 1])
@pytest.mark.parametrize("pool", ["MaxPool<", "AveragePool<", "AveragePool<count_include_pad=1,"])
@pytest.mark.parametrize(
    "window",
    [
        "kernel_shape=[3,3], strides=[2,2]",
        "kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]",
        "kernel_shape=[2,2], strides=[2,2], pads=[1,1,1,1]",
        'kernel_shape=[3,3], strides=[2,2], auto_pad="SAME_UPPER"',
    ],
)
def test_the_records_of_a_pool_compute_what_it_does(window, pool, ceil_mode, opset):
    model = graph(f"g (float[1,2,6,5] x) => (float[] y) {{ y = {pool} {window}, ceil_mode={ceil_mode}>(x) }}", opset)
    x = feed(model)["x"]
    expected = run(model, {"x": x})
    for record in bundled("pimcomp", model).document["node_list"][1:]:
        x = by_the_back_end(record, x)
        assert list(x.shape) == record["output_dim"]
    assert_close([x], expected)
