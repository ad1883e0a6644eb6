"""The steps that have no test file of their own."""

import numpy as np
import onnx
import pytest
from support import (
    apply,
    assert_close,
    dims,
    feed,
    graph,
    names,
    ops,
    recipe_text,
    refusal,
    result_of,
    rule,
    run,
)

import onnxrecipe
from onnxrecipe.transforms.opset import respelling

CHAIN = graph(
    "g (float[1,4] x, float[4] w) => (float[1,4] y) { a = Relu(x) b = Add(a, w) c = Relu(b) y = Neg(c) }", weights="w"
)

CUSTOM = graph("""<ir_version: 8, opset_import: ["": 17, "acme": 1]>
    g (float[1,4] x) => (float[A,B] y) { t = acme.Thing(x) y = Relu(t) }""")


def test_prepend_gives_a_new_input():
    steps = "- prepend:\n    name: pixels\n    dtype: uint8\n    nodes: y = Div(Cast(x, to='float32'), 255)"
    pixels = np.array([[0, 51, 102, 255]], np.uint8)
    assert_close(
        run(apply(steps, CHAIN, verify="rules"), {"pixels": pixels}), run(CHAIN, {"x": pixels / np.float32(255)})
    )


@pytest.mark.parametrize("keys", ["shape: [1, 5]", "shape: [N, 4]", "dtype: float16"])
def test_prepend_has_to_fit_the_old_input(keys):
    assert 'the model reads "x" as float32[1, 4]' in refusal(f"- prepend: {{{keys}, nodes: y = Neg(x)}}", CHAIN)


def test_prepend_asks_which_of_several_inputs():
    model = graph("g (float[1] a, float[1] b) => (float[1] y) { y = Add(a, b) }")
    assert "2 inputs (a, b)" in refusal("- prepend: {nodes: y = Neg(x)}", model)


def test_append_sees_the_shape_that_annotate_stated():
    model = graph("g (float[4] x) => (int64[1,?] y) { y = NonZero(x) }")
    result = apply("- annotate: {y: {shape: [1, 3]}}\n- append: {nodes: 'y = Reshape(x, shape(x)[::-1])'}", model)
    assert dims(result.graph.output[0]) == [3, 1]


def test_append_keeps_the_name_or_gives_several_results():
    plain = apply("- append: {nodes: y = Abs(x)}", CHAIN)
    assert_close(run(plain, feed(CHAIN)), [abs(run(CHAIN, feed(CHAIN))[0])])
    assert names(plain.graph.output) == ["y"]
    top = apply("- append:\n    nodes: best, at = TopK(x, K=2)\n    results: [best, at]\n    keep: true", CHAIN)
    assert [(info.name, dims(info)) for info in top.graph.output] == [("y", [1, 4]), ("best", [1, 2]), ("at", [1, 2])]


@pytest.mark.parametrize(
    "condition",
    [
        "not nodes('Relu')",
        "not [n for n in nodes() if n.op_type == 'Relu']",
        "all([n.op_type != 'Relu' for n in nodes()])",
        "not any(n.op_type == 'Relu' for n in nodes())",
    ],
)
def test_a_failed_require_over_a_list_names_the_nodes(condition):
    assert '[Relu -> "a", Relu -> "c"]' in refusal(f'- require: "{condition}"', CHAIN)


def test_require_computes_its_message_and_may_only_warn():
    step = """- require:\n    where: not nodes("Relu")\n    message: f"{len(nodes('Relu'))} are left"\n"""
    assert "2 are left" in refusal(step, CHAIN)
    assert result_of(step + "    otherwise: warn", CHAIN).warnings[0] == "2 are left"


def test_properties_can_be_computed():
    model = apply("""- metadata:\n    props: |\n      {f"{name(x)}.rank": rank(x) for x in inputs}""", CHAIN)
    assert {each.key: each.value for each in model.metadata_props}["x.rank"] == "2"
    assert "text or a number" in refusal("""- metadata: {props: "{'a': nodes()}"}""", CHAIN)


def test_a_rule_reads_the_metadata_of_a_node():
    model = graph("g (float[4] x) => (float[4] y) { a = Relu(x) y = Relu(a) }")
    model.graph.node[1].metadata_props.add(key="scope", value="layers.1.act")
    where = 'split(producer(y).metadata["scope"], ".")[1] == "1"'
    assert ops(apply(rule("y = Relu(x)", "y = Abs(x)", where=where), model)) == ["Relu", "Abs"]


