"""What a model holds beside plain nodes has to survive edits: references by name, overloads, odd attributes."""

import onnx
import pytest
from onnx import TensorProto, helper
from support import apply, bundled, graph, names, ops, result_of, rule, save


def annotated():
    model = graph("""g (float[2] x) => (float[2] y) <float scale = {0.5}, float same = {0.5}, uint8 zero = {3}> {
        a = Mul(x, same) copy = Identity(a) y = Relu(copy) }""")
    annotation = model.graph.quantization_annotation.add(tensor_name="copy")
    annotation.quant_parameter_tensor_names.add(key="SCALE_TENSOR", value="scale")
    annotation.quant_parameter_tensor_names.add(key="ZERO_POINT_TENSOR", value="zero")
    return model


def annotations(model):
    weights = {weight.name: onnx.numpy_helper.to_array(weight).item() for weight in model.graph.initializer}
    return {
        each.tensor_name: [weights[entry.value] for entry in each.quant_parameter_tensor_names]
        for each in model.graph.quantization_annotation
    }


def trained():
    model = graph("""g (float[2] x) => (float[2] y) <float[2] w = {1, 1}, float[2] b = {1, 1}, float rate = {0.1}> {
        n = Neg(w) m = Mul(x, n) copy = Identity(m) y = Add(copy, b) }""")
    training = model.training_info.add()
    text = "train () => (float[2] next) { step = Mul(copy, rate) next = Sub(w, step) }"
    training.algorithm.CopyFrom(onnx.parser.parse_graph(text))
    training.update_binding.add(key="w", value="next")
    return model


def test_quantization_annotations_follow_their_tensors():
    assert annotations(bundled("simplify", annotated()).model) == {"a": [0.5, 3]}
    assert annotations(apply("- rename: {copy: c, scale: s, zero: scale}", annotated())) == {"c": [0.5, 3]}
    assert annotations(apply("- extract: {outputs: [a]}", annotated())) == {}


def test_the_annotations_of_a_merged_model_come_along(tmp_path):
    other, first = save(tmp_path / "other.onnx", annotated()), graph("g (float[2] p) => (float[2] q) { q = Abs(p) }")
    assert annotations(apply(f"- merge: {{model: {other}}}", first)) == {"other/copy": [0.5, 3]}


def test_training_keeps_what_it_reads_and_what_it_updates():
    result = bundled("simplify", trained()).model
    assert (ops(result), names(result.graph.input)) == (["Neg", "Mul", "Add"], ["x"])
    assert sorted(names(result.graph.initializer)) == ["b", "rate", "w"]
    assert list(result.training_info[0].algorithm.node[0].input) == ["m", "rate"]


def test_training_follows_a_rename():
    [training] = apply("- rename: {w: weight, copy: c}", trained()).training_info
    assert [list(node.input) for node in training.algorithm.node] == [["c", "rate"], ["weight", "step"]]
    assert [(entry.key, entry.value) for entry in training.update_binding] == [("weight", "next")]


def test_a_cut_drops_the_training_and_says_so():
    result = result_of("- extract: {inputs: [m]}", trained())
    assert (len(result.model.training_info), names(result.model.graph.input)) == (0, ["m"])
    assert "dropped `training_info`" in result.steps[0].notes[0]


def test_a_rebuilt_node_keeps_its_overload_and_its_documentation():
    model = graph("""<ir_version: 10, opset_import: ["": 18, "local": 1]>
        g (float[4] x) => (float[4] y) { n = Neg(x) y = local.F:abs(n) }
        <domain: "local", overload: "abs", opset_import: ["": 18]> F (a) => (b) { b = Abs(a) }
        <domain: "local", opset_import: ["": 18]> F (a) => (b) { b = Relu(a) }""")
    model.graph.node[1].doc_string = "from line 7"
    model.graph.node[1].metadata_props.add(key="module", value="head")
    [node] = apply(rule("y = local.F(Neg(x))", "y = local.F(x)"), model, verify="rules").graph.node
    assert (node.overload, node.doc_string, node.metadata_props[0].value) == ("abs", "from line 7", "head")


SPARSE = helper.make_sparse_tensor(
    helper.make_tensor("values", TensorProto.FLOAT, [1], [1]), helper.make_tensor("", TensorProto.INT64, [1], [0]), [4]
)
MAP = helper.make_map_type_proto(TensorProto.INT64, helper.make_tensor_type_proto(TensorProto.FLOAT, []))


@pytest.mark.parametrize("value", [[b"\xff\xfe", b"a"], b"\xff", [SPARSE], MAP, [MAP]], ids=range(5))
@pytest.mark.parametrize(
    "steps", ["- use: simplify", "- use: float16", rule("y = chip.Odd(Relu(x), **rest)", "y = chip.Odd(x, **rest)")]
)
def test_an_attribute_that_onnx_ir_cannot_hold_is_kept(value, steps):
    model = graph("""<ir_version: 8, opset_import: ["": 17, "chip": 1]>
        g (float[4] x) => (float[4] y) { copy = Identity(x) r = Relu(copy) y = chip.Odd(r) }""")
    model.graph.node[-1].attribute.append(helper.make_attribute("odd", value))
    result = result_of(steps, model, verify="rules")
    assert result.changed
    assert result.model.graph.node[-1].attribute == model.graph.node[-1].attribute
