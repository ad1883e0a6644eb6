"""The pattern of a piece, and the conditions that could tell its fault from the forms that work.

They are code as in a recipe. The likelier and the more general come first, and many do not even hold for the piece.
"""

from __future__ import annotations

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import onnx_ir as ir

from onnxrecipe.analysis import constants, shapes
from onnxrecipe.diagnosis.specimens import Specimen
from onnxrecipe.errors import UndecidedError
from onnxrecipe.graph import walk
from onnxrecipe.probing import variants
from onnxrecipe.spec import classes, dtypes, ops

_RANKS = range(6)


class Outline(NamedTuple):
    pattern: str
    conditions: Sequence[str]
    exact: Sequence[str] = ()  # the last resort, for a node that works and that nothing lowers
    at_ends: Sequence[str] = ()  # further ones, which hold for any piece that was cut out


def of_any_op(piece: Specimen) -> Outline:
    """For a limit on tensors, whatever reads or makes them."""
    types = dict.fromkeys(dtypes.name(fact.dtype) for fact in piece.subject.inputs.values())
    tests = ["not is_static(x)", *(f'dtype(x) == "{name}"' for name in types)]
    tests += [*(f"rank(x) > {rank}" for rank in _RANKS), *(f"rank(x) < {rank}" for rank in reversed(_RANKS))]
    return Outline("*ys, = _(*xs, **_)", [f"any([{test} for x in computed(xs + ys)])" for test in tests])


def of_nodes(piece: Specimen, spelled: Mapping[ir.Node, str]) -> Outline:
    """`spelled` has the nodes for which several ops will do."""
    nodes = list(piece.model.graph)
    names = _Names(piece)
    lines = [names.line(node, spelled.get(node) or ops.full_name(ops.key_of(node))) for node in nodes]
    found: list[str] = []
    views = {node: "node" if node is nodes[-1] else f"producer({names.result(node)})" for node in reversed(nodes)}
    for node, view in views.items():
        found += _of_settings(piece, node, names.operands(node, view)) if node not in spelled else ()
    for kind in _of_kinds, _of_shapes:
        for node, view in views.items():
            found += kind(piece, node, names.operands(node, view))
    exact = [
        each
        for node, view in views.items()
        for each in (_exact(piece, node, view, names.operands(node, view)) if node not in spelled else ())
    ]
    fed = [name for value, name in names.given.items() if value.name in piece.feed]
    at_ends = [f"is_output({names.result(nodes[-1])})", *(f"producer({name}) is None" for name in fed)]
    if len(nodes) == 1 and (names.is_variadic(nodes[0]) or ops.commutes(nodes[0])):
        at_ends[1:] = ["any([producer(x) is None for x in computed(node.inputs)])"]
    return Outline("\n".join(lines), list(dict.fromkeys(found)), [each for each in exact if each not in found], at_ends)


class _Operands(NamedTuple):
    """Those of one node, as code."""

    each: Mapping[str, ir.Value]  # that conditions may single out
    all: str  # a list
    pair: Sequence[str]  # the first two, in any order
    view: str
    result: str


