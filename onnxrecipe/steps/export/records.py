"""Turns a graph into records. A tensor computed from constants alone is a weight, and has none."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping

import numpy as np
import onnx_ir as ir
from msgspec import Struct

from onnxrecipe.analysis import constants
from onnxrecipe.errors import FitError, Place, UndecidedError, count, one_of, some
from onnxrecipe.graph import walk
from onnxrecipe.graph.model import Model
from onnxrecipe.lang import evaluation
from onnxrecipe.lang.env import Budget, Env
from onnxrecipe.lang.tree import Expression
from onnxrecipe.lang.values import NODE_FIELDS, NodeView, Value, View, show
from onnxrecipe.lowering.avoiding import ATTR, NODE
from onnxrecipe.lowering.target import Cause, choose
from onnxrecipe.recipe.document import Json
from onnxrecipe.spec import dims, ops
from onnxrecipe.spec.kinds import is_attribute, is_node, is_tensor
from onnxrecipe.steps.export.table import RECORD_FIELDS, RECORDS, Row, Table, Template


class Record(View, Struct, eq=False):
    """`node` in an export: a node of the graph, or one of its inputs."""

    model: Model
    source: ir.Node | ir.Value
    index: int
    op: str | int | None = None
    providers: list[Record] = []
    consumers: list[Record] = []

    @property
    def outputs(self) -> list[ir.Value]:
        return [self.source] if is_tensor(self.source) else list(self.source.outputs)

    def field(self, name: str) -> Value:
        if name not in RECORD_FIELDS:
            raise FitError(f'a node has no field "{name}"', hint=one_of(name, RECORD_FIELDS))
        if name not in NODE_FIELDS:
            return {"op": self.op, "index": self.index, "providers": self.providers, "consumers": self.consumers}[name]
        if is_node(self.source):
            return NODE_FIELDS[name](self.model, self.source)
        label = self.source.name
        of_input: dict[str, Value] = {"name": label, "label": label, "inputs": [], "outputs": self.outputs}
        return _NoAttributes() if name == "attr" else of_input.get(name, "")


class Prospect(View, Struct, frozen=True):
    """`node` while the model is being lowered to the table, when there are no records yet.

    Its `op` is that of the first entry for it, and it has no `index`.
    """

    table: Table
    model: Model
    source: ir.Node | ir.Value

    def field(self, name: str) -> Value:
        model, source = self.model, self.source
        if name == "index":
            raise UndecidedError("a node has no index before the model is lowered")
        if name == "op":
            return next((row.op for row in self.table.rows_for(source)), None)
        if name not in ("providers", "consumers"):
            return Record(model, source, 0).field(name)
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


class _Problems:
    """What cannot be exported, by op and cause."""

    def __init__(self) -> None:
        self._groups: dict[tuple[str, Place | None], list[tuple[str, str]]] = defaultdict(list)

    def add(self, record: Record, place: Place | None, why: str) -> None:
        source = record.source
        what, name = (
            ("input", str(source.name))
            if is_tensor(source)
            else (ops.full_name(ops.key_of(source)), walk.title(source))
        )
        self._groups[what, place].append((name, why))

    def raise_all(self) -> None:
        details = []
        for (what, place), found in self._groups.items():
            details.append(f"{what}, {count(len(found), 'node')} ({some([name for name, _ in found], 3)})")
            details.append(f"  {place}: {found[0][1]}" if place else f"  {found[0][1]}")
        if details:
            raise FitError(f"{count(sum(map(len, self._groups.values())), 'node')} cannot be exported", details=details)


def document(model: Model, table: Table) -> tuple[Json, int]:
    """The exported document, and the number of its records."""
    budget, problems = Budget.for_step(model), _Problems()
    envs = {
        node: Env(model, {NODE: node, ATTR: node.field("attr")}, Budget(parent=budget))
        for node in _linked(model, table)
    }
    rows = {node: row for node, env in envs.items() if (row := _choose(node, table, env, problems))}
    records = []
    for node, row in rows.items():  # every node has its op by now, so fields can look at neighbours
        try:
            common: Json = {"name": _plain(node, envs[node]), "op": node.op}
            if table.record is not None:
                common = _fill(table.record, envs[node])
            records.append(_joined(common, _fill(row.fields, envs[node])))
        except FitError as error:
            problems.add(node, error.place, error.message)
    problems.raise_all()
    env = Env(model, {RECORDS: records}, budget)
    evaluation.run_let(table.let, env)
    for symbol in table.let.needs:
        if symbol.name == RECORDS.name:  # a `let` may filter the records for an inherited `document` too
            env.variables[RECORDS] = env.variables[symbol]
    return records if table.document is None else _fill(table.document, env), len(records)


def _linked(model: Model, table: Table) -> list[Record]:
    computing = (node for node in model.graph if node.outputs and not constants.is_const(model, node.outputs[0]))
    records = [
        Record(model, source, index)
        for index, source in enumerate([*(model.inputs if table.inputs else ()), *computing])
    ]
    makers = {value: record for record in records for value in record.outputs}
    for record in records:
        if is_node(record.source):
            record.providers = [makers[value] for value in walk.reads(record.source) if value in makers]
        for provider in record.providers:
            provider.consumers.append(record)
    return records


def _choose(node: Record, table: Table, env: Env, problems: _Problems) -> Row | None:
    """The first row that fits the node."""
    chosen = choose(table.rows_for(node.source), env)
    if isinstance(chosen, Cause):
        problems.add(node, chosen.place, chosen.reason)
        return None
    node.op = chosen.op
    return chosen


def _fill(template: Template, env: Env) -> Json:
    if isinstance(template, Expression):
        try:
            return _plain(evaluation.evaluate(template, env), env)
        except FitError as error:
            error.place = error.place or template.place
            raise
    if isinstance(template, Mapping):
        return {key: value for key, each in template.items() if (value := _fill(each, env)) is not None}
    return None if template is None else [_fill(each, env) for each in template]


def _joined(common: Json, own: Json) -> Json:
    if not isinstance(common, dict) or not isinstance(own, dict):
        return common if own is None else own
    return common | {key: _joined(common.get(key), value) for key, value in own.items()}


def _plain(item: Value, env: Env) -> Json:
    """`item` as JSON can hold it. A tensor or a node stands for its name."""
    if isinstance(item, np.ndarray):
        env.budget.spend(item.size)
        numbers = env.array(item) if item.dtype.kind not in "OUS" else item
        return _plain((numbers.astype(str).astype(float) if numbers.dtype == np.float32 else numbers).tolist(), env)
    if isinstance(item, list):
        if any(map(dims.is_symbolic, item)):
            raise UndecidedError(
                f"{dims.show(item)} has a dim that is dynamic or unknown; "
                "pin it with `shapes`, or state it with `annotate`"
            )
        return [_plain(each, env) for each in item]
    if isinstance(item, dict):
        return {str(key): _plain(value, env) for key, value in item.items() if value is not None}
    if is_tensor(item):
        return item.name
    if isinstance(item, NodeView | Record):
        return str(item.field("label"))
    if is_attribute(item) and ops.plain_attribute(item) is not item:
        return _plain(ops.plain_attribute(item), env)
    if dims.is_symbolic(item):
        raise UndecidedError(
            f"the dim {show(item)} is dynamic or unknown; pin it with `shapes`, or state it with `annotate`"
        )
    if not isinstance(item, int | float | str | None) or (isinstance(item, float) and not math.isfinite(item)):
        raise FitError(f"{show(item)} cannot be written")
    return item
