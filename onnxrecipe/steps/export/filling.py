"""Fills a table's fields for each record, and then its document or its files."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from onnxrecipe import limits
from onnxrecipe.analysis import constants
from onnxrecipe.errors import FitError, Place, UndecidedError, at, count, some
from onnxrecipe.files import wire
from onnxrecipe.files.store import Blob
from onnxrecipe.graph import stash, walk
from onnxrecipe.graph.model import Model
from onnxrecipe.lang import evaluation, operators
from onnxrecipe.lang.env import Budget, Env
from onnxrecipe.lang.tree import Expression
from onnxrecipe.lang.values import NodeView, Value, show
from onnxrecipe.lowering.avoiding import ATTR, NODE
from onnxrecipe.lowering.target import Cause, Judge, Target, choose
from onnxrecipe.recipe.document import Json
from onnxrecipe.spec import dims, dtypes, ops
from onnxrecipe.spec.kinds import is_attribute, is_tensor
from onnxrecipe.steps.export import records
from onnxrecipe.steps.export.records import Record
from onnxrecipe.steps.export.table import RECORDS, Table, Template

Content = list[str | bytes | Blob]  # of a file: lines, and raw data


class Filled(NamedTuple):
    document: Json  # with `files`, the lines of each
    files: Mapping[str, Content]  # by ending
    records: list[Record]


class _Problems:
    """What cannot be exported, by op and cause."""

    def __init__(self) -> None:
        self._groups: dict[tuple[str, Place | None], list[tuple[str, str]]] = defaultdict(list)

    def add(self, record: Record, place: Place | None, why: str) -> None:
        source = record.source
        what, name = (
            ("input" if source.is_graph_input() else "tensor", str(source.name))
            if is_tensor(source)
            else (ops.full_name(ops.key_of(source)), walk.title(source))
        )
        self._groups[what, place].append((name, why))

    @contextmanager
    def of(self, record: Record) -> Iterator[None]:
        try:
            yield
        except FitError as error:
            self.add(record, error.place, error.message)

    def raise_all(self) -> None:
        details = []
        for (what, place), found in self._groups.items():
            details.append(f"{what}, {count(len(found), 'node')} ({some([name for name, _ in found], 3)})")
            details.append(f"  {place}: {found[0][1]}" if place else f"  {found[0][1]}")
        if details:
            raise FitError(f"{count(sum(map(len, self._groups.values())), 'node')} cannot be exported", details=details)


def filled(model: Model, table: Table) -> Filled:
    budget, problems, keeps_data = Budget.for_step(model, limits.EXPORT_STEPS_PER_NODE), _Problems(), bool(table.files)
    judge, envs = Judge(model, Target(tensors=table.tensors)), dict[Record, Env]()

    def choose_row(record: Record, is_added: bool = False) -> None:
        env = envs[record] = Env(model, {NODE: record, ATTR: record.field("attr")}, Budget(parent=budget))
        rows = [record.row] if is_added and record.row else table.rows_for(record.source)
        unfit = (judge.of_tensor(value) for value in record.outputs if table.tensors and value.name)
        chosen = next(filter(None, unfit), None) or choose(rows, env, record.source)
        if isinstance(chosen, Cause):
            record.row = None
            problems.add(record, chosen.place, chosen.reason)
        else:
            record.row = chosen

    found = records.linked(model, table)
    for record in found:
        choose_row(record)
    for record in (each for each in found if each.row and each.row.operands):
        with problems.of(record):
            record.operands = _operands(record, envs[record], table)
    found = records.wired(model, table, found)
    for record in (each for each in found if each not in envs):
        choose_row(record, is_added=True)
    fields = []
    for record in found:  # every node has its op by now, so fields can look at neighbours
        with problems.of(record):
            if (env := envs.pop(record)) and record.row:
                plain = {"name": record.field("label"), "op": record.row.op}
                common = plain if table.record is None else _fill(table.record, env, keeps_data)
                fields.append(_joined(common, _fill(record.row.fields, env, keeps_data)))
    problems.raise_all()

    env = Env(model, {RECORDS: fields}, budget)
    evaluation.run_let(table.let, env)
    for symbol in table.let.needs:
        if symbol.name == RECORDS.name:  # a `let` may filter the records for an inherited `document` too
            env.variables[RECORDS] = env.variables[symbol]
    if not table.files:
        return Filled(fields if table.document is None else _fill(table.document, env, False), {}, found)
    files = {ending: _content(code, env) for ending, code in table.files.items()}
    return Filled(
        {ending: [each for each in own if isinstance(each, str)] for ending, own in files.items()}, files, found
    )


def _operands(record: Record, env: Env, table: Table) -> list[ir.Value]:
    assert record.row is not None and record.row.operands is not None
    with at(record.row.operands.place):
        listed = [
            each for each in operators.items(env, evaluation.evaluate(record.row.operands, env)) if each is not None
        ]
        operands = [each for each in listed if is_tensor(each) and each.graph is env.model.graph]
        if len(operands) < len(listed):
            raise FitError(f"`operands` is a list of the model's tensors, not {show(listed)}")
        if not table.constants and any(constants.is_const(env.model, each) for each in operands):
            raise FitError("one of its `operands` is a constant, and the table has no entry for `constants`")
    return operands


def _content(code: Expression, env: Env) -> Content:
    def flat(item: Value) -> Iterator[str | bytes | Blob]:
        if isinstance(item, list):
            yield from (part for each in item for part in flat(each))
        elif isinstance(item, str):
            yield item
        elif isinstance(item, np.ndarray) or (is_tensor(item) and constants.is_const(env.model, item)):
            yield _data(item, env.model)
        elif item is not None:
            hint = 'For a line, write f"{value}". For bytes, write array(value, "int32") or another type.'
            raise FitError(f"a file holds text, arrays and constants, and not {show(item)}", hint=hint)

    with at(code.place):
        return list(flat(evaluation.evaluate(code, env)))


def _data(item: np.ndarray | ir.Value, model: Model) -> bytes | Blob:
    """A large weight stays where it is until it is copied."""
    tensor = constants.stored(model, walk.past_copies(item)) if is_tensor(item) else None
    if tensor is None or stash.is_sparse(tensor):
        tensor = model.store.tensor(constants.read(model, item) if isinstance(item, ir.Value) else item)
    if tensor.dtype == ir.DataType.STRING:
        raise FitError(f"an array of {dtypes.name(tensor.dtype)} has no bytes")
    return model.store.blob(tensor) or tensor.tobytes()


def _fill(template: Template, env: Env, keeps_data: bool) -> Any:
    if isinstance(template, Expression):
        try:
            return _plain(evaluation.evaluate(template, env), env, keeps_data)
        except FitError as error:
            error.place = error.place or template.place
            raise
    if isinstance(template, Mapping):
        return {key: value for key, each in template.items() if (value := _fill(each, env, keeps_data)) is not None}
    return None if template is None else [_fill(each, env, keeps_data) for each in template]


def _joined(common: Any, own: Any) -> Any:
    if not isinstance(common, dict) or not isinstance(own, dict):
        return common if own is None else own
    return common | {key: _joined(common.get(key), value) for key, value in own.items()}


def _plain(item: Value, env: Env, keeps_data: bool) -> Any:
    """`item` as JSON can hold it; or with its arrays and constants, for a file. A tensor or a node is its name."""
    if isinstance(item, np.ndarray) and keeps_data:
        is_large = item.nbytes >= wire.LARGE and item.dtype.kind not in "OUS"
        return ir.Value(name="an array", const_value=env.model.store.tensor(item)) if is_large else item
    if isinstance(item, np.ndarray):
        env.budget.spend(item.size)
        numbers = env.array(item) if item.dtype.kind not in "OUS" else item
        return _plain(
            (numbers.astype(str).astype(float) if numbers.dtype == np.float32 else numbers).tolist(), env, keeps_data
        )
    if isinstance(item, list):
        if any(map(dims.is_symbolic, item)):
            raise UndecidedError(
                f"{dims.show(item)} has a dim that is dynamic or unknown; "
                "pin it with `shapes`, or state it with `annotate`"
            )
        return [_plain(each, env, keeps_data) for each in item]
    if isinstance(item, dict):
        return {str(key): _plain(value, env, keeps_data) for key, value in item.items() if value is not None}
    if is_tensor(item):
        return item if keeps_data and constants.is_const(env.model, item) else item.name
    if isinstance(item, NodeView | Record):
        return str(item.field("label"))
    if is_attribute(item) and ops.plain_attribute(item) is not item:
        return _plain(ops.plain_attribute(item), env, keeps_data)
    if dims.is_symbolic(item):
        raise UndecidedError(
            f"the dim {show(item)} is dynamic or unknown; pin it with `shapes`, or state it with `annotate`"
        )
    is_no_number = isinstance(item, float) and not math.isfinite(item) and not keeps_data
    if not isinstance(item, int | float | str | None) or is_no_number:
        raise FitError(f"{show(item)} cannot be written")
    return item
