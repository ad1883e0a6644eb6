"""`freeze`, `weights`, `*` in names, new inputs and outputs, cuts, and plugin ops."""

import numpy as np
import onnx
import pytest
from support import (
    SHARED,
    apply,
    assert_close,
    dims,
    feed,
    graph,
    names,
    needs_shared,
    op_counts,
    real,
    refusal,
    result_of,
    rule,
    run,
)

from onnxrecipe import InputError

TYPED = graph("""g (float[N,2] x, int64[N,2] kinds, float k) => (float[N,2] y) {
    f = Cast<to=1>(kinds) s = Add(x, f) y = Mul(s, k) }""")


@pytest.mark.parametrize(
    ("given", "values"),
    [
        ("k: 3", {"k": np.array(3, np.float32)}),
        ("kinds: 1", {"kinds": np.ones([2, 2], np.int64)}),
        ("kinds: [[1, 2], [3, 4]]", {"kinds": np.array([[1, 2], [3, 4]])}),
        ("'k*': 2", {"kinds": np.full([2, 2], 2), "k": np.array(2, np.float32)}),
    ],
)
def test_a_frozen_input_leaves_the_interface(given, values):
    result = result_of(f"- freeze: {{{given}}}", TYPED, verify="full", strict=True)
    inputs = {name: array for name, array in feed(TYPED).items() if name not in values}
    assert (names(result.model.graph.input), result.checks[0].evidence) == (list(inputs), "same")
    assert_close(run(result.model, inputs), run(TYPED, inputs | values))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("kinds: 1.5", "1.5 does not fit into int64"),
        ("kinds: [1, 2]", "the value has the shape [2]"),
        ("k: three", "float32 values are needed"),
        ("kinds: [[1], [2, 3]]", "this is not a tensor"),
        ("kind: 1", 'Did you mean "kinds"'),
        ("x: 0, kinds: 0", "no other input tells its size"),
    ],
)
def test_a_value_has_to_fit_its_input(given, message):
    assert message in refusal(f"- freeze: {{{given}}}", TYPED)


def test_a_frozen_input_whose_dim_is_named_as_a_sum_follows_its_parts():
    before = graph("""g (float[P] past, float[1] x, float["P + 1"] mask) => (float[T] y) {
        all = Concat<axis=0>(past, x) y = Mul(all, mask) }""")
    after = apply("- freeze: {mask: 2}", before, verify="rules", strict=True)
    assert run(after, {"past": np.float32([1, 2]), "x": np.float32([3])})[0].tolist() == [2, 4, 6]


def test_text_a_default_and_an_input_that_is_an_output_are_frozen():
    before = graph("g (string[1] s, float[1] w = {1}, float[1] x) => (string[1] s, float[1] y) { y = Add(x, w) }")
    after = apply("- freeze: {s: déjà, w: 5}", before, verify="rules")
    assert [each.tolist() for each in run(after, {"x": np.float32([1])})] == [["déjà"], [6]]


@needs_shared
def test_silero_loses_its_ifs_and_streams_as_before():
    steps = "- freeze: {sr: 16000}\n- shapes: {inputs: {input: [N, 576], state: [2, N, 128]}}\n- fold: {}"
    before = real("silero_vad_v5_nested_if")
    after = apply(steps, before, verify="rules", strict=True)
    assert not op_counts(after)["If"]
    time = np.arange(30 * 512 + 64) / 16000
    voiced = sum(np.sin(2 * np.pi * 130 * k * time * (1 + time / 5)) / k for k in range(1, 20))
    audio = (0.2 * voiced * np.sin(8 * time) ** 2).astype(np.float32)[None]
    old = new = [None, np.zeros([2, 1, 128], np.float32)]
    for start in range(0, 30 * 512, 512):
        chunk = audio[:, start : start + 576]
        old = run(before, {"input": chunk, "state": old[1], "sr": np.array(16000)})
        new = run(after, {"input": chunk, "state": new[1]})
        assert_close(new, old)


