"""Expressions and budgets."""

import pytest
from support import apply, graph, refusal, rule

import onnxrecipe

MODEL = graph("g (float[N,4] x) => (float[N,4] y) <float[2] w = {1, 4}> { r = Relu(x) y = Neg(r) u = Abs(w) }")


def require(condition):
    return f"- require:\n    where: |\n      {condition}\n"


@pytest.mark.parametrize(
    "condition",
    [
        "[i * j for i in range(3) for j in [1, 2] if i] == [1, 2, 2, 4]",
        "{k: v for k, v in zip(['a'], [1])}['a'] == 1 and {**{'a': 1}, 'a': 2}.a == 2",
        "[-1] + [1] * 2 == [-1, 1, 1] and 7 // 2 == 3 and 1 < 2 <= 2 and (0 or None) is None",
        "sqrt(tensor('w')) == [1, 2] and all(tensor('u') > 0) and not any(tensor('w') == 0)",
        "transpose(reshape(arange(6), [2, 3]))[:, 0] == [0, 1, 2] and eye(2) @ tensor('w') == [1, 4]",
        "concat([tile([1], [2]), pad([3], [1, 0])]) == [1, 1, 0, 3] and take([5, 6], [1]) == [6]",
        "shape(inputs[0]) == shape(outputs()[0]) and shape(inputs[0])[0] >= 1 and size(inputs[0]) % 4 == 0",
        "not same(shape(inputs[0])[0], 1) and not is_static(inputs[0]) and is_static(shape(inputs[0])[1:])",
        "same(shape(inputs[0]), shape(outputs[0])) and not same(shape(inputs[0]), [1, 4]) and not same([4], [4, 4])",
        "same(size(inputs[0]), shape(inputs[0])[0] * 4) and same([1, 4], [1.0, 4]) and same(tensor('w'), [1, 4])",
        "producer(outputs[0]).op_type == 'Neg' and [n.op_type for n in consumers(inputs[0])] == ['Relu']",
        "len(upstream(outputs[0])) == len(downstream(inputs[0])) == 2 and len(nodes('Abs')) == 1",
        "is_const(tensor('u'), None, 3) and not is_const(tensor('r')) and dtype(tensor('r')) == 'float32'",
        "f'{name(inputs[0])}-{[1, 2]}' == 'x-[1, 2]' and like('Conv_3', 'Conv*') and opset() == 17",
        "sorted([3, 1, 2]) == [1, 2, 3] and max(1, 5) == 5 and prod([2, 3]) == 6 and index([4, 5], 5) == 1",
    ],
)
def test_expressions(condition):
    apply(require(condition), MODEL)
    assert "is false" in refusal(require(f"not ({condition})"), MODEL)


@pytest.mark.parametrize(
    "code",
    [
        "__import__('os')",
        "inputs[0].__class__",
        "(lambda: 1)()",
        "open('f')",
        "np.sqrt(2)",
        "[x := 1]",
        "'a'.upper()",
        "1 << 9",
        "f'{1!r}'",
    ],
)
def test_python_beyond_the_language_is_refused_at_load(code):
    assert "r.yaml:6:" in refusal(require(code), MODEL, onnxrecipe.InputError)


@pytest.mark.parametrize(
    "code",
    [
        "9 ** 9 ** 9",
        "len([0] * 10 ** 12)",
        "len('a' * 10 ** 12)",
        "len(range(10 ** 30))",
        "len([[[0] * 1000] * 1000] * 1000)",
        "len([0 for a in range(999) for b in range(999) for c in range(999) if False])",
        "size(zeros([10 ** 6, 10 ** 6]))",
        "size(eye(10 ** 6))",
        "size(tile([1], [10 ** 12]))",
        "size(pad([1], [0, 10 ** 12]))",
        "size(zeros([10 ** 6, 1]) + zeros([1, 10 ** 6]))",
        "size(zeros([10 ** 6, 1]) @ zeros([1, 10 ** 6]))",
        "size(zeros([2, 10 ** 6])[zeros([10 ** 6], 'int64')])",
        "size(array([zeros([10 ** 7])] * 10 ** 5))",
    ],
)
def test_budgets(code):
    message = refusal(require(code), MODEL)
    assert "budget" in message or "bits" in message


def test_a_mistake_at_run_time_names_the_line_and_the_node():
    message = refusal(rule("y = Relu(x)", "y = Add(x, k)", let="k = zeros([2]) + zeros([3])"), MODEL)
    assert "r.yaml:10:11: cannot compute" in message
    assert 'at node Relu -> "r"' in message
