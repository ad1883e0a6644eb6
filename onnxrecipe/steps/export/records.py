"""The records of a graph, linked by the tensors that they share. A tensor computed from constants alone is a weight."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence

import onnx_ir as ir
from msgspec import Struct

from onnxrecipe.analysis import constants
from onnxrecipe.errors import FitError, UndecidedError, one_of
from onnxrecipe.graph import walk
from onnxrecipe.graph.model import Model
from onnxrecipe.lang.values import NODE_FIELDS, Value, View
from onnxrecipe.spec.kinds import is_node, is_tensor
from onnxrecipe.steps.export.table import RECORD_FIELDS, Row, Table


class Record(View, Struct, eq=False):
    """`node` in an export: a node of the graph; or a tensor, as an input, a constant or a fan-out."""

    model: Model
    source: ir.Node | ir.Value
    index: int = 0
    row: Row | None = None
    providers: list[Record] = []
    consumers: list[Record] = []
    operands: Sequence[ir.Value] = ()
    reads: Sequence[str] = ()  # a name for each operand, which is that of a copy behind a fan-out
    writes: Sequence[str] = ()

    @property
    def outputs(self) -> list[ir.Value]:
        return [self.source] if is_tensor(self.source) else list(self.source.outputs)

    def field(self, name: str) -> Value:
        if name not in RECORD_FIELDS:
            raise FitError(f'a node has no field "{name}"', hint=one_of(name, RECORD_FIELDS))
        if name == "op":
            return self.row and self.row.op
        if name not in NODE_FIELDS:
            found: Value = getattr(self, name)
            return list(found) if isinstance(found, tuple) else found
        if is_node(self.source):
            return NODE_FIELDS[name](self.model, self.source)
        label = self.source.name
        own: dict[str, Value] = {"name": label, "label": label, "inputs": list(self.operands), "outputs": self.outputs}
        return _NoAttributes() if name == "attr" else own.get(name, "")


class Prospect(View, Struct, frozen=True):
    """`node` while the model is being lowered to the table, when there are no records yet.

    Its `op` is that of the first entry for it, and it has no `index`.
    """

    table: Table
    model: Model
    source: ir.Node | ir.Value

    def field(self, name: str) -> Value:
        model, source = self.model, self.source
        if name in ("index", "operands", "reads", "writes"):
            raise UndecidedError(f"a node has no {name} before the model is lowered")
        if name == "op":
            return next((row.op for row in self.table.rows_for(source)), None)
        if name not in ("providers", "consumers"):
            return Record(model, source).field(name)
        found: list[ir.Node | ir.Value]
        if name == "providers":
            read = walk.reads(source) if is_node(source) else ()
            found = [each.producer() or each for each in read if not constants.is_const(model, each)]
            found = [each for each in found if is_node(each) or self.table.inputs]
        else:
            results = source.outputs if is_node(source) else [source]
            found = [use.node for each in results for use in each.uses() if use.node.graph is source.graph]
        return [Prospect(self.table, model, each) for each in found]


class _NoAttributes(View):
    def field(self, name: str) -> None:
        return None


def linked(model: Model, table: Table) -> list[Record]:
    computing = (node for node in model.graph if node.outputs and not constants.is_const(model, node.outputs[0]))
    sources = [*(model.inputs if table.inputs else ()), *computing]
    records = [Record(model, source, index) for index, source in enumerate(sources)]
    makers = {value: record for record in records for value in record.outputs}
    for record in records:
        if is_node(record.source):
            record.operands = [value for value in walk.reads(record.source) if not constants.is_const(model, value)]
            record.providers = [makers[value] for value in record.operands if value in makers]
        for provider in record.providers:
            provider.consumers.append(record)
    return records


def wired(model: Model, table: Table, records: Sequence[Record]) -> list[Record]:
    """With the records of constants before their first readers, and those of fan-outs behind their makers."""
    uses = Counter([*(value for record in records for value in record.operands), *set(model.graph.outputs)])
    taken = set(walk.tensors(model.graph))
    copies: dict[ir.Value, Iterator[str]] = {}  # of each tensor that has a record: the names that its readers get
    found: list[Record] = []

    def fresh(value: ir.Value) -> Iterator[str]:
        for name in (f"{value.name}_{number}" for number in itertools.count()):
            if name not in taken:
                taken.add(name)
                yield name

    def add(record: Record) -> None:
        found.append(record)
        record.writes = writes = [str(value.name) for value in record.outputs]
        for position, value in enumerate(record.outputs):
            copies[value] = itertools.repeat(writes[position])
            if table.fan_out and uses[value] > 1:
                names = list(itertools.islice(fresh(value), uses[value]))
                if value.is_graph_output() and not value.is_graph_input():  # so its last copy has its name
                    writes[position], names[-1] = names[-1], writes[position]
                copies[value] = iter(names)
                found.append(Record(model, value, 0, table.fan_out, [], [], [value], [writes[position]], names))

    def add_constants(values: Sequence[ir.Value]) -> None:
        for value in values if table.constants else ():
            if value not in copies and constants.is_const(model, value):
                add(Record(model, value, row=table.constants))

    for record in records:
        add_constants(record.operands)
        record.reads = [next(copies[value]) if value in copies else str(value.name) for value in record.operands]
        add(record)
    add_constants(model.graph.outputs)
    for index, record in enumerate(found):
        record.index = index
    return found
