"""The `target` step: what fits, which rules are used, and what a refusal says."""

from pathlib import Path

import onnx
import pytest
from support import (
    apply,
    assert_same,
    graph,
    names,
    op_counts,
    ops,
    recipe_text,
    refusal,
    result_of,
    rule,
    save,
    saved_recipe,
)

import onnxrecipe
from onnxrecipe import limits


def unary(*chain, shape="2,4", opset=17):
    lines = [f"t{index + 1} = {op}(t{index})" for index, op in enumerate(chain)]
    return graph(f"g (float[{shape}] t0) => (float[{shape}] t{len(chain)}) {{ {' '.join(lines)} }}", opset)


def target(**keys):
    return "- target:\n" + "".join(f"    {key}: {value}\n" for key, value in keys.items())


@pytest.fixture
def library(tmp_path):
    """Saves rules as a recipe, and returns its path."""

    def saved(*rules, header="", name="rules"):
        path = tmp_path / f"{name}.yaml"
        path.write_text(recipe_text("".join(rules), header), encoding="utf-8")
        return str(path)

    return saved


def used(result):
    return {step.rule: step.matches for step in result.steps if step.rule}


NEG_BY_MUL = rule("y = Neg(x)", "y = Mul(x, -1)", id="mul")
NEG_BY_SUB = rule("y = Neg(x)", "y = Sub(0, x)", id="sub")
SUB_BY_NEG = rule("y = Sub(0, x)", "y = Neg(x)", id="back")


def test_a_model_that_fits_is_left_alone():
    result = result_of(target(ops="[Neg, Mul]"), unary("Neg"))
    assert not result.changed
    assert result.steps[0].notes == ["all of 1 node fit"]


def test_only_the_nodes_that_fail_a_condition_are_lowered():
    model = graph("""g (float[2,3,4] x) => (float[2,3,4] y, float[2,3,4] z) {
        y = Softmax<axis=1>(x) z = Softmax<axis=-1>(x) }""")
    table = "{Transpose: , Softmax: {where: 'attr.axis in [-1, rank(attr.input) - 1]'}}"
    result = result_of(target(ops=table), model, verify="full")
    assert op_counts(result.model) == {"Softmax": 2, "Transpose": 2}
    assert [check.subject for check in result.checks] == [
        'rule "softmax-along-last-axis"',
        "the lowered model",
    ]
    assert_same(model, result.model)


def test_a_rule_is_kept_only_if_all_that_it_builds_can_fit(library):
    result = result_of(target(ops="[Mul]", using=library(NEG_BY_SUB, NEG_BY_MUL)), unary("Neg"))
    assert used(result) == {"mul": 1}


def test_a_dead_end_leaves_no_trace(library):
    result = result_of(target(ops="[Relu]", using=library(NEG_BY_SUB), otherwise="keep"), unary("Neg"))
    assert (result.changed, ops(result.model), list(result.model.graph.initializer)) == (False, ["Neg"], [])
    assert 'Neg, 1 node (Neg -> "t1")' in result.steps[0].notes


def test_each_node_gets_a_way_that_works_for_its_own_values(library):
    """Many nodes that look alike form a habit, and the last is the exception."""
    by_mul = rule("y = Div(x, k)", "y = Mul(x, 1 / k)", id="mul")
    by_pow = rule("y = Div(x, k)", "y = Sub(Add(Mul(x, Pow(k, -1)), x), x)", id="long")
    lines = " ".join(f"t{i + 1} = Div(t{i}, {'zero' if i == 0 else 'two'})" for i in range(8))
    model = graph(f"g (float[2] t0) => (float[2] t8) <float two = {{2}}, float zero = {{-4}}> {{ {lines} }}")
    table = "{Mul: {where: 'all(attr.B > 0)'}, Add: , Sub: }"
    steps = target(ops=table, using=library(by_mul, by_pow), otherwise="keep")
    assert op_counts(apply(steps, model)) == {"Mul": 7, "Div": 1}


