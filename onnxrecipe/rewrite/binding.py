"""Fits one node of the graph to one node of a pattern."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache

import onnx_ir as ir
from msgspec import Struct
from msgspec.structs import replace

from onnxrecipe.analysis import normal_form, settings
from onnxrecipe.analysis.settings import Stated
from onnxrecipe.errors import FitError, Place, UndecidedError, count
from onnxrecipe.graph import walk
from onnxrecipe.graph.model import Model
from onnxrecipe.lang.patterns import IGNORED, NodePattern, Operand, Pattern, Step, Through
from onnxrecipe.lang.tree import Expression, Literal, Symbol
from onnxrecipe.lang.values import Value, show
from onnxrecipe.spec import calls, ops
from onnxrecipe.spec.kinds import is_attribute, is_tensor
from onnxrecipe.spec.ops import Op


class UnfitError(Exception):
    """Why a node does not fit."""


class Test(Struct, frozen=True):
    """A constant of the pattern. These are checked last, as they may read weights or use captured names."""

    node: ir.Node
    keyword: str | None
    found: Value
    wanted: Expression
    tolerance: float | None
    normal: bool = False
    is_name: bool = False


class _Row:
    """The inputs or the outputs of a pattern's node."""

    def __init__(self, operands: Sequence[Operand], is_exact: bool) -> None:
        self.operands = operands
        self._is_exact = is_exact  # optional ones may go unmentioned; the parts of a Split or a Concat may not
        self._star = next((index for index, each in enumerate(operands) if each.starred), None)

    def spread(self, found: Sequence[ir.Value | None]) -> Sequence[Value] | None:
        """What each operand stands for: a list for a starred one, None for an absent one. None if they cannot fit."""
        star, wanted = self._star, len(self.operands)
        if star is not None:
            end = len(found) - (wanted - star - 1)
            return [*found[:star], list(found[star:end]), *found[end:]] if end >= star else None
        if len(found) == wanted:
            return found
        return None if self._is_exact and len(found) > wanted else [*found, *[None] * wanted][:wanted]


class _Form(Struct, frozen=True):
    """A pattern's node, as one version of an op has it."""

    inputs: _Row
    keywords: dict[str, Operand]
    outputs: _Row
    names: Sequence[Symbol]  # of the output and then the inputs, if it has one output and these are all bare names


