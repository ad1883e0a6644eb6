"""The matcher is bounded."""

from support import graph, refusal, rule


def test_backtracking_is_bounded():
    inputs = ", ".join("x" for _ in range(14))
    model = graph(f"g (float[1] x) => (float[1] y) {{ y = Sum({inputs}) }}")
    message = refusal(rule(f"y = Sum({', '.join('abcdefghijklm')}, Relu(z))", "y = z"), model)
    assert "tries at node" in message