def test_the_cheaper_way_wins_wherever_it_stands(library):
    long = rule("y = Neg(x)", "y = Mul(Mul(x, -2), 0.5)", id="long")
    for rules in ((long, NEG_BY_MUL), (NEG_BY_MUL, long)):
        assert used(result_of(target(ops="[Mul]", using=library(*rules)), unary("Neg"))) == {"mul": 1}


def test_an_earlier_recipe_is_preferred_at_any_cost(library):
    ours = library(rule("y = Neg(x)", "y = Mul(Mul(x, -2), 0.5)", id="long"))
    assert used(result_of(target(ops="[Mul]", using=f"[{ours}, lowerings]"), unary("Neg"))) == {"long": 1}


def test_rules_that_undo_each_other_end(library):
    rules = library(NEG_BY_SUB, SUB_BY_NEG)
    assert "1 node cannot be made to fit" in refusal(target(ops="[Mul]", using=rules), unary("Neg"))
    assert used(result_of(target(ops="[Mul]", using=f"[{rules}, lowerings]"), unary("Neg"))).get("back") is None


def test_rules_that_grow_without_end_are_given_up(library, monkeypatch):
    monkeypatch.setattr(limits, "LOWERING_TRIES", 200)
    wider = rule("y = Neg(x)", "y = Slice(Neg(Pad(x, pads=[0, 0, 0, 1])), starts=[0], ends=[-1], axes=[1])", id="wider")
    twice = rule("y = Neg(x)", "y = Neg(Neg(Neg(x)))", id="thrice")
    steps = target(ops="[Slice, Pad]", using=library(wider, twice))
    assert "20 nodes cannot be made to fit" in refusal(steps, unary(*["Neg"] * 20))


def test_a_node_is_tried_again_once_its_shape_is_known(library):
    model = graph("""<ir_version: 8, opset_import: ["": 17, "x": 1]>
        g (float[4] a) => (float[4] d) { b = x.Opaque(a) c = Relu(b) d = Neg(c) }""")
    of_vectors = rule("y = Neg(x)", "y = Mul(x, -1)", where="rank(x) == 1")
    rules = library(of_vectors, rule("y = x.Opaque(a)", "y = Relu(a)"))
    assert ops(apply(target(ops="[Mul, Relu]", using=rules), model)) == ["Relu", "Relu", "Mul"]


def test_a_rule_may_call_itself():
    model = graph(f"g (float[2] x) => (float[74] y) {{ y = Concat<axis=0>({', '.join(['x'] * 37)}) }}")
    after = apply(target(ops="{Concat: {where: len(node.inputs) == 2}}"), model)
    assert {len(node.input) for node in after.graph.node} == {2}
    assert_same(model, after)


def test_a_match_may_end_in_a_node_that_fits(library):
    model = graph("g (float[4] x) => (float[4] y) { s = Sigmoid(x) y = Mul(x, s) }")
    header = "ops: {chip.Silu: {inputs: [x], body: 'y = Mul(x, Sigmoid(x))'}}"
    ours = library(rule("y = Mul(x, Sigmoid(x))", "y = chip.Silu(x)"), header=header)
    assert ops(apply(target(ops="[Mul, chip.Silu]", using=ours), model, verify="rules")) == ["Silu"]


def test_an_approximation_needs_leave_and_comes_last():
    gelu, table = unary("Gelu", shape="64", opset=20), "[Mul, Add, Tanh]"
    assert 'rule "erf-by-tanh" would do, within 0.001; `approximate: true`' in refusal(target(ops=table), gelu)
    after = apply(target(ops=table, approximate=True), gelu, verify="full")
    assert_same(gelu, after, 2e-3)
    assert "Tanh" not in ops(apply(target(ops="[Mul, Add, Tanh, Erf]", approximate=True), gelu))


def test_a_rule_that_changes_results_is_never_used(library):
    rules = library(rule("y = Neg(x)", "y = Relu(x)", changes_results=True))
    assert "cannot be made to fit" in refusal(target(ops="[Relu]", using=rules, approximate=True), unary("Neg"))


