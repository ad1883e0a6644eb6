"""`inline`, and opsets that lack an op."""

import re

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from support import (
    SHARED,
    apply,
    assert_close,
    assert_same,
    feed,
    graph,
    needs_shared,
    ops,
    real,
    refusal,
    result_of,
    run,
)

from onnxrecipe import InputError

HEADER = '<ir_version: 9, opset_import: ["": 20, "f": 1]>'
FUNCTION = '<domain: "f", opset_import: ["": 20, "f": 1]>'
CALLS = graph(f"""{HEADER} g (float[4] x, bool c) => (float[4] y, float[4] same) {{
      a, same = f.Outer<slope=0.5>(x, c) y = f.Leaky(a) }}
    {FUNCTION} Outer <slope> (v, c, low) => (r, s) {{
      t = If(c) <then_branch = p () => (float[4] u) {{ u = f.Leaky<alpha: float = @slope>(v) }},
                 else_branch = q () => (float[4] w) {{ k = Constant<value_float: float = @slope>() w = Mul(v, k) }}>
      r = Clip(t, low) s = Identity(v) }}
    {FUNCTION} Leaky <alpha: float = 0.25> (v) => (r) {{ r = LeakyRelu<alpha: float = @alpha>(v) }}""")


@pytest.mark.parametrize("seed", range(4))
def test_functions_go_with_their_attributes_bodies_and_absent_inputs(seed):
    after = apply("- inline: {}", CALLS, verify="rules", strict=True)
    assert (len(after.functions), [each.domain for each in after.opset_import]) == (0, [""])
    onnx.checker.check_model(after, full_check=True)
    assert_close(run(after, feed(CALLS, seed)), run(CALLS, feed(CALLS, seed)))


def test_one_function_is_inlined_inside_another():
    after = apply("- inline: {ops: [f.Leaky]}", CALLS, verify="rules")
    assert ([each.name for each in after.functions], ops(after)) == (["Outer"], ["Outer", "LeakyRelu"])
    assert_same(CALLS, after)


def test_a_declared_body_is_inlined():
    before = graph(HEADER + "g (float[4] x) => (float[4] y) { t = f.Scale<k=3.0>(x) y = f.Scale(t) }")
    header = "ops: {f.Scale: {inputs: [x], attributes: {k: 2.0}, body: 'y = Mul(x, k)'}}"
    after = apply("- inline: {ops: [f.Scale]}", before, header=header, verify="rules")
    assert_close(run(after, feed(before)), [6 * feed(before)["x"]])
    assert "cannot inline node" in refusal("- inline: {ops: [f.Scale]}", before)
    assert "does not define Conv by other ops" in refusal("- inline: {ops: [Conv]}", before, InputError)


@pytest.mark.parametrize(("last", "message"), [("r = Neg(v)", "inlining would make"), ("r = f.F0(v)", "calls itself")])
def test_functions_that_never_end_are_refused(last, message):
    functions = [f"{FUNCTION} F{i} (v) => (r) {{ t = f.F{i + 1}(v) r = f.F{i + 1}(t) }}" for i in range(30)]
    functions.append(f"{FUNCTION} F30 (v) => (r) {{ {last} }}")
    text = f"{HEADER} g (float[4] x) => (float[4] y) {{ y = f.F0(x) }} {' '.join(functions)}"
    assert message in refusal("- inline: {}", graph(text))


DEFINED = {
    "Gelu": (20, 'g (float[N,4] x) => (float[N,4] y) { y = Gelu<approximate="tanh">(x) }'),
    "HardSwish": (14, "g (float[N,4] x) => (float[N,4] y) { y = HardSwish(x) }"),
    "LayerNormalization": (17, "g (float[N,4] x, float[4] k) => (float[N,4] y) { y = LayerNormalization(x, k) }"),
    "RMSNormalization": (23, "g (float[N,4] x, float[4] k) => (float[N,4] y) { y = RMSNormalization(x, k) }"),
    "Attention": (23, "g (float16[N,4,S,8] q, float16[N,2,S,8] k) => (float16[N,4,S,8] y) { y = Attention(q, k, k) }"),
}


