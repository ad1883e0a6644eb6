"""A replacement in words alone, for a report to draw once the nodes are gone."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping

import onnx_ir as ir
from msgspec import Struct

from onnxrecipe.analysis import constants, settings, shapes
from onnxrecipe.graph import walk
from onnxrecipe.graph.fragment import Replacement
from onnxrecipe.graph.model import Model
from onnxrecipe.lang.values import show
from onnxrecipe.spec import ops
from onnxrecipe.spec.facts import Fact
from onnxrecipe.spec.kinds import is_tensor

_MOST_ITEMS, _MOST_FLOATS = 8, 4
_ENDLESS: dict[object, str] = {2**63 - 1: "inf", -(2**63): "-inf"}  # as a rule spells the ends of a Slice


class Box(Struct, frozen=True):
    """A node of a picture."""

    op: str
    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    settings: tuple[str, ...]  # its attributes and its small constants


class Picture(Struct, frozen=True):
    before: tuple[Box, ...]
    after: tuple[Box, ...]
    results: Mapping[str, str]  # the old name of each result, and the tensor that gives it now
    constants: frozenset[str]
    types: Mapping[str, str]  # with shapes, by the name of the tensor; if they were at hand


def picture(model: Model, replacement: Replacement, fact_of: Callable[[ir.Value], Fact] | None = None) -> Picture:
    """The replacement has to be named, and not yet made."""
    inside = {*replacement.nodes, *replacement.fragment.nodes}

    def boxes(results: Iterable[ir.Value]) -> tuple[Box, ...]:
        return tuple(
            Box(
                ops.full_name(ops.key_of(node)),
                node.name or "" if node.graph is not None else "",
                tuple(str(value.name) for value in node.inputs if value is not None),
                tuple(str(value.name) for value in node.outputs if value.name),
                tuple(_settings(model, node)),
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


def _settings(model: Model, node: ir.Node) -> Iterator[str]:
    """A large constant is shown by its type and shape."""
    op = model.op_of(node)
    for name, given in settings.stated(node, op).items():
        for each in given if isinstance(given, list) else [given]:
            if is_tensor(each):
                if constants.stored(model, each) is not None or each.const_value is not None:
                    yield f"{name} = {_constant(model, each)}"
            elif each is not None and (not (op and op.schema) or settings.is_telling(model, node, name)):
                yield f"{name} = {show(each)}"


def _constant(model: Model, value: ir.Value) -> str:
    fact = shapes.fact(model, value)
    items = list(fact.data or ())
    most = _MOST_FLOATS if any(isinstance(item, float) for item in items) else _MOST_ITEMS
    if not 0 < len(items) <= most or len(fact.shape or ()) > 1:
        return str(fact)
    texts = [f"{item:.5g}" if isinstance(item, float) else _ENDLESS.get(item, str(item)) for item in items]
    return f"[{', '.join(texts)}]" if fact.shape else texts[0]