class Binding(Struct):
    """What the symbols of a pattern stand for so far."""

    model: Model
    pattern: Pattern
    values: dict[Symbol, Value]
    tests: list[Test]
    sources: Mapping[Symbol, ir.Value]  # the tensor of each keyword that may have captured a plain list
    nodes: Sequence[ir.Node] = ()
    steps: Sequence[Step] = ()  # the place in the pattern of each of those

    def tensors(self, symbol: Symbol) -> list[ir.Value]:
        return tensors_in(self.sources.get(symbol) or self.values.get(symbol))

    def plus(self, step: NodePattern, node: ir.Node, inputs: Sequence[ir.Value | None]) -> Binding:
        """A new binding in which `node`, with its inputs in this order, is `step`."""
        nodes, steps = (*self.nodes, node), (*self.steps, step)
        new = Binding(self.model, self.pattern, self.values.copy(), self.tests.copy(), self.sources, nodes, steps)
        op = self.model.op_of(node)
        form = _form(step, op)
        if step.names:
            new.tests.append(Test(node, "the name", None, step.names, None, is_name=True))
        if step.op_symbol:
            new._unify(step.op_symbol, ops.full_name(ops.key_of(node)), node)
        if not new._bind_names(form.names, node.outputs, inputs):
            new._outputs(form.outputs, node)
            new._inputs(form.inputs, node, inputs, step.place)
        taken = len(form.inputs.operands) if step.star is None else len(inputs)
        if form.keywords or step.rest or node.attributes.data or taken < len(inputs):
            rest = settings.stated(node, op, taken)
            try:
                new._keywords(form.keywords, node, op, rest, step.normal)
                if step.normal and op:
                    new._leave_in_normal_form(step, node, normal_form.PER_AXIS.get(op.base, ()), rest)
                new._rest(step.rest, node, rest)
            except UndecidedError as error:
                raise UnfitError(f"{walk.title(node)}: {error.message}") from None
        return new

    def through(self, step: Through, chain: Sequence[ir.Node], source: Value, result: Value) -> Binding | None:
        """A new binding in which these nodes lie between the two; None if either name stands for something else."""
        new = self.with_values({step.source: source, step.result: result})
        if new:
            new.nodes, new.steps = (*self.nodes, *chain), (*self.steps, *[step] * len(chain))
        return new

    def with_values(self, values: Mapping[Symbol, Value]) -> Binding | None:
        if not all(calls.same_setting(self.values.get(symbol, each), each) for symbol, each in values.items()):
            return None
        return replace(self, values={**self.values, **values})

    def _unify(self, symbol: Symbol | None, found: Value, node: ir.Node) -> None:
        if symbol:
            earlier = self.values.setdefault(symbol, found)
            if earlier is not found and not calls.same_setting(earlier, found):
                what = symbol.name or "the nested call"
                raise UnfitError(f"{what} is {show(earlier)}, but {walk.title(node)} has {show(found)} there")

    def _bind_names(
        self, names: Sequence[Symbol], outputs: Sequence[ir.Value], inputs: Sequence[ir.Value | None]
    ) -> bool:
        """Settles most nodes, such as `y = Sub(a, b)`, in one pass. A "no" is looked into further."""
        if len(outputs) != 1 or len(names) != 1 + len(inputs) or not outputs[0].name:
            return False
        for position, found in enumerate((*outputs, *inputs)):
            if found is None or self.values.setdefault(names[position], found) is not found:
                return False
        return True

    def _outputs(self, row: _Row, node: ir.Node) -> None:
        outputs = [value if value.name else None for value in node.outputs]
        spread = row.spread(outputs)
        for position, operand in enumerate(row.operands):
            if spread is None or (spread[position] is None and operand.symbol):
                has = count(sum(value is not None for value in outputs), "output")
                raise UnfitError(f"{walk.title(node)} has {has}, and the pattern has {len(row.operands)}")
            self._unify(operand.symbol, spread[position], node)

    def _inputs(self, row: _Row, node: ir.Node, inputs: Sequence[ir.Value | None], place: Place) -> None:
        spread = row.spread(inputs)
        if spread is None:
            has = count(len(inputs), "input")
            raise UnfitError(f"{walk.title(node)} has {has}, and the pattern has {len(row.operands)}")
        for position, operand in enumerate(row.operands):
            symbol, found = operand.symbol, spread[position]
            if found is None and not operand.optional and (symbol or operand.constant):
                raise UnfitError(f"input {position + 1} of {walk.title(node)} is absent; optional(...) allows that")
            if operand.constant and found is not None:
                self.tests.append(Test(node, None, found, operand.constant, operand.tolerance))
            elif symbol and (known := self.values.setdefault(symbol, found)) is not found:
                if isinstance(known, int | float):  # as a variable of `matches` may be
                    wanted = Expression(symbol.name, place, frozenset(), Literal(known))
                    self.tests.append(Test(node, None, found, wanted, None))
                else:
                    self._unify(symbol, found, node)

    def _keywords(
        self, named: dict[str, Operand], node: ir.Node, op: Op | None, rest: dict[str, Stated], normal: bool
    ) -> None:
        """Takes what the pattern mentions out of `rest`."""
        for keyword, operand in named.items():
            raw = rest.pop((op and op.spelling(keyword)) or keyword, None)
            if keyword == "pads" and op and op.base in calls.WINDOWED and "auto_pad" not in named:
                rest.pop("auto_pad", None)  # the pads are worked out from it
            if not operand.symbol and not operand.constant:
                continue
            as_tensor = is_tensor(raw) and operand.symbol in self.pattern.tensors
            found = (
                raw if as_tensor else (normal_form.value_of if normal else settings.value_of)(self.model, node, keyword)
            )
            if operand.constant and (found is not None or not operand.optional):
                self.tests.append(Test(node, keyword, found, operand.constant, operand.tolerance, normal))
            self._unify(operand.symbol, found, node)
            if is_tensor(raw) and operand.symbol:
                self.sources = {operand.symbol: raw, **self.sources}

    def _leave_in_normal_form(
        self, step: NodePattern, node: ir.Node, per_axis: Sequence[str], rest: dict[str, Stated]
    ) -> None:
        """Once one setting is for every axis, `axes` means nothing, and `**attrs` has to get the others so too."""
        if not step.keywords.keys().isdisjoint(per_axis):
            rest.pop("axes", None)
            for keyword in rest.keys() & per_axis if step.rest not in (None, IGNORED) else ():
                rest[keyword] = normal_form.value_of(self.model, node, keyword)

    def _rest(self, symbol: Symbol | None, node: ir.Node, rest: dict[str, Stated]) -> None:
        """What is left is captured, or ignored, or has to be as captured before, or at its default."""
        if symbol and (symbol is IGNORED or self.values.setdefault(symbol, rest) is rest):
            return
        expected = self.values[symbol] if symbol else {}
        if not isinstance(expected, dict):
            raise UnfitError(f"{walk.title(node)} has attributes where the pattern has {show(expected)} already")
        for keyword in {**rest, **expected}:
            if keyword in expected:
                found = rest[keyword] if keyword in rest else settings.value_of(self.model, node, keyword)
                fits = calls.same_setting(self._plain(expected[keyword]), self._plain(found))
            else:
                fits = settings.is_default(self.model, node, keyword)
            if not fits and symbol:
                raise UnfitError(f"{walk.title(node)} differs in {keyword} from the other node with **{symbol.name}")
            if not fits:
                is_input = is_tensor(rest[keyword]) and keyword.isidentifier()
                found = settings.value_of(self.model, node, keyword) if is_input else rest[keyword]
                raise UnfitError(
                    f"{walk.title(node)} has {keyword} {show(found)}; "
                    f"the pattern does not mention {keyword}; add `**attrs`"
                )

    def _plain(self, item: Value) -> Value:
        if is_attribute(item) and item.type == ir.AttributeType.TENSOR and not item.is_ref():
            return self.model.store.read(item.value)
        return ops.plain_attribute(item) if is_attribute(item) else item


