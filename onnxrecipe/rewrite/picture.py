"""A replacement in words alone, for a report to draw once the nodes are gone."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping

import onnx_ir as ir
from msgspec import Struct

from onnxrecipe.graph import walk
from onnxrecipe.graph.fragment import Replacement
from onnxrecipe.spec import ops
from onnxrecipe.spec.facts import Fact


class Box(Struct, frozen=True):
    """A node of a picture."""

    op: str
    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]


class Picture(Struct, frozen=True):
    before: tuple[Box, ...]
    after: tuple[Box, ...]
    results: Mapping[str, str]  # the old name of each result, and the tensor that gives it now
    constants: frozenset[str]
    types: Mapping[str, str]  # with shapes, by the name of the tensor; if they were at hand


def picture(replacement: Replacement, fact_of: Callable[[ir.Value], Fact] | None = None) -> Picture:
    """The replacement has to be named, and not yet made."""
    inside = {*replacement.nodes, *replacement.fragment.nodes}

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
    tensors = [*sources, *(value for node in inside for value in node.outputs)]
    return Picture(
        boxes(replacement.takeover),
        boxes(replacement.takeover.values()),
        {str(old.name): str(new.name) for old, new in replacement.takeover.items()},
        frozenset(
            str(value.name)
            for value in sources
            if value.const_value is not None or getattr(value.producer(), "op_type", "") == "Constant"
        ),
        {str(value.name): str(fact_of(value)) for value in tensors} if fact_of else {},
    )
