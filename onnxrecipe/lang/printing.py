"""Writes a part of a graph in the syntax of a pattern, which then matches it."""

from __future__ import annotations

import itertools
import keyword
import math
from collections.abc import Iterable

import onnx_ir as ir

from onnxrecipe import limits
from onnxrecipe.analysis import constants, settings, shapes
from onnxrecipe.errors import UndecidedError
from onnxrecipe.graph import walk
from onnxrecipe.graph.model import Model
from onnxrecipe.spec import ops
from onnxrecipe.spec.kinds import is_tensor


def neighbourhood(model: Model, centre: ir.Node, depth: int) -> str:
    """The nodes up to `depth` steps before and after `centre`. Constants are operands, not nodes."""
    chosen = {centre: None}
    for neighbours in (ir.Node.predecessors, ir.Node.successors):
        ring = [centre]
        for _ in range(depth):
            ring = [
                each for node in ring for each in neighbours(node) if each.graph is centre.graph and each not in chosen
            ]
            ring = [node for node in dict.fromkeys(ring) if not constants.is_const(model, node.outputs[0])][
                : limits.PATTERN_NODES // 2 - len(chosen)
            ]
            chosen |= dict.fromkeys(ring)
    return pattern(model, [node for node in model.nodes() if node in chosen])


def pattern(model: Model, nodes: Iterable[ir.Node]) -> str:
    """Each line ends in the node's name and what it gives."""
    printer = _Printer(model)
    lines = [printer.line(node) for node in nodes]
    width = min(max(len(code) for code, _ in lines), 80)
    return "\n".join(f"{code:{width}}  # {comment}" for code, comment in lines)


class _Printer:
    def __init__(self, model: Model) -> None:
        self.model = model
        self.names: dict[ir.Value, str] = {}

    def name(self, value: ir.Value, stem: str) -> str:
        if value not in self.names:
            if not stem.isidentifier() or not stem.isascii() or keyword.iskeyword(stem) or stem == "_":
                stem = "t"
            taken = set(self.names.values())
            numbered = (f"{stem}{number}" for number in itertools.count(2))
            self.names[value] = next(name for name in itertools.chain([stem], numbered) if name not in taken)
        return self.names[value]

    def line(self, node: ir.Node) -> tuple[str, str]:
        op = self.model.op_of(node)
        inputs = walk.given_inputs(node)
        # Settings go by keyword, so that the pattern serves every opset.
        by_keyword = (
            index
            for index, value in enumerate(inputs)
            if index and op and (value is None or self._is_setting(node, op, index))
        )
        positional = next(by_keyword, len(inputs)) if op and op.inputs and not op.inputs[-1].variadic else len(inputs)
        arguments = [self._operand(value) for value in inputs[:positional]]
        unspellable = False
        for name, given in settings.stated(node, op, positional).items():
            if not name.isidentifier() or keyword.iskeyword(name):
                unspellable = True
            elif is_tensor(given) and given in self.names:
                arguments.append(f"{name}={self.names[given]}")
            elif not (op and op.schema and settings.is_default(self.model, node, name)):
                arguments.append(f"{name}={self._setting(node, name)}")
        if unspellable:
            arguments.append("**_")
        name = ops.full_name(ops.key_of(node))
        known = (op is not None or node.domain not in ops.STANDARD_DOMAINS) and all(
            part.isidentifier() and not keyword.iskeyword(part) for part in name.split(".")
        )
        results = ", ".join(self.name(value, node.op_type.lower()) if value.name else "_" for value in node.outputs)
        comment = f"{walk.title(node)}: {shapes.fact(self.model, node.outputs[0])}" + (
            "" if known else f"; {name}, which `ops` can declare"
        )
        return (
            f"{results} = {name if known else '_'}({', '.join(arguments)})",
            " ".join(comment.split()),
        )

    def _is_setting(self, node: ir.Node, op: ops.Op, index: int) -> bool:
        slot = op.input_at(index)
        return (
            slot is not None
            and node.inputs[index] not in self.names
            and node.op_type not in ("Add", "Sub", "Mul", "Div", "Equal")
            and not is_tensor(settings.value_of(self.model, node, slot.name))
        )

    def _operand(self, value: ir.Value | None) -> str:
        if value is None:
            return "_"
        if value in self.names or not constants.is_const(self.model, value):
            return self.name(value, "x")
        fact = shapes.fact(self.model, value)
        if fact.data is not None and len(fact.data) == 1 and len(fact.shape or ()) < 2:
            item = ops.shortest(fact.data[0]) if fact.dtype == ir.DataType.FLOAT else fact.data[0]
            return _literal([item] if fact.shape else item) or self.name(value, "w")
        return self.name(value, "w")

    def _setting(self, node: ir.Node, name: str) -> str:
        try:
            found = settings.value_of(self.model, node, name)
        except UndecidedError:
            return "_"
        return self._operand(found) if is_tensor(found) else _literal(found) or "_"


def _literal(item: object) -> str | None:
    members = item if isinstance(item, list) else [item]
    spellable = all(
        isinstance(each, int | str) or (isinstance(each, float) and not math.isnan(each)) for each in members
    )
    return ascii(item) if spellable and len(members) <= 32 else None