def test_a_wrong_rule_is_named_with_its_node(library):
    rules = library(rule("y = Neg(x)", "y = Sub(x, 0)", id="wrong"), rule("y = Sub(x, 0)", "y = Mul(x, 1)"))
    message = refusal(target(ops="[Mul]", using=rules), unary("Neg"), verify="rules")
    assert 'rules.yaml:5:5: rule "wrong" changed the result at node Neg -> "t1"' in message


def test_an_error_in_one_rule_is_a_warning_if_another_works(library):
    rules = library(rule("y = Neg(x)", "y = Mul(x, reshape([1, 2], [3]))", id="broken"), NEG_BY_MUL)
    [warning] = result_of(target(ops="[Mul]", using=rules), unary("Neg")).warnings
    assert warning.startswith('rule "broken" was passed over: ')


def test_an_error_in_the_table_is_no_misfit():
    model = graph("g (float[1,2,4,4] x, float[2,2,1,1] w) => (float[1,2,4,4] y) { y = Conv(x, w) }")
    steps = target(ops="{MatMul: , Reshape: , Transpose: , Conv: {where: attr.kernel_shape <= 3}}")
    assert 'at node Conv -> "y"' in refusal(steps, model)


def test_a_rule_that_hands_on_the_nan_of_the_node_before_is_refused(library):
    model = graph("""g (float[8] x) => (float[8] y) <float zero = {0}> {
        c = Greater(x, zero) root = Sqrt(x) y = Where(c, root, zero) }""")
    rules = library(rule("y = Where(c, a, 0)", "y = Mul(a, Cast(c, to='float32'))"))
    message = refusal(target(ops="[Greater, Sqrt, Cast, Mul]", using=rules), model, verify="rules")
    assert 'rule "Where" changed the result at node Where -> "y"' in message
    assert "was 0.0, and is nan" in message


def test_a_rule_keeps_the_when_of_its_step(library):
    rules = library(NEG_BY_MUL + "  when: opset() < 13\n")
    assert ops(apply(target(ops="[Mul]", using=rules), unary("Neg", opset=11))) == ["Mul"]
    assert "cannot be made to fit" in refusal(target(ops="[Mul]", using=rules), unary("Neg"))


def test_a_definition_counts_as_a_rule(library):
    model = unary("Softsign", opset=22)
    result = result_of(target(ops="[Abs, Add, Div]", using=library(NEG_BY_MUL)), model, verify="full")
    assert used(result) == {"the op's definition": 1}
    assert_same(model, result.model)


def test_a_declared_body_counts_as_a_rule():
    model = graph('<ir_version: 8, opset_import: ["": 17, "x": 1]> g (float[4] a) => (float[4] b) { b = x.Flip(a) }')
    header = "ops: {x.Flip: {inputs: [x], body: y = Neg(x)}}"
    assert ops(apply(target(ops="[Mul]"), model, header=header)) == ["Mul"]


def test_known_shapes_and_constants_are_folded():
    model = graph(
        """g (float[2,6] x, float[3,4] like, float[4,3] w) => (float[3,4] y) {
        s = Shape(like) r = Reshape(x, s) t = Transpose(w) k = Constant<value_float=2.0>()
        u = Mul(t, k) y = Add(r, u) }""",
        weights="w",
    )
    after = apply(target(ops="{Add: , Shape: , Reshape: {where: is_const(attr.shape)}}"), model, verify="full")
    assert ops(after) == ["Reshape", "Add"]


FUNCTION = """<ir_version: 8, opset_import: ["": 17, "f": 1]> g (float[4] x) => (float[4] y) { y = f.Flip(x) }
    <domain: "f", opset_import: ["": 17]> Flip (a) => (b) { b = Neg(a) }"""


def test_a_function_is_inlined_unless_the_table_lists_it():
    after = apply(target(ops="[Mul]"), graph(FUNCTION), verify="full")
    assert (ops(after), list(after.functions)) == (["Mul"], [])
    assert not result_of(target(ops="[f.Flip]"), graph(FUNCTION)).changed
    assert not result_of(target(opset=17), graph(FUNCTION)).changed