WEIGHTS = """g (float[1,32] x, float[32,32] w, float[32,8] v, float[8] b) => (float[1,8] y) {
    h = MatMul(x, w) y = Gemm(h, v, b) }"""


def test_weights_go_to_a_data_file_and_back(tmp_path):
    before, outside, inside = graph(WEIGHTS, weights="w v b"), tmp_path / "a/m.onnx", tmp_path / "b/m.onnx"
    assert result_of("- weights: {storage: external}", before, output=outside).changed
    stored = onnx.load(outside, load_external_data=False).graph.initializer
    assert [bool(each.external_data) for each in stored] == [True, True, False]
    assert not result_of("- weights: {storage: external}", outside).changed
    assert result_of("- weights: {storage: inline}", outside, output=inside).changed
    assert [each.name for each in inside.parent.iterdir()] == ["m.onnx"]
    for path in (outside, inside):
        assert_close(run(path, feed(before)), run(before, feed(before)), 0)


def test_one_file_is_refused_past_its_limit(monkeypatch):
    monkeypatch.setattr("onnxrecipe.files.writing.PROTOBUF_LIMIT", 4000)
    assert "more than one ONNX file can hold" in refusal(
        "- weights: {storage: inline}", graph(WEIGHTS, weights="w v b")
    )


def test_weights_leave_the_inputs_and_come_back():
    before = graph(WEIGHTS, 8, "w v b", ir=3)
    after = apply("- weights: {as_inputs: false}", before, verify="rules", strict=True)
    assert (names(after.graph.input), after.ir_version) == (["x"], 4)
    listed = apply("- weights: {as_inputs: true}", after)
    assert names(listed.graph.input) == ["x", "w", "v", "b"]
    assert names(apply("- weights: {as_inputs: false}", listed).graph.input) == ["x"]


CACHED = graph("""g (float[N] "past.0.key", float[N] "past.10.key", float[N] "past.*")
    => (float[N] "new.0", float[N] "new.10") {
    [first] "inner[0]" = Add("past.0.key", "past.*") [second] "new.0" = Neg("inner[0]")
    "new.10" = Abs("past.10.key") }""")


def ends(model):
    return names(model.graph.input), names(model.graph.output)


@pytest.mark.parametrize(
    ("step", "inputs", "outputs"),
    [
        ('rename: {"past.*.key": "k*", "new.*": "*"}', ["k0", "k10", "past.*"], ["0", "10"]),
        ('rename: {"past.*.k*": "*_*", past.0.key: one}', ["one", "10_ey", "past.*"], None),
        ('rename: {"past.*": "a*"}', ["past.0.key", "past.10.key", "a*"], None),
        ('expose: ["inner[*"]', None, ["new.0", "new.10", "inner[0]"]),
        ('extract: {inputs: ["*.key"], outputs: ["*.1*0"]}', ["past.10.key"], ["new.10"]),
        ('prepend: {input: "past.*.key", name: "raw*", nodes: y = Neg(x)}', ["raw0", "raw10", "past.*"], None),
        ('append: {output: "new.*", name: "neg*", nodes: y = Neg(x)}', None, ["neg0", "neg10"]),
        ("append: {output: ['new.*'], nodes: 'y = Sum(*x)'}", None, ["new.0"]),
    ],
)
def test_a_star_matches_any_text_unless_the_name_exists(step, inputs, outputs):
    assert ends(apply(f"- {step}", CACHED, verify="rules")) == (inputs or ends(CACHED)[0], outputs or ends(CACHED)[1])


