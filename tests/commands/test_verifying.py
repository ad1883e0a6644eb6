"""`verify`."""

import numpy as np
import onnx
import pytest
from support import DETECTOR, apply, feed, graph, renumbered, rule, save


def test_verify_names_the_first_tensor_that_diverges(cli):
    folded = apply("- use: fold_batchnorm", DETECTOR)
    assert cli("verify", DETECTOR, save("same.onnx", folded)).status == 0
    nudged = apply(
        rule("y = Conv(x, w, b, strides=[2, 2], **attrs)", "y = Conv(x, w, b + 1, strides=[2, 2], **attrs)"), folded
    )
    for model in (nudged, renumbered(onnx.ModelProto.FromString(nudged.SerializeToString()))):
        status, out, _ = cli("verify", DETECTOR, save("b.onnx", model))
        assert (status, 'the first tensor that differs is "c2", from node Conv_9' in out) == (1, True)


def test_verify_takes_the_users_inputs(cli):
    a, b = (save(f"{op}.onnx", graph(f"g (float[N] x) => (float[N] y) {{ y = {op}(x) }}")) for op in ("Abs", "Relu"))
    np.savez("in.npz", x=np.ones(3))
    assert (cli("verify", a, b).status, cli("verify", a, b, "--inputs", "in.npz").status) == (1, 0)


def test_verify_chooses_token_ids_and_says_when_a_model_is_random(cli):
    text = (
        "g (int64[B,T] ids, float[50,4] table) => (float[B,T,4] y) { e = Gather(table, "
        "ids) n = RandomNormalLike(e) y = Add(e, n) }"
    )
    model = graph(text, weights="table")
    status, out, _ = cli("verify", save("a.onnx", model), "a.onnx")
    assert (status, "the model is random" in out) == (0, True)
    model.graph.initializer[0].raw_data = model.graph.initializer[0].raw_data[:400] + bytes(400)
    assert cli("verify", "a.onnx", save("b.onnx", model)).status == 1


@pytest.mark.parametrize("factor", [0, 0.5])
def test_boxes_do_not_hide_scores(cli, factor):
    model = graph("""g (float[1,4,100] b, float[1,8,100] s) => (float[1,12,100] y)
        <float size = {640}, float low = {6}> {
        boxes = Mul(b, size) logits = Sub(s, low) scores = Sigmoid(logits) y = Concat<axis=1>(boxes, scores) }""")
    half = apply("- precision: float16", model)
    spoilt = apply(rule("y = Sigmoid(x)", f"y = Mul(Sigmoid(x), {factor})"), half)
    np.savez("in.npz", **feed(model))
    arguments = "verify", save("a.onnx", model), "--inputs", "in.npz"
    assert (cli(*arguments, save("half.onnx", half)).status, cli(*arguments, save("b.onnx", spoilt)).status) == (0, 1)


@pytest.mark.parametrize(("shift", "status"), [(0.002, 0), (0.05, 1)])
def test_a_few_values_may_move_by_one_quantization_step(cli, shift, status):
    text = """g (float[4000] x) => (float[4000] y) <float s = {{0.1}}, int8 z = {{0}}, float shift = {{{}}}> {{
        m = Add(x, shift) q = QuantizeLinear(m, s, z) y = DequantizeLinear(q, s, z) }}"""
    a, b = save("a.onnx", graph(text.format(0))), save("b.onnx", graph(text.format(shift)))
    assert cli("verify", a, b).status == status


def test_the_table_of_layers_shows_where_accuracy_is_lost(cli):
    model = graph("g (float[256] x) => (float[256] y) { [first] a = Abs(x) [second] b = Sqrt(a) [third] y = Neg(b) }")
    worse = apply(rule("y = Sqrt(x)", "y = Mul(Pow(x, 0.5), 1.1)"), model)
    status, out, _ = cli("verify", save("a.onnx", model), save("b.onnx", worse), "--layers")
    rows = {row[1]: row[-2:] for row in map(str.split, out.splitlines()) if row[0] in "aby" and len(row) == 6}
    assert (status, rows["first"][0], rows["second"]) == (1, "1.000000", ["1.000000", "20.0"])


@pytest.mark.parametrize("cut", ["{outputs: [b]}", "{inputs: [a]}", "{inputs: [a], outputs: [b]}"])
def test_a_cut_model_is_compared_by_the_tensors_that_it_shares(cli, cut):
    model = graph("g (float[N,4] x) => (float[N,4] y) { a = Abs(x) b = Sqrt(a) y = Neg(b) }")
    part = apply(f"- extract: {cut}", model)
    assert cli("verify", save("whole.onnx", model), save("part.onnx", part)).status == 0
    assert cli("verify", "part.onnx", "whole.onnx").status == 0
    assert cli("verify", "whole.onnx", save("part.onnx", apply(rule("y = Sqrt(x)", "y = Exp(x)"), part))).status == 1
