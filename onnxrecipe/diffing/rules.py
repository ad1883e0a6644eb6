"""Writes each edit as a rule. Edits that come out as the same text are a group."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import onnx_ir as ir
from msgspec import Struct

from onnxrecipe import limits
from onnxrecipe.analysis import constants, shapes
from onnxrecipe.diffing.alignment import Alignment, Edit
from onnxrecipe.graph import walk
from onnxrecipe.lang import printing
from onnxrecipe.lang.printing import Call, Printer
from onnxrecipe.spec import dtypes, ops

_NESTED = 48  # letters, up to which a call goes into its only reader


class Group(Struct):
    match: list[str]
    replace: list[str]
    lacks: list[str]  # what `replace` cannot say; none for a rule that can be applied
    edits: list[Edit] = []

    @property
    def ends(self) -> list[str]:
        """The nodes at which the last line matches."""
        return [walk.title(in_order(edit.results, edit.old)[-1]) for edit in self.edits]


def groups(alignment: Alignment) -> list[Group]:
    """The larger ones first. An edit that no pattern could hold is in none."""
    found: dict[tuple[str, ...], Group] = {}
    for edit in filter(is_a_rule, alignment.edits):
        group = _as_rule(alignment, edit)
        found.setdefault((*group.match, "", *group.replace), group).edits.append(edit)
    return sorted(found.values(), key=lambda group: -len(group.edits))


def is_a_rule(edit: Edit) -> bool:
    has_bodies = any(map(walk.bodies, (*edit.old, *edit.new)))
    return (
        bool(edit.old and edit.results) and max(len(edit.old), len(edit.new)) <= limits.PATTERN_NODES and not has_bodies
    )


def in_order(results: Iterable[ir.Value], nodes: Collection[ir.Node]) -> list[ir.Node]:
    """As the results need them, and so the same wherever they stand in the file."""
    inside = set(nodes)
    return list(walk.upstream(results, lambda value: value.producer() not in inside))


def _as_rule(alignment: Alignment, edit: Edit) -> Group:
    matcher = Printer(alignment.a.model)
    for value in edit.results:
        matcher.variable(value, "y")
    olds, news = in_order(edit.results, edit.old), in_order(edit.results.values(), edit.new)
    read = dict.fromkeys(value for node in olds for value in node.inputs if value)
    for node in olds:  # so that the operands have their names before `ReplacementPrinter` is made
        matcher.results(node)
        matcher.call(node)
    writer = ReplacementPrinter(alignment, {value: matcher.names[value] for value in read if value in matcher.names})
    writer.taken = matcher.taken
    for new, old in edit.sources.items():
        if old not in matcher.names:
            writer.lacks.append(f'it reads "{old.name}", which is too far from the nodes that it replaces')
        writer.names[new] = matcher.variable(old, "x")
    for old, new in edit.results.items():
        if new.producer() in news:
            writer.names.setdefault(new, matcher.names[old])
    rests = _rests(olds, news, matcher)
    match = list(lines(matcher, olds, edit.results, rests))
    replace = list(lines(writer, news, edit.results.values(), rests))
    for old, new in edit.results.items():
        if (given := writer.operand(new, "y")) != matcher.names[old]:
            replace.append(f"{matcher.names[old]} = {given}")
    return Group(match, replace, writer.lacks)


class _Rest(NamedTuple):
    name: str  # after the **
    holds: set[str]
    ignored: list[str]  # attributes that it must not hand on


def _rests(olds: Sequence[ir.Node], news: Sequence[ir.Node], matcher: Printer) -> dict[ir.Node, _Rest]:
    """Where a new node has the attributes of an old one, they go as `**attrs`, and so may differ within a group."""
    rests: dict[ir.Node, _Rest] = {}
    for new in news:
        for old in (each for each in olds if each not in rests):
            shared = {name for name, each in old.attributes.items() if repr(each) == repr(new.attributes.get(name))}
            op = matcher.model.op_of(old)
            is_heir = ops.key_of(old) == ops.key_of(new) or (len(shared) > 1 and shared == old.attributes.keys())
            if is_heir and (shared or (op and op.attributes)):
                rests[new] = _Rest(matcher.fresh("attrs"), shared, [])
                rests[old] = rests[new]._replace(ignored=sorted(old.attributes.keys() - shared))
                break
    return rests


def lines(
    printer: Printer,
    nodes: Sequence[ir.Node],
    results: Collection[ir.Value],
    rests: Mapping[ir.Node, _Rest],
) -> Iterator[str]:
    for node in nodes:
        call, [first, *others] = printer.call(node), node.outputs
        if rest := rests.get(node):
            own = {name: text for name, text in call.keywords.items() if name not in rest.holds}
            call = Call(call.op, call.operands, dict.fromkeys(rest.ignored, "_") | own, rest.name)
        if not others and first not in results and len(first.uses()) == 1 and len(str(call)) <= _NESTED:
            printer.names[first] = str(call)
        else:
            yield f"{printer.results(node)} = {call}"


class ReplacementPrinter(Printer):
    """Prints new nodes. Each constant has to be written out, or to follow from one that the pattern has bound."""

    def __init__(self, alignment: Alignment, bound: dict[ir.Value, str]) -> None:
        super().__init__(alignment.b.model)
        self._a, self._b = alignment.a, alignment.b
        self._weights = {value: name for value, name in bound.items() if self._a.weight(value) is not None}
        self._types: set[ir.DataType | None] = set()  # that a bare literal may get in the current node
        self.lacks: list[str] = []

    def call(self, node: ir.Node) -> Call:
        varying = (value for value in node.inputs if value and self._b.weight(value) is None)
        self._types = {ir.DataType.INT64, *(shapes.fact(self.model, value).dtype for value in varying)}
        call = super().call(node)
        if call.rest or "_" in call.keywords.values():
            self.lacks.append(f"an attribute of {node.op_type} cannot be written as code")
        call.operands = ["None" if each == "_" else each for each in call.operands]
        return call

    def constant(self, value: ir.Value, role: str) -> str:
        weight, fact = self._b.weight(value), shapes.fact(self.model, value)
        if weight is None:  # a node of the edit computes it
            return self.variable(value, role)
        if same := [name for old, name in self._weights.items() if self._a.weight(old) == weight]:
            return same[0]
        text = next(self._rearranged(value), None)
        if text is None and math.prod(fact.shape or ()) <= printing.MOST_ITEMS and not self.lacks:
            text = printing.array_literal(constants.read(self.model, value), fact.dtype not in self._types)
        if text is None:
            self.lacks.append("it has weights that the first model lacks")
        return text or self.variable(value, f"new_{role}")

    def _rearranged(self, value: ir.Value) -> Iterator[str]:
        wanted = shapes.fact(self.model, value).shape or ()
        for old, name in self._weights.items():
            shape = shapes.fact(self._a.model, old).shape or ()
            if math.prod(shape) != math.prod(wanted):
                continue
            before, after = constants.read(self._a.model, old), constants.read(self.model, value)
            if before.dtype != after.dtype:
                if before.shape == after.shape and np.array_equal(before.astype(after.dtype), after):
                    yield f'cast({name}, "{dtypes.name(dtypes.of(after))}")'
                continue
            for text, array in ((name, before), (f"transpose({name})", before.T)):
                if np.array_equal(array.ravel(), after.ravel()):
                    yield _reshaped(text, array.shape, after.shape)


def _reshaped(text: str, old: Sequence[int], new: Sequence[int]) -> str:
    """Without sizes if that can be, so that it serves other layers too."""
    axes, rest = [], list(old)
    for axis, size in enumerate(new):
        if rest[:1] == [size]:
            rest.pop(0)
        else:
            axes.append(axis)
    if rest or any(new[axis] != 1 for axis in axes):
        return f"reshape({text}, {list(new)})"
    return f"unsqueeze({text}, {axes})" if axes else text
