"""The bundled recipes: their own tests, and real models."""

import re

import numpy as np
import onnx
import pytest
from support import ROOT, SHARED, apply, assert_close, bundled, dims, feed, graph, needs_shared, op_counts, real, run

import onnxrecipe
from onnxrecipe import bundle
from onnxrecipe.commands import applying, testing


@pytest.mark.parametrize("name", bundle.recipes())
def test_a_recipe_passes_its_own_tests(worker, name):
    cases = testing.cases(name)
    verdicts = [testing.run(case, worker) for case in cases]
    assert {each.name: each.failures for each in verdicts if each.failures} == {}
    unchecked = [line for each in verdicts for line in each.unchecked]
    # Its fused Conv records a BatchNormalization without the weights, so nothing can run it.
    assert [line for line in unchecked if not re.search(r"pimcomp[.:]Conv", line)] == []
    is_negative = {bool({"unchanged", "refused"} & case.item.entries("expect").keys()) for case in cases}
    assert is_negative == {True, False}


@pytest.mark.parametrize("name", bundle.recipes())
def test_a_recipe_loads_without_a_warning(name):
    assert not applying.load_recipe(name, None).warnings


def resized(images, height, width):
    text = f"""g (float[N,3,H,W] x) => (float[N,3,?,?] y) <int64[4] s = {{{len(images)}, 3, {height}, {width}}}> {{
        y = Resize<mode="linear">(x, , , s) }}"""
    return run(graph(text), {"x": images})[0]


@needs_shared
def test_a_resized_detector_gives_what_the_original_gives_for_resized_images():
    original = real("yolox_nano_focus")
    model = bundled("yolov5_resize", original).model
    assert (dims(model.graph.input[0]), model.opset_import[0].version) == (["N", 3, "H", "W"], 11)
    for shape in ((1, 3, 250, 250), (2, 3, 480, 640)):
        images = np.random.default_rng(0).uniform(0, 255, shape).astype(np.float32)
        expected = [run(original, {"images": image[None]})[0] for image in resized(images, 416, 416)]
        assert_close(run(model, {"images": images}), [np.concatenate(expected)], 1e-3)
    with pytest.raises(onnxrecipe.FitError, match="already applied"):
        bundled("yolov5_resize", model)


@needs_shared
@pytest.mark.parametrize(
    ("recipe", "name", "gone"),
    [
        ("col2im_to_convtranspose", "volo_tiny_opset18", "Col2Im"),
        ("fold_batchnorm", "mobilenetv3_small_opset13", "BatchNormalization"),
        ("focus_to_conv", "yolox_nano_focus", "Slice"),
        ("resize_to_convtranspose", "yolox_nano_focus", "Resize"),
        ("expand_hardswish", "mobilenetv3_small_opset13", "HardSigmoid"),
        ("expand_layernorm", "volo_tiny_opset18", "LayerNormalization"),
        ("gemm_to_conv", "mobilenetv3_small_opset13", "Gemm"),
        ("fuse_layernorm", "convnext_small_opset13", "Sqrt"),
        ("fuse_gelu", "convnext_small_opset13", "Erf"),
        ("fuse_hardswish", "ppocr_cls", "Clip"),
        ("simplify", "mobilenetv3_small_opset13", "Identity"),
    ],
)
def test_an_op_goes_the_results_stay_and_a_second_run_changes_nothing(recipe, name, gone):
    original = onnx.load(real(name))
    result = bundled(recipe, original, "full").model
    assert op_counts(original)[gone]
    assert not op_counts(result)[gone]
    inputs = feed(original, **{"?": 48})
    assert_close(run(result, inputs), run(original, inputs), 1e-3)
    assert not bundled(recipe, result, "off").changed


@needs_shared
@pytest.mark.parametrize(
    ("name", "best_peer"),
    [
        ("models/mobilenetv3_small_opset13", 142),
        ("models/convnext_small_opset13", 157),
        ("models/tract_bidi_lstm", 12),
        ("exports/ssdlite_legacy", 221),
        ("exports/llama_decode_dynamo", 138),
    ],
)
def test_simplify_leaves_no_more_nodes_than_onnxslim_or_onnxsim(name, best_peer):
    assert len(bundled("simplify", SHARED / f"{name}.onnx", "off").model.graph.node) <= best_peer


CHANNELS_LAST = """
- rewrite:
    match: y = (Op := Relu | Sigmoid | HardSigmoid | Add | Mul | Concat)(*xs, **attrs)
    where: all([rank(x) == 4 for x in xs])
    replace: |
      moved = [Transpose(x, perm=[0, 2, 3, 1]) for x in xs]
      y = Transpose(Concat(*moved, axis=3) if Op == "Concat" else Op(*moved, **attrs), perm=[0, 3, 1, 2])
- use: [merge_chains, merge_duplicates]
"""


@needs_shared
@pytest.mark.parametrize("name", ["mobilenetv3_small_opset13", "yolox_nano_focus"])
def test_simplify_takes_the_transposes_out_of_a_network_with_channels_last(name):
    plain = bundled("simplify", real(name), "off").model
    wrapped = apply(CHANNELS_LAST, plain)
    result = bundled("simplify", wrapped, "off").model
    assert op_counts(wrapped)["Transpose"] > 80
    assert op_counts(result) == op_counts(plain)
    assert_close(run(result, feed(plain)), run(plain, feed(plain)), 1e-3)


