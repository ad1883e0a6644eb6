"""One local change to a graph, as it stands just before it is made."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from onnxrecipe.graph import ops, walk
from onnxrecipe.graph.fragment import Fragment


@dataclass(frozen=True)
class Box:
    """A node of a picture."""

    op: str
    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]


@dataclass(frozen=True)
class Picture:
    """A change in words alone, so that it outlives the nodes."""

    before: tuple[Box, ...]
    after: tuple[Box, ...]
    results: Mapping[str, str]  # the old name of each result, and the tensor that gives it now
    constants: frozenset[str]


@dataclass(slots=True)
class Change:
    nodes: Sequence[ir.Node]  # those that matched; messages name the first
    context: Sequence[ir.Node]  # others that the change relies on
    fragment: Fragment
    takeover: Mapping[ir.Value, ir.Value]  # each old tensor, and the new one that its readers get

    def picture(self) -> Picture:
        inside = {*self.nodes, *self.fragment.nodes}

        def boxes(results: Iterable[ir.Value]) -> tuple[Box, ...]:
            return tuple(
                Box(
                    ops.full_name(ops.key_of(node)),
                    node.name or "" if node.graph is not None else "",
                    tuple(str(value.name) for value in node.inputs if value is not None),
                    tuple(str(value.name) for value in node.outputs if value.name),
                )
                for node in walk.upstream(results, lambda value: value.producer() not in inside)
            )

        sources = [
            value for node in inside for value in node.inputs if value is not None and value.producer() not in inside
        ]
        return Picture(
            boxes(self.takeover),
            boxes(self.takeover.values()),
            {str(old.name): str(new.name) for old, new in self.takeover.items()},
            frozenset(
                str(value.name)
                for value in sources
                if value.const_value is not None or getattr(value.producer(), "op_type", "") == "Constant"
            ),
        )
