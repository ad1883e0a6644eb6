"""Patterns for chains and lists of any length, settings in their normal form, and patterns as conditions."""

import pytest
from support import apply, assert_same, graph, ops, refusal, result_of, rule

from onnxrecipe import InputError


def model(body, result="2,4", constants="float k = {2}"):
    return graph(f"g (float[2,4] x) => (float[{result}] y) <{constants}> {{ {body} }}", 18)


def matches(match, before, where="true", replace="y = Identity(x)", **keys):
    return result_of(rule(match, replace, where=where, **keys), before).steps[0].matches


@pytest.mark.parametrize("length", [0, 1, 3])
def test_through_reaches_the_far_end_of_any_chain(length):
    chain = " ".join(f"t{i + 1} = {('Neg', 'Identity')[i % 2]}(t{i})" for i in range(length))
    before = model(f"t0 = Tanh(x) {chain} y = Abs(t{length})")
    after = apply(rule("y = Abs(through(x, Neg | Identity))", "y = Abs(x)"), before, verify="rules")
    assert ops(after) == ["Tanh", "Abs"]


def test_through_stops_where_the_rest_fits():
    before = model("a = Neg(x) b = Neg(a) c = Neg(b) y = Add(c, a)")
    assert matches("y = Add(through(x, Neg), x)", before, 'name(x) == "a"') == 1
    assert matches("y = Add(through(x, Abs), x)", before) == 0


def test_through_follows_the_operand_that_is_no_constant():
    assert matches("y = Abs(through(Tanh(x), Mul))", model("t = Tanh(x) m = Mul(k, t) y = Abs(m)")) == 1


def test_through_leaves_a_chain_that_others_use():
    before = model("t = Tanh(x) n = Neg(t) a = Abs(n) y = Add(a, n)")
    assert matches("y = Abs(through(Tanh(x), Neg))", before) == 0


def test_through_goes_down_and_may_end_a_pattern():
    before = model("t = Tanh(x) a = Neg(t) y = Neg(a)")
    assert ops(apply(rule("y = through(Tanh(x), Neg)", "y = Tanh(x)"), before, verify="rules")) == ["Tanh"]
    assert matches("y = through(x, Neg)", before, 'name(x) == "t" and name(y) == "y"') == 1


def test_a_chain_of_any_length_is_safe():
    chain = " ".join(f"t{i + 1} = Neg(t{i})" for i in range(3000))
    before = model(f"t0 = Tanh(x) {chain} y = Abs(t3000)")
    assert ops(apply(rule("y = Abs(through(x, Neg))", "y = Abs(x)"), before)) == ["Tanh", "Abs"]


JOINED = "a = LeakyRelu<alpha=0.1>(x) n = Neg(x) b = LeakyRelu<alpha=0.2>({}) y = Concat<axis=0>(a, b)"


def test_each_collects_a_list_and_a_plain_name_is_shared():
    match = "y = Concat(*LeakyRelu(x, alpha=each(slopes)), axis=0)"
    assert matches(match, model(JOINED.format("x"), "4,4"), "slopes == [0.1, 0.2]") == 1
    assert matches(match, model(JOINED.format("n"), "4,4")) == 0


def test_each_operand_chooses_among_alternatives():
    before = model("a = Relu(x) n = Neg(x) y = Concat<axis=0>(a, n, a)", "6,4")
    steps = rule(
        "r = Concat(*(Relu(each(inner)) | each(other)), axis=0)",
        "r = Concat(*[Max(a, 0) if a else b for a, b in zip(inner, other)], axis=0)",
    )
    after = apply(steps, before, verify="rules")
    assert sorted(ops(after)) == ["Concat", "Max", "Max", "Neg"]


def test_a_shared_name_is_found_in_either_order():
    before = model("t = Tanh(x) a = Mul(t, x) b = Mul(x, k) y = Sum(a, b)")
    assert matches("y = Sum(*Mul(x, each(ks)))", before, '[name(k) for k in ks] == ["t", "k"]') == 1


def test_a_list_links_to_the_outputs_of_another_node():
    text = "p, q = Split<num_outputs=2>(x) a = Relu(p) b = Relu(q) y = Concat<axis=0>({})"
    steps = rule("*parts, = Split(x, **_); y = Concat(*Relu(each(parts)), axis=0)", "y = Relu(x)")
    assert ops(apply(steps, model(text.format("a, b")), verify="rules")) == ["Relu"]
    assert not result_of(steps, model(text.format("b, a"))).changed