def test_stars_in_shapes_nodes_and_annotations():
    after = apply('- shapes: {inputs: {"p*": [3], past.10.key: [5]}, leave: ["f*"]}', CACHED)
    assert [dims(each) for each in after.graph.input] == [[3], [5], [3]]
    assert not result_of('- precision: {except_nodes: ["*"]}', CACHED).changed
    assert len(result_of('- annotate: {"new.*": {dtype: float32}}', CACHED).steps[0].notes) == 2


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ('rename: {"*.key": key}', 'cannot both be called "key"'),
        ('rename: {"past.*.key": "new.*"}', 'already has a tensor "new.0"'),
        ('rename: {"past.*.key": "*.*"}', "has 2 stars"),
        ('shapes: {inputs: {"cache*": [1]}}', 'no input matches "cache*"'),
        ('expose: ["' + "*a" * 200 + '*"]', "no tensor matches"),
    ],
)
def test_a_star_that_does_not_fit(step, message):
    assert message in refusal(f"- {step}", CACHED)


SOFT = graph("g (float[N,3] x) => (float[N,3] y) { a = Softmax(x) y = Softmax(a) }")


def test_a_rule_adds_one_input_for_all_matches_or_one_for_each():
    steps = rule("y = Softmax(x)", 'y = Softmax(Div(x, new_input("t", [])))')
    result = result_of(steps, SOFT, verify="rules", strict=True)
    assert (ends(result.model), {check.evidence for check in result.checks}) == ((["x", "t"], ["y"]), {"ran"})
    assert_close(run(result.model, feed(SOFT) | {"t": np.array(1, np.float32)}), run(SOFT, feed(SOFT)))
    assert ends(apply(steps.replace('"t"', '"t*"'), SOFT))[0] == ["x", "t0", "t1"]
    assert 'already has a tensor "x"' in refusal(steps.replace('"t"', '"x"'), SOFT)


@pytest.mark.parametrize("step", ["prepend", "append"])
def test_either_end_takes_a_new_input(step):
    after = apply(f"""- {step}: {{nodes: 'y = Mul(x, new_input("gain", [len(x), 1]))'}}""", SOFT, verify="rules")
    assert (names(after.graph.input), dims(after.graph.input[1])) == (["x", "gain"], ["N", 1])


def test_a_rule_adds_outputs():
    after = apply(
        rule("y = Softmax(x)", 'new_output("in*", x); y = new_output("out*", Softmax(x))'), SOFT, verify="rules"
    )
    assert ends(after)[1] == ["y", "in0", "out0", "in1", "out1"]
    y, x, a, again, last = run(after, feed(SOFT))
    assert_close([x, a, y], [feed(SOFT)["x"], again, last])
    assert "changed the result" in refusal(rule("y = Softmax(x)", 'y = new_output("o*", Neg(x))'), SOFT, verify="rules")
    assert "only code that builds" in refusal('- require: new_input("t", [])', SOFT, InputError)


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        ("expose: {match: y = Softmax(x), pick: {y: 'p*'}}", (["x"], ["p1", "p0"])),
        ("extract: {match: y = Softmax(x), pick: {y: [first, a]}}", (["x"], ["first", "a"])),
        ("extract: {inputs: [{match: y = Softmax(Softmax(x)), pick: {x: data}}]}", (["data"], ["y"])),
        ("extract: {inputs: {match: 'a = Softmax(x); y = Softmax(a)', pick: {a: x}}}", (["x"], ["y"])),
    ],
)
def test_picked_tensors_get_names(step, expected):
    assert ends(apply(f"- {step}", SOFT, verify="full")) == expected


def test_picked_names_have_to_be_enough_and_free():
    assert "picks 2 tensors for 1 name" in refusal("- expose: {match: y = Softmax(x), pick: {y: p}}", SOFT)
    assert 'would be called "x"' in refusal("- expose: {match: y = Softmax(x), pick: {y: [x, z]}}", SOFT)


MASKED = graph("""g (float[N,4] x, float[N,4] mask) => (float[N,4] y) {
    m = Neg(mask) size = Shape(x) skip = Tanh(x) a = Add(skip, m) b = Mul(a, m)
    c = Add(b, skip) y = Reshape(c, size) }""")


def test_extract_lists_every_crossing_tensor():
    message = refusal("- extract: {inputs: [a]}", MASKED)
    assert 'reads "m": float32[N, 4], from "mask"' in message
    assert 'reads "skip": float32[N, 4], from "x"' in message