def tensors_in(item: Value) -> list[ir.Value]:
    """The tensors in a bound value, which may be a list, or None."""
    if isinstance(item, list):
        return list(filter(is_tensor, item))
    return [item] if is_tensor(item) else []


@lru_cache(1024)
def _form(step: NodePattern, op: Op | None) -> _Form:
    """Inputs that an older opset has as attributes become keywords."""
    inputs, keywords = step.inputs, step.keywords
    if op is not None and step.star is None and inputs and op.input_at(len(inputs) - 1) is None:
        try:
            inputs, keywords = inputs[: len(op.inputs)], keywords | op.later_inputs(inputs)
        except FitError as error:  # one of several ops that the pattern allows
            raise UnfitError(error.message) from None
    last = op.input_at(len(inputs) - 1) if op and inputs else None
    ends_variadic = last is not None and last.variadic
    has_variadic_outputs = op is not None and any(slot.variadic for slot in op.outputs)
    names = [each.symbol for each in (*step.outputs, *inputs) if each.symbol and each == Operand(each.symbol)]
    is_bare = len(step.outputs) == 1 and len(names) == 1 + len(inputs)
    input_row, output_row = _Row(inputs, ends_variadic), _Row(step.outputs, has_variadic_outputs)
    return _Form(input_row, keywords, output_row, names if is_bare else ())
