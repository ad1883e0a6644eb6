"""Fits one node of the graph to one node of a pattern."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import onnx_ir as ir

from onnxrecipe.errors import FitError, UndecidedError, count
from onnxrecipe.graph import keywords, ops, walk
from onnxrecipe.graph.model import Model
from onnxrecipe.graph.ops import Op
from onnxrecipe.lang.expressions import Expression
from onnxrecipe.lang.patterns import ANYTHING, NodePattern, Operand, Pattern
from onnxrecipe.lang.views import show

_TENSOR_OF = "#tensor of "  # a keyword may capture a plain list; its tensor is kept under this prefix


class UnfitError(Exception):
    """Why a node does not fit."""


class Test(NamedTuple):
    """A constant of the pattern. These are checked last, as they may read weights or use captured names."""

    node: ir.Node
    keyword: str | None
    found: Any
    wanted: Expression
    tolerance: float | None


@dataclass(slots=True)
class Binding:
    """What the names of a pattern stand for so far."""

    model: Model
    pattern: Pattern
    names: dict[str, Any]
    tests: list[Test]

    def tensors(self, name: str) -> list[ir.Value]:
        item = self.names.get(_TENSOR_OF + name, self.names.get(name))
        return [each for each in (item if isinstance(item, list) else [item]) if isinstance(each, ir.Value)]

    def plus(self, step: NodePattern, node: ir.Node, inputs: Sequence[ir.Value | None]) -> Binding:
        """A new binding in which `node`, with its inputs in this order, is `step`."""
        new = Binding(self.model, self.pattern, dict(self.names), list(self.tests))
        op = self.model.op((node.domain, node.op_type))
        operands, named = _as_this_opset_has_them(step, op)
        if step.op_name:
            new._unify(step.op_name, ops.full_name(ops.key_of(node)), node)
        new._outputs(step, node, op)
        new._inputs(operands, node, op, inputs)
        taken = len(operands) if step.star is None else len(inputs)
        if named or step.rest or node.attributes.data or taken < len(inputs):
            rest = keywords.stated(node, op, taken)
            try:
                new._keywords(named, node, op, rest)
                new._rest(step.rest, node, rest)
            except UndecidedError as error:
                raise UnfitError(f"{walk.label(node)}: {error.message}") from None
        return new

    def _unify(self, name: str, found: Any, node: ir.Node) -> None:
        if name != ANYTHING:
            earlier = self.names.setdefault(name, found)
            if earlier is not found and not keywords.same(earlier, found):
                what = name if name.isidentifier() else "the nested call"
                raise UnfitError(f"{what} is {show(earlier)}, but {walk.label(node)} has {show(found)} there")

    def _outputs(self, step: NodePattern, node: ir.Node, op: Op | None) -> None:
        """Optional outputs may go unmentioned; the parts of a Split may not."""
        outputs = [value if value.name else None for value in node.outputs]
        spread = _spread(step.outputs, outputs, exact=op is not None and any(slot.variadic for slot in op.outputs))
        for operand, found in zip(step.outputs, spread or [None] * len(step.outputs), strict=True):
            if spread is None or (found is None and operand.name != ANYTHING):
                has = count(sum(value is not None for value in outputs), "output")
                raise UnfitError(f"{walk.label(node)} has {has}, and the pattern has {len(step.outputs)}")
            self._unify(operand.name, found, node)

    def _inputs(
        self, operands: Sequence[Operand], node: ir.Node, op: Op | None, inputs: Sequence[ir.Value | None]
    ) -> None:
        last = op.input_at(len(operands) - 1) if op and operands else None
        spread = _spread(operands, inputs, exact=last is not None and last.variadic)
        if spread is None:
            raise UnfitError(
                f"{walk.label(node)} has {count(len(inputs), 'input')}, and the pattern has {len(operands)}"
            )
        for position, (operand, found) in enumerate(zip(operands, spread, strict=True), 1):
            if found is None and not operand.optional and (operand.name != ANYTHING or operand.constant):
                raise UnfitError(f"input {position} of {walk.label(node)} is absent; optional(...) allows that")
            if operand.constant and found is not None:
                self.tests.append(Test(node, None, found, operand.constant, operand.tolerance))
            else:
                self._unify(operand.name, found, node)

    def _keywords(self, named: dict[str, Operand], node: ir.Node, op: Op | None, rest: dict[str, Any]) -> None:
        """Takes what the pattern mentions out of `rest`."""
        for keyword, operand in named.items():
            raw = rest.pop((op and op.spelling(keyword)) or keyword, None)
            if keyword == "pads" and op and op.base in keywords.WINDOWED and "auto_pad" not in named:
                rest.pop("auto_pad", None)  # the pads are worked out from it
            if operand.name == ANYTHING and not operand.constant:
                continue
            is_tensor = isinstance(raw, ir.Value)
            as_tensor = is_tensor and operand.name in self.pattern.tensors
            found = raw if as_tensor else keywords.value_of(self.model, node, keyword)
            if operand.constant and (found is not None or not operand.optional):
                self.tests.append(Test(node, keyword, found, operand.constant, operand.tolerance))
            self._unify(operand.name, found, node)
            if is_tensor:
                self.names.setdefault(_TENSOR_OF + operand.name, raw)

    def _rest(self, name: str | None, node: ir.Node, rest: dict[str, Any]) -> None:
        """What is left is captured, or ignored, or has to be as captured before, or at its default."""
        if name and (name == ANYTHING or self.names.setdefault(name, rest) is rest):
            return
        expected = self.names[name] if name else {}
        for keyword in {**rest, **expected}:
            if keyword in expected:
                found = rest[keyword] if keyword in rest else keywords.value_of(self.model, node, keyword)
                fits = keywords.same(self._plain(expected[keyword]), self._plain(found))
            else:
                fits = keywords.is_default(self.model, node, keyword)
            if not fits and name:
                raise UnfitError(f"{walk.label(node)} differs in {keyword} from the other node with **{name}")
            if not fits:
                is_input = isinstance(rest[keyword], ir.Value) and keyword.isidentifier()
                found = keywords.value_of(self.model, node, keyword) if is_input else rest[keyword]
                raise UnfitError(
                    f"{walk.label(node)} has {keyword} {show(found)}; "
                    f"the pattern does not mention {keyword}; add `**attrs`"
                )

    def _plain(self, item: Any) -> Any:
        if isinstance(item, ir.Attr) and item.type == ir.AttributeType.TENSOR and not item.is_ref():
            return self.model.store.read(item.value)
        return ops.plain_attribute(item) if isinstance(item, ir.Attr) else item


def _as_this_opset_has_them(step: NodePattern, op: Op | None) -> tuple[Sequence[Operand], dict[str, Operand]]:
    """The step's inputs and keywords. Inputs that an older opset has as attributes become keywords."""
    if op is None or step.star is not None or not step.inputs or op.input_at(len(step.inputs) - 1):
        return step.inputs, step.keywords
    try:
        return step.inputs[: len(op.inputs)], step.keywords | op.later_inputs(step.inputs)
    except FitError as error:  # one of several ops that the pattern allows
        raise UnfitError(error.message) from None


def _spread(operands: Sequence[Operand], found: Sequence[Any], exact: bool) -> Sequence[Any] | None:
    """What each operand stands for: a list for a starred one, None for an absent one. None if they cannot fit."""
    for star, operand in enumerate(operands):
        if operand.starred:
            end = len(found) - (len(operands) - star - 1)
            return [*found[:star], list(found[star:end]), *found[end:]] if end >= star else None
    if len(found) == len(operands):
        return found
    return None if exact and len(found) > len(operands) else [*found, *[None] * len(operands)][: len(operands)]
