"""The mapping table of an export, compiled, and merged with the one that it extends."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import onnx_ir as ir
from msgspec import Struct, field
from msgspec.structs import replace

from onnxrecipe.errors import InputError, Mistakes, Place, one_of
from onnxrecipe.lang import blocks, tree
from onnxrecipe.lang.scope import Scope
from onnxrecipe.lang.tree import Expression, Guard, Let, Symbol
from onnxrecipe.lang.values import NODE_FIELDS
from onnxrecipe.lowering import target
from onnxrecipe.lowering.avoiding import ATTR, NODE
from onnxrecipe.lowering.target import TENSOR
from onnxrecipe.recipe import parts
from onnxrecipe.recipe.document import Item
from onnxrecipe.spec.kinds import is_tensor
from onnxrecipe.spec.ops import OpKey, key_of
from onnxrecipe.steps import tables

# None stands for null, which deletes a key of the extended table.
Template: TypeAlias = "Expression | Mapping[str, Template] | list[Template] | None"
RECORD_FIELDS = (*NODE_FIELDS, "op", "index", "providers", "consumers", "operands", "reads", "writes")
RECORDS = Symbol("records")


class Row(target.Row, frozen=True):
    """One way to export an op."""

    op: str | int | None = None
    fields: Template = None
    operands: Expression | None = None
    ignore: frozenset[str] = frozenset()


class Table(Struct, frozen=True):
    place: Place
    ops: Mapping[OpKey, tuple[Row, ...]] = {}
    inputs: Row | None = None
    constants: Row | None = None
    fan_out: Row | None = None
    tensors: tuple[Guard, ...] = ()
    record: Template = None
    let: Let = field(default_factory=Let)
    document: Template = None
    format: str = "json"
    files: Mapping[str, Expression] = {}  # by ending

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
    for name in (each for each in ("inputs", "constants", "fan_out") if each in given):
        table = replace(table, **{name: item.load(name, _row, node_scope, getattr(table, name), mistakes)})
    if "tensors" in given:
        with mistakes.catch():
            table = replace(table, tensors=parts.guards(item.listed("tensors"), scope.plus([TENSOR], fields=())))
    if "record" in given:
        table = replace(
            table, record=_merged(table.record, _template(item["record"], node_scope.plus([ATTR]), mistakes))
        )
    scope = parts.let(item.get("let"), scope.plus([RECORDS]), table.let, mistakes)
    if "document" in given:
        table = replace(table, document=_merged(table.document, _template(item["document"], scope, mistakes)))
    if "files" in given:
        table = replace(table, files=_files(item, scope, table.files, mistakes))
    if table.files and (other := item.get("document") or item.get("format")):
        mistakes.add(other.error("an export writes either `files`, or a `document` in some `format`"))
    if base is None and not item.get("ops"):
        mistakes.add(item.error("`export` needs `ops`, or `extends`"))
    mistakes.raise_all()
    return replace(table, ops={key: tuple(_strict(row, table) for row in rows) for key, rows in table.ops.items()})


def _files(item: Item, scope: Scope, base: Mapping[str, Expression], mistakes: Mistakes) -> dict[str, Expression]:
    files = dict(base) if item.get("files") else {}
    for key, each in item.entries("files").items():
        ending = key.lower().removeprefix(".")
        with mistakes.catch():
            if not re.fullmatch(r"[a-z0-9_+-]{1,20}", ending):
                raise InputError(f'"{key}" is no ending of a file, as `bin` is', each.key_place or each.place)
            if each.value is None:
                files.pop(ending, None)
            else:
                files[ending] = blocks.expression(each.source, scope)
    return files


def _strict(row: Row, table: Table) -> Row:
    """A file has no reader who would miss an attribute, so none may be lost unasked."""
    if not table.files:
        return replace(row, handles=None)
    read = tree.fields_in([row.where, row.let, row.fields, row.operands, table.record]) | row.ignore
    return replace(row, handles=frozenset(read | {"auto_pad"} if "pads" in read else read))  # which `pads` follow from


def _row(item: Item, scope: Scope, base: Row | None, mistakes: Mistakes) -> Row:
    row = replace(base, place=item.place) if base else Row(item.place)
    if not isinstance(item.value, dict):
        return replace(row, op=item.value if type(item.value) is int else item.text, refuse=None)
    if op := item.get("op"):
        row = replace(row, op=op.value if type(op.value) is int else op.text, refuse=None)
    row, scope = tables.with_conditions(row, item, scope, mistakes)
    if "fields" in item.entries():
        row = replace(row, fields=_merged(row.fields, _template(item["fields"], scope, mistakes)))
    if "operands" in item.entries():
        with mistakes.catch():
            row = replace(row, operands=item.load("operands", lambda each: blocks.expression(each.source, scope)))
    if "ignore" in item.entries():
        known = scope.variables[ATTR.name].fields if ATTR.name in scope.variables else ()
        for each in (each for each in item.listed("ignore") if known is not None and each.text not in known):
            mistakes.add(each.error(f'the op has no attribute "{each.text}"', one_of(each.text, known or ())))
        row = replace(row, ignore=frozenset(item.names("ignore")))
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