@needs_shared
@pytest.mark.parametrize("name", ["vit_dynamo_qdq", "bert_len12_legacy", "gpt2_len12_dynamo", "llama_decode_dynamo"])
def test_a_new_batch_is_verified_with_quantization_and_padded_masks(name):
    checks = bundled("set_batch", SHARED / f"exports/{name}.onnx", batch=3).checks
    assert [check.evidence for check in checks] == ["same"]


@needs_shared
@pytest.mark.parametrize("name", ["llama_kv_legacy", "llama_kv_dynamo", "llama_kv_opset23"])
def test_a_decoder_with_a_cache_can_be_run(name):
    checks = bundled("simplify", SHARED / f"exports/{name}.onnx", "full").checks
    assert ({check.evidence for check in checks}, checks[-1].subject) == ({"same"}, "the whole model")


@needs_shared
def test_the_reference_replaces_image_scaler_in_a_real_model(tmp_path):
    page = (ROOT / "docs/recipes.md").read_text(encoding="utf-8").partition("## Ops without a schema")[2]
    (tmp_path / "r.yaml").write_text(page.partition("```yaml")[2].partition("```")[0], encoding="utf-8")
    result = bundled(tmp_path / "r.yaml", real("fns_candy_coreml"))
    assert [node.op_type for node in result.model.graph.node[:2]] == ["Mul", "Add"]
    assert [check.verified for check in result.checks] == [True, True]


def test_no_definition_stands_twice():
    paths = [*bundle.recipes().values(), *bundle.definitions().values(), *bundle.lowerings().values()]
    defined = [name for path in paths for name in re.findall(r"(?m)^  def (\w+)", path.read_text(encoding="utf-8"))]
    assert len(defined) == len(set(defined)) > 0


STACKED = """g (float[T,N,3] x, float[1,16,3] w, float[1,16,4] r, float[1,32] b, float[1,12,4] w2, float[1,12,4] r2)
    => (float[T,1,N,4] y) <int64[1] one = {1}> {
      a = LSTM<hidden_size=4>(x, w, r, b) s = Squeeze(a, one) y = GRU<hidden_size=4>(s, w2, r2) }"""


def test_a_stream_in_chunks_gives_what_the_whole_gives():
    before = graph(STACKED, weights="w r b w2 r2")
    after, x = bundled("expose_rnn_state", before).model, feed(before, T=12)["x"]
    assert [each.name for each in after.graph.input] == ["x", "h_in_0", "c_in_0", "h_in_1"]
    state, parts = [np.zeros([1, 2, 4], np.float32)] * 3, []
    for chunk in np.split(x, 4):
        y, *state = run(after, dict(zip((each.name for each in after.graph.input), [chunk, *state], strict=True)))
        parts.append(y)
    assert_close([np.concatenate(parts)], run(before, {"x": x}))
    assert not bundled("expose_rnn_state", after).changed


def around_a_gru(before="a = Identity(x)", after="y = Identity(b)"):
    """All sizes are 4, so that only the graph tells which axis is time."""
    text = f"""g (float[4,4,4] x, float[1,12,4] w, float[1,12,4] r, float[4,4] m, float[4,4,1] k, float[4,4,3] wide)
        => (float[] y) <int64[1] one = {{1}}, int64[2] rows = {{16, 4}}, int64 last = {{-1}}> {{
          {before}  t = Transpose<perm=[2,0,1]>(a)  s = GRU<hidden_size=4>(t, w, r)  b = Squeeze(s, one)  {after} }}"""
    return graph(text, weights="w r m k wide")


@pytest.mark.parametrize(
    "nodes",
    [
        {"before": "a = Conv(x, k)"},
        {"before": "a = Softmax<axis=1>(x)"},
        {"after": "f = Reshape(b, rows)  p = Gemm(f, m)  y = Softmax(p)"},
        {"after": "h = Gather(b, last)  y = Softmax<axis=0>(h)"},
    ],
)
def test_nodes_that_take_each_frame_alone_can_stream(nodes):
    assert bundled("expose_rnn_state", around_a_gru(**nodes)).model.graph.input[1].name == "h_in_0"


@pytest.mark.parametrize(
    ("nodes", "culprit"),
    [
        ({"before": "a = Conv<pads=[1,1]>(x, wide)"}, "Conv"),
        ({"before": "a = Softmax<axis=2>(x)"}, "Softmax"),
        ({"before": "a = MatMul(x, m)"}, "MatMul"),
        ({"before": "a = Add(x, m)"}, "Add"),
        ({"after": "y = ReduceMean<axes=[0]>(b)"}, "ReduceMean"),
        ({"after": "u = Transpose<perm=[1,0,2]>(b)  y = GRU<hidden_size=4>(u, w, r)"}, "GRU"),
    ],
)
def test_nodes_that_look_across_time_cannot(nodes, culprit):
    with pytest.raises(onnxrecipe.FitError, match=rf"(?s)separate_chunks=true.*\({culprit}\)"):
        bundled("expose_rnn_state", around_a_gru(**nodes))


def test_an_unrolled_weight_is_stored_once():
    before = graph(STACKED.replace("T,", "20,"), weights="w r b w2 r2")
    after = bundled("unroll_rnn", before).model
    assert len(after.graph.initializer) < 16
    assert_close(run(after, feed(before)), run(before, feed(before)))
