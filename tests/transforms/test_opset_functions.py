"""`opset` in functions, whose attributes, types and ranks come from their callers."""

import pytest
from support import apply, assert_same, graph, ops, refusal


def calling(opset, calls, attributes, body, dtype="float", others=""):
    """A model that makes `a` and `b` from `x` by calls of the function F, which makes `r` from `t`."""
    imports = f'opset_import: ["": {opset}, "local": 1]'
    return graph(f"""<ir_version: 10, {imports}>
        g ({dtype}[1,2,3,4] x) => (float[A,B] y, float[C,D] z) {{
            {calls.replace("<>", "")}
            p = Flatten(a) q = Flatten(b) y = Cast<to=1>(p) z = Cast<to=1>(q)
        }}
        <domain: "local", {imports}> F {f"<{attributes}>" if attributes else ""} (t) => (r) {{ {body} }}
        {others.replace("HEADER", f'<domain: "local", {imports}>')}""")


def twice(first, second):
    return f"a = local.F<{first}>(x) b = local.F<{second}>(x)"


@pytest.mark.parametrize(
    ("old", "new", "calls", "attributes", "body"),
    [
        # An attribute becomes an input.
        (12, 13, twice("v=[0]", "v=[1,-1]"), "v", "r = Unsqueeze<axes: ints = @v>(t)"),
        (17, 18, twice("v=[1]", "v=[2,3]"), "v", "r = ReduceMean<axes: ints = @v>(t)"),
        (17, 18, twice("v=[1]", ""), "v: ints = [2]", "r = ReduceMean<axes: ints = @v>(t)"),
        (17, 18, twice("", ""), "v", "r = ReduceMean<axes: ints = @v>(t)"),
        (10, 13, twice("v=0.1", "v=-0.5"), "v", "r = Clip<min: float = @v, max=1.0>(t)"),
        (9, 13, twice("v=1", "v=3"), "v", "r, i = TopK<k: int = @v>(t)"),
        (9, 13, twice("v=[1]", "v=[2]"), "v", "r = Slice<starts: ints = @v, ends=[9], axes=[3]>(t)"),
        (9, 11, twice("v=2", "v=2"), "v", "r, i = TopK<k: int = @v>(t)"),
        (15, 13, twice("v=1", "v=-2"), "v", "s = Shape<start: int = @v>(t) r = Cast<to=1>(s)"),
        # An input becomes an attribute.
        (18, 13, twice("v=[1]", "v=[2,3]"), "v", "k = Constant<value_ints: ints = @v>() r = ReduceMean(t, k)"),
        (13, 11, twice("v=[0]", "v=[2]"), "v", "k = Constant<value_ints: ints = @v>() r = Unsqueeze(t, k)"),
        (13, 9, twice("v=[-1]", "v=[-1]"), "v", "k = Constant<value_ints: ints = @v>() r = Unsqueeze(t, k)"),
        # A Constant stays, or takes the one value that it gets.
        (21, 13, twice("v=1.0", "v=2.0"), "v", "k = Constant<value_float: float = @v>() r = Mul(t, k)"),
        (13, 11, twice("v=2.0", "v=2.0"), "v", "k = Constant<value_float: float = @v>() r = Mul(t, k)"),
        # The conversion depends on the value.
        (12, 13, twice("v=2", ""), "v", "r = Softmax<axis: int = @v>(t)"),
        (13, 12, twice("v=1", "v=1"), "v", "r = Softmax<axis: int = @v>(t)"),
        (13, 11, twice("v=0", ""), "v", "r = ArgMax<select_last_index: int = @v>(t)"),
        (
            19,
            18,
            twice('v="edge"', 'v="reflect"'),
            "v",
            "p = Constant<value_ints=[0,0,1,1,0,0,1,1]>() r = Pad<mode: string = @v>(t, p)",
        ),
        # The type is known only behind an attribute from the caller.
        (15, 13, twice("v=6", "v=6"), "v", "c = Cast<to: int = @v>(t) r = CastLike(t, c)"),
    ],
)
def test_attributes_from_the_caller(old, new, calls, attributes, body):
    model = calling(old, calls, attributes, body)
    assert_same(model, apply(f"- opset: {new}", model))


def test_the_function_still_follows_its_attribute():
    model = calling(12, twice("v=[0]", "v=[0]"), "v", "r = Unsqueeze<axes: ints = @v>(t)")
    constant, _ = apply("- opset: 13", model).functions[0].node
    assert constant.attribute[0].ref_attr_name == "v"


def test_a_bound_from_the_caller_gets_the_type_of_the_input():
    model = calling(10, twice("v=0.1", "v=-0.5"), "v", "r = Clip<min: float = @v>(t)", dtype="float16")
    assert_same(model, apply("- opset: 13", model))


def test_an_attribute_is_followed_through_other_functions():
    outer = "HEADER G <w> (t) => (r) { r = local.F<v: int = @w>(t) }"
    model = calling(13, "a = local.G<w=1>(x) b = local.F<v=1>(x)", "v", "r = Softmax<axis: int = @v>(t)", others=outer)
    assert_same(model, apply("- opset: 12", model))


def test_an_input_that_all_callers_agree_on_becomes_an_attribute():
    mean = "HEADER Mean (t, axes) => (r) { r = ReduceMean(t, axes) }"
    model = calling(18, twice("", ""), "", "k = Constant<value_ints=[2]>() r = local.Mean(t, k)", others=mean)
    result = apply("- opset: 13", model)
    assert_same(model, result)
    assert ops(result) == ops(model)


@pytest.mark.parametrize(
    ("old", "new", "calls", "body", "why"),
    [
        (17, 18, twice("v=[1]", ""), "r = ReduceMean<axes: ints = @v>(t)", "set by the caller"),
        (9, 11, twice("v=1", "v=2"), "r, i = TopK<k: int = @v>(t)", "set by the caller"),
        (13, 12, twice("v=1", "v=2"), "r = Softmax<axis: int = @v>(t)", "set by the caller"),
        (13, 11, twice("v=1", "v=0"), "r = ArgMax<select_last_index: int = @v>(t)", "needs opset 12"),
        (17, 20, twice("v=2", ""), "r = DFT<axis: int = @v>(t)", "set by the caller"),
        (19, 18, twice('v="wrap"', ""), "p = Shape(t) r = Pad<mode: string = @v>(t, p)", 'no mode="wrap"'),
        (13, 11, twice("v=1.0", "v=2.0"), "k = Constant<value_float: float = @v>() r = Mul(t, k)", "needs opset 12"),
        (21, 19, twice("v=1", "v=22"), "r = Cast<to: int = @v>(t)", "Cast does not give int4"),
        (14, 13, "i = Cast<to=6>(x) a = local.F(x) b = local.F(i)", "r = Relu(t)", "Relu does not take int32"),
    ],
)
def test_one_caller_is_enough_for_a_refusal(old, new, calls, body, why):
    message = refusal(f"- opset: {new}", calling(old, calls, "v", body))
    assert why in message
    assert " in F)" in message
