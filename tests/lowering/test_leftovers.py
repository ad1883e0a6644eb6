"""What a target does about quantized layers, loops and growth, and how it words a refusal."""

import onnx
from support import apply, assert_same, graph, op_counts, refusal, result_of

QUANTIZED = """g (float[1,2,8,8] x) => (float[1,2,8,8] y) <float s = {0.0625}, uint8 z = {128}> {
    q = QuantizeLinear (x, s, z)  d = DequantizeLinear (q, s, z)
    r = %s (d)
    q2 = QuantizeLinear (r, s, z)  y = DequantizeLinear (q2, s, z) }"""


def test_each_node_in_place_of_a_quantized_layer_reads_integers():
    before = graph(QUANTIZED % "MaxPool <kernel_shape = [5, 5], pads = [2, 2, 2, 2]>")
    after = apply(
        "- target: {ops: {QuantizeLinear: , DequantizeLinear: , MaxPool: {where: max(attr.kernel_shape) <= 3}}}", before
    )
    makers = {node.output[0]: node.op_type for node in after.graph.node}
    assert [makers[node.input[0]] for node in after.graph.node if node.op_type == "MaxPool"] == ["DequantizeLinear"] * 2
    assert_same(before, after, 0)


def test_a_quantized_layer_is_not_left_in_floats():
    table = "- target: {ops: [QuantizeLinear, DequantizeLinear, Tanh, Mul, Add]}"
    message = refusal(table, graph(QUANTIZED % "Sigmoid"))
    assert "would compute in floats" in message
    assert "remove_qdq" in message


def test_a_loop_of_a_known_length_is_unrolled():
    before = graph("""g (float[4] x) => (float[4] y) <int64 n = {3}, bool go = {1}> {
        y = Loop (n, go, x) <body = b (int64 i, bool c, float[4] a) => (bool d, float[4] e) {
            d = Identity (c)  e = Tanh (a) }> }""")
    after = apply("- target: {ops: [Tanh]}", before)
    assert op_counts(after) == {"Tanh": 3}
    assert_same(before, after)


def test_much_growth_is_announced():
    model = graph("g (float[1,8,128,128] x) => (float[1,8,128,128] y) { y = Erf (x) }")
    steps = "- target: {ops: [Tanh, Mul, Add, Clip], approximate: true}"
    (warning,) = result_of(steps, model).warnings
    assert "times as much, mostly for rule" in warning
    assert not result_of(
        "- target: {ops: [Max]}", graph("g (float[999,999] x) => (float[999,999] y) { y = Relu (x) }")
    ).warnings


def test_inputs_that_do_not_fit_come_first_and_then_only_ops_without_a_rule():
    model = graph("g (float[N] x) => (int64[1,M] y) { a = HardSwish (x)  b = Softplus (a)  y = NonZero (b) }")
    lines = refusal("- target: {ops: [Add], tensors: is_static(x)}", model).splitlines()
    headings = [line.split(",")[0].strip() for line in lines[1:-1] if not line.startswith("    ")]
    assert headings == ["the model's inputs", "NonZero", "after them"]


def test_a_node_that_fits_once_its_input_is_folded_is_not_left():
    model = graph("g (float[6] x, float[2,3] z) => (float[2,3] y) { s = Shape (z)  y = Reshape (x, s) }")
    [report] = result_of("- target: {ops: {Reshape: {where: is_const(attr.shape)}}}", model)._fit_reports
    assert [group.is_lowered for group in report.found] == [True, True]


def test_a_refusal_leads_with_the_cause_and_counts_what_only_follows_it():
    model = graph("""g (float[8] x) => (float[2,N] y) {
        a = NonZero (x)  b = Cast <to = 1> (a)  c = Relu (b)  y = Concat <axis = 0> (c, c) }""")
    lines = refusal("- target: {tensors: is_static(x)}", model).splitlines()
    assert lines[1].strip().startswith("NonZero, 1 node")
    assert any(line.strip().startswith("after them, 3 nodes") for line in lines)


def test_a_refusal_is_short_however_many_ops_are_left():
    ops = "Sin Cos Exp Log Erf Tanh Floor Sqrt Atan".split()
    nodes = [onnx.helper.make_node(op, [f"t{i}"], [f"t{i + 1}"]) for i, op in enumerate(ops)]
    model = graph(f"g (float[8] t0) => (float[8] t{len(ops)}) {{ }}")
    model.graph.node.extend(nodes)
    message = refusal("- target: {ops: [Add]}", model)
    assert all(op in message for op in ops)
    assert message.count("the table has no entry for this op\n") <= 15
    assert "and Tanh (1), Floor (1), Sqrt (1)" in message
