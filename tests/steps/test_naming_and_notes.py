"""Nodes by name, the order of the ends, and what a model says about its graph."""

import numpy as np
import onnx
import pytest
from support import (
    DETECTOR,
    SHARED,
    apply,
    assert_same,
    bundled,
    dims,
    feed,
    graph,
    names,
    needs_shared,
    ops,
    refusal,
    result_of,
    rule,
    run,
)

import onnxrecipe

CHAIN = graph('g (float[N,4] x) => (float[N,4] y) { [first] a = Relu (x)  ["second[0]"] b = Relu (a)  y = Neg (b) }')


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ('"first"', "Max Relu Neg"),
        ('"second[0]"', "Relu Max Neg"),
        ('"s*"', "Relu Max Neg"),
        ('["first", "second*"]', "Max Max Neg"),
    ],
)
def test_a_pattern_takes_a_node_by_its_name(name, expected):
    assert ops(apply(rule(f"y = named(Relu(x), {name})", "y = Max(x, 0)"), CHAIN)) == expected.split()


def test_a_name_may_be_a_parameter_and_stand_inside_a_pattern():
    steps = rule('y = named(_(named(normal(_(x)), inner)), "second*")', "y = Relu(x)")
    assert ops(apply(steps, CHAIN, header="params: {inner: {type: str, default: first}}")) == ["Relu", "Neg"]


def test_a_slip_in_one_of_several_names_is_refused():
    assert 'no node "frist"' in refusal(rule('y = named(Relu(x), ["second*", "frist"])', "y = Max(x, 0)"), CHAIN)


def test_a_node_without_a_name_goes_by_its_output():
    assert ops(apply(rule('y = named(_(x), "y")', "y = Mul(x, -1)"), CHAIN)) == ["Relu", "Relu", "Mul"]


def test_the_name_of_a_tensor_is_computed():
    model = apply("""- rename: {a: 'f"{name(x)}_{rank(x)}"'}""", CHAIN)
    assert model.graph.node[0].output == ["a_2"]
    assert "is a node" in refusal("- rename: {first: stem}", CHAIN)


@pytest.mark.parametrize(
    ("entries", "expected"),
    [
        ('{first: "second[0]", "second[0]": first}', ["second[0]", "first", ""]),
        ('{"s*": "S*"}', ["first", "Second[0]", ""]),
        ("""{"*": 'f"{node.op_type}{number}"'}""", ["Relu0", "Relu1", "Neg2"]),
    ],
)
def test_nodes_are_renamed(entries, expected):
    assert names(apply(f"- rename: {{nodes: {entries}}}", CHAIN).graph.node) == expected


@pytest.mark.parametrize(("entries", "message"), [('{"s*": first}', "cannot both be called"), ("{frist: a}", "first")])
def test_a_clash_or_a_slip_in_node_names_is_refused(entries, message):
    assert message in refusal(f"- rename: {{nodes: {entries}}}", CHAIN)


def test_a_tensor_may_be_called_nodes():
    model = graph("g (float[4] nodes) => (float[4] y) { y = Neg (nodes) }")
    assert names(apply("- rename: {nodes: x}", model).graph.input) == ["x"]


def test_the_ends_get_another_order():
    model = graph(
        """g (float[4] a, float[4] b, float[4] c) => (float[4] p, float[4] q, float[4] r) {
        p = Neg (a)  q = Abs (b)  r = Sub (a, c) }"""
    )
    result = result_of('- reorder: {inputs: [c], outputs: ["*", p]}', model, verify="rules")
    assert (names(result.model.graph.input), names(result.model.graph.output)) == (["c", "a", "b"], ["q", "r", "p"])
    assert all(check.verified for check in result.checks)
    assert 'no input "d"' in refusal("- reorder: {inputs: [d]}", model)


def test_shapes_are_written_and_stripped():
    written = bundled("write_shapes", CHAIN).model
    assert {info.name: dims(info) for info in written.graph.value_info} == {"a": ["N", 4], "b": ["N", 4]}
    assert not apply("- strip: {shapes: true}", written).graph.value_info


def test_the_shape_of_an_unknown_op_is_not_stripped():
    model = graph("""<ir_version: 8, opset_import: ["": 17, "my": 1]>
        g (float[4] x) => (float[4] y) <float[4] a> { a = my.Op (x)  y = Neg (a) }""")
    assert names(apply("- strip: {shapes: true}", model).graph.value_info) == ["a"]


def test_no_note_is_left_anywhere():
    model = graph(
        """<ir_version: 10, opset_import: ["": 17, "my": 1]>
        g (float[4] x, float[4] w, float[600] large, bool c) => (float[4] y, float[600] z) <float[4] a> {
          a = my.F (x)  k = Constant <value = float[1] {2}> ()  z = Mul (large, k)
          y = If <then_branch = t () => (float[4] p) { p = Add (a, w) },
                  else_branch = e () => (float[4] q) { q = Abs (x) }> (c) }
        <domain: "my", opset_import: ["": 17]> F (u) => (v) { v = Neg (u) }""",
        weights="w large",
    )

    def annotate(message):
        if "doc_string" in message.DESCRIPTOR.fields_by_name:
            message.doc_string = "SECRET"
        if "metadata_props" in message.DESCRIPTOR.fields_by_name and message is not model:
            message.metadata_props.add(key="trace", value="SECRET")
        for field, value in message.ListFields():
            if field.message_type:
                for each in [value] if hasattr(value, "DESCRIPTOR") else value:
                    annotate(each)

    annotate(model)
    stripped = bundled("strip", model).model
    assert b"SECRET" not in stripped.SerializeToString()
    assert_same(model, stripped)