def test_require_lists_every_op_that_is_not_allowed():
    message = refusal("- require: {ops: [Add], message: not on this chip}", CHAIN)
    assert all(text in message for text in ("not on this chip", "Relu is not allowed (2 nodes", "Neg is not allowed"))


def test_expose_by_pattern_comes_in_graph_order():
    assert names(apply("- expose: {match: y = Relu(x), pick: [y, x], where: name(x) != 'x'}", CHAIN).graph.output) == [
        "y",
        "b",
        "c",
    ]
    assert "matches nothing" in refusal("- expose: {match: y = Tanh(x)}", CHAIN)


def test_extract_drops_both_ends():
    result = apply("- extract: {inputs: [b], outputs: {match: y = Neg(x), pick: x}}", CHAIN, verify="full")
    assert (names(result.graph.input), ops(result), names(result.graph.output)) == (["b"], ["Relu"], ["c"])
    assert not result.graph.initializer


def test_extract_refuses_a_cut_that_a_tensor_crosses():
    model = graph("g (float[4] x) => (float[4] y) { a = Relu(x) b = Neg(a) [skip] y = Add(a, b) }")
    assert 'node skip still reads "a"' in refusal("- extract: {inputs: [b]}", model)
    assert ops(apply("- extract: {inputs: [b, a]}", model)) == ["Add"]


def test_annotate_feeds_inference_and_may_not_contradict_it():
    assert "needs a type and a rank" in refusal("- expose: [t]", CUSTOM)
    assert dims(apply("- annotate: {t: {shape: [1, 9], dtype: float32}}", CUSTOM).graph.output[0]) == [1, 9]
    assert '"a" is float32[1, 4], which contradicts' in refusal("- annotate: {a: {shape: [1, 5]}}", CHAIN)


DECLARED = "ops:\n  acme.Scale:\n    inputs: [x]\n    attributes: {k: 2.0}\n"


def test_a_declared_op_keeps_the_shape_and_is_not_checked_without_a_body():
    steps = rule("y = Relu(x)", "y = acme.Scale(x, k=3)") + "- expose: [a]"
    result = result_of(steps, CHAIN, header=DECLARED, verify="rules")
    assert dims(result.model.graph.output[1]) == [1, 4]
    assert result.model.graph.node[0].attribute[0].f == 3.0
    assert [(check.verified, "without a body" in check.text) for check in result.checks] == [(False, True)]


def test_a_body_lets_a_declared_op_be_verified():
    header = DECLARED + "    body: y = Mul(x, k)\n"
    result = result_of(rule("y = Neg(x)", "y = acme.Scale(x, k=-1)"), CHAIN, header=header, verify="full")
    assert [check.verified for check in result.checks] == [True, True]
    assert "changed the result" in refusal(
        rule("y = Neg(x)", "y = acme.Scale(x)"), CHAIN, header=header, verify="rules"
    )


@pytest.mark.parametrize("position", ["after", "before"])
def test_merge_chains_models_whose_names_and_opsets_differ(tmp_path, position):
    other = graph("g (float[1,4] x, float[4] w) => (float[1,4] y) { a = Mul(x, w) y = Clip<min=-0.5>(a) }", 10, "w")
    onnx.save(other, tmp_path / "other.onnx")
    (tmp_path / "r.yaml").write_text(recipe_text(f"- merge: {{model: other.onnx, position: {position}}}"))
    result = onnxrecipe.apply(tmp_path / "r.yaml", CHAIN).model
    first, second = (CHAIN, other) if position == "after" else (other, CHAIN)
    assert (names(result.graph.input), names(result.graph.output)) == (["x"], ["y"])
    assert_close(run(result, feed(CHAIN)), run(second, {"x": run(first, feed(CHAIN))[0]}))


