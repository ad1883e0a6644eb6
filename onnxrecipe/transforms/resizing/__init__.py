"""Changes input shapes, and repairs what the old sizes were baked into.

Each dim that changes becomes a variable with an old and a new value. `trace` infers shapes in those variables, so it
sees at each node which dims follow the change and which constant does not. It asks `attributes` for new settings, and
`constraints`, `lengths` and `regrowing` for new operands, and enters their answers in the plan. `doubts` then reads the
plan, and says what cannot be known. Only `repairs` and `repairer` edit the graph.
"""