def test_extract_recomputes_what_the_remaining_inputs_give():
    tail = apply("- extract: {inputs: [a, skip, mask]}", MASKED, verify="rules")
    inputs = feed(MASKED, N=3)
    a, skip = run(apply("- extract: {outputs: [a, skip]}", MASKED), inputs)
    assert_close(run(tail, {"a": a, "skip": skip, "mask": inputs["mask"]}), run(MASKED, inputs))


def test_random_numbers_are_not_drawn_again():
    before = graph("g (float[4] x) => (float[4] y) { r = RandomNormal<shape=[4]>() a = Add(x, r) y = Sub(a, r) }")
    assert 'still reads "r"' in refusal("- extract: {inputs: [a]}", before)


@needs_shared
@pytest.mark.parametrize("past", [0, 3])
def test_the_parts_of_a_decoder_chained_equal_the_whole(past):
    whole = onnx.load(SHARED / "exports/llama_kv_dynamo.onnx")
    [between] = [node.input[0] for node in whole.graph.node if node.output[0] == "pow_3"]
    staying = "attention_mask, position_ids, 'past_*'"
    cuts = [
        "{outputs: [embedding]}",
        f"{{inputs: [embedding, {staying}], outputs: [{between}, 'present.0.*']}}",
        f"{{inputs: [{between}, {staying}], outputs: [add_789, 'present.1.*']}}",
        "{inputs: [add_789], outputs: [logits]}",
    ]
    known = feed(whole, sequence_length=5, past_sequence_length=past, total_length=5 + past)
    known["attention_mask"][:, 0] = 1
    expected = run(whole, known)
    for cut in cuts:
        part = apply(f"- extract: {cut}", whole)
        known |= zip(ends(part)[1], run(part, {name: known[name] for name in ends(part)[0]}), strict=True)
    assert_close([known[name] for name in ends(whole)[1]], expected, 0)


NMS = """
ops:
  EfficientNMS_TRT:
    inputs: [boxes, scores]
    attributes: {max_output_boxes: 100, iou_threshold: 0.45, plugin_version: "1"}
    write_defaults: true
    outputs:
      count: {dtype: int32, shape: [len(boxes), 1]}
      kept: {dtype: dtype(boxes), shape: "[len(boxes), max_output_boxes, 4]"}
      ranks: {dtype: dtype(scores), shape: [len(boxes), max_output_boxes]}
      classes: {dtype: int32, shape: [len(boxes), max_output_boxes]}
"""
BOXES = graph("g (float16[N,9,4] x) => (float16[N,9,4] y) { y = Abs(x) }")


def test_a_plugin_has_typed_outputs_and_its_defaults():
    steps = (
        "- append: {results: [n, b], nodes: 'n, k, s, c = EfficientNMS_TRT(x, x, max_output_boxes=7); b = Add(k, 1)'}"
    )
    after = apply(steps, BOXES, header=NMS, verify="rules")
    assert [(each.type.tensor_type.elem_type, dims(each)) for each in after.graph.output] == [
        (6, ["N", 1]),
        (10, ["N", 7, 4]),
    ]
    written = {each.name: onnx.helper.get_attribute_value(each) for each in after.graph.node[1].attribute}
    assert written == {"max_output_boxes": 7, "iou_threshold": pytest.approx(0.45), "plugin_version": b"1"}
    assert [dims(each)[1] for each in after.graph.value_info if each.name == after.graph.node[1].output[1]] == [7]
    assert dims(apply("- shapes: {batch: 3}", after, header=NMS).graph.output[1]) == [3, 7, 4]


def test_a_plugin_has_to_give_what_it_replaces():
    steps = rule("y = Abs(x)", "n, y, s, c = EfficientNMS_TRT(x, x)")
    assert "is declared to give float16[N, 100, 4]" in refusal(steps, BOXES, header=NMS)
    assert 'Did you mean "int32"' in refusal(steps, BOXES, InputError, header=NMS.replace("int32", "in32"))
