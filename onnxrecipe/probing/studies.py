"""Finds by experiment how far one fault of a runtime reaches.

Many conditions hold for the piece that shows it. An example that fails too, though some of them do not hold there,
shows that those do not matter. One that works shows that one of them does. The limit is then the fewest conditions
that leave out each example that works. No example is asked about whose answer follows from the earlier ones.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np
import onnx
import onnx_ir as ir

from onnxrecipe import limits
from onnxrecipe.analysis import shapes
from onnxrecipe.diagnosis.examiner import Examiner
from onnxrecipe.diagnosis.specimens import Specimen
from onnxrecipe.diagnosis.verdicts import Verdict
from onnxrecipe.errors import Error, UndecidedError
from onnxrecipe.graph.model import Model
from onnxrecipe.lowering import avoiding
from onnxrecipe.lowering.target import Target
from onnxrecipe.probing import conditions, tables, variants
from onnxrecipe.probing.conditions import Outline
from onnxrecipe.probing.tables import Limit
from onnxrecipe.probing.variants import Sketch
from onnxrecipe.rewrite.rule import Rule
from onnxrecipe.spec import classes, dtypes

_SIBLINGS = {"Arithmetic": ("Add", "Sub", "Mul", "Div"), "Activation": ("Relu", "Sigmoid", "Tanh")}

Unmet = frozenset[str]  # the conditions of the piece that do not hold for an example


class Bench(NamedTuple):
    examiner: Examiner
    known: Target  # the limits so far. An example that breaks one would fail for that reason.
    models: Sequence[Specimen]  # whose nodes may serve as examples


class _Example(NamedTuple):
    unmet: Unmet
    make: Callable[[], Specimen]
    is_bold: bool = True


class Study:
    def __init__(self, bench: Bench, piece: Specimen, verdict: Verdict, outline: Outline) -> None:
        self.bench, self.examiner = bench, bench.examiner
        self.piece, self.verdict, self.outline = piece, verdict, outline
        self._all = list(dict.fromkeys([*outline.conditions, *outline.exact, *outline.at_ends]))
        self._target = tables.compiled(outline.pattern, self._all)
        unmet = self._unmet_at(piece.model, list(piece.model.graph)[-1])
        if unmet is None:
            raise UndecidedError("no pattern can say it")
        self._holding = [each for each in self._all if each not in unmet[0]]
        self._needless: set[str] = set()
        self._working: dict[Unmet, Specimen | None] = {}
        self._murky: list[Unmet] = []  # of examples that fail in another way, as those that differ even more will
        self._most_pruning: tuple[int, Specimen] | None = None  # the example that has ruled out the likeliest condition
        self.simplest = piece

    @property
    def limit(self) -> Limit:
        return Limit(self.outline.pattern, self._conditions(), self.verdict, self.piece)

    def run(self) -> None:
        """Raises FlakyError."""
        models = self.bench.models
        examples = [*self._variants(self.piece), *(each for model in models for each in self._examples_in(model))]
        asked, most = set[Unmet](), self.examiner.calls + limits.EXPERIMENTS
        while self.examiner.calls < most and len(asked) < 4 * limits.EXPERIMENTS:
            open_ = [each for each in examples if each.unmet not in asked and self._is_worthwhile(each)]
            if not open_:
                break
            # Until one works, the one that differs most tells most. Then, the one that halves what may be needed.
            aim = min(map(len, self._suspects()), default=2 * len(self._holding)) / 2
            example, simplest = min(open_, key=lambda each: abs(len(each.unmet - self._needless) - aim)), self.simplest
            asked.add(example.unmet)
            with suppress(UndecidedError):
                self._experiment(example.make())
            examples += self._variants(self.simplest) if self.simplest is not simplest else ()
        # The limit rests on these answers. Many conditions are a sign that some answer was a fluke.
        chosen = self._conditions()
        for condition in chosen:
            shown_by = [each for unmet, each in self._working.items() if each and condition in unmet]
            self.examiner.confirm(shown_by[-1], 1 + len(chosen) // 3)
        if self._most_pruning:
            self.examiner.confirm(self._most_pruning[1])

    def require(self, condition: str) -> None:
        if condition in self._holding:
            self._working[frozenset([condition])] = None

    def widen(self, pattern: str) -> None:
        self.outline, self._target = self.outline._replace(pattern=pattern), tables.compiled(pattern, self._all)

    def bars(self, model: Model, node: ir.Node) -> bool:
        found = self._unmet_at(model, node)
        return found is not None and found[0].isdisjoint(self._conditions())

    def spare(self, whole: Specimen, node: ir.Node, is_right_there: bool) -> bool:
        """Narrows the limit to leave out a node that it bars, if that node works. Returns whether it has."""
        unmet, nodes = self._unmet_at(whole.model, node) or (frozenset(), ())
        other_op = f'node.op_type != "{node.op_type}"'
        if node.op_type != list(self.piece.model.graph)[-1].op_type:
            self._holding += [] if other_op in self._holding else [other_op]
            unmet |= {other_op}
        telling = unmet.intersection(self._holding).difference(self.outline.at_ends)
        with suppress(UndecidedError):
            if telling and (is_right_there or not self.examiner.ask(whole.part(nodes)).fails):
                self._working[telling] = None
                return True
        return False

    def _experiment(self, specimen: Specimen) -> None:
        matches = [found[0] for node in specimen.model.graph if (found := self._unmet_at(specimen.model, node))]
        if len(matches) != 1 or not self._is_open(unmet := self._telling(matches[0])):
            return
        if self._breaks_known_limit(specimen) or (not _is_sound(specimen) and _is_sound(self.piece)):
            return
        verdict = self.examiner.ask(specimen)
        if (
            self.verdict.kind == "wrong"
            and not verdict.fails
            and (other := variants.shorter(specimen))
            and _is_sound(other)
        ):
            verdict = self.examiner.ask(other)
        if verdict.kind == "right" or (verdict.kind == "ran" and self.verdict.kind != "wrong"):
            self._working[unmet] = specimen
        elif verdict.is_like(self.verdict) and not any(each <= unmet for each in self._suspects()):
            earliest = min(map(self._holding.index, unmet - self._needless))
            if self._most_pruning is None or earliest < self._most_pruning[0]:
                self._most_pruning = earliest, specimen
            self._needless |= unmet
            is_alike = len(specimen.model.graph) == len(self.piece.model.graph)
            self.simplest = specimen if is_alike else self.simplest
        else:
            self._murky.append(unmet)

    def _telling(self, unmet: Unmet) -> Unmet:
        """An example that differs only in an exact shape mostly works by chance."""
        return unmet.intersection(self._holding).difference(self.outline.exact)

    def _breaks_known_limit(self, specimen: Specimen) -> bool:
        model = specimen.model
        return any(each.nodes_at(model, node) for each in self.bench.known.avoid for node in model.graph)

    def _is_worthwhile(self, example: _Example) -> bool:
        decides = any(len(each) > 1 and each & example.unmet for each in self._suspects())
        return (example.is_bold or decides) and self._is_open(example.unmet)

    def _is_open(self, unmet: Unmet) -> bool:
        rest, murky = unmet - self._needless, (each - self._needless for each in self._murky)
        return bool(rest) and not any(each <= rest for each in (*self._suspects(), *filter(None, murky)))

    def _suspects(self) -> list[Unmet]:
        """For each example that works, the conditions of which one has to be the reason."""
        return [each - self._needless or each for each in self._working]

    def _conditions(self) -> list[str]:
        left, chosen = self._suspects(), set()
        left = [each for each in left if not any(other < each for other in left)]
        while left:
            best = max(self._holding, key=lambda condition: sum(condition in each for each in left))
            chosen.add(best)
            left = [each for each in left if best not in each]
        return [each for each in self._holding if each in chosen]

    def _unmet_at(self, model: Model, node: ir.Node) -> tuple[Unmet, Sequence[ir.Node]] | None:
        """With the nodes of the match; None if the pattern has none there."""
        [avoided] = self._target.avoid
        for match, env in avoided.matches(model, node):
            pairs = zip(self._all, avoided.query.where, strict=True)
            return frozenset(
                text for text, guard in pairs if not _holds(partial(avoiding.may_hold, guard, env))
            ), match.nodes
        return None

    def _variants(self, piece: Specimen) -> Iterator[_Example]:
        for variant, is_bold in variants.of(piece):
            for found in filter(None, (self._unmet_at(variant.model, node) for node in variant.model.graph)):
                yield _Example(self._telling(found[0]), partial(_itself, variant), is_bold)
        for lowered in variants.by_rules(piece, rules_of(self._target)):
            yield from self._examples_in(lowered)

    def _examples_in(self, whole: Specimen) -> Iterator[_Example]:
        for node in whole.model.graph:
            if (found := self._unmet_at(whole.model, node)) and not whole.is_fixed(node):
                yield _Example(self._telling(found[0]).difference(self.outline.at_ends), partial(whole.part, found[1]))


def _itself(specimen: Specimen) -> Specimen:
    return specimen


def _holds(test: Callable[[], bool]) -> bool:
    """Many conditions make no sense for some example, such as a length for a number."""
    try:
        return test()
    except Error:
        return False


def _is_sound(specimen: Specimen) -> bool:
    """Whether it is valid, runs, and gives something other than nothing or an input."""
    try:
        onnx.checker.check_model(specimen.program.skeleton, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return False
    if not isinstance(expected := specimen.expected, dict) or not all(each.size for each in expected.values()):
        return False
    return not any(np.array_equal(given, result) for given in specimen.feed.values() for result in expected.values())


def rules_of(target: Target) -> list[Rule]:
    return [offer.rule for tier in target.using for offer in tier if offer.rule.effect.tolerance is None]


def of(bench: Bench, piece: Specimen, verdict: Verdict) -> Study:
    """Raises UndecidedError if no limit can say it, and FlakyError."""
    examiner = bench.examiner
    if found := _on_any_op(examiner, piece, verdict):
        study = Study(bench._replace(models=()), *found, conditions.of_any_op(found[0]))
        study.run()
        if study.limit.where:
            return study
    if (apart := variants.unshared(piece)) and conditions.is_connected(apart) and examiner.ask(apart).is_like(verdict):
        piece = apart
    nodes = list(piece.model.graph)
    spelled = {node: each for node in nodes if len(nodes) > 1 and (each := _ops_for(examiner, [piece], verdict, node))}
    study = Study(bench, piece, verdict, conditions.of_nodes(piece, spelled))
    study.run()
    is_form_of_arithmetic = len(nodes) == 1 and nodes[0].op_type in _SIBLINGS["Arithmetic"] and study.limit.where
    if is_form_of_arithmetic and (alike := _ops_for(examiner, [piece, study.simplest], verdict, nodes[0])):
        study.widen(conditions.of_nodes(piece, {nodes[0]: alike}).pattern)
    return study


def by_rank(bench: Bench, piece: Specimen, verdict: Verdict, node: ir.Node) -> Study:
    """For a fault that takes too many nodes for a pattern: one of them is barred wherever it has this rank."""
    alone = piece.part([node])
    study = Study(bench, alone, verdict, conditions.of_nodes(alone, {}))
    study.require(f"rank(y) == {len(shapes.fact(piece.model, node.outputs[0]).shape or ())}")
    return study


def _on_any_op(examiner: Examiner, piece: Specimen, verdict: Verdict) -> tuple[Specimen, Verdict] | None:
    """Two harmless ops on an unusual tensor of the piece. If both fail as it does, the tensor is at fault."""
    for value in (*piece.model.inputs, *piece.model.graph.outputs):
        fact = shapes.fact(piece.model, value)
        is_usual = fact.dtype == ir.DataType.FLOAT and fact.is_static and 2 <= len(fact.shape or ()) <= 4
        if is_usual or fact.dtype not in dtypes.IN_NUMPY or fact.dtype == ir.DataType.STRING or fact.shape is None:
            continue
        with suppress(UndecidedError):
            first = "And" if fact.dtype == ir.DataType.BOOL else "Add"
            alone = [variants.on_tensor(piece, value, op, inputs) for op, inputs in ((first, 2), ("Transpose", 1))]
            if all(examiner.ask(each).is_like(verdict) for each in alone):
                return alone[0], examiner.ask(alone[0])
    return None


def _ops_for(examiner: Examiner, pieces: Sequence[Specimen], verdict: Verdict, node: ir.Node) -> str | None:
    """A runtime treats some ops alike, as when it fuses or broadcasts. The node is one of the first piece."""
    index, sketches = list(pieces[0].model.graph).index(node), list(map(Sketch.of, dict.fromkeys(pieces)))

    def fails_too(op_type: str) -> bool:
        changed = (each.with_op(index, op_type).specimen() for each in sketches)
        return all(each and examiner.ask(each).kind == verdict.kind for each in changed)

    for title, siblings in _SIBLINGS.items():
        if node.op_type in (siblings if title == "Arithmetic" else classes.ACTIVATION) and not node.domain:
            others = [each for each in siblings if each != node.op_type]
            failing = list(filter(fails_too, others))
            if failing == others and title == "Activation":
                return title
            return f"({' | '.join(sorted([node.op_type, *failing]))})" if failing else None
    return None
