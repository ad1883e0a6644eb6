"""Holds the values that inference takes from shapes against those that the model really computes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import onnx_ir as ir

from onnxrecipe.analysis import constants, kernels, shapes
from onnxrecipe.checks.evidence import Finding
from onnxrecipe.errors import NodeError, UndecidedError, count, some
from onnxrecipe.execution import pieces
from onnxrecipe.execution.subjects import Subject
from onnxrecipe.graph import value_info, walk
from onnxrecipe.graph.fragment import Basis, Replacement
from onnxrecipe.graph.model import Model
from onnxrecipe.inputs import for_models
from onnxrecipe.inputs.search import Runs
from onnxrecipe.inputs.values import Case
from onnxrecipe.spec import classes, dims

_A_BUG = "This is a bug in onnxrecipe or in onnx."
_NEAR = 32  # tensors
_FOLLOWED = frozenset({*kernels.KERNELS, "Split"})  # the ops through which inference follows values


def relied_on(model: Model, replacement: Replacement) -> list[ir.Value]:
    """Running a replacement by itself takes these on trust."""
    if replacement.basis is Basis.IDENTITY or not (
        model.declared or any(model.has_op(("", op)) for op in classes.MEASURING)
    ):
        return []
    read = [value for node in replacement.nodes for value in node.inputs if value is not None]
    read += replacement.takeover if replacement.basis is Basis.INFERENCE else ()
    return [value for value in read if _may_be_inferred(value) and _is_inferred(model, value)]


def _may_be_inferred(value: ir.Value) -> bool:
    """Tells most tensors apart without inferring anything: such values come from a Shape a few nodes up."""
    ring = [value]
    for each in ring:  # grows
        node = each.producer()
        if node is not None and node.op_type in classes.MEASURING:
            return True
        if node is not None and node.op_type in _FOLLOWED and len(ring) < _NEAR:
            ring += filter(None, node.inputs)
    return len(ring) >= _NEAR


def _is_inferred(model: Model, value: ir.Value) -> bool:
    """Whether a tensor's values are known, though it is no constant."""
    return shapes.fact(model, value).data is not None and not constants.is_const(model, value)


class Audit:
    """One run of the model serves all such tensors that its main graph has by then."""

    def __init__(self) -> None:
        self.audited: set[ir.Value] = set()
        self._counts: Counter[str] = Counter()  # by why they were not compared

    def consider(self, values: Sequence[ir.Value], subject: Subject, users: Sequence[Case]) -> None:
        """`values` are about to be relied on."""
        model = subject.model
        sources = walk.upstream(values, lambda each: each in self.audited or not _is_inferred(model, each))
        if any(node.op_type in classes.MEASURING or not model.has_schema(node) for node in sources):
            made = (value for node in model.graph for value in node.outputs if value not in self.audited)
            values = [value for value in made if _is_inferred(model, value)]
            try:
                runs = for_models.runs(
                    subject, for_models.Seeded.VARIED, users, run=lambda feeds: subject.tracer(feeds).get(values)
                )
            except UndecidedError as error:
                self._counts[error.message] += len(values)
            else:
                _require(subject, values, runs)
                self._counts[""] += len(values)
        self.audited.update(values)

    def findings(self) -> Iterator[Finding]:
        if number := self._counts[""]:
            yield Finding("same", f"{count(number, 'value')} taken from them, as the model computes")
        for why, number in [each for each in self._counts.most_common() if each[0]][:1]:
            yield Finding("none", f"{count(number, 'value')}: {why}")


def _require(subject: Subject, values: Iterable[ir.Value], runs: Runs) -> None:
    facts = {value: shapes.fact(subject.model, value) for value in values}
    for case, results in runs:
        sizes = pieces.sizes_in(subject.inputs, case.feed)
        at_sizes = {fact: fact.at(sizes) for fact in set(facts.values())}  # many are alike
        for value, fact in facts.items():
            inferred, actual, node = at_sizes[fact], results[str(value.name)], value.producer()
            expected, found = list(inferred.data or ()), actual.ravel().tolist()
            if node and (inferred.shape != actual.shape or not all(map(_agree, expected, found))):
                inputs = ", ".join(f"{each} {dims.show(np.shape(datum))}" for each, datum in case.feed.items())
                before = (each for source in walk.upstream([value]) for each in source.outputs)
                stated = [f'"{each.name}"' for each in before if value_info.is_trusted(each)]
                cause = f"See what the recipe states of {some(stated)}." if stated else _A_BUG
                raise NodeError(
                    f"shape inference is wrong at node {walk.title(node)}",
                    details=[f"it gives {expected}, and onnxruntime gives {found}, for {inputs or 'no inputs'}"],
                    hint=f"What rests on it cannot be folded safely. {cause}",
                )


def _agree(inferred: object, actual: float) -> bool:
    if isinstance(inferred, float):
        return bool(np.isclose(inferred, actual, 1e-3, 0, equal_nan=True))
    return dims.is_symbolic(inferred) or inferred == actual  # a dim that the inputs do not tell claims nothing
