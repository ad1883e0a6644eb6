"""A replacement, cut out of the graph and run before and after."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from functools import partial

import numpy as np
import onnx_ir as ir
from msgspec.structs import replace

from onnxrecipe.analysis import constants
from onnxrecipe.analysis.inference import Inference
from onnxrecipe.checks import comparison, tolerance
from onnxrecipe.checks.branches import Branches
from onnxrecipe.checks.comparison import Comparison, Outcome
from onnxrecipe.checks.evidence import ChangedError
from onnxrecipe.errors import UndecidedError
from onnxrecipe.execution.cutouts import Cutout
from onnxrecipe.execution.engines import Engine, Feed, Run, RunError, run_all
from onnxrecipe.graph import value_info, walk
from onnxrecipe.graph.fragment import Replacement
from onnxrecipe.inputs import domains
from onnxrecipe.inputs.for_matches import Aim, Effort
from onnxrecipe.inputs.search import Runs
from onnxrecipe.inputs.values import NoInputError
from onnxrecipe.spec import dims
from onnxrecipe.spec.facts import Fact

_ROUGH = ("DFT", "STFT")  # onnxruntime's are off by about 1e-4, unless the length is a power of 2


class Trial:
    """Constants come with what computes them, and so do the nodes `around` it."""

    def __init__(
        self,
        inference: Inference,
        engines: Sequence[Engine],
        replacement: Replacement,
        around: Collection[ir.Node] = (),
    ) -> None:
        self.inference, self.replacement, model = inference, replacement, inference.model
        self.largest = 0.0  # difference, on inputs of ordinary size
        self.differs_at_padding = False
        inside = {*replacement.nodes, *replacement.context, *replacement.fragment.nodes, *around}
        is_converted = any(node.version for node in (*replacement.nodes, *replacement.fragment.nodes))

        def is_input(value: ir.Value) -> bool:
            if value.producer() in inside:
                return False
            # In mid-conversion, the nodes that compute a constant may be of the other opset. It is fed instead.
            return not constants.is_const(model, value) or (is_converted and value.producer() is not None)

        def side(outputs: Mapping[str, ir.Value]) -> tuple[list[ir.Node], list[ir.Value]]:
            nodes = list(walk.upstream(outputs.values(), is_input))
            return nodes, [*outputs.values(), *(value for node in nodes for value in walk.reads(node))]

        olds = {str(old.name): old for old in replacement.takeover}
        news = {str(old.name): new for old, new in replacement.takeover.items()}
        (self._old, old_reads), (self._new, new_reads) = side(olds), side(news)
        self.inputs = {value: self._fact(value) for value in (*old_reads, *new_reads) if is_input(value)}
        self.strangers = self.inputs.keys() - set(old_reads)
        fixed = {str(each.name): constants.read(model, each) for each in self.inputs if constants.is_const(model, each)}
        self._free = {value: fact for value, fact in self.inputs.items() if str(value.name) not in fixed}

        # No closure here may hold `self`: a cycle would keep the new weights in memory until the next collection.
        def fed(run: Run) -> Run:
            return lambda feeds: run([{**feed, **fixed} for feed in feeds])

        before, after = Cutout(inference, self._old, self.inputs, olds), Cutout(inference, self._new, self.inputs, news)
        self._before, self._after = (
            before.runnable(engines, "the match as it was"),
            after.runnable(engines, "the replacement"),
        )
        self._in_each_engine = [[fed(each.runnable([engine], "")) for engine in engines] for each in (before, after)]
        self.branches = Branches(
            replacement.fragment.ifs, inference, lambda trap: fed(replace(after, trap=trap).runnable(engines, ""))
        )
        weights = [value for value in old_reads if value.const_value is not None]
        types = {fact.dtype for fact in self.inputs.values()} | constants.dtypes_of(self._old, weights)
        is_rough = any(node.op_type in _ROUGH for node in (*self._old, *self._new))
        self._usual = tolerance.usual(types, tolerance.MODEL if is_rough else tolerance.MATCH)
        judged = partial(comparison.tolerance_for, model, usual=self._usual, stated=replacement.effect.tolerance)
        self.run_before = fed(self._before)
        tolerances = {name: judged(old) for name, old in olds.items()}
        self._comparison = Comparison(self.run_before, fed(self._after), "the replacement", tolerances)

    def _fact(self, value: ir.Value) -> Fact:
        """An unknown type is taken for float32, the likeliest."""
        fact = self.inference[value]
        if fact.shape is None and fact.container is None and not fact.contradicts(value_info.declared(value)):
            fact = fact.filled_from(value_info.declared(value))
        return fact if fact.dtype or fact.container else fact._replace(dtype=ir.DataType.FLOAT)

    @property
    def assumed(self) -> list[str]:
        """What the assumptions say of its inputs."""
        model, names = (
            self.inference.model,
            {dims.plain(each) for fact in self._free.values() for each in fact.symbols()},
        )
        return domains.assumed(model, [value for value in model.inputs if value in self._free], names)

    def search(self, effort: Effort, assuming: bool) -> None:
        """Raises ChangedError with a counterexample, or UndecidedError if nothing can be compared."""
        is_approximate = self.replacement.effect.tolerance is not None
        aim = Aim(self._old, self._new, effort, self._usual >= tolerance.FLOAT16, is_approximate)
        telling = [self.compare(runs) for runs in aim.runs(self.run_before, self.inference, self._free, assuming)]
        if not any(telling):
            raise NoInputError("the match as it was gives only NaN")

    def compare(self, runs: Runs) -> bool:
        """Returns whether that has shown anything."""
        outcomes = []
        for outcome in self._comparison.outcomes(runs):
            old, new = outcome.old, outcome.new
            if isinstance(old, np.ndarray) and isinstance(new, np.ndarray) and old.dtype != new.dtype:
                raise ChangedError(f"the type was {old.dtype} and is {new.dtype}")
            if not outcome.difference.same:
                self._require_engines_agree(outcome.case.feed)
                raise ChangedError(outcome.difference.text, outcome.example())
            outcomes.append(outcome)
        self.largest = max(self.largest, comparison.largest(outcomes))
        self.differs_at_padding |= any(each.differs_at_padding for each in outcomes)
        self.branches.note([case.feed for case, _ in runs])
        return not all(map(_is_all_nan, outcomes))

    def _require_engines_agree(self, feed: Feed) -> None:
        """If the two sides ran in different engines, the difference may be one between those."""
        for runs in self._in_each_engine if self._before.engine != self._after.engine else ():
            try:
                first, *others = (dict(run_all(run, [feed])[0]) for run in runs)
            except RunError:
                continue
            if not all(tolerance.compare(first, other, tolerance.Tolerance()).same for other in others):
                raise UndecidedError("onnxruntime lacks an op of it, and disagrees with onnx's reference on the rest")


def _is_all_nan(outcome: Outcome) -> bool:
    old = outcome.old
    return isinstance(old, np.ndarray) and old.dtype.kind == "f" and bool(old.size and np.isnan(old).all())
