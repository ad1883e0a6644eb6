"""Which branches of a rule's new Ifs the inputs have taken. One that none took was never compared.

A branch cannot just be forced, since it has to be right only where its condition holds. So the nodes are run again with
a trap in front of it, which makes the run fail where it would be taken. That works at any depth.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache

import onnx_ir as ir

from onnxrecipe.analysis import control_flow
from onnxrecipe.analysis.inference import Inference
from onnxrecipe.execution.engines import Feed, Run, RunError, UnsupportedError
from onnxrecipe.graph import walk

Branch = tuple[int, str]  # the position among the new Ifs, and the attribute
_CONDITIONS = {"then_branch": True, "else_branch": False}
_MOST_IFS = 32


class Branches:
    def __init__(
        self, ifs: Sequence[ir.Node], inference: Inference, with_trap: Callable[[tuple[ir.Node, bool]], Run]
    ) -> None:
        self._ifs, self._with_trap = ifs, cache(with_trap)
        self.taken: set[Branch] = set()
        self.possible: list[Branch] = []
        dead: set[ir.Node] = set()
        for position, node in reversed(list(enumerate(ifs))):  # outer ones first
            if node.inputs and node not in dead:
                bodies = control_flow.possible_bodies(node, inference.inputs_of(node))
                for name in _CONDITIONS:
                    if (body := node.attributes[name].as_graph()) in bodies:
                        self.possible.append((position, name))
                    else:
                        dead.update(each for inner in body for each in walk.with_inner_nodes(inner))

    def note(self, feeds: Sequence[Feed]) -> None:
        """The new nodes run on these without a trap."""
        for position, name in self.possible[: 2 * _MOST_IFS] if feeds else ():
            if (position, name) not in self.taken:
                with suppress(RunError):
                    results = self._with_trap((self._ifs[position], _CONDITIONS[name]))(feeds)
                    if any(isinstance(each, RunError) and not isinstance(each, UnsupportedError) for each in results):
                        self.taken.add((position, name))
