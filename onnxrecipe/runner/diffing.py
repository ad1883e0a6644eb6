"""`diff`: compares two models by structure."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterator, Mapping
from pathlib import Path

import numpy as np
import onnx_ir as ir

from onnxrecipe.errors import UndecidedError
from onnxrecipe.graph import facts, keywords, matching, ops, reading, walk
from onnxrecipe.graph.matching import Fingerprints
from onnxrecipe.lang.views import show

Line = tuple[str, str]  # a section, and a line that begins with -, + or ~
SECTIONS = ("interface", "nodes", "attributes", "weights")


def diff(first: Path, second: Path) -> dict[str, list[str]]:
    """The differences, by section. Inner names, node order and metadata are none."""
    table: dict[Hashable, int] = {}
    a, b = (Fingerprints(reading.load(path), table) for path in (first, second))
    lines = list(_interface(a, b))
    graphs = [(a.model.graph, b.model.graph)]
    graphs += [
        (function.graph, b.model.ir.functions[key].graph)
        for key, function in a.model.ir.functions.items()
        if key in b.model.ir.functions
    ]
    counterparts: dict[ir.Value, ir.Value] = {}
    for left, right in graphs:  # grows as bodies are paired
        pairs = matching.pair(a, b, left, right)
        graphs += matching.paired_bodies(pairs)
        named = {value.name: value for value in right.inputs if right is b.model.graph}
        counterparts |= {old: named.get(old.name, new) for old, new in zip(left.inputs, right.inputs, strict=False)}
        counterparts |= {
            old: new for node, other in pairs.items() for old, new in zip(node.outputs, other.outputs, strict=False)
        }
        lines += _nodes(a, b, left, right, pairs, counterparts)
    if not lines:  # the pairing is a guess; the fingerprints are not
        lines += [
            ("nodes", f'~ output "{old.name}" is wired differently')
            for left, right in graphs
            for old, new in zip(left.outputs, right.outputs, strict=False)
            if a.of(old) != b.of(new)
        ]
    return {section: found for section in SECTIONS if (found := [text for kind, text in lines if kind == section])}


def _interface(a: Fingerprints, b: Fingerprints) -> Iterator[Line]:
    def entries(side: Fingerprints) -> dict[str, str]:
        model = side.model
        found = {f"opset {domain or 'ai.onnx'}": str(version) for domain, version in model.graph.opset_imports.items()}
        found |= {f"function {domain}.{name}": "defined" for domain, name, _ in model.ir.functions}
        for role, values in (("input", model.graph.inputs), ("output", model.graph.outputs)):
            found |= {f'{role} "{value.name}"': str(facts.declared(value)) for value in values}
        return found

    old, new = entries(a), entries(b)
    yield from _changes("interface", old, new, "")
    for role in ("input", "output"):
        orders = [[key for key in side if key.startswith(role) and key in old and key in new] for side in (old, new)]
        if orders[0] != orders[1]:
            yield "interface", f"~ the {role}s are in another order"


def _changes(section: str, old: Mapping[str, str], new: Mapping[str, str], prefix: str) -> Iterator[Line]:
    for key in {**old, **new}:
        if key not in old or key not in new:
            yield section, f"- {prefix}{key}: {old[key]}" if key in old else f"+ {prefix}{key}: {new[key]}"
        elif old[key] != new[key]:
            yield section, f"~ {prefix}{key}: {old[key]} -> {new[key]}"


def _nodes(
    a: Fingerprints,
    b: Fingerprints,
    left: ir.Graph,
    right: ir.Graph,
    pairs: Mapping[ir.Node, ir.Node],
    counterparts: Mapping[ir.Value, ir.Value],
) -> Iterator[Line]:
    taken, known = set(pairs.values()), set(counterparts.values())
    yield from (("nodes", f"- {_title(node)}") for node in a.nodes(left) if node not in pairs)
    yield from (("nodes", f"+ {_title(node)}") for node in b.nodes(right) if node not in taken)
    for node in a.nodes(left):
        other = pairs.get(node)
        if other is None or a.of(node.outputs[0]) == b.of(other.outputs[0]):
            continue
        old, new = a.attributes(node), b.attributes(other)
        for name in {**old, **new}:
            if old.get(name) != new.get(name):
                yield (
                    "attributes",
                    f"~ {_title(node)} {name}: {_attribute(a, node, name)} -> {_attribute(b, other, name)}",
                )
        yield from _inputs(a, b, node, other, counterparts, known)


def _inputs(
    a: Fingerprints,
    b: Fingerprints,
    node: ir.Node,
    other: ir.Node,
    counterparts: Mapping[ir.Value, ir.Value],
    known: set[ir.Value],
) -> Iterator[Line]:
    old, new = list(node.inputs), list(other.inputs)
    commutes = ops.key_of(node) in ops.COMMUTATIVE
    if commutes:
        old.sort(key=lambda value: a.weight(value) is not None)
        new.sort(key=lambda value: b.weight(value) is not None)
    for position, (before, after) in enumerate(itertools.zip_longest(old, new), 1):
        if a.weight(before) != b.weight(after) or (before is None) != (after is None):
            yield "weights", f"~ {_title(node)} input {position}: {_weight_change(a, b, before, after)}"
        elif (
            before
            and (before in counterparts or after in known)
            and counterparts.get(before) not in (new if commutes else [after])
        ):
            yield "nodes", f"~ {_title(node)} reads {show(after)} in place of {show(before)}"


def _title(node: ir.Node) -> str:
    return f"{node.name} ({ops.full_name(ops.key_of(node))})" if node.name else walk.label(node)


def _attribute(side: Fingerprints, node: ir.Node, name: str) -> str:
    try:
        return show(keywords.value_of(side.model, node, name))
    except UndecidedError:
        return "?"


def _weight_change(a: Fingerprints, b: Fingerprints, before: ir.Value | None, after: ir.Value | None) -> str:
    try:
        if before is None or after is None or a.weight(before) is None or b.weight(after) is None:
            raise UndecidedError("one is no weight")
        old, new = a.model.constants.read(before), b.model.constants.read(after)
    except UndecidedError:
        return " -> ".join(
            "absent" if value is None else f"{show(value)} {side.model.facts[value]}"
            for side, value in ((a, before), (b, after))
        )
    if old.shape != new.shape or old.dtype != new.dtype or old.size <= 8 or old.dtype == object:
        types = f" ({old.dtype} -> {new.dtype})" if old.dtype != new.dtype and old.size <= 8 else ""
        return f"{show(before)} {show(old)} -> {show(new)}{types}"
    with np.errstate(all="ignore"):
        largest = np.max(np.abs(old.astype(np.float64) - new.astype(np.float64)))
    return f"{show(before)} differs in {np.count_nonzero(old != new):,} of {old.size:,} values, by up to {largest:.3g}"
