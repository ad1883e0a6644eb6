"""The `|` of patterns. Code is resolved once for each way to choose, in the order in which the ways are written."""

from __future__ import annotations

import ast
from collections.abc import Container, Iterator, Sequence

from onnxrecipe.lang.syntax import dotted


class Choices:
    """Iterating stops at each way in turn. The choices are found as `pick` meets them."""

    def __init__(self) -> None:
        self._path: list[tuple[int, int]] = []  # for each choice met: the option taken, and how many there are
        self._met = 0

    def __iter__(self) -> Iterator[None]:
        while True:
            self._met = 0
            yield
            while self._path and self._path[-1][0] == self._path[-1][1] - 1:
                self._path.pop()
            if not self._path:
                return
            self._path[-1] = self._path[-1][0] + 1, self._path[-1][1]

    def pick(self, node: ast.expr, definitions: Container[str]) -> ast.expr:
        """`node` without a `|` between operands. One between ops stays, unless a definition is among them."""
        node = self._one_of(options(node))
        if not isinstance(node, ast.Call) or dotted(node.func) == "matches":
            return node
        if dotted(node.func) == "through" and node.args:
            arguments = [self.pick(node.args[0], definitions), *node.args[1:]]
            return ast.copy_location(ast.Call(node.func, arguments, node.keywords), node)
        called = options(node.func)
        func = self._one_of(called) if any(dotted(each) in definitions for each in called) else node.func
        arguments = [self.pick(each, definitions) for each in node.args]
        keywords = [
            ast.copy_location(ast.keyword(old.arg, self.pick(old.value, definitions)), old) for old in node.keywords
        ]
        return ast.copy_location(ast.Call(func, arguments, keywords), node)

    def _one_of(self, nodes: Sequence[ast.expr]) -> ast.expr:
        if len(nodes) == 1:
            return nodes[0]
        if self._met == len(self._path):
            self._path.append((0, len(nodes)))
        self._met += 1
        return nodes[self._path[self._met - 1][0]]


def options(node: ast.expr) -> list[ast.expr]:
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitOr):
        return options(node.left) + options(node.right)
    return [node]
