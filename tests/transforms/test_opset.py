"""`opset`."""

import pytest
from support import apply, assert_same, graph, refusal


@pytest.mark.parametrize(
    ("old", "new", "body"),
    [
        (
            10,
            18,
            (
                "c = Clip<min=0.0>(x) u = Unsqueeze<axes=[0]>(c) a, "
                "b = Split<axis=3>(u) y = ReduceSum<axes=[0], keepdims=0>(a)"
            ),
        ),
        (9, 13, 's = Constant<value=float[4]{1,1,1.5,2}>() y = Upsample<mode="linear">(x, s)'),
        (10, 11, "s = Constant<value=float[4]{1,1,1.5,2.5}>() y = Resize(x, s)"),
        (10, 13, "s = Constant<value=float[4]{1,1,0.6,0.6}>() y = Resize(x, s)"),
        (
            9,
            11,
            (
                "p = Pad<pads=[0,0,1,1,0,0,1,1], value=2.0>(x) s = Slice<starts=[1], "
                "ends=[3], axes=[2]>(p) y, i = TopK<k=2>(s)"
            ),
        ),
        (
            18,
            9,
            "a = Constant<value_ints=[-1]>() m = ReduceMean(x, a) lo = Constant<value_float=0.0>() y = Clip(m, lo)",
        ),
        (18, 11, "s = Constant<value_ints=[2, 1, -1, 4]>() y = Reshape<allowzero=1>(x, s)"),
        (18, 13, "c = Concat<axis=3>(x, x) a, b, y = Split<axis=-1, num_outputs=3>(c)"),
        (16, 20, 'g = Transpose<perm=[0,2,3,1]>(x) y = GridSample<mode="bicubic">(x, g)'),
    ],
)
def test_opset_keeps_the_results(old, new, body):
    model = graph(f"g (float[1,2,4,4] x) => (float[A,B,C,D] y) {{ {body} }}", old)
    result = apply(f"- opset: {new}", model)
    assert result.opset_import[0].version == new
    assert_same(model, result)


def test_opset_lists_every_obstacle():
    model = graph("""g (float[4,4] x, int64[1] a) => (float[A,B,C] y) {
        [one] h = Trilu(x) [two] k = Trilu(h) [three] y = Unsqueeze(k, a) }""")
    message = refusal("- opset: 11", model)
    assert "Trilu exists from opset 14 on (2 nodes: one, two)" in message
    assert "(1 node: three)" in message


@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax", "Hardmax"])
@pytest.mark.parametrize(("old", "new"), [(12, 13), (13, 12)])
def test_softmax_changed_its_meaning(op, old, new):
    model = graph(f"g (float[2,3,4] x) => (float[2,3,4] y) {{ y = {op}<axis=1>(x) }}", old)
    assert_same(model, apply(f"- opset: {new}", model))


def test_a_respelled_node_keeps_its_devices():
    model = graph("g (float[2,4] x) => (float[2,1] z) { [sum] y = ReduceSum<axes=[1]>(x) z = Neg(y) }", 11, ir=11)
    model.configuration.add(name="pair", num_devices=2)
    devices = model.graph.node[0].device_configurations.add(configuration_id="pair", pipeline_stage=1)
    for name in "xy":
        devices.sharding_spec.add(tensor_name=name, device=[0, 1])
    assert list(apply("- opset: 18", model).graph.node[0].device_configurations) == [devices]
