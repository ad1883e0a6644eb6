"""The bookkeeping that users of other editing tools have found missing."""

import onnx
import pytest
from support import apply, assert_close, assert_same, bundled, dims, feed, graph, names, ops, refusal, rule, run

NO_IDENTITY = rule("y = Identity(x)", "y = x")

BN = "float[2] s, float[2] t, float[2] m, float[2] var"


@pytest.mark.parametrize("keys", [{"changes_results": "true"}, {}])
def test_stale_annotations(keys):
    model = graph("""g (float[1,1,4,4] x) => (float[1,1,2,2] y) <float[1,1,2,2] p, float[1,1,2,2] r> {
        p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x) r = Relu(p) y = Neg(r) }""")
    result = apply(rule("y = MaxPool(x, **_)", "y = x", **keys), model)
    onnx.checker.check_model(result, full_check=True)
    assert [dims(info) for info in (*result.graph.value_info, *result.graph.output)] == [[1, 1, 4, 4]] * 2


def test_node_order():
    model = graph("g (float[4] x, float[4] w) => (float[4] y) { r = Relu(x) n = Neg(r) y = Add(n, w) }", weights="w")
    result = apply(rule("y = Relu(x)", "y = Abs(y)") + rule("y = Add(x, w)", "y = Sub(x, -w)"), model)
    assert ops(result) == ["Relu", "Abs", "Neg", "Sub"]
    assert len(result.graph.initializer) == 1
    assert_same(model, result)


BRANCHES = """y = If(c) <then_branch = a () => (float[4] u) { u = Add(t, w) },
                        else_branch = b () => (float[4] v) { v = Neg(t) }>"""


def test_outer_scope_reference():
    model = graph(f"g (float[4] x, bool c, float[4] w) => (float[4] y) {{ t = Identity(x) {BRANCHES} }}", weights="w")
    result = apply(NO_IDENTITY, model)
    assert [branch.g.node[0].input[0] for branch in result.graph.node[0].attribute] == ["x", "x"]
    assert_same(model, result)


def test_a_body_does_not_capture_a_name_from_outside():
    model = graph("""g (float[2] x) => (float[2] y) <int64 n = {3}> { t = Identity(x)
        y = Loop(n, , t) <body = b (int64 i, bool c, float[2] x) => (bool d, float[2] o) {
          d = Identity(c) o = Add(x, t) }> }""")
    assert_same(model, apply(NO_IDENTITY, model))


def test_a_folded_tensor_may_share_its_name_with_one_in_an_earlier_body():
    model = graph(
        f"g (float[4] t, bool c, float[4] w) => (float[4] z) {{ {BRANCHES} u = Neg(w) z = Add(y, u) }}", weights="w"
    )
    assert_same(model, apply("- fold: {}", model))


def test_extraction_sees_into_bodies():
    text = f"g (float[4] x, bool c, float[4] w) => (float[4] z) {{ t = Relu(x) {BRANCHES} z = Abs(y) }}"
    result = apply("- extract: {outputs: [y]}", graph(text, weights="w"))
    assert (ops(result), names(result.graph.initializer)) == (["Relu", "If"], ["w"])
    onnx.checker.check_model(result, full_check=True)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("(float[4] y) { r = Relu(x) y = Identity(r) }", ["Relu"]),
        ("(float[4] y) { y = Identity(x) }", ["Identity"]),
        ("(float[4] r, float[4] y) { r = Relu(x) y = Identity(r) }", ["Relu", "Identity"]),
        ("(float[4] a, float[4] y) { r = Relu(x) a = Identity(r) y = Identity(r) }", ["Relu", "Identity"]),
    ],
)
def test_a_removal_renames_no_input_or_output(text, expected):
    model = graph(f"g (float[4] x) => {text}")
    result = apply(NO_IDENTITY, model)
    assert (ops(result), result.graph.input, result.graph.output) == (expected, model.graph.input, model.graph.output)
    assert_same(model, result)


def test_half_a_rename():
    model = graph(f"g (float[4] x, bool c, float[4] w) => (float[4] y) {{ t = Relu(x) {BRANCHES} }}", weights="w")
    result = apply("- rename: {x: t, t: x, y: out, w: bias}", model, verify="full")
    inputs = feed(model)
    assert_close(run(result, {"t": inputs["x"], "c": inputs["c"]}), run(model, inputs))
    assert names(result.graph.output) == ["out"]
    assert 'already has a tensor "t"' in refusal("- rename: {x: t}", model)
    assert 'already has a tensor "u"' in refusal("- rename: {x: u}", model)


@pytest.mark.parametrize("ir", [3, 4])
def test_an_old_model_lists_its_weights_as_inputs(ir):
    text = f"""g (float[2,2,1,1] w, float[1,2,3,3] x, {BN}) => (float[1,2,3,3] y) {{
        c = Conv(x, w) y = BatchNormalization(c, s, t, m, var) }}"""
    model = graph(text, opset=8, weights="w s t m var", ir=3)
    model.ir_version = ir
    result = bundled("fold_batchnorm", model).model
    assert (ops(result), result.ir_version) == (["Conv"], ir)
    assert set(names(result.graph.input)) == {"x", *names(result.graph.initializer)}
    assert len(result.graph.initializer) == 2
    assert_same(model, result)


def test_a_default_that_the_caller_may_override_is_no_constant():
    model = graph("g (float[4] x, float[4] w = {0, 0, 0, 0}) => (float[4] y) { y = Add(x, w) }")
    assert ops(apply(rule("y = Add(x, 0)", "y = x"), model)) == ["Add"]


def test_an_orphaned_weight_that_is_an_output_stays():
    model = graph("g (float[4] x, float[4] w) => (float[4] y, float[4] w) { y = Add(x, w) }", weights="w")
    assert_same(model, apply(rule("y = Add(x, w)", "y = Sub(x, -w)"), model))


def test_header_is_kept():
    model = graph(
        """<ir_version: 6, opset_import: ["": 11, "unused": 2], producer_name: "p", doc_string: "d", model_version: 7,
            metadata_props: ["z": "1", "a": "2"]> g (float[4] x) => (float[4] y) { y = Relu(x) }"""
    )
    result = apply("- fold: {}", model)
    assert result.metadata_props.pop().key == "onnxrecipe.applied"
    assert onnx.printer.to_text(result) == onnx.printer.to_text(model)


def test_a_long_chain_needs_no_recursion():
    chain = " ".join(f"t{index + 1} = Relu(t{index})" for index in range(5000))
    result = apply("- extract: {outputs: [t4999]}", graph(f"g (float[4] t0) => (float[4] t5000) {{ {chain} }}"))
    assert len(result.graph.node) == 4999
