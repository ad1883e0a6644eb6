"""Turns a graph into records. A tensor computed from constants alone is a weight, and has none."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxrecipe.errors import FitError, Place, UndecidedError, count, one_of, some
from onnxrecipe.graph import dims, ops, walk
from onnxrecipe.graph.model import Model
from onnxrecipe.lang.blocks import Guard, first_objection
from onnxrecipe.lang.env import Budget, Env
from onnxrecipe.lang.expressions import Expression
from onnxrecipe.lang.views import NODE_FIELDS, NodeView, View, show
from onnxrecipe.steps.export.table import RECORD_FIELDS, Row, Table, Template


@dataclass(eq=False)
class Record(View):
    """`node` in an export: a node of the graph, or one of its inputs."""

    model: Model
    source: ir.Node | ir.Value
    index: int
    op: str | int | None = None
    providers: list[Record] = field(default_factory=list, repr=False)
    consumers: list[Record] = field(default_factory=list, repr=False)

    @property
    def outputs(self) -> list[ir.Value]:
        return [self.source] if isinstance(self.source, ir.Value) else list(self.source.outputs)

    def field(self, name: str) -> Any:
        if name not in RECORD_FIELDS:
            raise FitError(f'a node has no field "{name}"', hint=one_of(name, RECORD_FIELDS))
        if name not in NODE_FIELDS:
            return getattr(self, name)
        if isinstance(self.source, ir.Node):
            return NODE_FIELDS[name](self.model, self.source)
        return {
            "name": self.source.name,
            "label": self.source.name,
            "inputs": [],
            "outputs": self.outputs,
            "attr": _NoAttributes(),
        }.get(name, "")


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
            if isinstance(source, ir.Value)
            else (ops.full_name(ops.key_of(source)), walk.label(source))
        )
        self._groups[what, place].append((name, why))

    def raise_all(self) -> None:
        details = []
        for (what, place), found in self._groups.items():
            details.append(f"{what}, {count(len(found), 'node')} ({some([name for name, _ in found], 3)})")
            details.append(f"  {place}: {found[0][1]}" if place else f"  {found[0][1]}")
        if details:
            raise FitError(f"{count(sum(map(len, self._groups.values())), 'node')} cannot be exported", details=details)


def document(model: Model, table: Table) -> tuple[Any, int]:
    """The exported document, and the number of its records."""
    budget, problems = Budget.for_step(model), _Problems()
    nodes = _linked(model, table)
    chosen = [
        _choose(node, table, Env(model, {"node": node, "attr": node.field("attr")}, Budget(parent=budget)), problems)
        for node in nodes
    ]
    records = []
    for node, choice in zip(
        nodes, chosen, strict=True
    ):  # every node has its op by now, so fields can look at neighbours
        if choice is not None:
            try:
                common = (
                    _fill(table.record, choice[1])
                    if table.record is not None
                    else {"name": node.field("label"), "op": node.op}
                )
                records.append(_joined(common, _fill(choice[0].fields, choice[1])))
            except FitError as error:
                problems.add(node, error.place, error.message)
    problems.raise_all()
    env = Env(model, {"records": records}, budget)
    table.let(env)
    return records if table.document is None else _fill(table.document, env), len(records)


def _linked(model: Model, table: Table) -> list[Record]:
    computing = (node for node in model.graph if node.outputs and not model.constants.is_const(node.outputs[0]))
    records = [
        Record(model, source, index)
        for index, source in enumerate([*(model.inputs if table.inputs else ()), *computing])
    ]
    makers = {value: record for record in records for value in record.outputs}
    for record in records:
        if isinstance(record.source, ir.Node):
            record.providers = [makers[value] for value in walk.reads(record.source) if value in makers]
        for provider in record.providers:
            provider.consumers.append(record)
    return records


def _choose(node: Record, table: Table, env: Env, problems: _Problems) -> tuple[Row, Env] | None:
    """The first row that fits the node."""
    rows = (
        table.ops.get(ops.key_of(node.source), ())
        if isinstance(node.source, ir.Node)
        else [table.inputs]
        if table.inputs
        else []
    )
    place, why = None, "the table has no entry for this op"
    for row in rows:
        inner, late = (
            env.child({}),
            [guard for guard in row.where if not guard.test.reads.isdisjoint(row.let.assigns)],
        )
        try:
            objection = _objection([guard for guard in row.where if guard not in late], inner)
            if objection is None:
                row.let(inner)
                objection = _objection(late, inner)
        except FitError as error:
            place, why = error.place, error.message
            break
        if objection is not None:
            place, why = objection
        elif row.refuse is not None:
            place, why = row.place, row.refuse
            break
        else:
            node.op = row.op
            return row, inner
    problems.add(node, place, why)
    return None


def _objection(guards: list[Guard], env: Env) -> tuple[Place, str] | None:
    found = first_objection(guards, env)
    return found and (found[0].test.place, found[1])


def _fill(template: Template, env: Env) -> Any:
    if isinstance(template, Expression):
        try:
            return _plain(template(env), env)
        except FitError as error:
            error.place = error.place or template.place
            raise
    if isinstance(template, Mapping):
        return {key: value for key, each in template.items() if (value := _fill(each, env)) is not None}
    return None if template is None else [_fill(each, env) for each in template]


def _joined(common: Any, own: Any) -> Any:
    if not isinstance(common, dict) or not isinstance(own, dict):
        return common if own is None else own
    return common | {key: _joined(common.get(key), value) for key, value in own.items()}


def _plain(item: Any, env: Env) -> Any:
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
    if isinstance(item, ir.Value):
        return item.name
    if isinstance(item, NodeView | Record):
        return item.field("label")
    if isinstance(item, ir.Attr) and ops.plain_attribute(item) is not item:
        return ops.plain_attribute(item)
    if dims.is_symbolic(item):
        raise UndecidedError(
            f"the dim {show(item)} is dynamic or unknown; pin it with `shapes`, or state it with `annotate`"
        )
    if not isinstance(item, int | float | str | None) or (isinstance(item, float) and not math.isfinite(item)):
        raise FitError(f"{show(item)} cannot be written")
    return item
