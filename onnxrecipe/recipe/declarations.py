"""`ops`: ops that have no schema."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import onnx_ir as ir

from onnxrecipe.analysis import settings
from onnxrecipe.errors import InputError, Mistakes
from onnxrecipe.graph.fragment import Fragment
from onnxrecipe.graph.model import Declaration, Model
from onnxrecipe.lang import blocks, evaluation
from onnxrecipe.lang.env import Budget, Env
from onnxrecipe.lang.scope import Scope
from onnxrecipe.lang.tree import Symbol
from onnxrecipe.recipe.document import Item
from onnxrecipe.spec import ops
from onnxrecipe.spec.ops import Attribute, Op, OpKey, Slot
from onnxrecipe.transforms.builder import Builder

_Kind = ir.AttributeType
_KINDS = {
    int: (_Kind.INT, _Kind.INTS),
    bool: (_Kind.INT, _Kind.INTS),
    float: (_Kind.FLOAT, _Kind.FLOATS),
    str: (_Kind.STRING, _Kind.STRINGS),
}


def declared(root: Item, scope: Scope, mistakes: Mistakes) -> dict[OpKey, Declaration]:
    """A body may use the ops that are declared before its own."""
    found = dict(scope.declared)
    for name, item in root.entries("ops").items():
        key = ops.parse_name(name)
        earlier = replace(scope, declared=dict(found))
        found[key] = Declaration(Op(*key, (Slot("inputs", True, True),), {}, ()))  # in case it has a mistake
        with mistakes.catch():
            found[key] = Declaration(op := _signature(key, item, earlier))
            if body := item.get("body"):
                found[key] = _with_body(op, body, earlier)
    return found


def _signature(key: OpKey, item: Item, scope: Scope) -> Op:
    op = Op(*key, (Slot("x"), Slot("others", optional=True, variadic=True)), {}, (Slot("y"),))
    if parent := item.get("extends"):
        versions = scope.versions(scope.op(parent.text, parent.place))
        if not versions:
            raise parent.error(f"{parent.text} has no schema to extend")
        op = replace(versions[-1], domain=key[0], name=key[1], schema=None)
    return replace(
        op,
        inputs=_slots(item.listed("inputs")) or op.inputs,
        outputs=_slots(item.listed("outputs")) or op.outputs,
        attributes={**op.attributes, **{name: _attribute(each) for name, each in item.entries("attributes").items()}},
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
        env = Env(model, variables, Budget(), builder := Builder(model))
        try:
            evaluation.run(code, env)
            values = [builder.tensor(env.variables[code.assigns[name]]) for name in results]
        except BaseException:
            builder.discard()
            raise
        return builder, values[: len(node.outputs)]

    return Declaration(op, body)