@pytest.mark.parametrize("is_older", ["the first", "the second"])
def test_merge_compares_the_model_that_it_converts(tmp_path, monkeypatch, is_older):
    old = graph("g (float[2,3,4] x) => (float[2,3,4] y) { y = Softmax <axis = 1> (x) }", 11)
    new = graph("g (float[2,3,4] x) => (float[2,3,4] y) { y = Neg (x) }", 13)
    first, second = (old, new) if is_older == "the first" else (new, old)
    onnx.save(second, tmp_path / "other.onnx")
    steps = f"- merge: {{model: {tmp_path / 'other.onnx'}}}"
    checks = result_of(steps, first, verify="rules").checks
    assert [check.verified for check in checks if "conversion" in check.subject] == [True]
    monkeypatch.setattr(respelling, "respell", lambda *_: None)  # Softmax keeps its axis, which now means less
    assert "the check of the conversion to the newer opset failed" in refusal(steps, first, verify="rules")


@pytest.mark.parametrize("position", ["after", "before"])
def test_merge_does_not_take_two_models_dims_of_one_name_for_one(tmp_path, position):
    detector = graph("""g (float[batch,8] x) => (float[found,8] y) <float zero = {0}> {
        best = ReduceMax <axes = [1], keepdims = 0> (x)  kept = Greater (best, zero)
        y = Compress <axis = 0> (x, kept) }""")
    classifier = graph("g (float[batch,8] u) => (float[batch,8] v) { v = Relu (u) }")
    main, other = (detector, classifier) if position == "after" else (classifier, detector)
    onnx.save(other, tmp_path / "other.onnx")
    merged = apply(f"- merge: {{model: {tmp_path / 'other.onnx'}, position: {position}}}", main)
    assert dims(merged.graph.input[0]) == ["batch", 8] and dims(merged.graph.output[0]) in ([None, 8], ["found", 8])


def test_merge_keeps_two_functions_of_one_name_apart(tmp_path):
    text = """<ir_version: 8, opset_import: ["": 17, "my": 1]> g (float[4] x) => (float[4] y) { y = my.Block (x) }
        <domain: "my", opset_import: ["": 17]> Block (a) => (b) { b = %s (a) }"""
    onnx.save(graph(text % "Neg"), tmp_path / "other.onnx")
    merged = apply(f"- merge: {{model: {tmp_path / 'other.onnx'}}}", graph(text % "Abs"), verify="rules")
    assert_close(run(merged, feed(merged)), [-abs(feed(merged)["x"])])


def test_merge_with_nothing_to_connect_sets_two_models_side_by_side(tmp_path):
    onnx.save(graph("g (float[2] a) => (float[2] b) { b = Neg(a) }"), tmp_path / "other.onnx")
    steps = f"- merge: {{model: {tmp_path / 'other.onnx'}, connect: {{}}}}"
    result = apply(steps, graph("g (float[2] x) => (float[2] y) { y = Abs(x) }"), verify="rules")
    assert (names(result.graph.input), names(result.graph.output)) == (["x", "a"], ["y", "b"])


def test_metadata():
    steps = "- metadata: {doc_string: hello, model_version: 3, props: {a: 1.10, b: 2}}\n- metadata: {props: {b: null}}"
    result = apply(steps, CHAIN)
    assert (result.doc_string, result.model_version) == ("hello", 3)
    assert [(entry.key, entry.value) for entry in result.metadata_props if "." not in entry.key] == [("a", "1.10")]


TIED = graph("g (float[2,4] x, float[4,4] w) => (float[2,4] y) { a = MatMul(x, w) y = MatMul(a, w) }", weights="w")


def new_weights(nodes, **keys):
    return "- weights:\n" + "".join(f"    {key}: {text}\n" for key, text in {"nodes": nodes, **keys}.items())


def test_a_weight_is_replaced_once_for_all_its_readers_and_the_results_are_compared():
    result = result_of(new_weights("y = Neg(-x)"), TIED, verify="rules")
    assert (ops(result.model), result.checks[0].evidence) == (["Neg", "MatMul", "MatMul"], "same")
    assert "check of the new weights failed" in refusal(new_weights("y = 2 * x"), TIED, verify="rules")
    assert not result_of(new_weights("y = 2 * x", where="rank(x) == 1"), TIED).changed