class _Names:
    def __init__(self, piece: Specimen) -> None:
        self.piece, self.given = piece, dict[ir.Value, str]()
        self._last = list(piece.model.graph)[-1]

    def is_variadic(self, node: ir.Node) -> bool:
        op = self.piece.model.op_of(node)
        return op is None or op.schema is None or any(slot.variadic for slot in op.inputs)

    def _links(self, value: ir.Value | None) -> bool:
        return value is not None and (value.producer() is not None or _is_shared_input(value))

    def _name(self, value: ir.Value, stem: str) -> str:
        taken = set(self.given.values())
        free = next(each for number in range(1, 999) if (each := f"{stem}{number if number > 1 else ''}") not in taken)
        return self.given.setdefault(value, free)

    def result(self, node: ir.Node) -> str:
        linked = [value for value in node.outputs if value.uses()]
        return self._name((linked or node.outputs)[0], "y" if node is self._last else "t")

    def line(self, node: ir.Node, callee: str) -> str:
        """It names the inputs that the op requires, and those that link it to other nodes. The rest is left open."""
        model, op = self.piece.model, self.piece.model.op_of(node)
        required = (
            0 if self.is_variadic(node) or op is None else min(len(each.required_inputs) for each in _all_versions(op))
        )
        length = max([required, *(index + 1 for index, value in enumerate(node.inputs) if self._links(value))])
        arguments = []
        for index, value in enumerate(node.inputs[:length]):
            is_named = value is not None and (self._links(value) or (index < required and value not in self.given))
            stem = "w" if value and constants.is_const(model, value) else "x"
            arguments.append(self._name(value, stem) if value and is_named else "_")
        arguments += ["*_"] if self.is_variadic(node) else []
        arguments += (
            ["**_"] if op is None or any(each.attributes or len(each.inputs) > length for each in _versions(op)) else []
        )
        self.result(node)
        last = max(index for index, value in enumerate(node.outputs) if value.uses() or value in self.given)
        results = [
            self._name(each, "t") if each.uses() or each in self.given else "_" for each in node.outputs[: last + 1]
        ]
        has_more = op is None or op.schema is None or len(op.outputs) > len(results) or op.outputs[-1].variadic
        return f"{', '.join([*results, '*_'] if has_more else results)} = {callee}({', '.join(arguments)})"

    def operands(self, node: ir.Node, view: str) -> _Operands:
        """Those of a commutative op match in any order, so none is singled out unless a node makes the other."""
        free = {self.given[value]: value for value in node.inputs if value in self.given and value is not None}
        is_open = ops.commutes(node) and not any(map(self._links, node.inputs))
        each = {} if is_open else free
        if self.is_variadic(node) and not ops.commutes(node) and node.inputs and node.inputs[0]:
            each = {f"{view}.inputs[0]": node.inputs[0], **each}
        is_named = len(free) == len(node.inputs) == 2 and not self.is_variadic(node)
        pair = list(free) if is_named else [f"{view}.inputs[0]", f"{view}.inputs[1]"]
        return _Operands(each, f"[{', '.join(pair)}]" if is_named else f"{view}.inputs", pair, view, self.result(node))


def _all_versions(op: ops.Op) -> Sequence[ops.Op]:
    return ops.history((op.domain, op.name)) or [op]


def _versions(op: ops.Op) -> Sequence[ops.Op]:
    """Those in which an op has no settings at all are written without `**_`. Early opsets gave each some."""
    return [each for each in _all_versions(op) if each.version >= min(op.version, 7)] or [op]


def _attr(view: str) -> str:
    return "attr" if view == "node" else f"{view}.attr"


def _literal(value: object) -> str:
    return json.dumps(value).replace("Infinity", "inf").replace("NaN", "nan")


def _of_settings(piece: Specimen, node: ir.Node, operands: _Operands) -> Iterator[str]:
    view = operands.view
    attr, op, names = _attr(view), piece.model.op_of(node), variants.setting_names(piece, node)
    last = f"rank({next(iter(operands.each), operands.pair[0])}) - 1"
    for name in (each for each in names if each.isidentifier()):
        value, code, normal = variants.setting(piece, node, name), f"{attr}.{name}", f"normal({attr}).{name}"
        if name == "axis":
            yield from (f"{normal} != {last}", f"{normal} != 1", f"{normal} == {last}", f"{code} < 0")
            yield from (f"{normal} == {axis}" for axis in _RANKS)
        elif name == "axes":
            yield from (f"{normal} != [{last}]", f"{normal} != [2, 3]", f"len({code}) > 1", f"min({code}) < 0")
            yield from (f"{axis} in {normal}" for axis in (0, 1, last))
        elif name == "steps":
            yield from (f"{code} != [1] * len({code})", f"min({code}) < 0")
            yield from _of_value(piece, node, name, code, value)
        elif name == "group":
            yield from (f"{code} != 1", *(f"shape({view}.inputs[1])[1] {test} 1" for test in (">", "==")))
        elif name == "indices" or (node.op_type in classes.BROADCASTING and name not in node.attributes):
            yield f"min(array({code})) < 0"  # of any rank
        elif name == "perm":
            yield from (f"{code}[0] != 0", f"{code}[-1] != {last}", f"{code}[1] != 1", f"{code} == {value}")
        else:
            yield from _of_value(piece, node, name, code, value)
    for name in (*names, *(variants.optional_settings(node, op) if op else ())):
        yield f'"{name}" in {attr}'
    for name in (*names, *(op.positions if op else ())):
        yield f'"{name}" not in {attr}'
    for side, values in ("inputs", node.inputs), ("outputs", node.outputs):
        yield from (f"len({view}.{side}) > {number}" for number in variants.SMALL_NUMBERS[1:] if number < len(values))