def test_a_rule_for_a_function_comes_before_inlining(library):
    rules = library(rule("y = f.Flip(x)", "y = Sub(0, x)", id="ours"))
    for table, wanted in (("[Sub, Mul]", ["Sub"]), ("[Neg]", ["Neg"])):
        after = apply(target(ops=table, using=rules), graph(FUNCTION), verify="full")
        assert (ops(after), list(after.functions)) == (wanted, [])


def test_bodies_are_lowered_too():
    model = graph("""g (bool c, float[4] x) => (float[4] y) {
        y = If(c) <then_branch = a () => (float[4] p) { p = Neg(x) },
                   else_branch = b () => (float[4] q) { q = Abs(x) }> }""")
    after = apply(target(ops="[If, Mul, Max]"), model, verify="full")
    assert {node.op_type for branch in after.graph.node[0].attribute for node in branch.g.node} == {"Mul", "Max"}


@pytest.mark.parametrize(
    ("wanted", "opset"), [(11, 11), ("{min: 9, max: 19}", 17), ("{max: 13}", 13), ("{min: 18}", 18), ("{min: 1}", 17)]
)
def test_a_model_outside_the_opsets_goes_to_the_nearest(wanted, opset):
    model = unary("HardSwish", "Softmax")
    after = apply(target(opset=wanted), model, verify="full")
    assert after.opset_import[0].version == opset
    assert_same(model, after)


def test_what_is_kept_still_has_to_be_of_the_opset():
    after = apply(target(opset=11, ops="[Relu]", otherwise="keep"), unary("Gelu", opset=20), verify="full")
    onnx.checker.check_model(after, full_check=True)
    assert "Erf" in ops(after)
    assert "Trilu exists from opset 14 on" in refusal(target(opset=11, otherwise="keep"), unary("Trilu"))


def test_a_refusal_lists_all_that_is_left_by_op_and_condition():
    model = graph("""g (float[1,1,9,9] x, float[1,1,3,3] w) => (float[1,1,7,7] y) {
        [c1] a = Cos(x) [c2] b = Cos(a) [n] c = Neg(b) [conv] d = Conv(c, w) [t] y = Tan(d) }""")
    message = refusal(target(ops="{Mul: , Conv: {where: is_const(attr.W)}}"), model)
    assert "4 nodes cannot be made to fit the target\n  Cos, 2 nodes (c1, c2)\n    the table has no entry" in message
    assert "Conv, 1 node (conv)\n" in message
    assert "`is_const(attr.W)` is false" in message
    assert "Tan, 1 node (t)" in message
    assert "Neg" not in message


def test_a_refusal_names_the_rules_that_came_nearest(library):
    picky = rule("y = Neg(x)", "y = Mul(x, -1)", where="rank(x) == 3", id="picky")
    using = f"[{library(NEG_BY_SUB)}, {library(picky, name='picky')}]"
    lines = refusal(target(ops="[Mul]", using=using), unary("Neg")).splitlines()
    assert 'nearest: rule "sub"' in lines[3]
    assert lines[3].endswith("it builds Sub, and the table has no entry for this op")
    assert lines[4].endswith("`rank(x) == 3` is false: rank(x) is 2")


def test_an_input_that_does_not_fit_is_named_once():
    message = refusal(target(tensors="is_static(x)"), unary("Neg", "Relu", "Tanh", shape="N,4"))
    assert "the model's inputs, 1 tensor (t0)" in message
    assert "after them, 3 nodes" in message
    assert "(float32[N, 4])" in message
    assert "`use: static_shapes`" in message


def test_weights_are_exempt_from_the_condition_on_tensors():
    model = graph("g (float[2,3] x) => (float[3,2] y) <int64[2] s = {3, 2}> { y = Reshape(x, s) }")
    assert not result_of(target(tensors="dtype(x) == 'float32'"), model).changed


