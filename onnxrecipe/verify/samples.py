"""`--verify rules`: cuts a sample of the changes out of the graph, and runs each before and after."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxrecipe.analysis import constants, shapes
from onnxrecipe.analysis.inference import Inference
from onnxrecipe.errors import UndecidedError, count
from onnxrecipe.graph import walk
from onnxrecipe.graph.fragment import Replacement
from onnxrecipe.graph.model import Model
from onnxrecipe.spec import ops
from onnxrecipe.spec.facts import Fact
from onnxrecipe.verify import feeds
from onnxrecipe.verify.compare import FLOAT16, MATCH, compare, worst
from onnxrecipe.verify.distinct import Distinct
from onnxrecipe.verify.runnable import Runnable, cut_out
from onnxrecipe.verify.runtime import MISSING, RunError, Runtime

_MOST_WEIGHT_BYTES = 128 << 20


@dataclass(frozen=True)
class Check:
    """What was verified about one subject; or, if nothing was, why not."""

    subject: str
    verified: bool
    text: str


class ChangedError(Exception):
    """The results differ; or the changed model is `broken`, and does not run at all."""

    def __init__(self, message: str, *, broken: bool = False) -> None:
        super().__init__(message)
        self.broken = broken


class Sampler:
    """Watches the changes of one rule or step."""

    def __init__(self, model: Model, runtime: Runtime, subject: str, tolerance: float | None) -> None:
        self.subject = subject
        self.model, self.runtime, self.tolerance = model, runtime, tolerance
        self._distinct = Distinct(model)
        self._changes = self._compared = 0
        self._largest = 0.0
        self._skipped: Counter[str] = Counter()

    def consider(self, change: Replacement) -> None:
        self._changes += 1
        if self.runtime.available and self._distinct.is_new(change):
            try:
                self._compare(change)
            except UndecidedError as error:
                self._skipped[error.message] += 1

    def checks(self) -> list[Check]:
        found, subject = [], self.subject
        if self._compared:
            text = (
                f"same results on {self._compared} of {count(self._changes, 'match')}, "
                f"largest difference {self._largest:.2g}"
            )
            found.append(Check(subject, True, text))
        if self._changes and not self.runtime.available:
            found.append(Check(subject, False, MISSING))
        if self._skipped:
            share = f"{count(self._skipped.total(), 'match')}: " if self._compared else ""
            found.append(Check(subject, False, share + next(iter(self._skipped))))
        return found

    def _cut_out(self, change: Replacement) -> tuple[dict[ir.Value, Fact], Runnable, Runnable]:
        """The inputs of a change, and a model of it before and after. Constants come with what computes them."""
        inside = {*change.nodes, *change.context, *change.fragment.nodes}
        for node in (*change.nodes, *change.fragment.nodes):
            declaration = self.model.declaration_of(node)
            if declaration and not declaration.body and node.domain not in ("", "com.microsoft"):
                raise UndecidedError(f"{ops.full_name(ops.key_of(node))} is declared without a body")

        def is_input(value: ir.Value) -> bool:
            return value.producer() not in inside and not constants.is_const(self.model, value)

        inference, sides = _inference_for(self.model, walk.home(change.nodes[0])), []
        inputs: dict[ir.Value, Fact] = {}
        for results in (list(change.takeover), list(change.takeover.values())):
            nodes = list(walk.upstream(results, is_input))
            read = dict.fromkeys([*results, *(value for node in nodes for value in walk.reads(node))])
            inputs |= {value: _with_type(inference[value]) for value in read if is_input(value)}
            weights = {v: v.const_value for v in read if v.const_value is not None and not is_input(v)}
            if sum(tensor.nbytes for tensor in weights.values()) > _MOST_WEIGHT_BYTES:
                raise UndecidedError("its weights are too large to read for a sample; use --verify full")
            sides.append((nodes, weights, results))
        before, after = (cut_out(self.model, nodes, inputs, weights, results) for nodes, weights, results in sides)
        return inputs, before, after

    def _compare(self, change: Replacement) -> None:
        inputs, before, after = self._cut_out(change)
        used, expected = self._run_before(before, inputs)
        try:
            actual = after.run(self.runtime, used)
        except RunError as error:
            if error.unsupported:
                raise UndecidedError(f"onnxruntime cannot run the replacement: {error}") from None
            raise ChangedError(f"the replacement does not run: {error}", broken=True) from None
        usual = FLOAT16 if any(fact.dtype == ir.DataType.FLOAT16 for fact in inputs.values()) else MATCH
        for old, new in zip(expected[0], actual[0], strict=True):
            if isinstance(old, np.ndarray) and isinstance(new, np.ndarray) and old.dtype != new.dtype:
                raise ChangedError(f"the type was {old.dtype} and is {new.dtype}")
        difference = worst(
            [compare(old, new, self.tolerance, usual=usual) for old, new in zip(expected, actual, strict=True)]
        )
        if not difference.same:
            raise ChangedError(difference.text)
        self._compared += 1
        self._largest = max(self._largest, difference.largest)

    def _run_before(
        self, before: Runnable, inputs: dict[ir.Value, Fact]
    ) -> tuple[list[dict[str, Any]], list[list[Any]]]:
        """Feeds on which the match runs as it was, and its results for them."""
        values = {str(value.name): value for value in inputs}
        has_integers = any(fact.dtype and fact.dtype.is_integer() and fact.data is None for fact in inputs.values())
        reason = ""
        for facts in _with_ranks({str(value.name): fact for value, fact in inputs.items()}):
            for sizes, fallback in itertools.product(
                feeds.size_choices(facts.values()), [None, (1, 2)][: 1 + has_integers]
            ):
                try:
                    ranges = feeds.integer_ranges(self.model, values, fallback)
                    used = [feeds.make(facts, sizes, style, ranges) for style in _styles(facts, sizes)]
                    return used, before.run(self.runtime, used)
                except UndecidedError as error:
                    reason = reason or error.message
                except RunError as error:
                    reason = reason or f"onnxruntime cannot run the match as it was: {error}"
                    if error.loading:
                        raise UndecidedError(reason) from None
        raise UndecidedError(reason)


def _with_ranks(facts: dict[str, Fact]) -> Iterator[dict[str, Fact]]:
    """A rule that matched without knowing a rank has to hold for any, so some are tried."""
    unranked = [name for name, fact in facts.items() if fact.shape is None and fact.container is None]
    for rank in (2, 3, 4) if unranked else (0,):
        yield facts | {name: facts[name]._replace(shape=(2, 3, 8, 8)[:rank]) for name in unranked}


def _styles(facts: dict[str, Fact], sizes: dict[Any, int]) -> tuple[str, ...]:
    """A large input holds enough runs of negative values by itself; constants need only one run."""
    fixed = [fact.substitute(sizes) for fact in facts.values() if fact.data is None]
    elements = max((math.prod(fact.shape or ()) for fact in fixed if fact.is_static), default=0)
    return feeds.STYLES[:1] if not fixed else ("large",) if elements > 1 << 20 else feeds.STYLES


def _with_type(fact: Fact) -> Fact:
    return fact if fact.dtype or fact.container else fact._replace(dtype=ir.DataType.FLOAT)


def _inference_for(model: Model, graph: ir.Graph, depth: int = 0) -> Inference:
    """Inside a function, tensors have types only for a caller: take the first."""
    root = model.root_of(graph)
    for key, function in model.ir.functions.items():
        callers = model.nodes_of([key[:2]]) if function.graph is root and depth < 20 else []
        if callers:
            outer = _inference_for(model, walk.home(callers[0]), depth + 1)
            return outer.inside(callers[0], outer.inputs_of(callers[0]))
    return shapes.inference(model)