def _of_value(piece: Specimen, node: ir.Node, name: str, code: str, value: Any) -> Iterator[str]:
    if isinstance(value, list) and value and not isinstance(value[0], str):
        yield from (f"max({code}) > {number}" for number in variants.SMALL_NUMBERS)
        yield f"min({code}) < 0"
        yield (
            f"{code}[:len({code}) // 2] != {code}[len({code}) // 2:]"
            if name == "pads"
            else f"min({code}) != max({code})"
        )
        yield from [f"len({code}) > 1"] if name == "starts" else ()
        return
    try:
        default = shapes.call_of(piece.model, node).default(name)
    except UndecidedError:
        default = None
    if isinstance(default, int | float | str):
        yield f"{code} != {_literal(default)}"
    if isinstance(value, str):
        yield f"{code} == {_literal(value)}"
        yield from (f"{code} != {_literal(word)}" for word in variants.choices(piece, node, name))
    elif isinstance(value, int) and name not in ops.TYPE_ATTRIBUTES:
        yield from (f"{code} > {number}" for number in variants.SMALL_NUMBERS[1:])
    if isinstance(value, int):
        yield f"{code} == {int(value)}"


def _of_kinds(piece: Specimen, node: ir.Node, operands: _Operands) -> Iterator[str]:
    """Types, ranks, what is constant, and what is broadcast."""
    model, result = piece.model, {operands.result: node.outputs[0]}
    for name, value in (*operands.each.items(), *result.items()):
        yield f"not is_static({name})"
        yield from (f'dtype({name}) != "float32"', f'dtype({name}) == "{dtypes.name(shapes.fact(model, value).dtype)}"')
    for name in operands.each:
        yield from (f"not is_const({name})", f"is_const({name})")
    op = model.op_of(node)
    for name in list(op.positions)[len(operands.each) or 2 :] if op and op.schema else ():
        yield f"not is_const({_attr(operands.view)}.{name})"
    is_pair = len(node.inputs) > 1 and (node.op_type in classes.BROADCASTING or ops.commutes(node))
    if is_pair or node.op_type == "Concat":
        some_constant = " or ".join(f"is_const({each})" for each in operands.pair)
        if operands.all.startswith("["):
            yield from (some_constant, f"not ({some_constant})")
        else:
            yield from (f"len(computed({operands.all})) {test} len({operands.all})" for test in ("<", "=="))
    if is_pair:
        (a, b), first, second = operands.pair, f"{operands.view}.inputs[0]", f"{operands.view}.inputs[1]"
        yield from (f"not same(shape({a}), shape({b}))", f"rank({a}) != rank({b})")
        yield from (f"min(size({a}), size({b})) {test} 1" for test in (">", "=="))
        yield from (f"{axis} {test} stretched({operands.all})" for test in ("in", "not in") for axis in (1, -1, 2))
        yield from (f"is_const({first})", f"size({first}) < size({second})", f"{a} is {b}")
    for name in (*operands.each, *result):
        yield from (f"rank({name}) > {rank}" for rank in _RANKS)
        yield from (f"rank({name}) != 4", f"rank({name}) != 2")
        yield from (f"rank({name}) < {rank}" for rank in reversed(_RANKS))
        yield from (f"rank({name}) == {rank}" for rank in _RANKS)


def _of_shapes(piece: Specimen, node: ir.Node, operands: _Operands) -> Iterator[str]:
    for name, value in (*operands.each.items(), (operands.result, node.outputs[0])):
        fact = shapes.fact(piece.model, value)
        if fact.is_static:
            sizes = [each for each in variants.SIZES if each < math.prod(fact.shape or ())]
            yield from (f"size({name}) > 1", f"size({name}) == 1", f"shape({name})[0] > 1")
            yield from (f"max([0] + shape({name})) > {size}" for size in sizes)


def _exact(piece: Specimen, node: ir.Node, view: str, operands: _Operands) -> Iterator[str]:
    for name in (each for each in variants.setting_names(piece, node) if each.isidentifier()):
        yield f"{_attr(view)}.{name} == {_literal(variants.setting(piece, node, name))}"
    for name, value in (*operands.each.items(), (operands.result, node.outputs[0])):
        if (fact := shapes.fact(piece.model, value)).is_static:
            yield f"same(shape({name}), {list(fact.shape or ())})"


def _is_shared_input(value: ir.Value) -> bool:
    return not value.is_initializer() and len(set(value.consumers())) > 1


def is_connected(piece: Specimen) -> bool:
    nodes = list(piece.model.graph)
    reached = nodes[-1:]
    for node in reached:  # grows
        tensors = (each for each in (*walk.reads(node), *node.outputs) if each.producer() or _is_shared_input(each))
        near = (each for value in tensors for each in (value.producer(), *value.consumers()))
        reached += [each for each in dict.fromkeys(near) if each in nodes and each not in reached]
    return len(reached) == len(nodes)