@pytest.mark.parametrize("op", DEFINED)
@pytest.mark.parametrize("step", ["opset: 13", "inline: {{ops: [{}]}}"])
def test_an_op_is_spelled_out_by_its_definition(op, step):
    before = graph(DEFINED[op][1], DEFINED[op][0], ir=10)
    after = apply(f"- {step.format(op)}", before, verify="rules", strict=True)
    assert not {op, "Constant", "CastLike"} & set(ops(after))
    assert_same(before, after, 1e-2 if op == "Attention" else 1e-4)


@pytest.mark.parametrize(
    ("node", "opset", "target"), [("LayerNormalization", 17, 13), ("GroupNormalization<num_groups=2>", 21, 18)]
)
def test_a_lowered_norm_is_accurate_far_from_zero(node, opset, target):
    before = graph(f"g (float[1,4,4] x, float[4] k) => (float[1,4,4] y) {{ y = {node}(x, k, k) }}", opset, ir=10)
    after, near = apply(f"- opset: {target}", before, verify="rules"), feed(before)
    assert_close(run(after, near | {"x": near["x"] + 2000}), run(before, near), 5e-3)


def test_an_op_in_a_function_is_lowered_too():
    before = graph(
        f"{HEADER} g (float[4] x) => (float[4] y) {{ y = f.F(x) }} {FUNCTION} F (v) => (r) {{ r = Gelu(v) }}"
    )
    assert_same(before, apply("- opset: 17", before, verify="rules"))


def test_an_obstacle_in_a_definition_names_the_node():
    before = graph("g (float[4] x) => (float[4] y) { [act] y = Gelu(x) }", 20, ir=9)
    assert "in the definition of Gelu, Erf exists from opset 9 on (1 node: act)" in refusal("- opset: 8", before)


def test_a_random_op_is_not_spelled_out():
    before = graph("g (float[4] x) => (float[4] y) { y = Bernoulli(x) }", 15)
    assert "Bernoulli exists from opset 15 on" in refusal("- opset: 14", before)


@needs_shared
@pytest.mark.parametrize(("name", "opset"), [("llama_kv_opset23", 18), ("vit_dynamo", 17)])
def test_todays_exports_go_to_older_opsets(name, opset):
    before = onnx.load(SHARED / f"exports/{name}.onnx")
    after = apply(f"- opset: {opset}", before, verify="rules", strict=True)
    assert after.opset_import[0].version == opset
    assert_same(before, after, total_length=4)


@needs_shared
def test_a_real_model_loses_its_functions():
    before = onnx.load(real("llama_dynamo_functions"))
    after = result_of("- inline: {}", before).model
    assert not after.functions
    assert_same(before, after)


@pytest.mark.parametrize(
    ("node", "dtype", "values"),
    [
        ("Softplus(x)", "float", [[-np.inf, -30, 100, np.inf]]),
        ("ReduceLogSumExp(x, last)", "float", [[-800, -900, -850, -1000], [-np.inf] * 4, [900, 901, 0, -np.inf]]),
        ("ReduceLogSumExp<keepdims=0>(x, last)", "float", [[-800, -900, -850, -1000]]),
        ("ReduceL2(x, last)", "float16", [[300, 400, 0, 0]]),
    ],
)
def test_a_definition_holds_for_large_values(node, dtype, values):
    model = graph(
        f"g ({dtype}[N,4] x) => ({dtype}[A] z) <int64[1] last = {{-1}}> {{ y = {node} z = Reshape(y, last) }}", 18
    )
    result = result_of(f"- inline: {{ops: [{re.match('[A-Za-z2]+', node)[0]}]}}", model, verify="rules").model
    x = {"x": np.array(values, np.float16 if dtype == "float16" else np.float32)}
    assert_close(ReferenceEvaluator(result).run(None, x), run(model, x))