def test_int64_goes_from_inside_the_graph():
    model = graph("""g (int32[2,3] ids, float[9,4] table) => (float[6,4] y, float[6] mask)
        <int64[1] s = {6}, int64 one = {1}> {
        wide = Cast<to=7>(ids) flat = Reshape(wide, s) next = Add(flat, one) y = Gather(table, next)
        same = Equal(flat, one) mask = Cast<to=1>(same) }""")
    after = apply(target(tensors="dtype(x) != 'int64'"), model, verify="rules")
    assert op_counts(after) == {"Reshape": 1, "Add": 1, "Gather": 1, "Equal": 1, "Cast": 1}
    assert_same(model, after)


def test_a_written_attribute_can_be_asked_for():
    steps = target(ops="""{LeakyRelu: {where: '"alpha" in attr'}}""")
    [node] = apply(steps, unary("LeakyRelu")).graph.node
    assert names(node.attribute) == ["alpha"]


def test_an_identity_keeps_the_name_of_its_output():
    model = graph(
        "g (float[2] x) => (float[2] y, float[2] k) <float[2] w = {1, 2}> { y = Identity(x) k = Identity(w) }"
    )
    after = apply(target(ops="[Mul]"), model, verify="full")
    assert (ops(after), names(after.graph.output)) == (["Mul", "Mul"], ["y", "k"])


def test_extends_runs_the_earlier_steps_and_merges_the_tables(library):
    base = library("- metadata: {doc_string: base}\n", target(opset=13, ops="[Neg, Mul, Abs]"), name="base")
    after = apply(target(extends=base, ops="{Neg: null, Relu: }"), unary("Neg", "Abs", "Relu"))
    assert (ops(after), after.doc_string, after.opset_import[0].version) == (["Mul", "Abs", "Relu"], "base", 13)
    assert apply(target(extends=base, opset="null"), unary("Neg")).opset_import[0].version == 17


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"using": "lowerings"}, "`target` needs `ops`, `avoid`, `opset`, `tensors` or `extends`"),
        ({"ops": "[Rleu]"}, 'Did you mean "Relu"?'),
        ({"ops": "{Conv: {where: attr.kernel == 3}}"}, "kernel_shape"),
        ({"tensors": "rank(y) <= 4"}, '"y"'),
        ({"opset": "{min: 13, max: 11}"}, "no opset is at least 13 and at most 11"),
        ({"opset": 99}, "cannot convert to opset 99"),
        ({"opset": 11, "otherwise": "kep"}, 'Did you mean "keep"?'),
        ({"opset": 11, "using": "single_file"}, "single_file has no rules"),
        ({"extends": "simplify"}, "simplify does not end in a `target` step"),
        ({"extends": "small_npu", "ops": "{Cos: null}"}, "the extended target does not list Cos"),
    ],
)
def test_a_mistake_is_found_at_load(keys, message):
    assert message in refusal(target(**keys), unary("Neg"), onnxrecipe.InputError)


def test_an_export_lowers_to_its_own_table():
    table = "{Mul: scale, Relu: {op: relu, where: 'node.providers[0].op == \"scale\"'}}"
    result = result_of(f"- export: {{lower: true, ops: {table}}}", unary("Neg", "Relu"), verify="full")
    assert [record["op"] for record in result.document] == ["scale", "relu"]
    assert "Neg, 1 node" in refusal(f"- export: {{ops: {table}}}", unary("Neg", "Relu"))


def test_an_export_inherits_lower(library):
    base = library("- export: {lower: true, ops: {Mul: scale}}\n")
    assert result_of(f"- export: {{extends: {base}}}", unary("Neg")).document[0]["op"] == "scale"
    assert "cannot be exported" in refusal(f"- export: {{extends: {base}, lower: false}}", unary("Neg"))


def test_explain_says_what_does_not_fit_and_what_becomes_of_it(cli):
    outcome = cli("explain", saved_recipe(target(ops="[Mul]")), save("m.onnx", unary("Neg", "Cos", "Neg")))
    assert outcome.status == 1
    assert "target: 3 of 3 nodes did not fit; 1 left" in outcome.out
    assert 'for this op\n    lowered by rule "neg-by-mul"\n  Cos, 1 node' in outcome.out
    assert sorted(path.name for path in Path().iterdir()) == ["m.onnx", "r.yaml"]


