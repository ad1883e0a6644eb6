"""The mapping table of an export, compiled, and merged with the one that it extends."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TypeAlias

import onnx_ir as ir
from msgspec import Struct, field
from msgspec.structs import replace

from onnxrecipe.errors import InputError, Mistakes, Place
from onnxrecipe.lang import blocks
from onnxrecipe.lang.scope import Scope
from onnxrecipe.lang.tree import Expression, Let, Symbol
from onnxrecipe.lang.values import NODE_FIELDS
from onnxrecipe.lowering import target
from onnxrecipe.lowering.avoiding import ATTR, NODE
from onnxrecipe.recipe import parts
from onnxrecipe.recipe.document import Item
from onnxrecipe.spec.kinds import is_tensor
from onnxrecipe.spec.ops import OpKey, key_of
from onnxrecipe.steps import tables

# None stands for null, which deletes a key of the extended table.
Template: TypeAlias = "Expression | Mapping[str, Template] | list[Template] | None"
RECORD_FIELDS = (*NODE_FIELDS, "op", "index", "providers", "consumers")
RECORDS = Symbol("records")


class Row(target.Row, frozen=True):
    """One way to export an op."""

    op: str | int | None = None
    fields: Template = None


class Table(Struct, frozen=True):
    place: Place
    ops: Mapping[OpKey, tuple[Row, ...]] = {}
    inputs: Row | None = None
    record: Template = None
    let: Let = field(default_factory=Let)
    document: Template = None
    format: str = "json"

    def rows_for(self, source: ir.Node | ir.Value) -> Sequence[Row]:
        if is_tensor(source):
            return [self.inputs] if self.inputs else []
        return self.ops.get(key_of(source), ())


def load(item: Item, scope: Scope, base: Table | None) -> Table:
    mistakes, table = Mistakes(), base or Table(item.place)
    given, node_scope = item.entries(), scope.plus([NODE], RECORD_FIELDS)
    rows = dict(table.ops)
    for name, each in item.entries("ops").items():
        with mistakes.catch():
            key = scope.op(name, each.key_place or each.place)
            old = rows.pop(key, ())
            if each.value is not None:
                inherited = old[0] if len(old) == 1 and not isinstance(each.value, list) else None
                inner = node_scope.plus([ATTR], scope.keywords([key]))
                rows[key] = tuple(_row(choice, inner, inherited, mistakes) for choice in each.listed())
    table = replace(table, ops=rows, format=item.option("format", table.format))
    if "inputs" in given:
        table = replace(table, inputs=item.load("inputs", _row, node_scope, table.inputs, mistakes))
    if "record" in given:
        table = replace(
            table, record=_merged(table.record, _template(item["record"], node_scope.plus([ATTR]), mistakes))
        )
    scope = parts.let(item.get("let"), scope.plus([RECORDS]), table.let, mistakes)
    if "document" in given:
        table = replace(table, document=_merged(table.document, _template(item["document"], scope, mistakes)))
    if base is None and not item.get("ops"):
        mistakes.add(item.error("`export` needs `ops`, or `extends`"))
    mistakes.raise_all()
    return table


def _row(item: Item, scope: Scope, base: Row | None, mistakes: Mistakes) -> Row:
    row = replace(base, place=item.place) if base else Row(item.place)
    if not isinstance(item.value, dict):
        return replace(row, op=item.value if type(item.value) is int else item.text, refuse=None)
    if op := item.get("op"):
        row = replace(row, op=op.value if type(op.value) is int else op.text, refuse=None)
    row, scope = tables.with_conditions(row, item, scope, mistakes)
    if "fields" in item.entries():
        row = replace(row, fields=_merged(row.fields, _template(item["fields"], scope, mistakes)))
    if row.op is None and row.refuse is None:
        mistakes.add(InputError("an entry needs `op` or `refuse`", item.place))
    return row


def _template(item: Item, scope: Scope, mistakes: Mistakes) -> Template:
    if isinstance(item.value, dict):
        return {key: _template(each, scope, mistakes) for key, each in item.entries().items()}
    if isinstance(item.value, list):
        return [_template(each, scope, mistakes) for each in item.value]
    if item.value is not None:
        with mistakes.catch():
            return blocks.expression(item.source, scope)
    return None


def _merged(base: Template, change: Template) -> Template:
    if not isinstance(base, Mapping) or not isinstance(change, Mapping):
        return change
    return {**base, **{key: _merged(base.get(key), each) for key, each in change.items()}}
