"""Holds the values that inference takes from shapes against those that the model really computes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Sequence

import numpy as np
import onnx_ir as ir

from onnxrecipe.analysis import constants, kernels, shapes
from onnxrecipe.errors import NodeError, UndecidedError, count
from onnxrecipe.graph import walk
from onnxrecipe.graph.model import Model
from onnxrecipe.spec import dims
from onnxrecipe.spec.dtypes import Array
from onnxrecipe.spec.facts import Fact
from onnxrecipe.verification import tracing
from onnxrecipe.verification.evidence import Check, Finding
from onnxrecipe.verification.judging import Case, Results
from onnxrecipe.verification.models import Subject
from onnxrecipe.verification.runtime import Feed, RunError, Runtime

_NEAR = 32  # tensors
_FOLLOWED = frozenset({*kernels.KERNELS, "Split"})  # the ops through which inference follows values


def reads_shapes(model: Model) -> bool:
    return model.has_op(("", "Shape")) or model.has_op(("", "Size")) or bool(model.declared)


def may_be_inferred(value: ir.Value) -> bool:
    """Tells most tensors apart without inferring anything: such values come from a Shape a few nodes up."""
    ring = [value]
    for each in ring:  # grows
        node = each.producer()
        if node is not None and node.op_type in ("Shape", "Size"):
            return True
        if node is not None and node.op_type in _FOLLOWED and len(ring) < _NEAR:
            ring += filter(None, node.inputs)
    return len(ring) >= _NEAR


def is_inferred(model: Model, value: ir.Value) -> bool:
    """Whether a tensor's values are known, though it is no constant."""
    return shapes.fact(model, value).data is not None and not constants.is_const(model, value)


class Auditor:
    """One run of the model serves all such tensors that its main graph has by then."""

    def __init__(self, model: Model, runtime: Runtime) -> None:
        self.model, self.runtime = model, runtime
        self._audited: set[ir.Value] = set()
        self._compared = 0
        self._skipped: Counter[str] = Counter()

    def forget(self) -> None:
        """After the inputs have changed."""
        self._audited.clear()

    def consider(self, values: Collection[ir.Value], real: Sequence[Case], obstacle: Callable[[], str | None]) -> None:
        """`values` are about to be relied on. `obstacle` says why the whole model is not to be run."""
        model = self.model
        sources = walk.upstream(values, lambda each: each in self._audited or not is_inferred(model, each))
        if not any(node.op_type in ("Shape", "Size") or not model.has_schema(node) for node in sources):
            self._audited.update(values)  # plain arithmetic on audited values
            return
        made = (value for node in model.graph for value in node.outputs if value not in self._audited)
        tensors = [value for value in made if is_inferred(model, value)]
        self._audited.update(tensors, values)
        try:
            if why := obstacle():
                raise UndecidedError(why)
            self._compare(tensors, real)
            self._compared += len(tensors)
        except UndecidedError as error:
            self._skipped[error.message] += len(tensors)
        except RunError as error:
            self._skipped[f"onnxruntime cannot run the model: {error}"] += len(tensors)

    def checks(self) -> list[Check]:
        found = [Finding("none", f"{count(number, 'value')}: {why}") for why, number in self._skipped.most_common(1)]
        if self._compared:
            found.insert(0, Finding("same", f"{count(self._compared, 'value')} taken from them, as the model computes"))
        return [finding.about("inferred shapes") for finding in found]

    def _compare(self, tensors: Sequence[ir.Value], real: Sequence[Case]) -> None:
        model, subject = self.model, Subject(self.model, self.runtime)

        def run(given: Sequence[Feed]) -> list[Results | RunError]:
            traced = subject.tracer(given).get(tensors)
            return [each if isinstance(each, RunError) else {str(v.name): each[v] for v in each} for each in traced]

        runs = list(zip(real, run([case.feed for case in real]) if real else (), strict=True))
        try:
            runs += subject.seeded(run=run)
        except (RunError, UndecidedError):
            if all(isinstance(results, RunError) for _, results in runs):
                raise
        inferred = {value: shapes.fact(model, value) for value in tensors}
        for case, results in runs:
            if not isinstance(results, RunError):
                sizes = tracing.sizes_in(model, {model.tensor(name): datum for name, datum in case.feed.items()})
                at_sizes = {fact: fact.at(sizes) for fact in set(inferred.values())}  # many tensors are alike
                for value, fact in inferred.items():
                    _require_equal(value, at_sizes[fact], results[str(value.name)], case)


def _require_equal(value: ir.Value, inferred: Fact, actual: Array, case: Case) -> None:
    node, expected, found = value.producer(), inferred.data or (), actual.ravel().tolist()
    assert node is not None
    if inferred.shape != actual.shape or not all(map(_agree, expected, found)):
        inputs = ", ".join(f"{name} {dims.show(np.shape(datum))}" for name, datum in case.feed.items())
        raise NodeError(
            f"shape inference is wrong at node {walk.title(node)}",
            details=[f"it gives {list(expected)}, and onnxruntime gives {found}, for {inputs or 'no inputs'}"],
            hint="What rests on it cannot be folded safely. This is a bug in onnxrecipe or in onnx.",
        )


def _agree(inferred: object, actual: float) -> bool:
    if isinstance(inferred, float):
        return bool(np.isclose(inferred, actual, 1e-3, 0, equal_nan=True))
    return dims.is_symbolic(inferred) or inferred == actual  # a dim that the inputs do not tell claims nothing