@needs_shared
def test_the_traces_of_an_exporter_go():
    model = onnx.load(SHARED / "exports/llama_kv_dynamo.onnx")
    assert b"pkg.torch" in model.SerializeToString()
    assert b"pkg.torch" not in bundled("strip", model).model.SerializeToString()


def test_a_large_vocabulary_among_the_properties_stays():
    model = graph("g (float[4] x) => (float[4] y) { y = Relu (x) }")
    model.metadata_props.add(key="vocabulary", value='"/", "km/h", ' * 500_000)
    assert not bundled("strip", model).changed


def test_a_star_removes_properties():
    steps = '- metadata: {props: {a1: x, a2: y, b: z}}\n- metadata: {props: {"a*": null, a2: kept}}'
    properties = {each.key: each.value for each in apply(steps, CHAIN).metadata_props}
    assert (properties.get("a1"), properties["a2"], properties["b"]) == (None, "kept", "z")
    assert not apply(steps + '\n- metadata: {props: {"*": null}}', CHAIN).metadata_props


def test_a_rule_may_only_add_outputs():
    steps = rule("y = Mul(x, Sigmoid(x))", 'new_output("silu*", y); new_output("peak*", ReduceMax(y, keepdims=0))')
    model = apply(steps, DETECTOR, verify="rules")
    assert names(model.graph.output) == ["output", "silu0", "peak0", "silu1", "peak1"]
    results = run(model, feed(model))
    np.testing.assert_array_equal(results[0], run(DETECTOR, feed(model))[0])
    assert results[3].max() == results[4]


def test_a_definition_may_add_the_outputs_of_such_a_rule():
    header = 'define: |\n  def Peak(x):\n      return new_output("peak*", ReduceMax(x, keepdims=0))'
    model = apply(rule("y = Mul(x, Sigmoid(x))", "peak = Peak(y)"), DETECTOR, header=header, verify="rules")
    assert names(model.graph.output) == ["output", "peak0", "peak1"]


@pytest.mark.parametrize(
    ("declared", "call", "key"),
    [
        ("fMHCA", "fMHCA", ("", "fMHCA")),
        ("trt.round", "trt.round", ("trt", "round")),
        ('"aten::a-b"', '"aten::a-b"', ("", "aten::a-b")),
    ],
)
def test_a_plugin_has_any_spelling_and_open_attributes(declared, call, key):
    header = f"ops: {{{declared}: }}\ndefine: |\n  def Plugin(x):\n      return {call}(x, heads=8)"
    steps = rule("y = Neg(x)", "y = Plugin(x)") + rule(f"y = {call}(x, **attrs)", f'y = {call}(x, mode="a", **attrs)')
    result = result_of(steps, CHAIN, header, verify="rules")
    node = result.model.graph.node[-1]
    assert ((node.domain, node.op_type), sorted(names(node.attribute))) == (key, ["heads", "mode"])
    assert not any("invalid model" in check.text for check in result.checks)


def test_listed_attributes_are_all_there_are_unless_a_star_is_among_them():
    steps = rule("y = Neg(x)", "y = Plug(x, other=1)")
    assert "no attribute" in refusal(steps, CHAIN, onnxrecipe.InputError, header="ops: {Plug: {attributes: {k: 1.0}}}")
    header = 'ops: {Plug: {attributes: {k: 1.0, "*": null}, write_defaults: true}}'
    assert {each.name: each.f for each in apply(steps, CHAIN, header=header).graph.node[-1].attribute} == {
        "k": 1,
        "other": 0,
    }


def test_a_rule_turns_a_list_of_maps_into_a_tensor():
    model = graph("""<ir_version: 8, opset_import: ["": 17, "ai.onnx.ml": 1]>
        g (float[N,2] x) => (seq(map(int64, float)) p) {
          s = ai.onnx.ml.Normalizer <norm = "L1"> (x)  p = ai.onnx.ml.ZipMap <classlabels_int64s = [3, 7]> (s) }""")
    changed = apply(rule("y = ai.onnx.ml.ZipMap(x, **_)", "y = x", changes_results="true"), model, verify="rules")
    assert dims(changed.graph.output[0]) == ["N", 2]


def test_arrays_that_broadcast_are_compared_for_each_element():
    apply("- require: {where: 'same(unsqueeze(arange(2), [1]) == arange(2), eye(2, 2) > 0)'}", CHAIN)
    assert "is false" in refusal("- require: {where: 'same(ones([2, 1]), ones([2]))'}", CHAIN)


def test_an_f_string_has_the_quotes_that_every_python_takes():
    steps = """- metadata:\n    props: |\n      {"k": f"{metadata()["a"]}"}"""
    assert "other kind of quotes" in refusal(steps, CHAIN, onnxrecipe.InputError)


def test_a_long_rule_without_an_id_has_a_short_name():
    model = graph("g (float[4] x) => (float[4] y) { a = Abs (x)  b = Neg (a)  c = Relu (b)  y = Sin (c) }")
    assert result_of(rule("y = Sin(Relu(Neg(Abs(x))))", "y = Mul(x, 0)"), model).steps[0].rule == "Abs-to-Sin"


def test_pools_of_other_sizes_are_no_duplicates():
    model = graph("""g (float[1,1,4] x) => (float[1,1,3] y, float[1,1,2] z) {
        a = MaxPool <kernel_shape = [2]> (x)  b = MaxPool <kernel_shape = [3]> (x)  y = Neg (a)  z = Abs (b) }""")
    assert ops(apply("- fold: {deduplicate: all}", model)).count("MaxPool") == 2