def avoiding(*entries, **keys):
    return target(avoid=f"[{', '.join(entries)}]", **keys)


def test_a_deny_list_leaves_all_other_ops_alone():
    before = unary("Sin", "Mish", "Cos", opset=18)
    for steps in avoiding("{match: y = Mish(x)}"), target(ops="{Mish: null}"):
        after = apply(steps, before)
        assert "Mish" not in ops(after) and {"Sin", "Cos"} <= set(ops(after))
        assert_same(before, after)


def fused(shape):
    return graph(
        f"g (float[{shape}] x, float[1] k) => (float[{shape}] y) {{ m = Mul(x, x) y = PRelu(m, k) }}", weights="k"
    )


NOT_FUSED = "{match: 'y = PRelu(Mul(_, _), _)', where: rank(y) != 4, because: is computed wrongly}"


def test_an_avoided_pattern_of_several_nodes_is_broken_up_only_where_its_conditions_hold():
    assert ops(apply(avoiding(NOT_FUSED), fused("2,3"))) == ["Mul", "Reshape", "PRelu"]
    assert not result_of(avoiding(NOT_FUSED), fused("1,2,3,4")).changed


SINE_OF_SQUARE = graph("g (float[2] x) => (float[2] y) { m = Mul(x, x) y = Sin(m) }")
NO_SUCH_SINE = "{match: 'y = Sin(Mul(_, _))', because: is computed wrongly}"


def test_a_rule_for_any_node_of_an_avoided_pattern_will_do(library):
    rules = library(rule("y = Mul(x, x)", "y = Pow(x, 2)"))
    assert ops(apply(avoiding(NO_SUCH_SINE, using=rules), SINE_OF_SQUARE)) == ["Pow", "Sin"]


def test_a_refusal_gives_the_pattern_and_its_reason(library):
    message = refusal(avoiding(NO_SUCH_SINE, using=library(rule("y = Abs(x)", "y = Max(x, Neg(x))"))), SINE_OF_SQUARE)
    assert "r.yaml:5:13: `y = Sin(Mul(_, _))` is computed wrongly" in message


def test_no_rule_may_make_an_avoided_pattern_with_a_later_node():
    steps = avoiding("{match: y = Neg(x)}", "{match: 'y = Sin(Mul(_, _))'}")
    before = unary("Neg", "Sin")
    after = apply(steps, before)
    assert ops(after)[-2] != "Mul" and "Neg" not in ops(after) and not result_of(steps, after).changed
    assert_same(before, after)


def test_a_condition_that_a_dynamic_dim_leaves_open_counts_against_the_node():
    steps = avoiding("{match: y = Neg(x), where: ['shape(x)[0] > 8', 'shape(x)[1] > 2']}")
    assert ops(apply(steps, unary("Neg", shape="N,4"))) == ["Mul"]
    assert not result_of(steps, unary("Neg", shape="N,2")).changed


def test_limits_add_up_under_extends(tmp_path):
    base = tmp_path / "base.yaml"
    base.write_text(recipe_text(avoiding("{match: y = Neg(x)}")))
    after = apply(avoiding("{match: y = Abs(x)}", extends=base, ops="{Tanh: null}"), unary("Neg", "Abs", "Tanh", "Sin"))
    assert {"Neg", "Abs", "Tanh"}.isdisjoint(ops(after)) and "Sin" in ops(after)
    assert not result_of(target(extends=base, avoid="null"), unary("Neg")).changed


def test_an_empty_entry_stands_for_the_limits_of_the_base(tmp_path):
    base = tmp_path / "base.yaml"
    base.write_text(recipe_text(target(ops="{Mul: , Neg: {where: rank(attr.X) == 2}}")))
    steps = target(extends=base, ops="{Neg: [{where: size(attr.X) > 100, refuse: too large}, {}]}")
    assert [ops(apply(steps, unary("Neg", shape=shape))) for shape in ("2,4", "20,40", "4")] == [
        ["Neg"],
        ["Mul"],
        ["Mul"],
    ]
