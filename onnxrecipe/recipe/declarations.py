"""`ops`: ops that have no schema."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

import onnx_ir as ir
from msgspec.structs import replace

from onnxrecipe.analysis import constants, settings, shapes
from onnxrecipe.errors import InputError, Mistakes, UndecidedError, one_of
from onnxrecipe.graph.fragment import Fragment
from onnxrecipe.graph.model import Declaration, Model
from onnxrecipe.lang import blocks, evaluation
from onnxrecipe.lang.env import Budget, Env
from onnxrecipe.lang.functions import arrays
from onnxrecipe.lang.scope import Scope
from onnxrecipe.lang.tree import Expression, Symbol
from onnxrecipe.lang.values import Value
from onnxrecipe.recipe.document import Item
from onnxrecipe.spec import dtypes, ops
from onnxrecipe.spec.facts import Fact
from onnxrecipe.spec.kinds import is_graph, is_tensor
from onnxrecipe.spec.ops import Attribute, Op, OpKey, Slot
from onnxrecipe.transforms.builder import Builder

_Code: TypeAlias = "Expression | str | list[_Code] | None"
_Kind = ir.AttributeType
_KINDS = {
    int: (_Kind.INT, _Kind.INTS),
    bool: (_Kind.INT, _Kind.INTS),
    float: (_Kind.FLOAT, _Kind.FLOATS),
    str: (_Kind.STRING, _Kind.STRINGS),
}


def declare(root: Item, scope: Scope, mistakes: Mistakes) -> None:
    """Add them to the scope. A body may use the ops that are declared before its own."""
    found = scope.declared
    for name, item in root.entries("ops").items():
        key = ops.parse_name(name)
        earlier = replace(scope, declared=dict(found))
        found[key] = Declaration(Op(*key, (Slot("inputs", True, True),), {}, ()))  # in case it has a mistake
        with mistakes.catch():
            found[key] = Declaration(op := _signature(key, item, earlier))
            if item.get("body") and item.entries("outputs"):
                raise item["outputs"].error("the `body` gives the types and shapes, so `outputs` is a list of names")
            if body := item.get("body"):
                found[key] = _with_body(op, body, earlier)
            elif outputs := item.entries("outputs"):
                found[key] = _with_typed_outputs(op, list(outputs.values()), earlier)


def _signature(key: OpKey, item: Item, scope: Scope) -> Op:
    op = Op(*key, (Slot("x"), Slot("others", optional=True, variadic=True)), {}, (Slot("y"),))
    if parent := item.get("extends"):
        versions = scope.versions(scope.op(parent.text, parent.place))
        if not versions:
            raise parent.error(f"{parent.text} has no schema to extend")
        op = replace(versions[-1], domain=key[0], name=key[1], schema=None)
    typed = [Item.of(name, each.key_place or each.place) for name, each in item.entries("outputs").items()]
    stated = item.entries("attributes")
    return replace(
        op,
        inputs=_slots(item.listed("inputs")) or op.inputs,
        outputs=_slots(typed or [each for each in item.listed("outputs") if each.text]) or op.outputs,
        writes_defaults=item.option("write_defaults", op.writes_defaults),
        attributes={**op.attributes, **{name: _attribute(each) for name, each in stated.items() if name != "*"}},
        is_open="*" in stated or op.is_open or not (item.get("attributes") or item.get("extends") or item.get("body")),
    )


def _slots(items: Sequence[Item]) -> tuple[Slot, ...]:
    """`x`, `optional(b)` and `*xs`, as in a pattern. Literals take the type of the tensors beside them."""
    slots = []
    for item in items:
        optional = item.text.startswith("optional(") and item.text.endswith(")")
        name = item.text[len("optional(") : -1] if optional else item.text.removeprefix("*")
        if not name.isidentifier() or (item.text.startswith("*") and item is not items[-1]):
            raise item.error(f'"{item.text}" is not a name', 'Write x, optional(b) or, in last place, "*xs".')
        slots.append(Slot(name, optional, item.text.startswith("*")))
    return tuple(slots)


def _attribute(item: Item) -> Attribute:
    """The default gives the type. With null there is neither."""
    default = item.plain()
    members = default if isinstance(default, list) else [default]
    types = {type(member) for member in members}
    if default is None or not members:
        return Attribute(None, default)
    if not (types <= {int, bool, float} or types == {str}):
        raise InputError("the default of an attribute is a number, text, or a list of one of them", item.place)
    return Attribute(_KINDS[float if float in types else types.pop()][isinstance(default, list)], default)


def _with_body(op: Op, item: Item, scope: Scope) -> Declaration:
    given = [Symbol(name) for name in (*op.positions, *op.attributes)]
    code = blocks.block(item.source, scope.plus(given))
    results = [slot.name for slot in op.outputs if slot.name in code.assigns or not slot.optional]
    if op.base and "y" in code.assigns and results[0] not in code.assigns:
        results[0] = "y"
    blocks.require_assigned(code, results, item.source)

    def body(model: Model, node: ir.Node) -> tuple[Fragment, Sequence[ir.Value]]:
        variables = {each: settings.value_of(model, node, each.name) for each in given if each in code.reads}
        env = Env(
            model,
            variables,
            Budget(),
            builder := Builder(model, node.graph if is_graph(node.graph) else None),
        )
        with builder.discarded_on_error():
            evaluation.run(code, env)
            values = [builder.tensor(env.value_of(code.assigns[name])) for name in results]
        return builder, values[: len(node.outputs)]

    return Declaration(op, body)


def _with_typed_outputs(op: Op, items: Sequence[Item], scope: Scope) -> Declaration:
    """A type is a name or an expression, and a shape is an expression or a list of them, over inputs and attributes."""
    given = [Symbol(name) for name in (*op.positions, *op.attributes)]
    scope, mistakes = scope.plus(given), Mistakes()

    def code(item: Item | None) -> _Code:
        if item is not None and isinstance(item.value, list):
            return [None if each.value is None else blocks.expression(each.source, scope) for each in item.value]
        return None if item is None else blocks.expression(item.source, scope)

    outputs = []
    for item in items:
        with mistakes.catch():
            dtype = item["dtype"]
            if dtype.text.isidentifier() and dtype.text not in {*dtypes.BY_NAME, *scope.variables, *scope.params}:
                raise dtype.error(f'"{dtype.text}" is not a type', one_of(dtype.text, dtypes.BY_NAME))
            outputs.append((dtype.text if dtype.text in dtypes.BY_NAME else code(dtype), code(item.get("shape"))))
    mistakes.raise_all()

    def facts(model: Model, node: ir.Node, inputs: Sequence[Fact | None]) -> list[Fact]:
        pairs = zip(node.inputs, inputs, strict=True)
        stand_ins = {
            old: shapes.stand_in(model, new, old.name)
            for old, new in pairs
            if old and new and not constants.is_const(model, old)
        }
        env = Env(model, {}, Budget())
        for symbol in given:
            found = settings.value_of(model, node, symbol.name)
            env.variables[symbol] = stand_ins.get(found, found) if is_tensor(found) else found
        return [_fact(env, *each) for each in outputs]

    return Declaration(op, facts=facts)


def _fact(env: Env, dtype: _Code, shape: _Code) -> Fact:
    """What cannot be decided stays unknown."""

    def value(code: _Code) -> Value:
        if not isinstance(code, Expression):
            return [value(each) for each in code] if isinstance(code, list) else code
        try:
            return evaluation.evaluate(code, env)
        except UndecidedError:
            return None

    name, sizes = value(dtype), value(shape)
    return Fact(
        None if name is None else arrays.dtype_named(name), None if sizes is None else arrays.shape_given(env, sizes)
    )
