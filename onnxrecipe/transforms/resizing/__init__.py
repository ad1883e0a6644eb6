"""Changes input shapes, and repairs what the old sizes were baked into.

Each dim that changes becomes a variable with an old and a new value. `trace` infers shapes in those variables, so it
sees at each node which dims follow the change and which constant does not. `menders` plan new settings, `ties` and
`regrowing` new operands, and `doubts` says what cannot be known. All of that only plans; `repairs` edits the graph.
"""
