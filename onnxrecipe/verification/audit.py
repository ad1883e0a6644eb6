"""Holds the values that inference takes from shapes against those that the model really computes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, closing
from functools import partial

import numpy as np
import onnx_ir as ir
from msgspec import Struct

from onnxrecipe.analysis import constants, kernels, shapes
from onnxrecipe.errors import FitError, NodeError, Place, UndecidedError, count
from onnxrecipe.graph import walk
from onnxrecipe.graph.model import Model
from onnxrecipe.spec import classes, dims
from onnxrecipe.spec.facts import Fact
from onnxrecipe.verification import relay, tracing
from onnxrecipe.verification.evidence import Check, Finding
from onnxrecipe.verification.judging import Case, Results
from onnxrecipe.verification.models import Subject
from onnxrecipe.verification.runtime import MISSING, Background, Feed, RunError, Runtime
from onnxrecipe.verification.seeds import Runs

_NEAR = 32  # tensors
_IN_BACKGROUND_FROM = 1000  # tensors; with fewer, the run is over before a second worker has started
_FOLLOWED = frozenset({*kernels.KERNELS, "Split"})  # the ops through which inference follows values


def reads_shapes(model: Model) -> bool:
    return model.has_op(("", "Shape")) or model.has_op(("", "Size")) or bool(model.declared)


def may_be_inferred(value: ir.Value) -> bool:
    """Tells most tensors apart without inferring anything: such values come from a Shape a few nodes up."""
    ring = [value]
    for each in ring:  # grows
        node = each.producer()
        if node is not None and node.op_type in classes.MEASURING:
            return True
        if node is not None and node.op_type in _FOLLOWED and len(ring) < _NEAR:
            ring += filter(None, node.inputs)
    return len(ring) >= _NEAR


def is_inferred(model: Model, value: ir.Value) -> bool:
    """Whether a tensor's values are known, though it is no constant."""
    return shapes.fact(model, value).data is not None and not constants.is_const(model, value)


class _Claims(Struct, frozen=True):
    """What inference has said of some tensors. They may be gone from the model by the time that its runs are in."""

    inputs: Mapping[str, Fact]
    tensors: Mapping[str, tuple[str, Fact]]  # by name, each with the title of the node that makes it
    place: Place | None

    def require(self, runs: Runs) -> None:
        for case, results in runs:
            sizes = tracing.sizes_in(self.inputs, case.feed)
            at_sizes = {fact: fact.at(sizes) for fact in {fact for _, fact in self.tensors.values()}}  # many are alike
            for name, (node, fact) in self.tensors.items():
                inferred, actual = at_sizes[fact], results[name]
                expected, found = list(inferred.data or ()), actual.ravel().tolist()
                if inferred.shape != actual.shape or not all(map(_agree, expected, found)):
                    inputs = ", ".join(f"{each} {dims.show(np.shape(datum))}" for each, datum in case.feed.items())
                    raise NodeError(
                        f"shape inference is wrong at node {node}",
                        self.place,
                        details=[f"it gives {expected}, and onnxruntime gives {found}, for {inputs or 'no inputs'}"],
                        hint="What rests on it cannot be folded safely. This is a bug in onnxrecipe or in onnx.",
                    )


class Auditor:
    """One run of the model serves all such tensors that its main graph has by then.

    A long run goes on beside the editing. Its result is in, at the latest, when the auditor's `with` block ends.
    """

    def __init__(self, model: Model, runtime: Runtime) -> None:
        self.model, self.runtime = model, runtime
        self._audited: set[ir.Value] = set()
        self._pending: tuple[_Claims, Future[Runs]] | None = None
        self._workers = ExitStack()
        self._compared = 0
        self._skipped: Counter[str] = Counter()

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with self._workers:
            if error is None or isinstance(error, FitError):  # a wrong shape may be what made a later step fail
                self._settle()

    def forget(self) -> None:
        """After the inputs have changed."""
        self._audited.clear()

    def consider(self, values: Collection[ir.Value], real: Sequence[Case]) -> None:
        """`values` are about to be relied on."""
        model = self.model
        sources = walk.upstream(values, lambda each: each in self._audited or not is_inferred(model, each))
        if not any(node.op_type in classes.MEASURING or not model.has_schema(node) for node in sources):
            self._audited.update(values)  # plain arithmetic on audited values
            return
        self._settle()
        made = ((value, node) for node in model.graph for value in node.outputs if value not in self._audited)
        tensors = {value: node for value, node in made if is_inferred(model, value)}
        self._audited.update(tensors, values)
        if not self.runtime.available:
            self._skipped[MISSING] += len(tensors)
            return
        claims = _Claims(
            {str(value.name): shapes.fact(model, value) for value in model.graph.inputs},
            {str(value.name): (walk.title(node), shapes.fact(model, value)) for value, node in tensors.items()},
            model.journal.place,
        )
        if not real and (future := self._in_background(list(tensors))):
            self._pending = claims, future
        else:
            self._judge(claims, partial(self._runs, list(tensors), real))

    def checks(self) -> list[Check]:
        self._settle()
        found = [Finding("none", f"{count(number, 'value')}: {why}") for why, number in self._skipped.most_common(1)]
        if self._compared:
            found.insert(0, Finding("same", f"{count(self._compared, 'value')} taken from them, as the model computes"))
        return [finding.about("inferred shapes") for finding in found]

    def _settle(self) -> None:
        """Wait for a run that is under way."""
        if self._pending:
            (claims, future), self._pending = self._pending, None
            self._judge(claims, future.result)

    def _judge(self, claims: _Claims, runs: Callable[[], Runs]) -> None:
        try:
            claims.require(runs())
            self._compared += len(claims.tensors)
        except UndecidedError as error:
            self._skipped[error.message] += len(claims.tensors)
        except RunError as error:
            self._skipped[f"onnxruntime cannot run the model: {error}"] += len(claims.tensors)

    def _runs(self, tensors: Sequence[ir.Value], real: Sequence[Case]) -> Runs:
        subject = Subject(self.model, self.runtime)

        def run(given: Sequence[Feed]) -> list[Results | RunError]:
            traced = subject.tracer(given).get(tensors)
            return [each if isinstance(each, RunError) else {str(v.name): each[v] for v in each} for each in traced]

        tried = zip(real, run([case.feed for case in real]) if real else (), strict=True)
        runs = [(case, results) for case, results in tried if not isinstance(results, RunError)]
        try:
            runs += subject.seeds().runs(run)
        except (RunError, UndecidedError):
            if not runs:
                raise
        return runs

    def _in_background(self, tensors: Sequence[ir.Value]) -> Future[Runs] | None:
        """None if that would not pay, or if the runs have to ask the model as they go."""
        model = self.model
        if len(tensors) < _IN_BACKGROUND_FROM or model.declared:
            return None
        if (legs := relay.plan(model, tensors)) is None:
            return None
        background = self._workers.enter_context(closing(Background()))
        run = partial(relay.run, legs, background.runtime)
        return background.submit(partial(Subject(model, self.runtime).seeds().runs, run))


def _agree(inferred: object, actual: float) -> bool:
    if isinstance(inferred, float):
        return bool(np.isclose(inferred, actual, 1e-3, 0, equal_nan=True))
    return dims.is_symbolic(inferred) or inferred == actual  # a dim that the inputs do not tell claims nothing
