"""The matcher is bounded."""

from support import graph, refusal, rule


def test_backtracking_is_bounded():
    inputs = ", ".join("x" for _ in range(13))
    model = graph(f"g (float[1] x) => (float[1] y) {{ r = Relu(x) y = Sum({inputs}, r) }}")
    message = refusal(rule(f"y = Sum({', '.join('abcdefghijklm')}, Relu(Neg(z)))", "y = z"), model)
    assert "tries at node" in message