def test_many_operands_with_a_false_condition_are_quick_to_miss():
    nodes = " ".join(f"t{i} = Mul(x, k)" for i in range(300))
    before = model(f"{nodes} y = Concat<axis=0>({', '.join(f't{i}' for i in range(300))})", "600,4")
    assert matches("y = Concat(*(Mul(x, each(a)) | Mul(each(a), x)), axis=0)", before, "false") == 0


def test_a_miss_names_the_operand():
    before = model("a = Relu(x) b = Neg(x) y = Concat<axis=0>(a, b)", "4,4")
    assert "at operand 2, Neg" in refusal(rule("y = Concat(*Relu(x), axis=0)", "y = x", expect=1), before)


INDICES = (
    "int64[1] last = {-1}, int64[2] two = {1, 2}, int64[1] big = {99}, int64[1] from = {-3}, int64[2] both = {-1, 0}"
)


@pytest.mark.parametrize(
    ("body", "node", "where"),
    [
        ("y = Softmax(x)", "Softmax(x, axis=1)", "true"),
        ("y = Softmax<axis=1>(x)", "Softmax(x, axis=-1)", "true"),
        ("y = ReduceSum(x, both)", "ReduceSum(x, axes=a)", "a == [0, 1]"),
        ("y = ReduceSum(x)", "ReduceSum(x, axes=[-1, -2])", "true"),
        ("y = Unsqueeze(x, last)", "Unsqueeze(x, axes=[2])", "true"),
        ("y = Pad(x, two, , last)", "Pad(x, pads=[0, 1, 0, 2])", "true"),
        ("y = Slice(x, from, big, last)", "Slice(x, starts=[0, 1], ends=[inf, inf], steps=s)", "s == [1, 1]"),
        ("y = Slice(x, last, from, last, last)", "Slice(x, starts=[0, 3], ends=[inf, 1], steps=[1, -1])", "true"),
    ],
)
def test_normal_forms(body, node, where):
    before = model(body, "A,B,C" if "Unsqueeze" in body else "A,B", INDICES)
    steps = f"- expose: {{match: 'y = normal({node})', where: '{where}', expect: 1}}"
    assert not result_of(steps, before).changed
    assert "matches nothing" in refusal(steps.replace("normal(", "("), before)


@pytest.mark.parametrize("rest", ["ends=e, steps=t", "**attrs"])
def test_a_normal_form_builds_the_same_node(rest):
    before = graph("g (float[N,4] x) => (float[N,3] y) <" + INDICES + "> { y = Slice(x, from, big, last) }")
    after = apply(rule(f"y = normal(Slice(x, starts=s, {rest}))", f"y = Slice(x, starts=s, {rest})", expect=1), before)
    assert_same(before, after)


@pytest.mark.parametrize(
    ("condition", "holds"),
    [
        ("matches(y, Add(through(Tanh(_), Neg), _))", True),
        ("matches(y, Add(t, Neg(Tanh(t))))", True),
        ("matches(y, Add(x, Neg(x)))", False),
        ("matches(a, Neg(Tanh(x)) | Abs(x))", True),
        ("matches(a, Neg(x))", False),
        ("matches(x, Neg(_)) or matches(None, Neg(_))", False),
        ("normal(producer(y).attr).A is a", True),
    ],
)
def test_a_pattern_is_a_condition(condition, holds):
    before = model("t = Tanh(x) n = Neg(t) y = Add(n, x)")
    assert matches("y = Add(a, x)", before, f'name(x) == "x"; {condition}') == holds


def test_the_check_takes_in_what_a_condition_has_matched():
    before = model("s = Exp(x) y = Abs(s)")
    result = result_of(rule("y = Abs(x)", "y = x", where="matches(x, Exp(_))"), before, verify="rules")
    assert result.checks[0].evidence == "same"


def test_the_ratio_of_dynamic_dims():
    before = graph("g (float[N,6] x) => (float[M,6] y) <int64[2] r = {3, 1}> { y = Tile(x, r) }")
    for condition, holds in [("ratio(len(y), len(x)) == 3", 1), ("ratio(9, 6) == 1.5", 1), ("ratio(len(y), 6) > 0", 0)]:
        assert matches("y = Tile(x, _)", before, condition) == holds


@pytest.mark.parametrize(
    ("match", "message"),
    [
        ("y = Relu(through(x))", "through takes a tensor and ops"),
        ("y = Relu(through(x, Rehsape))", 'Did you mean "Reshape"'),
        ("y = Relu(each(x))", "each takes one name, after a *"),
        ("y = Concat(*1, axis=0)", "a name is needed after *"),
        ("y = normal(Relu(x), 1)", "normal takes one node"),
    ],
)
def test_a_mistake(match, message):
    assert message in refusal(rule(match, "y = x"), model("y = Relu(x)"), InputError)
