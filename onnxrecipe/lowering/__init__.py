"""Makes a model fit a target: judges each node, searches for rules that lead there, and applies them."""
