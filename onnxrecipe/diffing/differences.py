"""Lists what differs between two models. Inner names, node order and metadata make no difference."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np
import onnx_ir as ir
from msgspec import Struct

from onnxrecipe.analysis import constants, settings, shapes
from onnxrecipe.diffing import pairing
from onnxrecipe.diffing.alignment import Alignment
from onnxrecipe.diffing.pairing import Fingerprints
from onnxrecipe.errors import UndecidedError
from onnxrecipe.graph import value_info, walk
from onnxrecipe.graph.model import Model
from onnxrecipe.lang.values import show
from onnxrecipe.spec import ops

SECTIONS = ("interface", "nodes", "attributes", "weights")


class Line(NamedTuple):
    section: str
    sign: Literal["-", "+", "~"]  # gone, new or changed
    text: str


_About = tuple[Line, Sequence[ir.Node | None]]  # with the nodes that it is about


class Found(Struct):
    alignment: Alignment
    lines: list[_About]


def diff(first: Model, second: Model) -> list[Line]:
    """The differences, in the order of their sections."""
    return [line for line, _ in compare(first, second).lines]


def compare(first: Model, second: Model) -> Found:
    alignment = Alignment(first, second)
    a, b = alignment.a, alignment.b
    lines: list[_About] = [(line, ()) for line in _interface(a, b)]
    graphs = [(a.model.graph, b.model.graph)]
    graphs += [
        (function.graph, b.model.ir.functions[key].graph)
        for key, function in a.model.ir.functions.items()
        if key in b.model.ir.functions
    ]
    counterparts: dict[ir.Value, ir.Value] = {}
    for left, right in graphs:  # grows as bodies are paired
        pairs = pairing.pair(a, b, left, right, alignment.kept)
        graphs += pairing.paired_bodies(pairs)
        named = {value.name: value for value in right.inputs if right is b.model.graph}
        counterparts |= {old: named.get(old.name, new) for old, new in zip(left.inputs, right.inputs, strict=False)}
        counterparts |= {
            old: new for node, other in pairs.items() for old, new in zip(node.outputs, other.outputs, strict=False)
        }
        lines += _nodes(a, b, left, right, pairs, counterparts)
    if not lines:  # the pairing is a guess; the fingerprints are not
        lines += [
            (Line("nodes", "~", f'output "{old.name}" is wired differently'), ())
            for left, right in graphs
            for old, new in zip(left.outputs, right.outputs, strict=False)
            if a.of(old) != b.of(new)
        ]
    return Found(alignment, sorted(lines, key=lambda each: SECTIONS.index(each[0].section)))


def _interface(a: Fingerprints, b: Fingerprints) -> Iterator[Line]:
    def entries(model: Model) -> dict[str, str]:
        found = {f"opset {domain or 'ai.onnx'}": str(version) for domain, version in model.graph.opset_imports.items()}
        found |= {f"function {domain}.{name}": "defined" for domain, name, _ in model.ir.functions}
        for role, values in (("input", model.graph.inputs), ("output", model.graph.outputs)):
            found |= {f'{role} "{value.name}"': str(value_info.declared(value)) for value in values}
        return found

    old, new = entries(a.model), entries(b.model)
    for key in {**old, **new}:
        if key not in new:
            yield Line("interface", "-", f"{key}: {old[key]}")
        elif key not in old:
            yield Line("interface", "+", f"{key}: {new[key]}")
        elif old[key] != new[key]:
            yield Line("interface", "~", f"{key}: {old[key]} -> {new[key]}")
    for role in ("inputs", "outputs"):
        ours, theirs = (dict.fromkeys(value.name for value in getattr(side.model.graph, role)) for side in (a, b))
        if [name for name in ours if name in theirs] != [name for name in theirs if name in ours]:
            yield Line("interface", "~", f"the {role} are in another order")


def _nodes(
    a: Fingerprints,
    b: Fingerprints,
    left: ir.Graph,
    right: ir.Graph,
    pairs: Mapping[ir.Node, ir.Node],
    counterparts: Mapping[ir.Value, ir.Value],
) -> Iterator[_About]:
    taken, known = set(pairs.values()), set(counterparts.values())
    yield from ((Line("nodes", "-", _title(node)), [node]) for node in a.nodes(left) if node not in pairs)
    yield from ((Line("nodes", "+", _title(node)), [node]) for node in b.nodes(right) if node not in taken)
    for node in a.nodes(left):
        other = pairs.get(node)
        if other is None or a.of(node.outputs[0]) == b.of(other.outputs[0]):
            continue
        old, new = settings.fingerprints(a.model, node), settings.fingerprints(b.model, other)
        for name in {**old, **new}:
            if old.get(name) != new.get(name):
                text = f"{_title(node)} {name}: {_attribute(a, node, name)} -> {_attribute(b, other, name)}"
                yield Line("attributes", "~", text), [node]
        yield from _inputs(a, b, node, other, counterparts, known)


def _inputs(
    a: Fingerprints,
    b: Fingerprints,
    node: ir.Node,
    other: ir.Node,
    counterparts: Mapping[ir.Value, ir.Value],
    known: set[ir.Value],
) -> Iterator[_About]:
    old, new = list(node.inputs), list(other.inputs)
    commutes = ops.commutes(node)
    if commutes:
        old.sort(key=lambda value: a.weight(value) is not None)
        new.sort(key=lambda value: b.weight(value) is not None)
    for position, (before, after) in enumerate(itertools.zip_longest(old, new), 1):
        if a.weight(before) != b.weight(after) or (before is None) != (after is None):
            yield (
                Line("weights", "~", f"{_title(node)} input {position}: {_weight_change(a, b, before, after)}"),
                [node],
            )
        elif (
            before
            and (before in counterparts or after in known)
            and counterparts.get(before) not in (new if commutes else [after])
        ):
            text = f"{_title(node)} reads {_source(after)} in place of {_source(before)}"
            yield Line("nodes", "~", text), [node, before.producer()]


def _source(value: ir.Value | None) -> str:
    """By its node too, since a new tensor often has the name of the old one."""
    maker = value.producer() if value else None
    return f"{show(value)} from {maker.op_type}" if maker else show(value)


def _title(node: ir.Node) -> str:
    return f"{node.name} ({ops.full_name(ops.key_of(node))})" if node.name else walk.title(node)


def _attribute(side: Fingerprints, node: ir.Node, name: str) -> str:
    try:
        return show(settings.value_of(side.model, node, name))
    except UndecidedError:
        return "?"


def _weight_change(a: Fingerprints, b: Fingerprints, before: ir.Value | None, after: ir.Value | None) -> str:
    try:
        if before is None or after is None or a.weight(before) is None or b.weight(after) is None:
            raise UndecidedError("one is no weight")
        old, new = constants.read(a.model, before), constants.read(b.model, after)
    except UndecidedError:
        return " -> ".join(
            "absent" if value is None else f"{show(value)} {shapes.fact(side.model, value)}"
            for side, value in ((a, before), (b, after))
        )
    if old.shape != new.shape or old.dtype != new.dtype or old.size <= 8 or old.dtype == object:
        types = f" ({old.dtype} -> {new.dtype})" if old.dtype != new.dtype and old.size <= 8 else ""
        return f"{show(before)} {show(old)} -> {show(new)}{types}"
    with np.errstate(all="ignore"):
        largest = np.max(np.abs(old.astype(np.float64) - new.astype(np.float64)))
    return f"{show(before)} differs in {np.count_nonzero(old != new):,} of {old.size:,} values, by up to {largest:.3g}"