def test_weights_in_bodies_are_replaced_too():
    model = graph("""g (bool c, float[2] x) => (float[2] y) { y = If(c) <
        then_branch = a () => (float[2] t) <float[2] w = {1, 2}> { t = Mul(x, w) },
        else_branch = b () => (float[2] e) { k = Constant<value = float[2] {3, 4}>() e = Mul(x, k) }> }""")
    doubled = apply(new_weights("y = Add(x, x)", changes_results="true"), model)
    results = [run(doubled, {"c": np.array(c), "x": np.ones(2, np.float32)})[0].tolist() for c in (True, False)]
    assert results == [[2, 4], [6, 8]]


@pytest.mark.parametrize(
    ("factor", "keys", "evidence", "share"),
    [(1.1, {}, "ran", "21.00%"), (1.1, {"tolerance": 0.22}, "same", "21.00%"), (2, {}, "doubt", "300.00%")],
)
def test_a_measured_loss_is_reported(factor, keys, evidence, share):
    [check] = result_of(
        new_weights(f"y = {factor} * x", changes_results="measure", **keys), TIED, verify="rules", accept_doubts=True
    ).checks
    assert (check.evidence, f'"y" is {share} off' in check.text) == (evidence, True)


def test_a_measured_loss_is_refused_past_its_tolerance_or_if_an_output_is_lost():
    scaled = rule("y = MatMul(x, w)", "y = MatMul(x, w * 1.1)", changes_results="measure", tolerance=0.2)
    assert "21.00% off" in refusal(scaled, TIED, verify="rules")
    assert "is all 0" in refusal(new_weights("y = 0 * x", changes_results="measure"), TIED, verify="rules")


def test_a_new_weight_cannot_be_computed_from_its_own_reader():
    assert "computed from this weight" in refusal(new_weights("'y = Add(x, ReduceMax(outputs[0]))'"), TIED)


def test_a_rule_can_keep_one_of_the_equal_nodes_that_it_builds():
    steps = [rule("y = MatMul(x, w)", "y = MatMul(x, Neg(Neg(w)))", deduplicate=each) for each in ("false", "true")]
    assert [ops(apply(each, TIED, verify="rules")).count("Neg") for each in steps] == [4, 2]


def test_picks_can_be_sorted():
    steps = "- extract: {outputs: {match: y = Relu(x), order: -len(upstream(y))}}"
    assert names(apply(steps, CHAIN).graph.output) == ["c", "a"]


def test_an_import_goes_with_its_last_node_and_one_that_had_none_stays():
    model = graph("""<ir_version: 8, opset_import: ["": 20, "com.microsoft": 1, "idle": 1]>
        g (float[2] x) => (float[2] y) { y = com.microsoft.Gelu(x) }""")
    imports = apply(rule("y = com.microsoft.Gelu(x)", "y = Gelu(x)"), model).opset_import
    assert [each.domain for each in imports] == ["", "idle"]


@pytest.mark.parametrize("step", ["- precision: {to: float16}", new_weights("y = 2 * x", changes_results="true")])
def test_the_dims_of_an_output_keep_their_names(step):
    model = graph("g (float[N,4] x, float[4,4] w) => (float[rows,4] y) { y = MatMul(x, w) }", weights="w")
    assert dims(apply(step, model).graph.output[0]) == ["rows", 4]


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_a_part_of_a_large_weight_is_read_by_itself(axis):
    model = graph("g (float[9,50,70] x, float[9,50,70] w) => (float[?,?,?] y) { y = Identity(w) }", weights="w")
    taken = apply(new_weights(f"y = take(x, [5, 3, 4, 4], {axis})", changes_results="true"), model)
    assert_close(run(taken, feed(model)), [run(model, feed(model))[0].take([5, 3, 4, 4], axis)], 0)


def test_axes_that_are_a_bare_number_read_as_a_list():
    model = graph("g (float[4] x) => (float[1,4] y) <int64 zero = {0}> { y = Unsqueeze(x, zero) }")
    assert ops(apply(rule("y = Unsqueeze(x, axes=a)", "y = Reshape(x, [1, 4])", where="a == [0]"), model)) == [
        "Reshape"
    ]


def test_a_recipe_counts_as_applied_for_the_steps_after_its_use():
    assert not result_of('- use: remove_noops\n- require: applied("remove_noops")', CHAIN).changed
    assert "is false" in refusal('- require: applied("remove_noops")\n- use: remove_noops', CHAIN)
