"""Patterns for shapes, classes of ops, the map of axes, and `once`."""

import pytest
from onnx.numpy_helper import to_array
from support import apply, graph, ops, refusal, result_of, rule

import onnxrecipe

NEG = "g (float[{0}] x) => (float[{0}] y) {{ y = Neg(x) }}"


def holds(condition, model):
    return not result_of(f"- require: |\n    {condition}", model).changed


@pytest.mark.parametrize(
    ("shape", "pattern", "fits"),
    [
        ("1,3,8,8", "[_, 3, side, side]", True),
        ("1,3,8,9", "[_, 3, side, side]", False),
        ("1,3,H,W", "[_, 3, side, side]", False),
        ("N,3", "[1, 3]", False),
        ("N,3", "[*_, 3]", True),
        ("3", "[_, *_, 3]", False),
        ("2,56", "[_, 5 + 3 * points]", True),
        ("2,57", "[_, 5 + 3 * points]", False),
        ("2,4", "[_, 5 + classes]", False),
        ("2,4,9", "[_, _, 4] | [_, 4, _]", True),
        ("2,4,9", "[*shape(inputs[0])[:2], len(outputs) + 8]", True),
    ],
)
def test_a_shape_fits_a_pattern_only_if_that_is_known(shape, pattern, fits):
    assert holds(f"matches(inputs[0], {pattern}) == {fits}", graph(NEG.format(shape)))


def test_a_line_for_a_shape_names_its_dims_and_skips_other_matches():
    let = "x: [N, boxes, 5 + classes] | [N, 4 + classes, boxes, 1]"
    steps = rule("y = Neg(x)", "y = Mul(x, 100 * boxes + classes)", let=let, changes_results="true")
    for shape, number in ("1,7,85", 780), ("1,6,9,1", 902):
        assert to_array(apply(steps, graph(NEG.format(shape))).graph.initializer[0]) == number
    assert not result_of(steps, graph(NEG.format("1,7,4"))).changed


def test_a_line_for_a_shape_is_an_assert_in_a_pattern():
    header = "define: |\n  def Image():\n      y = Neg(_)\n      y: [_, 3, _, _]\n      return y"
    steps = rule("y = Image()", "y = Abs(y)", changes_results="true")
    changed = [result_of(steps, graph(NEG.format(shape)), header=header).changed for shape in ("1,3,2,2", "1,4,2,2")]
    assert changed == [True, False]


@pytest.mark.parametrize(
    ("line", "message"),
    [("x: [a + b]", "cannot be solved"), ("x: [*a, *b]", "takes one `*`"), ("x: 4", "a list of dims is needed")],
)
def test_a_mistake_in_a_shape_needs_no_model(line, message):
    assert message in refusal(rule("y = Neg(x)", "y = x", let=line), graph(NEG.format(2)), onnxrecipe.InputError)


CHAIN = graph("g (float[2,3] x) => (float[3,2] y) { a = Tanh(x) b = Add(a, x) c = Softmax(b) y = Transpose(c) }")


def test_a_class_stands_for_its_ops_in_patterns_code_and_tables():
    assert result_of(rule("y = (Op := Elementwise)(*xs)", "y = Identity(Op(*xs))"), CHAIN).steps[0].matches == 2
    assert holds("[n.op_type for n in nodes() if n.op_type in Unary] == ['Tanh']", CHAIN)
    table = "- target: {ops: {Tanh: {refuse: it is slow}, Elementwise: , Softmax: , Transpose: }}"
    assert "Tanh" not in ops(apply(table, CHAIN))


def test_a_definition_hides_a_class_and_a_class_cannot_be_built():
    header = "define: |\n  def Unary(x):\n      return Softmax(x)"
    assert ops(apply(rule("y = Unary(x)", "y = Abs(x)", changes_results="true"), CHAIN, header=header))[2] == "Abs"
    assert "is a class of ops" in refusal(rule("y = Tanh(x)", "y = Unary(x)"), CHAIN, onnxrecipe.InputError)


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ("t = Transpose<perm=[2,0,1]>(x) y = Relu(t)", [2, 0, 1]),
        ("y = Flatten<axis=2>(x)", [None, 2]),
        ("y = ReduceMax<axes=[1], keepdims=0>(x)", [0, 2]),
        ("t = Transpose<perm=[0,2,1]>(x) y = MatMul(t, x)", [0, 2, 2]),
        ("y = Concat<axis=1>(x, x)", [0, None, 2]),
        ("_a, y = Split<axis=2>(x)", [0, 1, None]),
    ],
)
def test_axes_are_followed_through_the_graph(nodes, expected):
    model = graph(f"g (float[2,3,4] x) => (float[{','.join('?' * len(expected))}] y) {{ {nodes} }}")
    assert holds(f"axis_map(outputs[0], inputs[0]) == {expected}", model)


def test_once_refuses_a_second_time_unless_the_values_differ(tmp_path):
    (path := tmp_path / "scale.yaml").write_text(
        "version: 1\nonce: true\nparams: {k: {type: int, default: 2}}\nsteps:\n- append: {nodes: 'y = Mul(x, k)'}"
    )

    def using(*values):
        return {"version": 1, "steps": [{"use": {"recipe": path.name, "with": {"k": k}}} for k in values]}

    with pytest.raises(onnxrecipe.FitError, match="scale was already applied"):
        onnxrecipe.apply(path, onnxrecipe.apply(path, CHAIN).model)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path)
        assert ops(onnxrecipe.apply(using(2, 3), CHAIN).model).count("Mul") == 2
        with pytest.raises(onnxrecipe.FitError, match="scale was already applied"):
            onnxrecipe.apply(using(2, 2), CHAIN)


def test_each_branch_may_name_the_dims():
    let = "if rank(x) == 2:;     x: [rows, _]; else:;     x: [_, _, rows]"
    steps = rule("y = Neg(x)", "y = Mul(x, rows)", let=let, changes_results="true")
    assert [to_array(apply(steps, graph(NEG.format(shape))).graph.initializer[0]) for shape in ("2,3", "2,3,4")] == [
        2,
        4,
    ]
